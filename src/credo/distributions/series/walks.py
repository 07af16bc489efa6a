"""A level and a seasonal pattern that wander."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from credo.distributions.abilities import Parts
from credo.distributions.arguments import with_arguments
from credo.distributions.base import Distribution, Generator
from credo.distributions.series.base import Sequences, Series, timeline_of, whole_number
from credo.distributions.series.linear import LinearSeries, Steps, lagged
from credo.distributions.supports import PositiveVector, Real, RealVector, real
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Operand,
    Shape,
    Tensor,
    constant,
    to_expression,
    to_node,
    variable,
)
from credo.graph.ops.views import broadcast, concatenate, expand, item


class GaussianRandomWalk(LinearSeries):
    """A series whose differences of this `order` are Normal(`mu`, `sigma`), with `steps` of them.

    Each argument may have a value for each step, or for each time, where it is that of the step
    that arrives there. By default the first `order` values are Normal(0, 100), which a model
    widens to cover its observations.
    """

    mu: RealVector
    sigma: PositiveVector
    init_dist: Distribution
    order: int
    timed = ("mu", "sigma")

    def __init__(
        self,
        mu: Operand = 0.0,
        sigma: Operand = 1.0,
        order: int = 1,
        *,
        init_dist: Distribution | None = None,
        steps: int | None = None,
    ) -> None:
        order = whole_number("order of GaussianRandomWalk", order, least=1)
        timeline = timeline_of(steps + order if isinstance(steps, int | np.integer) else steps)
        super().__init__(timeline, mu, sigma, self._start(init_dist), order)

    starts = skipped = property(lambda self: self.order)

    def _steps(self, x: Expr) -> Steps:
        lags = np.arange(1, self.order + 1)
        coef = np.array([-((-1.0) ** lag) * math.comb(self.order, lag) for lag in lags])
        mu, sigma = (self._latest(name, x.shape[-1] - self.order) for name in self.timed)
        return Steps(lagged(x, lags, coef, self.order) + mu, sigma)

    def _accumulated(self, first: Operand, rest: Expr) -> Expr:
        count, batch = self.event_shape[0] - 1, self.batch_shape
        start = broadcast(expand(to_node(first), -1), (*batch, 1))
        return Expr(concatenate([start, broadcast(rest.node, (*batch, count))], -1)).cumsum(axis=-1)

    def mean(self) -> Tensor:
        if self.order > 1:
            return super().mean()
        mu = self._latest("mu", self.event_shape[0] - 1)
        return self._as_given(self._accumulated(self.init_dist.mean(), mu))

    def std(self) -> Tensor:
        if self.order > 1:
            return super().std()
        first = to_expression(self.init_dist.std())
        sigma = self._latest("sigma", self.event_shape[0] - 1)
        largest = self.symbolic.sigma.max(axis=-1)
        unit = np.where(np.isfinite(first), np.maximum(first, largest), 1.0)
        variances = self._accumulated((first / unit) ** 2, (sigma / unit[..., None]) ** 2)
        return self._as_given(unit[..., None] * np.sqrt(variances))


class Waves(Series):
    """A sum of the rows of `basis`, whose coefficients walk on from `coef`. It only draws."""

    basis: Annotated[Any, Sequences(real, 2)]
    coef: RealVector
    sigma: PositiveVector
    support = Sequences(real)

    def draw(self, rng: Generator, size: Shape) -> Array:
        total = np.zeros((*size, *self.event_shape))
        for wave, coef in zip(self.basis, np.moveaxis(self.coef, -1, 0), strict=True):
            steps = self.sigma * rng.standard_normal(total.shape)
            total += wave * (coef[..., None] + steps.cumsum(axis=-1))
        return total


class Seasonal(LinearSeries):
    """Seasons whose sum over each `period` of consecutive times is Normal(0, `sigma`).

    With `harmonics`, it is a sum of that many sine waves, whose coefficients are random walks with
    steps of `sigma`. That suits a period that is long or not whole. `init_dist` is the prior of
    each of the first `period - 1` values, or of each coefficient; its default is a walk's.
    """

    period: Real
    sigma: PositiveVector
    harmonics: int | None
    init_dist: Distribution
    timed = ("sigma",)

    def __init__(
        self,
        period: float,
        sigma: Operand = 1.0,
        *,
        harmonics: int | None = None,
        init_dist: Distribution | None = None,
        steps: int | None = None,
    ) -> None:
        if harmonics is None:
            period = whole_number("period of a Seasonal without harmonics=", period, least=2)
        else:
            harmonics = whole_number("harmonics of Seasonal", harmonics, least=1)
            if not isinstance(period, int | float | np.number) or not 2 * harmonics <= period:
                raise ModelError(
                    f"{harmonics} harmonics need period={2 * harmonics} or more, not {period!r}."
                )
        super().__init__(timeline_of(steps), period, sigma, harmonics, self._start(init_dist))
        if harmonics and not self._has_gaussian_start:
            raise ModelError("With harmonics=, init_dist of Seasonal must be Normal or Flat.")

    @property
    def _period(self) -> float:
        return self.arguments["period"].literal

    @property
    def starts(self) -> int:
        return 0 if self.harmonics else int(self._period) - 1

    skipped = starts
    memory = property(lambda self: None if self.harmonics else self.starts)

    def _basis(self, length: int) -> Array:
        multiples = np.arange(1, (self.harmonics or 0) + 1)
        angles = math.tau / self._period * multiples[:, None] * np.arange(length)
        return np.vstack([np.cos(angles), np.sin(angles[2 * multiples != self._period])])

    def _waves(self, x: Node) -> tuple[Node, GaussianRandomWalk, Expr]:
        """The coefficients from the time before the first, their prior, and the waves' sum."""
        waves = self._basis(length := int(x.shape[-1]))
        coef = variable("waves", (*x.shape[:-1], len(waves), length + 1))
        sigma = expand(self.arguments["sigma"], -2)
        prior = with_arguments(
            GaussianRandomWalk(steps=length), sigma=sigma, init_dist=self._each_start()
        )
        return coef, prior, (waves * Expr(coef)[..., 1:]).sum(axis=-2)

    def _steps(self, x: Expr) -> Steps:
        if self.harmonics:
            coef, prior, total = self._waves(x.node)
            return Steps(total, Expr(constant(0.0)), tuple(prior.as_recursions(coef)))
        lags, sigma = (
            np.arange(1, self.starts + 1),
            self._latest("sigma", x.shape[-1] - self.starts),
        )
        return Steps(lagged(x, lags, -np.ones(len(lags)), self.starts), sigma)

    def end_of(self, variables: Sequence[Node]) -> Node | None:
        return item(variables[0], -1, -1) if self.harmonics else super().end_of(variables)

    def last_values(self, steps: int, coef: Node) -> Waves:
        """The law of its last `steps` values, given the coefficients at the time before them."""
        basis = constant(self._basis(int(self.event_shape[0]))[:, -steps:])
        return Waves(timeline_of(steps), basis, coef, self._latest("sigma", steps))

    def parts(self, x: Node) -> Parts | None:
        if not self.harmonics:
            return None
        coef, prior, total = self._waves(x)
        return Parts({coef: prior}, total.node)
