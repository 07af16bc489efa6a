"""Logarithms of the regularised incomplete gamma and beta functions, right in far tails.

Their derivatives in the shapes have no closed form. They are five-point differences, on a step that
follows the shape's own scale, and are good to about nine digits.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from credo.graph.backend import Backend
from credo.graph.fractions import ENDLESS, fraction_terms
from credo.graph.node import Array, Node
from credo.graph.ops import elementwise as ew
from credo.graph.ops.special import LOG_ROOT_TAU, betaln, lgamma, stirling_error

_UNDERFLOW = 1e-280


def _log_fraction(xp: Backend, a: Array, b: Array, x: Array, y: Array) -> Array:
    """The fraction, so far out in a tail that few terms are needed."""
    rest = 0.0
    for m in range(20, 0, -1):
        numerator, denominator = fraction_terms(m, a, b, x, y)
        rest = numerator / (denominator + rest)
    return xp.log(fraction_terms(0, a, b, x, y)[1] + rest)


def _log_power_term(xp: Backend, a: Array, gap: Array | float, log_mean: Array) -> Array:
    """log(m^a exp(-m) / Gamma(a)) for m = a - gap, in a form that does not cancel."""
    log_ratio = xp.where(xp.abs(gap) < 0.5 * a, xp.log1p(-gap / a), log_mean - xp.log(a))
    return a * log_ratio + gap + 0.5 * xp.log(a) - LOG_ROOT_TAU - stirling_error.evaluate(xp, a)


def _log_share(
    xp: Backend, share: Array, rest: Array, far: Array | bool, tail: Callable[[], Array]
) -> Array:
    """log(share), where share + rest = 1. Where `far`, `tail` gives the log of the smaller."""
    value = xp.where(share > 0.5, xp.log1p(-rest), xp.log(share))
    far = far | (share < _UNDERFLOW)
    if isinstance(value, np.ndarray) and not np.any(far):
        return value
    smaller = tail()
    return xp.where(far, xp.where(share > 0.5, xp.log1p(-xp.exp(smaller)), smaller), value)


def _log_gamma_share(xp: Backend, a: Array, x: Array, upper: bool) -> Array:
    def tail() -> Array:
        lower = (a, ENDLESS, x / ENDLESS, 1.0)
        limit = (
            xp.where(x > a, u, v) for u, v in zip((ENDLESS, a, 1.0, lower[2]), lower, strict=True)
        )
        value = _log_power_term(xp, a, a - x, xp.log(x)) - _log_fraction(xp, *limit)
        return xp.where(x == np.inf, -np.inf, value)

    below, above = xp.special.gammainc(a, x), xp.special.gammaincc(a, x)
    share, rest = (above, below) if upper else (below, above)
    # Here SciPy's series stops before it has converged.
    unfinished = (a > 1e4) & (xp.abs(x - a) > 4 * xp.sqrt(a))
    return _log_share(xp, share, rest, unfinished, tail)


def _log_betainc(xp: Backend, a: Array, b: Array, logit: Array) -> Array:
    x, y = xp.special.expit(logit), xp.special.expit(-logit)

    def tail() -> Array:
        gap, log_sum = a * y - b * x, xp.log(a + b)
        return (
            _log_power_term(xp, a, gap, log_sum - xp.logaddexp(0, -logit))
            + _log_power_term(xp, b, -gap, log_sum - xp.logaddexp(0, logit))
            - _log_power_term(xp, a + b, 0.0, log_sum)
            - _log_fraction(xp, a, b, x, y)
        )

    flip = logit > 0  # Only the smaller of x and y has all its digits.
    arguments = xp.where(flip, b, a), xp.where(flip, a, b), xp.minimum(x, y)
    near = xp.special.betainc(*arguments)
    if isinstance(near, np.ndarray):  # SciPy's complement is slow, so it serves only small ones.
        far, small = 1 - near, near > 0.99
        far[small] = xp.special.betaincc(*(each[small] for each in np.broadcast_arrays(*arguments)))
    else:
        far = xp.special.betaincc(*arguments)
    return _log_share(xp, xp.where(flip, far, near), xp.where(flip, near, far), False, tail)


def _difference(
    function: Callable[[Node], Node], shape: Node, other: Node | float = ENDLESS
) -> Node:
    step = ew.stop_gradient(1e-3 * shape * ew.sqrt(1 / (1 + shape) + 1 / (1 + other)))
    near, far = (function(shape + n * step) - function(shape - n * step) for n in (1, 2))
    return (8 * near - far) / (12 * step)


def _gamma_slope(y: Node, a: Node, x: Node) -> Node:
    return ew.exp(ew.times(a - 1, ew.log(x)) - x - lgamma(a) - y)


def _beta_slope(y: Node, a: Node, b: Node, logit: Node) -> Node:
    return ew.exp(-a * ew.softplus(-logit) - b * ew.softplus(logit) - betaln(a, b) - y)


#: log P(a, x), the lower share.
log_gammainc = ew.Elementwise(
    "log_gammainc", "log_gamma_share({0}, {1}, 0)",
    lambda y, a, x: _difference(lambda at: y.op(at, x), a), _gamma_slope,
    array=lambda xp, a, x: _log_gamma_share(xp, a, x, False),
)  # fmt: skip
#: log Q(a, x), the upper share.
log_gammaincc = ew.Elementwise(
    "log_gammaincc", "log_gamma_share({0}, {1}, 1)",
    lambda y, a, x: _difference(lambda at: y.op(at, x), a), lambda y, a, x: -_gamma_slope(y, a, x),
    array=lambda xp, a, x: _log_gamma_share(xp, a, x, True),
)  # fmt: skip
#: log I_x(a, b), given the logit of x. The complement is log_betainc(b, a, -logit).
log_betainc = ew.Elementwise(
    "log_betainc", "log_betainc({0}, {1}, {2})",
    lambda y, a, b, logit: _difference(lambda at: y.op(at, b, logit), a, b),
    lambda y, a, b, logit: _difference(lambda at: y.op(a, at, logit), b, a),
    _beta_slope, array=_log_betainc,
)  # fmt: skip
