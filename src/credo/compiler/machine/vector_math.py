"""Branch-free mathematical functions, which LLVM can vectorise. Calls to the C library cannot be.

They are accurate to a few units in the last place (lgamma and digamma to 1e-14 near their zeros),
and right at 0, infinity and NaN.
Every function in `FUNCTIONS` is in scope for the scalar code of the table of operations.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from credo.compiler.machine.instructions import Value, choose, polynomial
from credo.graph.ops.special import (
    DIGAMMA_SERIES,
    LGAMMA_SERIES,
    LOG_ROOT_TAU,
    ROOT_HALF,
    STIRLING_FROM,
)
from credo.graph.special_arrays import ERFCX

FUNCTIONS: dict[str, Callable[..., Value]] = {}
#: Those that are only an instruction or two.
BRIEF = frozenset(["times", "maximum", "fabs", "sqrt", "floor", "sign"])

# Chebyshev fits of (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2, and of
# (2 atanh(s) / s - 2) / s^2 as a polynomial in s^2, for |s| <= 3 - 2 sqrt(2).
_EXP = (
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-05,
    2.7557268459997064e-06,
    2.7620088445409746e-07,
    2.510038549551032e-08,
)
_ATANH = (
    0.666666666666667,
    0.3999999999989889,
    0.28571428626253836,
    0.22222211089379496,
    0.1818289243253687,
    0.15331611722055008,
    0.14617807153417325,
)
_SIN_PI = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(11))
# log 2 in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest whole number in the low bits.
_BITS_OF_ONE, _BITS_OF_ROOT_HALF, _BITS_OF_2_52 = 0x3FF << 52, 0x3FE6A09E667F3BCD, 0x433 << 52


def vectorised(function: Callable[..., Value]) -> Callable[..., Value]:
    FUNCTIONS[function.__name__] = function
    return function


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """exp(r), and an integer whose low bits are k, where x = k log 2 + r."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LOG2_HIGH) - k * _LOG2_LOW
    return 1.0 + (r + (r * r) * polynomial(r, _EXP)), rounded.bits()


def _two_to(k: Value) -> Value:
    return ((k << 52) + _BITS_OF_ONE).bits()


@vectorised
def exp(x: Value) -> Value:
    mantissa, k = _exp_parts(choose(x > 710.0, 710.0, choose(x < -746.0, -746.0, x)))
    half = k >> 1  # Two factors, since 2^k alone can overflow or be subnormal.
    return mantissa * _two_to(half) * _two_to(k - half)


@vectorised
def decay(x: Value) -> Value:
    """exp(-|x|)."""
    x = -abs(x)
    mantissa, k = _exp_parts(choose(x < -746.0, -746.0, x))
    return mantissa * _two_to(k + 64) * 2.0**-64


def _twice_atanh(s: Value) -> Value:
    z = s * s
    return s * (2.0 + z * polynomial(z, _ATANH))


@vectorised
def log(x: Value) -> Value:
    subnormal = x < 2.0**-1022
    shifted = choose(subnormal, x * 2.0**54, x).bits() + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    m = ((shifted & (2**52 - 1)) + _BITS_OF_ROOT_HALF).bits()  # In [sqrt(1/2), sqrt(2)).
    k = ((shifted >> 52) | _BITS_OF_2_52).bits() - choose(subnormal, 2.0**52 + 1077, 2.0**52 + 1023)
    value = k * math.log(2) + _twice_atanh((m - 1.0) / (m + 1.0))
    edge = choose(x == 0.0, -math.inf, math.nan)
    return choose(x > 0.0, choose(x < math.inf, value, x), edge)


@vectorised
def log1p(x: Value) -> Value:
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u  # What rounding 1 + x dropped, to first order.
    return log(u) + choose(lost.is_nan(), 0.0, lost)


@vectorised
def log1p_of_fraction(e: Value) -> Value:
    """log(1 + e) for e in [0, 1], which needs no exponent."""
    high = e > math.sqrt(2) - 1
    s = choose(high, e - 1.0, e) / (e + choose(high, 3.0, 2.0))
    return _twice_atanh(s) + choose(high, math.log(2), 0.0)


@vectorised
def softplus(x: Value) -> Value:
    return choose(x > 0.0, x, 0.0) + log1p_of_fraction(decay(x))


@vectorised
def expit(x: Value) -> Value:
    small = decay(x)  # LLVM shares this with a softplus of the same x, or of -x.
    return choose(x >= 0.0, 1.0, small) * (1.0 / (1.0 + small))


@vectorised
def logaddexp(a: Value, b: Value) -> Value:
    return choose(a > b, a, b) + log1p_of_fraction(decay(choose(a == b, 0.0, a - b)))


@vectorised
def power(a: Value, b: Value) -> Value:
    size = exp(b * log(abs(a)))
    signed = choose(floor(0.5 * b) == 0.5 * b, size, choose(floor(b) == b, -size, math.nan))
    return choose((b == 0.0) | (a == 1.0), 1.0, choose(a < 0.0, signed, size))


@vectorised
def sqrt(x: Value) -> Value:
    return x.call("llvm.sqrt")


@vectorised
def floor(x: Value) -> Value:
    return x.call("llvm.floor")


@vectorised
def fabs(x: Value) -> Value:
    return abs(x)


@vectorised
def sign(x: Value) -> Value:
    return choose(x > 0.0, 1.0, choose(x < 0.0, -1.0, x))


@vectorised
def maximum(a: Value, b: Value) -> Value:
    return choose((a > b) | a.is_nan(), a, b)


