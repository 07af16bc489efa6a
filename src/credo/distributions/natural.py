"""Exponential families that users define, with their conjugate priors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.supports import Interval, Real, RealVector, Support
from credo.distributions.tabulated import Stacked, Tabulated
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Shape,
    batch,
    evaluate,
    plain,
    substitute,
    to_node,
    variable,
    variables,
)
from credo.numerics import Diverges, Scale, tabulate, tabulate_pair
from credo.numerics.curve import search
from credo.numerics.panels import Effort

_MOST_MASSES = 10**8
_FOR_DRAWS = Effort(tolerance=1e-6, depth=30.0, most_peaks=8, most_panels=200)


@dataclass(frozen=True, eq=False)
class _Traced:
    """A user's function of one event, as a graph."""

    argument: Node
    result: Node

    @classmethod
    def of(cls, name: str, function: Callable[[Expr], Any], shape: Shape) -> _Traced:
        if not callable(function):
            raise ModelError(f"{name} of ExponentialFamily must be a function, not {function!r}.")
        argument = variable(name, shape)
        result = to_node(function(Expr(argument)))
        if set(variables([result])) - {argument}:
            raise ModelError(f"{name} of ExponentialFamily cannot use a model's unknowns.")
        return cls(argument, result)

    def __call__(self, value: Any) -> Expr:
        """The function of each event along the leading axes of `value`."""
        node, argument, result = to_node(value), self.argument, self.result
        for length in reversed(node.shape[: node.ndim - argument.ndim]):
            wider = variable("batch", (length, *argument.shape))
            argument, (result,) = wider, batch([result], {argument: wider}, length)
        return Expr(substitute([result], {argument: node})[0])


@dataclass(frozen=True, eq=False)
class _Box(Support):
    """Vectors with an interval for each entry."""

    sides: tuple[Interval, ...]
    event_ndim = 1

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        pairs = [rule for at, side in enumerate(self.sides) for rule in side.rules(x[..., at])]
        return [(ok, f"has an entry that {why}") for ok, why in pairs]

    def describe(self) -> str:
        return "vectors of " + "; ".join(side.describe() for side in self.sides)

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        parts = [side.constrain(free[..., at]) for at, side in enumerate(self.sides)]
        slopes = sum(np.zeros_like(value) + slope for value, slope in parts)
        return np.stack([value for value, _ in parts], -1), slopes

    def unconstrain(self, x: Expr) -> Any:
        return np.stack([side.unconstrain(x[..., at]) for at, side in enumerate(self.sides)], -1)


def _interval(name: str, given: Any, discrete: bool = False, is_open: bool = False) -> Interval:
    if isinstance(given, Interval):
        discrete = discrete or given.discrete
        opens = is_open or given.open_lower, is_open or given.open_upper
        return Interval(given.lower, given.upper, *opens, discrete)
    try:
        low, high = (None if end is None else float(end) for end in given or (None, None))
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be (lower, upper), not {given!r}.") from None
    if not (-math.inf if low is None else low) < (math.inf if high is None else high):
        raise ModelError(f"{name} must have its lower bound below its upper, not {given!r}.")
    low, high = (None if end is None or math.isinf(end) else end for end in (low, high))
    return Interval(low, high, is_open, is_open, discrete)


def _ends(side: Interval) -> tuple[float, float]:
    return (
        -math.inf if side.lower is None else side.lower,
        math.inf if side.upper is None else side.upper,
    )


@dataclass(frozen=True, eq=False)
class Definition:
    statistic: _Traced
    log_partition: _Traced
    log_base: _Traced
    support: Interval
    sides: tuple[Interval, ...]

    @property
    def shape(self) -> Shape:
        """That of one natural parameter."""
        return self.statistic.result.shape

    @property
    def natural_support(self) -> Support:
        return _Box(self.sides) if self.shape else self.sides[0]

    def exponent(self, eta: Any, nu: Any, kappa: Any) -> Any:
        """η · ν − κ A(η)."""
        product = Expr(to_node(eta)) * nu
        return (product.sum(axis=-1) if self.shape else product) - kappa * self.log_partition(eta)

    def __repr__(self) -> str:
        return "..."


