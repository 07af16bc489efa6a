"""Autoregressions, and ARIMA series with R's signs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from credo.distributions.abilities import Parts
from credo.distributions.arguments import Condition, with_arguments
from credo.distributions.base import Distribution
from credo.distributions.families.real import Normal
from credo.distributions.series.base import timeline_of, whole_number
from credo.distributions.series.linear import LinearSeries, Steps, checked_start, lagged
from credo.distributions.series.timed import end_to_end
from credo.distributions.supports import Positive, RealVector
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Operand,
    constant,
    evaluate,
    to_expression,
    to_node,
    variable,
)
from credo.graph.kalman import Recursion
from credo.graph.ops.indexing import scatter
from credo.graph.ops.linalg import swap
from credo.graph.ops.linalg_solve import cholesky, diagonal
from credo.graph.ops.views import zeros

_STATIONARY = "be stationary, with every root of 1 - a₁z - a₂z² - ... outside the unit circle"


class _Polynomial(NamedTuple):
    """1 + the sum over k of `coef[..., k] * B ** lags[k]`, for the lag operator B."""

    lags: Array
    coef: Expr

    @classmethod
    def of(cls, coef: Operand, period: int = 1) -> _Polynomial:
        coef = to_expression(coef)
        return cls(period * np.arange(1, coef.shape[-1] + 1), coef)

    @property
    def degree(self) -> int:
        return int(self.lags.max(initial=0))

    def times(self, other: _Polynomial) -> _Polynomial:
        if not (self.degree and other.degree):
            return self if self.degree else other
        outer = self.coef[..., None] * other.coef[..., None, :]
        batch, sums = outer.shape[:-2], (self.lags[:, None] + other.lags).ravel()
        coef = _joined([self.coef, other.coef, outer.reshape(*batch, len(sums))])
        lags, which = np.unique(np.concatenate([self.lags, other.lags, sums]), return_inverse=True)
        return _Polynomial(lags, Expr(scatter(coef.node, which, len(lags))))

    def rest(self, x: Expr) -> Expr:
        """All but the leading term, applied to x, at each time that has every lag."""
        return lagged(x, self.lags, self.coef, self.degree)

    def applied(self, x: Expr) -> Expr:
        return x[..., self.degree :] + self.rest(x)

    def start_factor(self) -> Expr:
        """The lower triangular U for which U x is white, for `degree` values of the autoregression.

        U'U is the Schur-Cohn matrix, which is positive definite just when that is stationary.
        """
        p = self.degree
        coef = Expr(scatter(self.coef.node, self.lags, p + 2)) + np.eye(p + 2)[0]
        gaps = np.subtract.outer(np.arange(p), np.arange(p))
        a, b = (coef[..., np.where(gaps >= 0, at, p + 1)] for at in (gaps, p - gaps))
        lower = Expr(cholesky(to_node(a @ np.swapaxes(a, -1, -2) - b @ np.swapaxes(b, -1, -2))))
        return Expr(swap(lower[..., ::-1, ::-1].node))

    def is_stationary(self) -> Expr:
        return np.all(np.isfinite(self.start_factor()), axis=(-2, -1))

    def stationary(self, x: Expr, sigma: Expr) -> tuple[Expr, Expr]:
        """The mean and sd of each value of the stationary autoregression, given those before it."""
        sigma, count = sigma[..., None], min(self.degree, x.shape[-1])
        if not count:
            return Expr(zeros(x.shape)), sigma
        factor, (rows, columns) = self.start_factor(), np.tril_indices(count, -1)
        scales = Expr(diagonal(factor.node))[..., :count]
        terms = factor[..., rows, columns] / scales[..., rows] * x[..., columns]
        means = [-Expr(scatter(terms.node, rows, count)), -self.rest(x)]
        sds = [sigma / scales, sigma * np.ones(x.shape[-1] - count)]
        return _joined(means), _joined(sds)


def _joined(parts: list[Expr]) -> Expr:
    return Expr(end_to_end([part.node for part in parts]))


def _coefficients(given: Operand | None, name: str) -> Node:
    node = constant(np.zeros(0)) if given is None else to_node(given, name)
    return node if node.shape else Expr(node)[None].node


class AR(LinearSeries):
    """`x[t] = rho[0] x[t - 1] + rho[1] x[t - 2] + ... + Normal(0, sigma)`, about the mean `mu`.

    The start is stationary, unless the first values come from `init_dist`. Then `rho` is free.
    """

    rho: RealVector
    sigma: Positive
    mu: RealVector
    init_dist: Distribution | None
    timed = ("mu",)

    def __init__(
        self,
        rho: Operand,
        sigma: Operand = 1.0,
        *,
        mu: Operand = 0.0,
        init_dist: Distribution | None = None,
        steps: int | None = None,
    ) -> None:
        start = None if init_dist is None else checked_start(init_dist)
        super().__init__(timeline_of(steps), _coefficients(rho, "rho"), sigma, mu, start)

    memory = property(lambda self: int(self.arguments["rho"].shape[-1]))
    starts = property(lambda self: self.memory if self.init_dist else 0)

    def conditions(self) -> list[Condition]:
        if self.init_dist or not self.memory:
            return []
        return [(_Polynomial.of(-self.rho).is_stationary(), "rho", _STATIONARY)]

    def _steps(self, x: Expr) -> Steps:
        polynomial, deviations = _Polynomial.of(-self.rho), x - self._latest("mu", x.shape[-1])
        if self.init_dist:
            mean, sd = -polynomial.rest(deviations), self.sigma[..., None]
        else:
            mean, sd = polynomial.stationary(deviations, self.sigma)
        return Steps(mean + self._latest("mu", x.shape[-1] - self.starts), sd)


class ARIMA(LinearSeries):
    """A series whose differences are a stationary ARMA, once `mu` is taken from it.

    As in R, `ar` and `ma` both have a plus sign on the right of the equation, and the density is
    the exact likelihood of the differences. The values that those use up are flat by default.
    """

    ar: RealVector
    ma: RealVector
    d: int
    seasonal_ar: RealVector
    seasonal_ma: RealVector
    seasonal_d: int
    period: int
    sigma: Positive
    mu: RealVector
    init_dist: Distribution | None
    timed = ("mu",)

    def __init__(
        self,
        ar: Operand | None = None,
        ma: Operand | None = None,
        d: int = 0,
        seasonal_ar: Operand | None = None,
        seasonal_ma: Operand | None = None,
        seasonal_d: int = 0,
        period: int | None = None,
        sigma: Operand = 1.0,
        *,
        mu: Operand = 0.0,
        init_dist: Distribution | None = None,
        steps: int | None = None,
    ) -> None:
        given = {"ar": ar, "ma": ma, "seasonal_ar": seasonal_ar, "seasonal_ma": seasonal_ma}
        coef = {name: _coefficients(value, name) for name, value in given.items()}
        d = whole_number("d of ARIMA", d, least=0)
        seasonal_d = whole_number("seasonal_d of ARIMA", seasonal_d, least=0)
        if period is None and (seasonal_d or coef["seasonal_ar"].size or coef["seasonal_ma"].size):
            raise ModelError(
                "ARIMA has seasonal terms, so it needs period=, such as 12 for months."
            )
        if init_dist is not None and not d + seasonal_d:
            raise ModelError("Without differences an ARIMA is stationary, and takes no init_dist.")
        super().__init__(
            timeline_of(steps), coef["ar"], coef["ma"], d, coef["seasonal_ar"], coef["seasonal_ma"],
            seasonal_d, whole_number("period of ARIMA", 1 if period is None else period, least=1),
            sigma, mu, None if init_dist is None else checked_start(init_dist),
        )  # fmt: skip

    starts = property(lambda self: self.d + self.seasonal_d * self.period)

    @property
    def memory(self) -> int | None:
        return None if self._moving_average.degree else self.starts + self._autoregression.degree

    def _product(self, name: str, sign: float) -> _Polynomial:
        own, seasonal = (sign * Expr(self.arguments[key]) for key in (name, f"seasonal_{name}"))
        return _Polynomial.of(own).times(_Polynomial.of(seasonal, self.period))

    _autoregression = property(lambda self: self._product("ar", -1.0))
    _moving_average = property(lambda self: self._product("ma", 1.0))

    @property
    def _differences(self) -> _Polynomial:
        coef = np.ones(1)
        for lag in [1] * self.d + [self.period] * self.seasonal_d:
            coef = np.append(coef, np.zeros(lag)) - np.append(np.zeros(lag), coef)
        lags = np.flatnonzero(coef)[1:]
        return _Polynomial(lags, to_expression(coef[lags]))

    def conditions(self) -> list[Condition]:
        own = {name: Expr(self.arguments[name]) for name in ("ar", "seasonal_ar")}
        return [
            (_Polynomial.of(-coef).is_stationary(), name, _STATIONARY)
            for name, coef in own.items()
            if coef.size
        ]

    def _steps(self, x: Expr) -> Steps:
        """The differences are the moving average of a hidden autoregression."""
        differences, moving = self._differences, self._moving_average
        deviations = x - self._latest("mu", x.shape[-1])
        known = self._latest("mu", x.shape[-1] - self.starts) - differences.rest(deviations)
        if not moving.degree:
            mean, sd = self._autoregression.stationary(differences.applied(deviations), self.sigma)
            return Steps(known + mean, sd)
        hidden = variable("shocks", (*x.shape[:-1], int(known.shape[-1]) + moving.degree))
        mean, sd = self._autoregression.stationary(Expr(hidden), self.sigma)
        steps = known + moving.applied(Expr(hidden))
        return Steps(steps, Expr(constant(0.0)), (Recursion(hidden, mean.node, sd.node),))

    def parts(self, x: Node) -> Parts | None:
        """The moving average of an ARIMA without one, plus the trend that gives it its start."""
        moving, count, length = self._moving_average, self.starts, int(x.shape[-1])
        if not moving.degree or length <= count:
            return None
        inner, none = variable("shocks", (*x.shape[:-1], length + moving.degree)), zeros((0,))
        prior = with_arguments(
            self,
            timeline=timeline_of(inner.shape[-1]),
            ma=none,
            seasonal_ma=none,
            mu=zeros((1,)),
            init_dist=Normal(0, Expr(self.arguments["sigma"])) if count else None,
        )
        value = self._latest("mu", length) + moving.applied(Expr(inner))
        if not count:
            return Parts({inner: prior}, value.node)
        first, trends = variable("start", (*x.shape[:-1], count)), np.eye(length, count)
        lags, coef = self._differences
        for t in range(count, length):
            trends[t] = -evaluate(coef.node) @ trends[t - lags]
        value = value + (Expr(first) - value[..., :count]) @ trends.T
        return Parts({inner: prior, first: self._each_start()}, value.node)
