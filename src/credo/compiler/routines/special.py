"""Special functions that need a loop, and so cannot be vectorised."""

from __future__ import annotations

import math

from credo.compiler.jit import helper
from credo.compiler.jit.intrinsics import inlined
from credo.compiler.machine.vector_math import FUNCTIONS
from credo.compiler.routines import routine
from credo.graph.fractions import ENDLESS, log_fraction
from credo.graph.ops.special import DIGAMMA_SERIES, LOG_ROOT_TAU

_stirling_error, _softplus, _log1mexp = (
    inlined(FUNCTIONS[name]) for name in ("stirling_error", "softplus", "log1mexp")
)


@routine
def polygamma(n: float, x: float) -> float:
    """Step up to where the asymptotic series holds."""
    if not x > -1e6:
        return math.nan
    value = 0.0
    while x < 12 + 2 * n:
        value, x = value + x ** (-n - 1), x + 1
    series, factor = 1 / n + 0.5 / x, 1.0
    for k, coefficient in enumerate(DIGAMMA_SERIES):
        factor *= (n + 2 * k + 1) / (2 * k + 1) / (x * x)
        series += coefficient * factor
        factor *= (n + 2 * k + 2) / (2 * k + 2)
    factorial = 1.0
    for k in range(2, int(n) + 1):
        factorial *= k
    return (1 if int(n) & 1 else -1) * factorial * (value + series * x**-n)


@helper
def _scaled_bessel(order: int, x: float) -> float:
    """exp(-x) I(x) of order 0 or 1, by the power series or the asymptotic one."""
    total = term = 1.0
    for k in range(1, 60):
        if x < 20:
            term *= 0.25 * x * x / (k * (k + order))
        else:
            term *= ((2 * k - 1) ** 2 - 4 * order) / (8 * k * x)
        total += term
        if abs(term) < 1e-17 * total or k == 40:
            break
    return total * (math.exp(-x) * (0.5 * x) ** order if x < 20 else 1 / math.sqrt(2 * math.pi * x))


@routine
def log_i0e(x: float) -> float:
    return math.log(_scaled_bessel(0, abs(x)))


@routine
def bessel_ratio(x: float) -> float:
    return math.copysign(_scaled_bessel(1, abs(x)) / _scaled_bessel(0, abs(x)), x)


@helper
def _log_power_term(a: float, gap: float, log_mean: float) -> float:
    """log(m^a exp(-m) / Gamma(a)) for m = a - gap, in a form that does not cancel."""
    log_ratio = math.log1p(-gap / a) if abs(gap) < 0.5 * a else log_mean - math.log(a)
    return a * log_ratio + gap + 0.5 * math.log(a) - LOG_ROOT_TAU - _stirling_error(a)


@routine
def log_gamma_share(a: float, x: float, upper: int) -> float:
    if not (a > 0 and x >= 0):
        return math.nan
    if x == math.inf:
        return -math.inf if upper else 0.0
    beyond = x > a + 1
    value = _log_power_term(a, a - x, math.log(x))
    if beyond:
        value -= log_fraction(ENDLESS, a, 1.0, x / ENDLESS)
    else:
        value -= log_fraction(a, ENDLESS, x / ENDLESS, 1.0)
    return value if beyond == (upper == 1) else _log1mexp(min(value, 0.0))


@routine
def log_betainc(a: float, b: float, logit: float) -> float:
    if not (a > 0 and b > 0):
        return math.nan
    # Closed forms, which serve every row of a count that is truncated at zero.
    if b == 1:
        return -a * _softplus(-logit)
    if a == 1 and logit > -700:
        power = b * _softplus(logit)
        if power > 1e-300:
            return _log1mexp(-power)
    beyond = logit > math.log((a + 1) / (b + 1))
    if beyond:
        a, b, logit = b, a, -logit
    log_x, log_y, log_sum = -_softplus(-logit), -_softplus(logit), math.log(a + b)
    x, y = math.exp(log_x), math.exp(log_y)
    gap = a * y - b * x
    value = (
        _log_power_term(a, gap, log_sum + log_x)
        + _log_power_term(b, -gap, log_sum + log_y)
        - _log_power_term(a + b, 0.0, log_sum)
        - log_fraction(a, b, x, y)
    )
    return _log1mexp(min(value, 0.0)) if beyond else value