class ExponentialFamily:
    """The family with density exp(η · statistic(x) − log_partition(η) + log_base(x)).

    `statistic` gives a number, or a list of them if η is a vector. `support` is the (lower, upper)
    of x, and `natural_support` that of η, or a list with a pair for each entry. None is no bound.
    """

    def __init__(
        self,
        statistic: Callable[[Any], Any],
        log_partition: Callable[[Any], Any],
        log_base: Callable[[Any], Any] | None = None,
        support: Any = None,
        natural_support: Any = None,
        discrete: bool = False,
    ) -> None:
        traced = _Traced.of("statistic", statistic, ())
        shape, count = traced.result.shape, traced.result.size
        partition = _Traced.of("log_partition", log_partition, shape)
        base = _Traced.of("log_base", log_base or (lambda x: 0.0), ())
        if len(shape) > 1 or partition.result.shape or base.result.shape:
            raise ModelError(
                "In ExponentialFamily, statistic must give a number or a list of numbers, and "
                "log_partition and log_base one number each."
            )
        one_each = isinstance(natural_support, list | tuple) and any(
            isinstance(side, list | tuple | Support) for side in natural_support
        )
        given = natural_support if one_each else [natural_support] * count
        if len(given) != count:
            raise ModelError(f"natural_support needs {count} pairs, one for each statistic.")
        sides = tuple(_interval("natural_support", side, is_open=True) for side in given)
        values = _interval("support", support, discrete)
        self._definition = Definition(traced, partition, base, values, sides)

    def __call__(self, eta: Any) -> Distribution:
        """The member with natural parameter `eta`."""
        family = VectorNatural if self._definition.shape else Natural
        return family(self._parameter("eta", eta), self._definition)

    def conjugate_prior(self, nu: Any, kappa: Any) -> Distribution:
        """The density of η that is proportional to exp(η · nu − kappa log_partition(η))."""
        if len(self._definition.sides) > 2:
            raise ModelError("A conjugate prior is normalised for at most two natural parameters.")
        if to_node(nu).varies or to_node(kappa).varies:
            raise ModelError("nu and kappa of a conjugate prior must be known numbers.")
        return conjugate_prior(self._definition, self._parameter("nu", nu), kappa)

    def _parameter(self, name: str, value: Any) -> Node:
        node, shape = to_node(value), self._definition.shape
        if shape and node.shape[-1:] != shape:
            raise ModelError(f"{name} must have one entry for each of the {shape[0]} statistics.")
        return node


class Natural(Distribution):
    """A member of a user's exponential family."""

    eta: Real
    definition: Definition

    @property
    def support(self) -> Interval:
        return self.definition.support

    def conditions(self) -> list[tuple[Any, str, str]]:
        allowed = self.definition.natural_support
        return [(allowed.contains(self.eta), "eta", f"be {allowed.describe()}")]

    def log_density(self, x: Any) -> Any:
        family = self.definition
        return family.exponent(self.eta, family.statistic(x), 1.0) + family.log_base(x)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        family, (low, high) = self.definition, _ends(self.support)
        every = np.broadcast_to(self.eta, (*size, *family.shape)).reshape(-1, len(family.sides))
        etas, which = np.unique(every, axis=0, return_inverse=True)
        etas, which, levels = etas.reshape(-1, *family.shape), which.ravel(), rng.random(len(every))

        def log_f(row: Array, x: Array) -> Array:
            return type(self)(etas[row], family).log_density(x)

        if self.support.discrete:
            return _inverted_masses(log_f, len(etas), low, high, which, levels).reshape(size)
        scale = Scale(low, high)

        def free(row: Array, u: Array) -> Array:
            return np.fmax(log_f(row, scale.value(u)), -np.inf) + scale.log_slope(u)

        with np.errstate(all="ignore"):
            lines = search(free, len(etas), scale, np.zeros(0), _FOR_DRAWS, 1.0)
            return scale.value(lines.quantile(which, levels)).reshape(size)


