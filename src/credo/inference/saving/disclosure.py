"""How a fit would give a row away even with its rows left out."""

from __future__ import annotations

import functools
import json
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, Node, dependents, evaluate, walk
from credo.graph.node import CONSTANT
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.reduction import MAX
from credo.inference.fitted import Fit
from credo.inference.saving.leverage import informed_by_one_row
from credo.inference.saving.provenance import Provenance, holds_values, is_uniform
from credo.model import Joint
from credo.model.joint import graphs_of
from credo.model.redacted import is_redacted, needs_redacted

_SPLINE_SETTINGS = ("knots", "lower_bound", "upper_bound")
_ACCEPT = "post.save(path, data=False, disclose=True)"
#: A number with more significant digits than this does not equal a row's value by chance.
_CHANCE_DIGITS = 6
#: Shorter numbers are taken for copies if chance would make them rows' values less often.
_CHANCE, _MOST_SETTINGS = 0.01, 200


class Disclosure:
    """What the posterior, or something that prediction needs, says about a single row."""

    def __init__(self, fit: Fit, draws: Mapping[str, Array]) -> None:
        self._fit, self._joint, self.provenance = fit, fit.joint, Provenance(fit.joint)
        # A fit that was loaded without its rows was examined when it was first saved.
        self._examined = any(is_redacted(outcome.node) for outcome in fit.joint.outcomes)
        #: For each unknown that a single row informs, a sentence that says so.
        self.hints = {} if self._examined else dict(informed_by_one_row(fit.joint, draws))

    def check(self, model: Joint, written: Sequence[Node]) -> None:
        """Refuse if the model, as the nodes `written`, would hold a row. Warn if it hints at one.

        A closed form that one row informs is that row in other units. Draws are a blur of it, and
        are the very result that was to be saved.
        """
        if self._examined:
            return
        hints = list(self.hints.values())
        held = chain(
            self._knots(),
            self._picked_rows(),
            self._lone_entries(),
            self._lone_outcomes(),
            self._stacked_rows(),
            self._captured(model, written),
            ["it holds a plain number that is the value of a row"] * self.copies(written),
            self._short_copies(written),
            hints if self._fit.method == "exact" else [],
        )
        if reason := next(held, ""):
            raise ModelError(
                f"With data=False the file would still give a row away: {reason}.\n"
                f"  Change the model so that it pools several rows, or accept that with {_ACCEPT}."
            )
        if hints:
            warnings.warn(
                f"The file holds no row, but says much about one: {hints[0]}. "
                f"To accept that quietly, use {_ACCEPT}.",
                stacklevel=5,
            )

    def copies(self, nodes: Iterable[Node]) -> bool:
        """Whether they hold a row's value. What Python copied has no other trace of its origin."""
        held = [x for x in nodes if "value" in x.attrs and not is_redacted(x)]
        numbers = np.unique(np.concatenate([[], *(abs(1.0 * evaluate(x).ravel()) for x in held)]))
        # A factorisation of a single row may change its sign and its last digits.
        ends = [np.searchsorted(self._row_values, numbers * (1 + gap)) for gap in (-1e-14, 1e-14)]
        found = numbers[ends[0] < ends[1]].tolist()
        return any(float(f"{number:.{_CHANCE_DIGITS}g}") != number for number in found)

    def _short_copies(self, written: Sequence[Node]) -> Iterator[str]:
        """Settings of the user's that equal rows' values, a lone one among them, too often."""
        declared = set(walk(graphs_of(self._joint.declarations))) & set(written)
        lone = np.concatenate([[], *(x[counts == 1] for x, counts in self._row_columns)])
        for node in (x for x in declared if x.op is CONSTANT and self._fit.recipe is None):
            numbers = np.unique(abs(1.0 * evaluate(node)))
            numbers = numbers[np.isfinite(numbers) & (numbers > 0)][:_MOST_SETTINGS]
            if np.isin(numbers, lone).any():
                matches = int(np.isin(numbers, self._row_values).sum())
                expected = sum(
                    _chance(v, x) for v in numbers.tolist() for x, _ in self._row_columns
                )
                # This bounds the Poisson chance of so many.
                if matches * math.log(expected) - math.lgamma(matches + 1) < math.log(_CHANCE):
                    yield "it holds a plain number that is the value of a row"

    @functools.cached_property
    def _row_columns(self) -> list[tuple[Array, Array]]:
        """The distinct sizes in each column that is left out, and how many rows have each."""
        leaves = [x for x in self.provenance.redacted if x.in_memory and not is_redacted(x)]
        columns = [x for leaf in leaves for x in _columns(abs(1.0 * evaluate(leaf)))]
        # A column that does not vary, such as a constant exposure, belongs to no one row.
        varying = [x for x in columns if len(x) < 2 or (x != x[0]).any()]
        return [np.unique(x[np.isfinite(x)], return_counts=True) for x in varying]

    @functools.cached_property
    def _row_values(self) -> Array:
        return np.sort(np.concatenate([[], *(x for x, _ in self._row_columns)]))

    def _knots(self) -> Iterator[str]:
        recipe = self._fit.recipe
        states = {} if recipe is None else json.loads(str(recipe.to_dict()["memory"]))["state"]
        for term, state in states.items():
            if "discloses" in state:
                yield f"{term} {state['discloses']}"
            if "knots" in state and not all(f"{key}=" in term for key in _SPLINE_SETTINGS):
                yield (
                    f"the knots of {term} are values from the rows, unless the formula gives all "
                    "of knots=, lower_bound= and upper_bound="
                )

    def _picked_rows(self) -> Iterator[str]:
        """Summaries that are kept as constants, but are the value of one row."""
        for each in self._joint.declarations:
            for node in dependents(each.nodes, self.provenance.redacted):
                if node.varies or not self.provenance.pools(node) or needs_redacted(node):
                    continue
                if node.op is MAX:
                    yield f"{each.name!r} uses the largest or smallest value of the rows"
                elif node.in_memory and _has_one_term(node):
                    yield f"{each.name!r} uses a sum to which a single row adds"

    def _lone_entries(self) -> Iterator[str]:
        """A table that prediction needs is kept, but its entry for a lone row is that row's."""
        provenance, axes = self.provenance, self.provenance.axes
        indices = {each.node for each in self._joint.inputs if each.into}
        tables = [x for x in provenance.kept - indices if not is_uniform(x)]
        for lookup in axes.lookups:
            index = lookup.args[1]
            if index.varies or not index.in_memory or not axes.of(index) & provenance.rows:
                continue
            looked_up = [x for x in tables if axes.of(x) & axes.of_table(lookup)]
            if looked_up and 1 in np.bincount(evaluate(index).ravel()):
                what = repr(looked_up[0].attrs.get("name", "a plain array"))
                yield f"prediction needs {what}, which has a value that belongs to a single row"

    def _lone_outcomes(self) -> Iterator[str]:
        """Outcomes that are declared one value at a time have their inputs as plain numbers."""
        lone = [o for o in self._joint.outcomes if o.observed and not o.shape]
        for outcome in lone:
            if _numbers(outcome.dist.nodes) != _numbers(lone[0].dist.nodes):
                yield f"{outcome.name!r} is a single row, with plain numbers of its own"

    def _stacked_rows(self) -> Iterator[str]:
        """So have rows that a loop built one at a time. Two steps show the loop's own numbers."""
        axes, rows = self.provenance.axes, self.provenance.rows
        for each in self._joint.declarations:
            for node in (node for node in walk(each.nodes) if node.op.name == "concatenate"):
                axis = node.attrs["axis"]
                steps = [arg for arg in node.args if arg.shape[axis] == 1]
                if axes.of(node, [axis]) & rows and _numbers(steps) != _numbers(steps[:2]):
                    yield f"{each.name!r} stacks rows that have plain numbers of their own"

    def _captured(self, model: Joint, written: Sequence[Node]) -> Iterator[str]:
        """Arrays that a family's formulas took from Python, so that their origin is unknown."""
        declared = set(walk(graphs_of(model.declarations)))
        for node in (node for node in written if node not in declared):
            if holds_values(node) and not (is_uniform(node) or _counts_up(node)):
                yield f"a family's formulas hold an array of shape {node.shape}"


