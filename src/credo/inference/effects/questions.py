"""`post.means`, `post.comparisons` and `post.slopes`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from credo.columns import Column, Label, match, read_column
from credo.distributions import Bernoulli
from credo.errors import DataError, ModelError, quoted
from credo.graph import Array, Node, evaluate_batch, variables
from credo.graph.ops.views import item, reshape, stack
from credo.inference.effects.averaging import Averager
from credo.inference.effects.description import Description, Dimension
from credo.inference.effects.effect import Effect
from credo.inference.effects.population import Averaging, Population
from credo.inference.effects.tables import Table, filled, numbers_of
from credo.inference.fitted import Fit
from credo.results.labels import as_list
from credo.results.restore import by_chain

#: A number with more values than the first gets a grid of the second.
_MOST_VALUES, _GRID = 12, 25
_MOST_ENTRIES = 2**27
Scale = Literal["difference", "ratio"]
#: The values to set a predictor to.
At = Iterable[Label] | Label | None


class _JumpError(ModelError):
    """The quantity is not continuous across the rows."""


def means(fit: Fit, variable: str | Sequence[str] | None, at: At, asked: Averaging) -> Effect:
    population = Population(fit, asked)
    names: list[str] = [] if variable is None else as_list(variable)
    if len(set(map(str, names))) < len(names) or (at is not None and not names):
        raise ModelError("means takes each predictor once, and at= has the values of the first.")
    axes = [_values(population, name, None if i else at) for i, name in enumerate(names)]
    settings = [
        dict(zip(names, each, strict=True)) for each in itertools.product(*(a.labels for a in axes))
    ]
    question = _Question(population, len(settings))
    node = stack([question.mean(_columns(population, each)) for each in settings])
    node = reshape(node, (*(len(axis.labels) for axis in axes), *node.shape[1:]))
    return question.effect(population.quantity.name, node, axes, question.subject)


def comparisons(
    fit: Fit, variable: str, at: At, pairwise: bool, scale: Scale, asked: Averaging
) -> Effect:
    if not isinstance(scale, str) or scale not in ("difference", "ratio"):
        raise ModelError(f"scale must be 'difference' or 'ratio', not {scale!r}.")
    population, sign = Population(fit, asked), "-" if scale == "difference" else "/"
    axis = _values(population, variable, at)
    if at is None and axis.is_number and set(axis.labels) != {0, 1}:
        x = numbers_of(population.column(variable, "A change of one unit"))
        settings: list[Table] = [{}, {variable: read_column(variable, x + 1)}]
        pairs, labels = [(0, 1)], ["+1"]
    else:
        values, known = axis.labels, population.reader.levels(variable)
        if len(values) < 2:
            raise DataError(f"A comparison needs two values of {variable!r}. Give them as at=.")
        settings = [_columns(population, {variable: value}) for value in values]
        first = known[1] if known and at is None else 0
        pairs = [(first, other) for other in range(len(values)) if other != first]
        pairs = list(itertools.combinations(range(len(values)), 2)) if pairwise else pairs
        labels = [f"{values[high]} {sign} {values[low]}" for low, high in pairs]
    question = _Question(population, max(len(settings), len(pairs)))
    found = [question.mean(changes, shift=1) for changes in settings]
    node = stack([found[b] - found[a] if sign == "-" else found[b] / found[a] for a, b in pairs])
    title = f"{scale} {'in' if sign == '-' else 'of'} {question.subject}"
    return question.effect(variable, node, [Dimension(variable, labels)], title, float(sign == "/"))


def slopes(fit: Fit, variable: str, at: At, asked: Averaging) -> Effect:
    population = Population(fit, asked)
    axis = _values(population, variable, at)
    if not axis.is_number:
        raise ModelError(f"{variable!r} is a factor, so it has no slope. Use comparisons.")
    if at is None:
        population.column(variable, "A slope")
        if (place := population.jump(variable)) is not None:
            raise _JumpError(
                f"{population.quantity.name!r} jumps at {variable} = {round(place, 12):.6g}, which "
                "an average slope would leave out.\n  Use comparisons, or take slopes on one side "
                "of it, with at=, by= or over=."
            )
    settings = [{}] if at is None else [_columns(population, {variable: x}) for x in axis.labels]
    question = _Question(population, len(settings))
    found = [question.averager.average(population.slopes(variable, each)) for each in settings]
    node, axes = (found[0], []) if at is None else (stack(found), [axis])
    return question.effect(variable, node, axes, f"slope of {question.subject} in {variable}", 0)


def main_effect(fit: Fit, variable: str, asked: Averaging) -> Effect:
    """What one reports of a predictor: its slope if it has one, and else its comparisons."""
    axis = _values(Population(fit, asked), variable, None)
    if axis.is_number and set(axis.labels) != {0, 1}:
        with contextlib.suppress(_JumpError):
            return slopes(fit, variable, None, asked)
    return comparisons(fit, variable, None, False, "difference", asked)


def probability_or_mean(fit: Fit) -> str | None:
    """The `of=` that says most: unlike a mean, a probability is free of trials and of scores."""
    return "p" if fit.recipe and "p" in fit.recipe.predicted else None


class _Question:
    def __init__(self, population: Population, settings: int) -> None:
        self.population, self.fit = population, population.fit
        entries = settings * len(population.cells) * math.prod(population.quantity.shape[1:])
        if entries * self.fit.draw_count > _MOST_ENTRIES:
            raise ModelError(
                f"The answer would have {entries:,} entries, too many to hold the draws of.\n"
                "  Give fewer values as at=, or fewer subgroups as by=."
            )
        self.averager = Averager(population, settings)

    @property
    def subject(self) -> str:
        """The quantity in the user's words: a regression's `mu` is the mean of its outcome."""
        name, recipe = self.population.quantity.name, self.fit.recipe
        if recipe is None or name not in ("mu", "p"):
            return name
        outcome = self.fit.joint[recipe.predicted[0]]
        if self.population.quantity.node.ndim > 1:
            return "probability"
        if name == "p" or type(outcome.dist) is Bernoulli:
            return f"probability of {outcome.name}"
        return "relative hazard" if recipe.family == "cox" else f"mean {outcome.name}"

    def mean(self, changes: Table, shift: float = 0) -> Node:
        return self.averager.average(self.population.values(changes, shift))

    def effect(
        self, name: str, node: Node, axes: list[Dimension], title: str, null: float | None = None
    ) -> Effect:
        """`node` has the `axes`, then one for the cells, then those of a row's quantity."""
        population, fit, computed = self.population, self.fit, self.averager.computed
        cells, quantity = population.cells, population.quantity
        if cells.labels is None:
            node = item(node, len(axes), 0)
        else:
            measured = len(cells) > _MOST_VALUES and all(type(x) is float for x in cells.labels)
            axes = [*axes, Dimension(", ".join(population.by), cells.labels, measured)]
        for dim, labels in zip(quantity.dims[1:], fit.joint.labels(quantity)[1:], strict=True):
            axes = [*axes, Dimension((dim or "").removesuffix("_dim"), labels)]

        def draw() -> Array:
            others = [leaf for leaf in variables([node]) if leaf not in computed]
            values = {**(population.draws(others) if others else {}), **computed}
            return by_chain(evaluate_batch([node], values, fit.draw_count)[0], fit.settings.chains)

        is_fitted = all(leaf in fit.joint.unknown_of for leaf in variables([node]))
        law = functools.partial(fit.deduction.law, node) if is_fitted else None
        effect = Effect(name, [axis.labels for axis in axes], draw, fit.result.independent, law)
        effect.expressions = functools.partial(fit.expressions, node)
        rows = f"{population.size:,} {'fitted ' * (population.asked.over is None)}row"
        rows += "s" * (population.size > 1)
        rows += ", with weights" * (population.asked.weights is not None)
        within = f", by {axes[-quantity.node.ndim].name or 'subgroup'}" if cells.labels else ""
        problems = [f"UNRELIABLE fit: {problem}" for problem in fit.diagnostics.problems[:1]]
        effect.notes = (f"The {title}, averaged over {rows}{within}.", *population.notes, *problems)
        effect.about = Description(self.subject, title, axes, null, population)
        return effect


