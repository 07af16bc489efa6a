"""Series in which each value is Normal, with a mean that is linear in those before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from credo.distributions.abilities import GaussianStructure, HasMarginals
from credo.distributions.arguments import with_arguments
from credo.distributions.base import Distribution, Generator
from credo.distributions.events import single_event
from credo.distributions.families.real import Flat, Normal
from credo.distributions.gaussian_form import GaussianForm
from credo.distributions.series.base import Sequences
from credo.distributions.series.conditioning import Conditioned, for_each_series
from credo.distributions.series.continuation import Continuation, seen_in
from credo.distributions.series.timed import TimedSeries
from credo.distributions.supports import Support, real
from credo.errors import DataError, ModelError
from credo.graph import Array, Expr, Node, Operand, Shape, Tensor, constant, to_expression, to_node
from credo.graph.kalman import Recursion
from credo.graph.ops.elementwise import guard, isfinite
from credo.graph.ops.loop import stand_in
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.graph.ops.views import broadcast, concatenate, expand, item, sliced, zeros
from credo.graph.sparse import Quadratic

#: Up to this many lags are slices, which compile to quicker loops than a lookup does.
_FEW_LAGS = 3


class Steps(NamedTuple):
    """The law of each value after the starts, given the values before it and the `hidden` ones."""

    mean: Expr
    sd: Expr
    hidden: tuple[Recursion, ...] = ()


class LinearSeries(TimedSeries, GaussianStructure, HasMarginals):
    """The first `starts` values come from `init_dist`, or are flat if that is None.

    A family writes its `_steps`. Its density, draws, forecasts and what the planner needs follow.
    """

    #: Whether a model may widen `init_dist` to cover its observations.
    has_default_start = False
    takes_gaps = True

    def __init__(self, timeline: Node, *others: object) -> None:
        super().__init__(timeline, *others)

    @property
    def support(self) -> Support:
        return Sequences(real, 1 + len(self.step_shape))

    @property
    def starts(self) -> int:
        raise NotImplementedError

    @property
    def memory(self) -> int | None:
        """How many of the latest values settle the law of the next. None if it has hidden ones."""
        return self.starts

    def _steps(self, x: Expr) -> Steps:
        raise NotImplementedError

    @property
    def _init(self) -> Distribution:
        return self.arguments["init_dist"] or Flat()

    @property
    def proper(self) -> bool:
        return bool(self._init.proper or not (self.starts or self.arguments["init_dist"]))

    def _start(self, init_dist: Distribution | None) -> Distribution:
        """For a constructor: the prior of each start, checked, or else the default."""
        self.has_default_start = init_dist is None
        return Normal(0, 100) if init_dist is None else checked_start(init_dist)

    def _split(self, x: Expr) -> tuple[Expr, Expr]:
        """The starts, and the values after them."""
        axis, spans = -len(self.event_shape), (slice(self.starts), slice(self.starts, None))
        first, rest = (Expr(sliced(x.node, axis, span)) for span in spans)
        return first, rest

    def _each_start(self) -> Distribution:
        """`init_dist`, with an axis for time."""
        return self._init.map_arguments(lambda x, event: expand(x, -1 - event) if x.shape else x)

    def _normal_starts(self, first: Expr) -> tuple[Node, Node] | None:
        """The mean and sd of each start given those before it, if they are Gaussian."""
        init = self._each_start()
        return (init.arguments["mu"], init.arguments["sigma"]) if type(init) is Normal else None

    def _log_density_of_starts(self, first: Expr) -> Expr:
        return self._each_start().log_density(first).sum(axis=-1)

    def _log_density_of_steps(self, rest: Expr, steps: Steps) -> Expr:
        terms = -0.5 * ((rest - steps.mean) / steps.sd) ** 2 - np.log(steps.sd) - LOG_ROOT_TAU
        return terms.sum(axis=tuple(range(-len(self.event_shape), 0)))

    def as_recursions(self, x: Node) -> list[Recursion]:
        """Starts that are not Gaussian count as flat."""
        this, axis = self.symbolic, -len(self.event_shape)
        (first, rest), steps = self._split(Expr(x)), this._steps(Expr(x))
        normal = this._normal_starts(first)
        pairs = zip(normal or (constant(0.0), constant(1.0)), (steps.mean, steps.sd), strict=True)
        mean, sd = (
            concatenate([broadcast(a, first.shape), broadcast(to_node(b), rest.shape)], axis)
            for a, b in pairs
        )
        starts = (np.arange(x.shape[axis]) < self.starts).reshape(-1, *[1] * len(self.step_shape))
        return [*steps.hidden, Recursion(x, mean, sd, starts, flat=normal is None)]

    @property
    def _has_gaussian_start(self) -> bool:
        return type(self._init) in (Normal, Flat)

    def recursions(self, x: Node) -> list[Recursion] | None:
        return self.as_recursions(x) if self._has_gaussian_start else None

    def gaussian_form(self, x: Node) -> GaussianForm | None:
        if self.memory is None or not self._has_gaussian_start or not seen_in(x).all():
            return None
        this = self.symbolic
        (first, rest), steps = self._split(Expr(x)), this._steps(Expr(x))
        terms = [(rest - steps.mean, steps.sd)]
        if normal := this._normal_starts(first):
            terms.append((first - Expr(normal[0]), Expr(normal[1])))
        quadratics = [Quadratic(r.node, to_node(1 / sd**2)) for r, sd in terms if r.size]
        owners = (each.arguments for each in (self, self._init))
        return GaussianForm(tuple(quadratics), tuple(own["mu"] for own in owners if "mu" in own))

    def log_density(self, x: Operand) -> Tensor:
        x = to_expression(x)
        (first, rest), seen = self._split(x), seen_in(x.node)
        if self.memory is not None and seen.all():
            total = self._log_density_of_steps(rest, self._steps(x))
            return total + self._log_density_of_starts(first) if first.size else total
        if not self._has_gaussian_start and not seen_in(first.node).all():
            raise DataError(
                f"One of the first {self.starts} values of this {self.family} is missing, so its "
                "init_dist must be Normal or Flat."
            )
        (one, arrays), event = single_event(self), self.event_shape
        arrays[values := stand_in(event)] = x.node

        def of_one(pattern: Array) -> Node:
            return Conditioned(one, values, pattern).log_density()

        total = Expr(for_each_series(of_one, arrays, seen, len(event)))
        if self._has_gaussian_start:
            return Expr(self._init._where_valid(guard(total.node, isfinite(total.node))))
        return total + self._log_density_of_starts(first)

    def end_of(self, variables: Sequence[Node]) -> Node | None:
        """The entries of its recursions' variables that settle the law of all that follows."""
        x, axis = variables[-1], -len(self.event_shape)
        if (memory := self.memory) is None:
            return None
        return sliced(x, axis, slice(max(x.shape[axis] - memory, 0), None))

    def continued(self, past: Operand, steps: int, **later: Operand) -> Continuation:
        """`later` has the next values of any argument that has one for each time."""
        node, axis, series = to_node(past), -len(self.event_shape), self
        if self.memory is not None and seen_in(node).all():
            node = self.end_of([node]) or node
        if seen_in(self._split(Expr(node))[0].node).all() and node.shape[axis] >= self.starts > 0:
            series = series._with_start(Normal(0, 1))  # It has no bearing on what follows.
        longer = series._lengthened(int(node.shape[axis]), steps, later)
        return Continuation.of(longer, node)

    def _with_start(self, init_dist: Distribution) -> Self:
        return with_arguments(self, init_dist=init_dist)

    def _unconditioned(self) -> Continuation:
        if not (self.proper and self._has_gaussian_start):
            self._lacks("formula for its moments, since its start is not Normal")
        return Continuation.of(self, zeros((0, *self.step_shape)))

    def mean(self) -> Tensor:
        return self._as_given(self._unconditioned().symbolic.mean())

    def var(self) -> Tensor:
        return self.std() ** 2

    def std(self) -> Tensor:
        return self._as_given(self._unconditioned().symbolic.std())

    def marginals(self) -> Normal:
        if not self._has_gaussian_start:
            self._lacks("formula for the law of each value")
        return Normal(self.mean(), self.std())

    def draw(self, rng: Generator, size: Shape) -> Array:
        if not self.proper:
            self._lacks("draws, since its start is flat. Give it an init_dist")
        if self._has_gaussian_start:
            return self._unconditioned().draw(rng, size)
        first = self._each_start().draw(rng, (*size, min(self.starts, self.event_shape[0])))
        rest = Continuation.of(self._with_start(Normal(0, 1)), constant(first)).draw(rng, size)
        return np.concatenate([first, rest], axis=len(size))


def checked_start(init_dist: object) -> Distribution:
    if not isinstance(init_dist, Distribution) or init_dist.event_shape:
        raise ModelError(f"init_dist must be a distribution of one number, not {init_dist!r}.")
    if init_dist.support.discrete:
        raise ModelError(f"init_dist must be continuous, and {init_dist.family} is not.")
    return init_dist


def lagged(x: Expr, lags: Array, coef: Tensor, first: int) -> Expr:
    """The sum over k of `coef[..., k] * x[..., t - lags[k]]`, for each time t from `first` on."""
    count, weights = max(x.shape[-1] - first, 0), to_node(coef)
    if len(lags) > _FEW_LAGS or not count:
        earlier = x[..., first + np.arange(count)[:, None] - lags]
        return (earlier * Expr(expand(weights, -2))).sum(axis=-1)
    total = Expr(zeros((count,)))
    for k, lag in enumerate(lags.tolist()):
        weight = Expr(expand(item(weights, -1, k), -1))
        total = total + weight * x[..., first - lag : first - lag + count]
    return total