def _inverted_masses(
    log_f: Callable[..., Array], count: int, low: float, high: float, which: Array, levels: Array
) -> Array:
    """Quantiles of `count` discrete members, from a range that is widened until it holds them."""
    reach = 16
    while count * reach < _MOST_MASSES:
        start = math.ceil(low) if low > -math.inf else -reach
        values = np.arange(start, min(high, start + 2 * reach) + 1, dtype=np.int64)
        cdf = np.exp(log_f(np.arange(count)[:, None], values)).cumsum(axis=1)
        if (abs(cdf[:, -1] - 1) < 1e-9).all():
            ladder = (cdf / cdf[:, -1:] + np.arange(count)[:, None]).ravel()
            return values[np.searchsorted(ladder, which + levels, "right") % len(values)]
        reach *= 4
    raise ModelError("The masses of an ExponentialFamily do not sum to 1. Check log_partition.")


class VectorNatural(Natural):
    eta: RealVector


@functools.lru_cache(maxsize=256)
def _tabulated(family: Definition, nu: tuple[float, ...], kappa: float) -> Any:
    """The quadrature of a conjugate density, or None if it is improper."""

    def log_f(*entries: Array) -> Array:
        eta = np.stack(entries, -1) if family.shape else entries[0]
        return evaluate(family.exponent(eta, np.reshape(nu, family.shape), kappa).node)

    try:
        if len(family.sides) == 1:
            return tabulate(log_f, *_ends(family.sides[0]))
        return tabulate_pair(log_f, [_ends(side) for side in family.sides])
    except Diverges:
        return None


class ConjugatePrior(Distribution):
    """The conjugate prior of a user's exponential family, normalised by quadrature."""

    nu: Real
    kappa: Real
    definition: Definition

    @property
    def support(self) -> Support:
        return self.definition.natural_support

    @property
    def event_shape(self) -> Shape:
        return self.definition.shape

    def _tables(self) -> list[Any]:
        """One for each member of the batch."""
        nu, kappa = (evaluate(self.arguments[name]) for name in ("nu", "kappa"))
        nus = np.broadcast_to(nu, plain(self.shape)).reshape(-1, len(self.definition.sides))
        pairs = zip(nus.tolist(), np.broadcast_to(kappa, plain(self.batch_shape)).flat, strict=True)
        return [_tabulated(self.definition, tuple(each), float(k)) for each, k in pairs]

    @property
    def proper(self) -> bool:
        return all(table is not None for table in self._tables())

    def log_normaliser(self) -> Array:
        """0 for an improper member."""
        logs = [0.0 if table is None else table.log_integral for table in self._tables()]
        return np.reshape(logs, plain(self.batch_shape))

    def log_density(self, x: Any) -> Any:
        return self.definition.exponent(x, self.nu, self.kappa) - self.log_normaliser()

    def _proper_tables(self) -> list[Any]:
        if not self.proper:
            raise ModelError(f"{self!r} is improper.")
        return self._tables()

    def marginals(self) -> Distribution:
        """The distribution of each entry by itself."""
        curves = [
            c for table in self._proper_tables() for c in getattr(table, "marginals", [table])
        ]
        return Stacked(tuple(map(Tabulated, curves)), plain(self.shape))

    def mean(self) -> Any:
        return self.marginals().mean()

    def var(self) -> Any:
        return self.marginals().var()

    def _entries(self, what: str) -> Distribution:
        return self._lacks(what) if self.event_shape else self.marginals()

    def mode(self) -> Any:
        return self._entries("formula for its mode").mode()

    def cdf(self, x: Any) -> Any:
        return self._entries("CDF").cdf(x)[()]

    def quantile(self, q: Any) -> Any:
        return self._entries("quantile function").quantile(q)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        if len(self.definition.sides) == 1:
            return self.marginals().quantile(rng.random((*size, *self.event_shape)))
        tables, out = self._proper_tables(), np.empty((*size, 2))
        which = np.broadcast_to(np.arange(len(tables)).reshape(plain(self.batch_shape)), size)
        for at, table in enumerate(tables):
            out[which == at] = table.draw(rng, int((which == at).sum()))
        return out


class VectorConjugatePrior(ConjugatePrior):
    nu: RealVector


def conjugate_prior(family: Definition, nu: Any, kappa: Any) -> ConjugatePrior:
    return (VectorConjugatePrior if family.shape else ConjugatePrior)(nu, kappa, family)