def _columns(population: Population, values: dict[str, Label]) -> Table:
    """Columns that hold these values throughout."""
    changes = {}
    for name, value in values.items():
        own = population.table.get(name)
        changes[name] = filled(name, value, (population.size,) if own is None else own.values.shape)
    population.complete(changes)
    return changes


def _values(population: Population, name: str, at: At) -> Dimension:
    """Those of `at`, or a factor's levels, or a grid across the fitted rows."""
    reader = population.reader
    reader.require_predictor(name)
    known, column = reader.levels(name), reader.known(name) or population.table.get(name)
    if known is None and column is not None and column.numbers is None:
        known = column.labels.levels, 0
    if at is not None:
        return _chosen(name, at, None if known is None else known[0])
    if known is not None:
        return Dimension(name, known[0])
    if column is None:
        raise DataError(f"The fit does not hold the values of {name!r}. Give some as at=.")
    return Dimension(name, _grid(column), is_number=True)


def _chosen(name: str, at: At, levels: Sequence[Label] | None) -> Dimension:
    is_single = isinstance(at, str) or not isinstance(at, Iterable) or getattr(at, "ndim", 1) == 0
    given = read_column("at", list(at) if isinstance(at, Iterable) and not is_single else [at])
    if given.values.ndim != 1 or len(given.distinct.levels) != len(given) or not len(given):
        raise DataError(f"at= takes a list of different values of {name!r}, and none missing.")
    labels = list(given.distinct.values)
    if levels is None:
        if given.numbers is None or not np.isfinite(given.numbers).all():
            raise DataError(f"{name!r} is a number, so at= must hold finite numbers, not {at!r}.")
        return Dimension(name, labels, is_number=True)
    if ((found := match(name, labels, levels)) < 0).any():
        unknown = labels[int(np.argmin(found))]
        raise DataError(f"{name!r} has no level {unknown!r}. Its levels are {quoted(levels, 12)}.")
    return Dimension(name, [levels[i] for i in found])


def _grid(column: Column) -> list[Label]:
    """Its few values, or else even steps from end to end that are short to print and to type."""
    x = np.unique(numbers_of(column)[~column.missing])
    if len(x) <= _MOST_VALUES:
        return list(column.labels.levels)
    even = np.linspace(x[0], x[-1], _GRID)
    if (x == np.round(x)).all() and abs(x).max() < 2**53:
        return list(np.unique(np.round(even).astype(int)).tolist())
    digits = 1 - math.floor(math.log10(even[1] - even[0]))
    # The ends round inwards, since a spline may not exist beyond them.
    low, high = (round(float(end), digits + 3) for end in (x[0], x[-1]))
    low = low if low >= x[0] else round(low + 10.0 ** -(digits + 3), digits + 3)
    high = high if high <= x[-1] else round(high - 10.0 ** -(digits + 3), digits + 3)
    return [low, *(round(float(value), digits) for value in even[1:-1]), high]
