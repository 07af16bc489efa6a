"""The `Recipe`: plain data that turns further rows into a regression's inputs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from credo.columns import Column
from credo.columns.roles import Roles
from credo.errors import DataError, ModelError
from credo.formulas.families import FAMILIES, Family, family_name, link_name
from credo.formulas.formula import Formula, parse
from credo.formulas.predictors import read_inputs
from credo.formulas.priors.parameters import DEFAULT_MARK
from credo.formulas.priors.widening import widened
from credo.formulas.reading.observations import INPUTS, Observations, predictive_facts
from credo.formulas.reading.table import Frame, Table, column_names
from credo.formulas.reading.values import Evaluator
from credo.formulas.roles import roles_of
from credo.formulas.terms import Fitted
from credo.graph import Array, Node, evaluate
from credo.model.joint import Joint, graphs_of
from credo.model.redacted import needs_redacted
from credo.results.labels import printable

if TYPE_CHECKING:
    from credo.inference.fitted import Fit

#: Terms are checked at the mean of so many draws.
_CHECKED_DRAWS = 100
_UNCHECKED = (
    "Whether the smooths have enough basis functions was not checked, since that needs the rows, "
    "and the draws of every unknown, in memory."
)

_EVERY_ROW = "Every row gets a prediction, so fill it in or leave the row out."


def fitting_table(formula: Formula, frame: Frame, missing: str) -> Table:
    table = Table(frame, formula.columns)
    if missing == "drop":
        table.drop_incomplete(formula.fitting_columns)
    advice = "Fill it in, or ask for such rows to be dropped: missing='drop'."
    table.require_complete(formula.fitting_columns, advice)
    return table


def kept_columns(formula: Formula, table: Table) -> dict[str, Column]:
    """Copies of its inputs, since the user may go on to change the frame."""
    every = np.arange(len(table))
    return {name: table.columns[name].take(every) for name in formula.input_columns}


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
    #: None stands for the family's default.
    link: str | None = None
    nonlinear: bool = False
    #: The input columns of the fitted rows, which effects are averaged over. A file may lack them.
    rows: Mapping[str, Column] | None = field(default=None, compare=False, repr=False)

    @cached_property
    def parsed(self) -> Formula:
        return parse(self.formula, self.columns, self.nonlinear)

    def inputs(self, frame: Frame, groups: bool = True) -> dict[str, Array]:
        """The inputs for every row of a frame, to predict from, with or without their `groups`."""
        table = Table(frame, self.parsed.input_columns if groups else self.roles.changeable)
        needed = [x for x in self.parsed.complete_columns if x in table.columns]
        table.require_complete(needed, _EVERY_ROW)
        evaluator = Evaluator(table, json.loads(self.memory))
        return self._arrays(evaluator, predictive_facts(self.parsed.response, evaluator), groups)

    def _arrays(
        self, evaluator: Evaluator, facts: Mapping[str, Array], groups: bool = True
    ) -> dict[str, Array]:
        named = {INPUTS[name]: values for name, values in facts.items()}
        return read_inputs(self.parsed, evaluator, groups).arrays() | named

    def _with_outcome(self, table: Table) -> dict[str, Array]:
        response, family = self.parsed.response, FAMILIES[self.family]
        evaluator = Evaluator(table, json.loads(self.memory))
        rows = Observations.read(family.read(response, evaluator), response, evaluator)
        y = family.in_own_values(rows.y, evaluator.memory)
        return self._arrays(evaluator, rows.facts) | {response.name: y}

    def scored(self, frame: Frame) -> dict[str, Array]:
        """The inputs and the outcome of every row of a frame."""
        table = Table(frame, self.parsed.columns)
        table.require_complete(self.parsed.fitting_columns, _EVERY_ROW)
        return self._with_outcome(table)

    def observations(self, frame: Frame) -> tuple[dict[str, Array], Recipe]:
        """Those of further rows, and the recipe once they are fitted."""
        table = fitting_table(self.parsed, frame, self.missing)
        arrays = self._with_outcome(table)
        notes = self.notes
        if self.missing == "drop":
            notes += (f"An update used {len(table)} of {table.kept.size} further rows.",)
        labels = self.label_columns
        joined = self.rows and {
            name: (x.followed_by_labels if name in labels else x.followed_by)(table.columns[name])
            for name, x in self.rows.items()
        }
        return arrays, replace(self, notes=notes, rows=joined)

    def with_rows(self, frame: Frame) -> Recipe:
        """The recipe of a fit to these rows alone."""
        if not (names := self.parsed.input_columns):
            return replace(self, rows={})
        complete = set(self.parsed.columns) <= set(column_names(frame))
        table = fitting_table(self.parsed, frame, self.missing) if complete else Table(frame, names)
        return replace(self, rows=kept_columns(self.parsed, table))

    @cached_property
    def roles(self) -> Roles:
        return roles_of(self.parsed, json.loads(self.memory)["levels"])

    @property
    def label_columns(self) -> list[str]:
        """The columns that the fit read as labels only."""
        return self.parsed.label_columns(json.loads(self.memory)["levels"])

    def widened(self, fit: Fit) -> tuple[Joint, Recipe] | None:
        """The model and its recipe with wider defaults, if the fit's rows have outgrown them."""
        lines = {x.rpartition(" ~ ")[0]: x for x in self.priors if x.endswith(DEFAULT_MARK)}
        unitless = FAMILIES[self.family].parameters.keys() - {"sigma"}
        if not (wider := widened(fit, lines.keys() - unitless)):
            return None
        new = {lines[name]: f"{name} ~ {x.prior!r}{DEFAULT_MARK}" for name, x in wider.items()}
        note = "An update widened the default priors, which its rows had outgrown."
        notes = tuple(dict.fromkeys([*self.notes, note]))
        recipe = replace(self, notes=notes, priors=tuple(new.get(x, x) for x in self.priors))
        unknowns = tuple(wider.get(each.name, each) for each in fit.joint.unknowns)
        return replace(fit.joint, unknowns=unknowns), recipe

    @property
    def checks_fit(self) -> bool:
        by_family = type(FAMILIES[self.family]).problems is not Family.problems
        return by_family or any(term.checks_fit for term in self.parsed.specials)

    def checked(self, fit: Fit) -> Fit:
        """A fit with the faults of its terms or family, if it has the rows and draws to tell."""
        if not self.checks_fit:
            return fit
        joint, terms = fit.joint, [term for term in self.parsed.specials if term.checks_fit]
        family, nodes = FAMILIES[self.family], graphs_of(joint.declarations)
        if fit.not_kept or needs_redacted(*nodes) or not all(x.in_memory for x in nodes):
            return fit.noting(cautions=[_UNCHECKED] * bool(terms))

        @cache
        def point() -> dict[Node, Array]:
            return {node: x.mean(axis=0) for node, x in fit.few_values(_CHECKED_DRAWS).items()}

        own = family.problems(joint, self.predicted[0], lambda node: evaluate(node, point()))
        fitted = Fitted(joint, json.loads(self.memory), point() if terms else {})
        return fit.noting(
            [*own, *(problem for term in terms for problem in term.problems(fitted))],
            [caution for term in terms for caution in term.cautions(fitted)],
        )

    def __str__(self) -> str:
        lines = [
            f"Formula: {' '.join(self.formula.split())}",
            f"Family: {self.family}, with the {link_name(self.link, self.family)} link.",
            *self.notes,
            "Priors:",
            *(f"  {line}" for line in self.priors),
        ]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, object]:
        saved = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in saved.items()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Recipe:
        """Revive a recipe. Its formula passes the same checks as a new one."""
        try:
            given: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
            recipe = cls(**given, rows=None)
            memory = json.loads(recipe.memory)
            texts = [*recipe.columns, *recipe.predicted, *recipe.notes, *recipe.priors]
            intact = (
                all(isinstance(text, str) for text in texts)
                and recipe.family in FAMILIES
                and isinstance(memory["state"], dict)
                and all(isinstance(x, list) and x for x in memory["levels"].values())
                and all(
                    isinstance(x, str | int | float) for xs in memory["levels"].values() for x in xs
                )
                and all(isinstance(x, int | float) for x in memory.get("scores", ()))
                and memory.get("event", 1) in (1, 2)
            )
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            intact = False
        if not intact:
            raise DataError("The saved formula is damaged.")
        link_name(recipe.link, family_name(recipe.family, recipe.parsed.response))
        require_missing_option(recipe.missing)
        return recipe


def require_missing_option(missing: object) -> None:
    if missing not in ("error", "drop"):
        raise ModelError(f"missing must be 'error' or 'drop', not {missing!r}.")
