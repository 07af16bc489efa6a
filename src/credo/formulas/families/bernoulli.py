"""The family of outcomes with two values: 0 and 1, or two labels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from credo import distributions as d
from credo.columns import Label, listed, position
from credo.columns.labels import TRUTHS, folded
from credo.errors import DataError
from credo.formulas.families.base import Family
from credo.formulas.families.counts import BINOMIAL, of_trials
from credo.formulas.notation.response import Response
from credo.formulas.reading.values import Evaluator, Memory
from credo.graph import Array


class _Bernoulli(Family):
    def read(self, response: Response, evaluator: Evaluator) -> Array:
        variable = response.variable
        if response.success is None and not evaluator.is_labelled(variable):
            y = evaluator.numbers(variable)
            if (bad := ~np.isin(y, (0, 1)) & ~np.isnan(y)).any():
                where = evaluator.table.offender(variable.name, y, bad)
                raise DataError(
                    f"With one trial a row, {variable.name!r} must be 0 or 1: {where} is not.\n"
                    f"  For two other codes, write C({variable.name}). For successes among several "
                    "trials, write successes | trials(n), with the binomial family."
                )
            return y
        if evaluator.learning and len(seen := evaluator.seen_labels(variable).levels) == 1:
            _add_opposite(variable.name, seen[0], evaluator)
        found = evaluator.labels(variable)
        return np.where(found.codes < 0, np.nan, found.codes == _success(response, found.levels))

    def notes(self, response: Response, memory: Memory) -> Iterator[str]:
        if levels := memory["levels"].get(response.variable.name):
            yield f"Success is {response.name} = {levels[_success(response, levels)]!r}."


BERNOULLI = _Bernoulli(BINOMIAL.links, lambda mean: d.Bernoulli(mean.value), of_trials, facts=())


def _add_opposite(name: str, label: Label, evaluator: Evaluator) -> None:
    """An outcome that was always "no" might still have been "yes"."""
    for pair in (["no", "yes"], ["false", "true"]):
        if folded(label) in pair:
            evaluator.memory["levels"][name] = list(pair)


def _success(response: Response, levels: list[Label]) -> int:
    """The position of the level that counts as success."""
    name = response.name
    if response.success is not None:
        return position(name, levels, response.success)
    if len(levels) != 2:
        raise DataError(
            f"A bernoulli outcome has two levels, but {name!r} has {len(levels)}: "
            f"{listed(levels)}.\n  To count one of them as success, write {name}['level'] ~ ... "
            "For all of them, use the categorical family."
        )
    return 0 if [TRUTHS.get(folded(level)) for level in levels] == [True, False] else 1