@vectorised
def times(a: Value, b: Value) -> Value:
    return choose(a == 0.0, 0.0, a * b)


@vectorised
def expm1(x: Value) -> Value:
    return choose(abs(x) < 0.5 * math.log(2), x + (x * x) * polynomial(x, _EXP), exp(x) - 1.0)


@vectorised
def log1mexp(x: Value) -> Value:
    return choose(x > -1.25, log(-expm1(x)), _twice_atanh(exp(x) / (exp(x) - 2.0)))


def _erfcx(x: Value) -> Value:
    """exp(x^2) erfc(x) for x >= 0."""
    return polynomial(1.0 - 8.0 / (x + 4.0), ERFCX) / (1.0 + 2.0 * x)


@vectorised
def erfc(x: Value) -> Value:
    tail = decay(x * x) * _erfcx(abs(x))
    return choose(x < 0.0, 2.0 - tail, tail)


def _normal_tail(x: Value) -> tuple[Value, Value]:
    """Two factors of P(Z > |x|): exp(-x^2 / 2), and one that does not underflow."""
    return decay(0.5 * (x * x)), 0.5 * _erfcx(ROOT_HALF * abs(x))


@vectorised
def ndtr(x: Value) -> Value:
    bell, rest = _normal_tail(x)
    return choose(x < 0.0, bell * rest, 1.0 - bell * rest)


@vectorised
def log_ndtr(x: Value) -> Value:
    bell, rest = _normal_tail(x)
    near_one = 1.0 - bell * rest
    lost = (1.0 - near_one) - bell * rest
    return log(choose(x < 0.0, rest, near_one)) + choose(x < 0.0, -0.5 * (x * x), lost)


@vectorised
def normal_hazard(x: Value) -> Value:
    bell, rest = _normal_tail(x)
    ratio = choose(x > 0.0, 1.0, bell) / choose(x > 0.0, rest, 1.0 - bell * rest)
    return ratio * math.exp(-LOG_ROOT_TAU)


# The gamma functions step a small x up by 8, to where Stirling's series holds.


def _stepped(x: Value, small: Value) -> tuple[Value, Value, Value]:
    """Where `small`: x + 8, the product x (x + 1) ... (x + 7), and the slope of its logarithm."""
    u = x * (x + 7.0)
    first, second = u * (u + 6.0), (u + 10.0) * (u + 12.0)
    product = first * second
    slope = (2.0 * x + 7.0) * ((2.0 * u + 6.0) * second + (2.0 * u + 22.0) * first) / product
    return x + choose(small, 8.0, 0.0), choose(small, product, 1.0), choose(small, slope, 0.0)


def _lgamma_series(x: Value) -> Value:
    r = 1.0 / x
    return r * polynomial(r * r, LGAMMA_SERIES)


def _digamma_series(x: Value) -> Value:
    r = 1.0 / x
    return (r * r) * polynomial(r * r, DIGAMMA_SERIES)


def _sin_pi(r: Value) -> Value:
    """sin(pi r) for |r| <= 1/2."""
    return r * polynomial(r * r, _SIN_PI)


@vectorised
def lgamma(x: Value) -> Value:
    negative = x < 0.0
    reflected = choose(negative, 1.0 - x, x)
    z, product, _ = _stepped(reflected, reflected < STIRLING_FROM)
    sine = choose(negative, abs(_sin_pi(x - floor(x + 0.5))) * (1 / math.pi), 1.0)
    value = (z - 0.5) * (log(z) - 1.0) + (LOG_ROOT_TAU - 0.5) + _lgamma_series(z)
    value = value - log(product / sine)
    return choose((x == 1.0) | (x == 2.0), 0.0, choose(negative, -value, value))


@vectorised
def digamma(x: Value) -> Value:
    negative, r = x < 0.0, x - floor(x + 0.5)
    reflected = choose(negative, 1.0 - x, x)
    z, _, slope = _stepped(reflected, reflected < STIRLING_FROM)
    cotangent = choose(r == 0.0, math.nan, _sin_pi(0.5 - abs(r)) / _sin_pi(r))
    value = log(z) - 0.5 * (1.0 / z) - _digamma_series(z) - slope
    return value - choose(negative, math.pi * cotangent, 0.0)


@vectorised
def stirling_error(x: Value) -> Value:
    direct = lgamma(x) - (x - 0.5) * log(x) + x - LOG_ROOT_TAU
    return choose(x < STIRLING_FROM, direct, _lgamma_series(x))


@vectorised
def stirling_slope(x: Value) -> Value:
    return choose(x < STIRLING_FROM, digamma(x) - log(x) + 0.5 / x, -_digamma_series(x))


@vectorised
def log_rising(a: Value, k: Value) -> Value:
    (start, before, _), (end, after, _) = (_stepped(x, a < STIRLING_FROM) for x in (a, a + k))
    value = (end - 0.5) * log1p(k / start) + k * (log(start) - 1.0) + (log(before) - log(after))
    return choose(k == 0.0, 0.0, value + (_lgamma_series(end) - _lgamma_series(start)))


@vectorised
def rising_slope(a: Value, k: Value) -> Value:
    (start, _, before), (end, _, after) = (_stepped(x, a < STIRLING_FROM) for x in (a, a + k))
    series = _digamma_series(start) - _digamma_series(end)
    value = log1p(k / start) + 0.5 * (k / start) * (1.0 / end) + series + (before - after)
    return choose(k == 0.0, 0.0, value)
