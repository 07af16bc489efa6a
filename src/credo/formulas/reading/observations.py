"""An outcome's values, with how each row was observed: its weight, censoring, trials and so on."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from credo.errors import DataError
from credo.formulas.notation.expressions import Variable
from credo.formulas.notation.response import Response
from credo.formulas.reading.ties import TIES, Ties, as_intervals
from credo.formulas.reading.values import Evaluator
from credo.graph import Array
from credo.model.joint import CENSORING

#: For each fact about a row, the name of the model's input that holds it.
INPUTS = {
    "trials": "number of trials",
    "se": "standard error",
    "lb": "lower bound",
    "ub": "upper bound",
    "start": "time of entry",
    "weights": "row weight",
    "censored": "row censoring",
    "upper": "upper end",
}


@dataclass(frozen=True, eq=False)
class Observations:
    #: NaN where the outcome is missing.
    y: Array
    #: By the keys of `INPUTS`.
    facts: dict[str, Array]

    @classmethod
    def read(cls, y: Array, response: Response, evaluator: Evaluator) -> Observations:
        facts, given = predictive_facts(response, evaluator), response.facts
        if "weights" in given:
            weights = facts["weights"] = evaluator.numbers(given["weights"])
            _require(weights >= 0, given["weights"], weights, "a weight, 0 or more", evaluator)
        if "start" in given:
            start = facts["start"] = evaluator.numbers(given["start"])
            rule = f"a time of entry, 0 or more and before {response.name!r}"
            _require((start >= 0) & ~(start >= y), given["start"], start, rule, evaluator)
        if "event" in given:
            event = _events(given["event"], evaluator)
            y, facts["censored"] = np.where(np.isnan(event), np.nan, y), 1 * (event == 0)
        if "censored" in given:
            flags = facts["censored"] = _censoring(given["censored"], evaluator)
            interval = (flags == CENSORING["interval"]) & ~np.isnan(y)
            if "upper" in given:
                upper = evaluator.numbers(given["upper"], infinite=True)
                rule = f"the end of an interval, above {response.name!r}"
                _require(~interval | (upper > y), given["upper"], upper, rule, evaluator)
                facts["upper"] = np.where(interval, upper, 0.0)
            else:
                rule = "other than interval, or else write cens(c, upper)"
                _require(~interval, given["censored"], flags, rule, evaluator)
        if ties := evaluator.memory["state"].get(TIES):
            y = as_intervals(cast(Ties, ties), y, facts)
        return cls(y, facts)

    @cached_property
    def observed(self) -> Array:
        """The rows that say something."""
        return np.asarray(~np.isnan(self.y) & (self.fact("weights", 1) > 0))

    @cached_property
    def seen(self) -> Observations:
        """Those rows alone."""
        if not self.observed.any():
            raise DataError("Every value of the outcome is missing, or has no weight.")
        rows = slice(None) if self.observed.all() else self.observed
        return Observations(self.y[rows], {name: x[rows] for name, x in self.facts.items()})

    def fact(self, name: str, default: float) -> Array:
        return np.broadcast_to(self.facts.get(name, default), self.y.shape)

    def mean(self, values: Array) -> float:
        """Of a value for each row, counted as often as the row is."""
        return float(np.average(values, weights=self.facts.get("weights")))

    def sd(self, values: Array) -> float:
        return float(np.sqrt(self.mean((values - self.mean(values)) ** 2)))


def predictive_facts(response: Response, evaluator: Evaluator) -> dict[str, Array]:
    """Those that a prediction needs. It follows a new row from time 0."""
    facts = {
        name: evaluator.numbers(variable, infinite=name in ("lb", "ub"))
        for name, variable in response.inputs.items()
    }
    if "se" in facts:
        rule = "a standard error, above 0"
        _require(facts["se"] > 0, response.facts["se"], facts["se"], rule, evaluator)
    return facts | ({"start": np.zeros(len(evaluator.table))} if "start" in response.facts else {})


def _events(variable: Variable, evaluator: Evaluator) -> Array:
    """1 for an event, 0 for none, NaN if unknown. As in R, a column with a 2 is coded 1 and 2."""
    try:
        values = evaluator.numbers(variable)
    except DataError as error:
        raise DataError(f"{error}\n  Say which is the event: {variable.name} == 'label'.") from None
    if evaluator.learning:
        evaluator.memory["event"] = 2 if (values == 2).any() else 1
    event = evaluator.memory["event"]
    valid = np.isin(values, (event - 1, event)) | np.isnan(values)
    rule = f"{event - 1} (censored) or {event} (an event), or a test such as {variable.name} == 1"
    _require(valid, variable, values, rule, evaluator)
    return values - (event - 1)


def _censoring(variable: Variable, evaluator: Evaluator) -> Array:
    rule = ", ".join(f"{flag} or {word!r}" for word, flag in CENSORING.items())
    column = evaluator.table.columns[variable.name] if isinstance(variable.tree, ast.Name) else None
    if column is None or column.numbers is not None:
        given = flags = evaluator.numbers(variable)
    else:
        found = column.distinct
        flags = np.array([CENSORING.get(str(x).lower(), np.nan) for x in found.levels])[found.codes]
        given = found.values
    _require(np.isin(flags, list(CENSORING.values())), variable, given, rule, evaluator)
    return flags.astype(np.int64)


def _require(ok: Array, variable: Variable, values: Array, rule: str, evaluator: Evaluator) -> None:
    if not ok.all():
        where = evaluator.table.offender(variable.name, values, ~ok)
        raise DataError(f"{variable.name!r} must be {rule}: {where} is not.")
