"""Relatives of the gamma function, the error function and Bessel's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from credo.graph.backend import Backend
from credo.graph.node import Array, Node
from credo.graph.ops import elementwise as ew
from credo.graph.ops.elementwise import Elementwise as E

LOG_ROOT_TAU, ROOT_HALF = 0.5 * math.log(math.tau), math.sqrt(0.5)

#: From here up, Stirling's series is exact in double precision.
STIRLING_FROM = 8.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
#: Coefficients, in 1 / x^2, of the series for lgamma and for digamma.
LGAMMA_SERIES = tuple(b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1))
DIGAMMA_SERIES = tuple(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))


def _series(coefficients: Sequence[float], x: Array) -> Array:
    value, inverse_square = 0.0, 1 / (x * x)
    for coefficient in reversed(coefficients):
        value = value * inverse_square + coefficient
    return value / x


def _stirling_error(xp: Backend, x: Array) -> Array:
    direct = xp.special.gammaln(x) - (x - 0.5) * xp.log(x) + x - LOG_ROOT_TAU
    return xp.where(x < STIRLING_FROM, direct, _series(LGAMMA_SERIES, x))


def _stirling_slope(xp: Backend, x: Array) -> Array:
    direct = xp.special.digamma(x) - xp.log(x) + 0.5 / x
    return xp.where(x < STIRLING_FROM, direct, -_series(DIGAMMA_SERIES, x) / x)


def _log_rising(xp: Backend, a: Array, k: Array) -> Array:
    small = a < STIRLING_FROM
    direct = xp.special.gammaln(a + k) - xp.special.gammaln(a)
    errors = _series(LGAMMA_SERIES, a + k) - _series(LGAMMA_SERIES, a)
    return xp.where(small, direct, (a - 0.5) * xp.log1p(k / a) + k * (xp.log(a + k) - 1) + errors)


def _rising_slope(xp: Backend, a: Array, k: Array) -> Array:
    errors = _stirling_slope(xp, a + k) - _stirling_slope(xp, a)
    direct = xp.special.digamma(a + k) - xp.special.digamma(a)
    return xp.where(a < STIRLING_FROM, direct, xp.log1p(k / a) + 0.5 * k / a / (a + k) + errors)


def _log1mexp(xp: Backend, x: Array) -> Array:
    return xp.where(x > -math.log(2), xp.log(-xp.expm1(x)), xp.log1p(-xp.exp(x)))


def _from_scipy(name: str, *partials: ew.Partial, code: str | None = None) -> E:
    return E(
        name, code or name + "({0})", *partials, array=lambda xp, x: getattr(xp.special, name)(x)
    )


# Derivatives name operations that are defined further down.
digamma: E
polygamma: E
stirling_slope: E
rising_slope: E
normal_hazard: E
bessel_ratio: E

lgamma = E(
    "lgamma", "lgamma({0})", lambda y, x: digamma(x), array=lambda xp, x: xp.special.gammaln(x)
)
digamma = _from_scipy("digamma", lambda y, x: polygamma(1, x))
#: The n-th derivative of digamma, for a whole n >= 1.
polygamma = E(
    "polygamma", "polygamma({0}, {1})", None, lambda y, n, x: polygamma(n + 1, x),
    array=lambda xp, n, x: xp.special.polygamma(n.astype(int), x),
)  # fmt: skip
#: lgamma(x) less Stirling's approximation to it, (x - 1/2) log x - x + log sqrt(2 pi).
stirling_error = E(
    "stirling_error", "stirling_error({0})", lambda y, x: stirling_slope(x), array=_stirling_error
)
stirling_slope = E(
    "stirling_slope", "stirling_slope({0})",
    lambda y, x: polygamma(1, x) - (1 + 0.5 / x) / x, array=_stirling_slope,
)  # fmt: skip
#: lgamma(a + k) - lgamma(a) for k >= 0, which keeps its digits however large a is.
log_rising = E(
    "log_rising", "log_rising({0}, {1})",
    lambda y, a, k: rising_slope(a, k), lambda y, a, k: digamma(a + k), array=_log_rising,
)  # fmt: skip
rising_slope = E(
    "rising_slope", "rising_slope({0}, {1})",
    lambda y, a, k: polygamma(1, a + k) - polygamma(1, a), lambda y, a, k: polygamma(1, a + k),
    array=_rising_slope,
)  # fmt: skip


def betaln(a: Node, b: Node) -> Node:
    """log B(a, b)."""
    first = ew.greater(a, b)
    small = ew.where(first, b, a)
    return lgamma(small) - log_rising(ew.where(first, a, b), small)


def _erf_slope(x: Node) -> Node:
    return 2 / math.sqrt(math.pi) * ew.exp(-ew.square(x))


erf = _from_scipy("erf", lambda y, x: _erf_slope(x), code="math.erf({0})")
erfc = _from_scipy("erfc", lambda y, x: -_erf_slope(x))
ndtr = _from_scipy("ndtr", lambda y, x: ew.exp(-0.5 * ew.square(x) - LOG_ROOT_TAU))
log_ndtr = _from_scipy("log_ndtr", lambda y, x: normal_hazard(-x))
#: The standard normal's density over its upper tail.
normal_hazard = E(
    "normal_hazard", "normal_hazard({0})", lambda y, x: y * (y - x),
    array=lambda xp, x: math.sqrt(2 / math.pi) / xp.special.erfcx(ROOT_HALF * x),
)  # fmt: skip
#: log(1 - exp(x)) for x <= 0.
log1mexp = E("log1mexp", "log1mexp({0})", lambda y, x: -ew.exp(x - y), array=_log1mexp, masks=True)

#: log I0(x) - |x|.
log_i0e = E(
    "log_i0e", "log_i0e({0})", lambda y, x: bessel_ratio(x) - ew.sign(x),
    array=lambda xp, x: xp.log(xp.special.i0e(x)),
)  # fmt: skip
#: I1(x) / I0(x).
bessel_ratio = E(
    "bessel_ratio", "bessel_ratio({0})",
    lambda y, x: ew.where(ew.equal(x, 0), 0.5, 1 - y / x - ew.square(y)),
    array=lambda xp, x: xp.special.i1e(x) / xp.special.i0e(x),
)  # fmt: skip
