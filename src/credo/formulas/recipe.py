"""The `Recipe`: plain data that turns further rows into a regression's inputs."""

from __future__ import annotations

import ast
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from credo.columns import Labelled
from credo.errors import DataError, ModelError
from credo.formulas import families
from credo.formulas.design import Design, design
from credo.formulas.expressions import called
from credo.formulas.syntax import Formula, parse
from credo.formulas.table import Frame, Table
from credo.formulas.values import Evaluator, group_labels
from credo.graph import Array
from credo.results.labels import printable

FIXED, OFFSET, TRIALS = "design matrix", "total offset", "number of trials"


def group_input(grouping: str) -> str:
    return f"group {grouping}"


def slopes_input(group_term: str) -> str:
    return f"{FIXED} of {group_term}"


def label_columns(formula: Formula, factors: Collection[str] = ()) -> list[str]:
    """The columns that serve only as groups, in C(...), or as one of the known `factors`."""
    labels: list[str] = []
    others: list[str] = []
    outcome = [formula.response.variable, *filter(None, [formula.response.trials])]
    for variable in (*formula.predictors, *formula.offsets, *outcome):
        tree = variable.tree
        inner = tree.args[0] if isinstance(tree, ast.Call) and called(tree) == "C" else tree
        is_factor = isinstance(inner, ast.Name) and (inner is not tree or variable.name in factors)
        (labels if is_factor else others).extend(variable.columns)
    for variable in formula.groupings:
        (labels if isinstance(variable.tree, ast.Name) else others).extend(variable.columns)
    return [name for name in labels if name not in others]


def fitting_table(formula: Formula, frame: Frame, missing: str) -> Table:
    table = Table(frame, formula.columns)
    if missing == "drop":
        table.drop_incomplete(formula.input_columns)
    advice = "Fill it in, or ask for such rows to be dropped: missing='drop'."
    table.require_complete(formula.input_columns, advice)
    return table


@dataclass(frozen=True)
class Inputs:
    """Everything but the outcome, by the name that it has in the model."""

    designs: dict[str, Design]
    groups: dict[str, Labelled]
    numbers: dict[str, Array]

    @classmethod
    def read(cls, formula: Formula, evaluator: Evaluator) -> Inputs:
        inputs = cls({}, {}, {})
        if formula.terms:
            inputs.designs[FIXED] = design(formula.terms, evaluator)
        for group in formula.groups:
            inputs.groups[group_input(group.grouping)] = group_labels(group.by, evaluator)
            if any(group.terms):
                inputs.designs[slopes_input(group.name)] = design(group.terms, evaluator)
        if formula.offsets:
            offsets = [evaluator.numbers(each) for each in formula.offsets]
            inputs.numbers[OFFSET] = np.sum(offsets, axis=0)
        if formula.response.trials is not None:
            inputs.numbers[TRIALS] = evaluator.numbers(formula.response.trials)
        return inputs

    def arrays(self) -> dict[str, Array]:
        matrices = {name: each.matrix for name, each in self.designs.items()}
        return matrices | {name: each.values for name, each in self.groups.items()} | self.numbers


@dataclass(frozen=True)
class Recipe:
    formula: str
    family: str
    missing: str
    #: The columns that a dot in the formula may stand for.
    columns: tuple[str, ...]
    #: JSON text of the levels and scalings that were learned from the fitted rows.
    memory: str
    #: The quantities that a prediction gives.
    predicted: tuple[str, ...]
    notes: tuple[str, ...]
    priors: tuple[str, ...]

    @cached_property
    def parsed(self) -> Formula:
        return parse(self.formula, self.columns)

    def inputs(self, frame: Frame) -> dict[str, Array]:
        """The inputs for every row of a frame, to predict from."""
        table = Table(frame, self.parsed.input_columns)
        advice = "Every row gets a prediction, so fill it in or leave the row out."
        table.require_complete(self.parsed.input_columns, advice)
        return Inputs.read(self.parsed, Evaluator(table, json.loads(self.memory))).arrays()

    def observations(self, frame: Frame) -> tuple[dict[str, Array], Recipe]:
        """The inputs and the outcome of further rows, and the recipe once they are fitted."""
        response = self.parsed.response
        table = fitting_table(self.parsed, frame, self.missing)
        evaluator = Evaluator(table, json.loads(self.memory))
        y = families.in_own_values(
            families.outcome(self.family, response, evaluator), evaluator.memory
        )
        arrays = Inputs.read(self.parsed, evaluator).arrays() | {response.name: y}
        notes = self.notes
        if self.missing == "drop":
            notes += (f"An update used {len(table)} of {table.kept.size} further rows.",)
        return arrays, replace(self, notes=notes)

    @property
    def label_columns(self) -> list[str]:
        """The columns that the fit read as labels only."""
        return label_columns(self.parsed, json.loads(self.memory)["levels"])

    def __str__(self) -> str:
        link = families.FAMILIES[self.family].link
        lines = [
            f"Formula: {' '.join(self.formula.split())}",
            f"Family: {self.family}, with the {link} link.",
            *self.notes,
            "Priors:",
            *(f"  {line}" for line in self.priors),
        ]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, str | list[str]]:
        return {k: v if isinstance(v, str) else list(v) for k, v in asdict(self).items()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Recipe:
        """Revive a recipe. Its formula passes the same checks as a new one."""
        try:
            fields: Any = {k: v if isinstance(v, str) else tuple(v) for k, v in saved.items()}
            recipe = cls(**fields)
            memory = json.loads(recipe.memory)
            texts = [*recipe.columns, *recipe.predicted, *recipe.notes, *recipe.priors]
            intact = (
                all(isinstance(text, str) for text in texts)
                and recipe.family in families.FAMILIES
                and isinstance(memory["state"], dict)
                and all(isinstance(x, list) and x for x in memory["levels"].values())
                and all(
                    isinstance(x, str | int | float) for xs in memory["levels"].values() for x in xs
                )
                and all(isinstance(x, int | float) for x in memory.get("scores", ()))
            )
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            intact = False
        if not intact:
            raise DataError("The saved formula is damaged.")
        families.family_name(recipe.family, recipe.parsed.response)
        require_missing_option(recipe.missing)
        return recipe


def require_missing_option(missing: object) -> None:
    if missing not in ("error", "drop"):
        raise ModelError(f"missing must be 'error' or 'drop', not {missing!r}.")
