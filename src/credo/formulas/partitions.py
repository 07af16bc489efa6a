"""A regression on a Dask frame: its formula is learned on a sample, and then given all the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from credo.errors import DataError
from credo.formulas.formula import Formula
from credo.formulas.notation.expressions import called, columns_of
from credo.formulas.reading.table import require_columns
from credo.formulas.recipe import Recipe
from credo.formulas.table_scaling import scaled_by_all_rows
from credo.graph import Array
from credo.inference.partitions.table import counted_from
from credo.model import Model
from credo.model.rows import read_rows, replace_rows

#: The rows that scale the default priors and the bases, and the most that labels may add.
_SAMPLE, _MOST_ROWS = 100_000, 2_000_000
#: A numeric outcome with more values than this is a quantity, not a set of categories.
_MOST_CATEGORIES = 100


def on_partitions(
    formula: Formula, frame: dd.DataFrame, build: Callable[[pd.DataFrame], Model]
) -> Model:
    """`build` makes the model of a frame in memory."""
    require_columns(formula.columns, list(frame.columns))
    frame = frame[[name for name in frame.columns if name in formula.columns]]
    every, parts = max(-(-len(frame) // _SAMPLE), 1), frame.to_delayed()
    looking = dask.delayed(_look, nout=3)
    labelled, inputs = _labelled(formula, frame), formula.fitting_columns
    outcome = [n for n in columns_of(formula.response.variables) if frame.dtypes[n].kind in "fiu"]
    looks = dask.compute(
        *(tuple(looking(part, every, labelled, inputs, outcome)) for part in parts)
    )
    samples, lengths, complete = zip(*looks, strict=True)
    sample = pd.concat(samples, ignore_index=True)
    try:
        model = build(sample)
    except DataError as error:
        counting = "\n  Rows are counted in a sample of the table." if every > 1 else ""
        raise DataError(f"{error}{counting}") from None
    recipe = model.recipe
    used = complete if recipe.missing == "drop" else lengths
    if every > 1:
        recipe = scaled_by_all_rows(recipe, [p for p, n in zip(parts, used, strict=True) if n])
    read = dask.delayed(_Reader(recipe).read)
    starts = np.cumsum([0, *lengths]).tolist()
    blocks = [(read(*at[:2]), at[2]) for at in zip(parts, starts, used, strict=False) if at[2]]
    columns = {
        name: da.concatenate(
            [da.from_delayed(found[name], (n, *like.shape[1:]), like.dtype) for found, n in blocks]
        )
        for name, like in recipe.observations(sample)[0].items()
    }
    model._replace_declarations(replace_rows(read_rows(model.joint, columns, "replace")))
    if every > 1:
        note = (
            f"{sum(used):,} of {sum(lengths):,} rows are used. A sample of {len(sample):,} set the "
            "default priors, and any splines or polynomials."
        )
        model.recipe = replace(recipe, notes=(*recipe.notes, note))
    return model


def _labelled(formula: Formula, frame: dd.DataFrame) -> list[list[str]]:
    """The sets of columns of which the sample must have every combination that occurs."""
    found = [[name] for name, dtype in frame.dtypes.items() if dtype.kind not in "fiu"]
    found += [[name for v in group.by for name in v.columns] for group in formula.groups]
    found += [columns_of(term.groupings) for term in formula.specials if term.groupings]
    return found + [list(v.columns) for v in formula.covariates if called(v.tree) == "C"]


def _look(
    part: pd.DataFrame,
    every: int,
    labelled: Sequence[list[str]],
    inputs: list[str],
    outcome: list[str],
) -> tuple[pd.DataFrame, int, int]:
    """A sample of a partition, and how many rows and complete rows it has."""
    complete = part.dropna(subset=inputs)
    if every == 1:
        return part, len(part), len(complete)
    # Multiples of the golden ratio fall in step with no pattern in the rows.
    chosen = np.arange(len(complete)) * 0.6180339887498949 % 1 < 1 / every
    categories = [[name] for name in outcome if complete[name].nunique() <= _MOST_CATEGORIES]
    for names in (*labelled, *categories):
        chosen |= ~complete.duplicated(names).to_numpy()
    if chosen.sum() * every * _SAMPLE > _MOST_ROWS * max(len(part), _SAMPLE):
        raise DataError(
            "The formula's factors have so many levels that finding them would gather much of the "
            "table from Dask.\n  Write the model with m.index, and give the levels as coords."
        )
    return complete[chosen], len(part), len(complete)


class _Reader:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe.to_dict()

    def read(self, part: pd.DataFrame, start: int) -> dict[str, Array]:
        try:
            return Recipe.from_dict(self._recipe).observations(part)[0]
        except DataError as error:
            raise DataError(counted_from(str(error), start)) from None