def _chance(number: float, values: Array) -> float:
    """That one with as many digits, and of its size within their range, is among sorted values."""
    if not len(values) or not values[0] <= number <= values[-1]:
        return 0.0
    written = Decimal(repr(number)).normalize()
    size, unit = 10.0 ** written.adjusted(), 10.0 ** int(written.as_tuple().exponent)
    low, high = max(size, values[0]), min(10 * size, values[-1])
    near = values[np.searchsorted(values, low) : np.searchsorted(values, high, "right")] / unit
    return max(np.isclose(near, near.round(), 1e-12, 0).sum(), 1) / ((high - low) / unit + 1)


def _numbers(roots: Sequence[Node]) -> set[Node]:
    return {node for node in walk(roots) if node.literal is not None}


def _counts_up(node: Node) -> bool:
    return np.array_equal(np.diff(evaluate(node).ravel()), np.ones(node.size - 1))


def _columns(array: Array) -> Array:
    return array.reshape(len(array) if array.ndim else 1, -1).T if array.size else array.ravel()


def _has_one_term(node: Node) -> bool:
    """Whether some entry of a sum or a matrix product has one term that is neither 0 nor 1."""
    terms = [1.0 * (evaluate(arg) != 0) for arg in node.args]
    counts = terms[0] @ terms[1] if node.op is MATMUL else terms[0].sum(node.attrs["axes"])
    return bool(np.any((counts == 1) & (evaluate(node) != 1)))
