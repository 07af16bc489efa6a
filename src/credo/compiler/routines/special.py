"""Special functions that Python's `math` lacks."""

from __future__ import annotations

import math

from credo.compiler.routines import routine


@routine
def digamma(x: float) -> float:
    """Reflect to positive x, step up past 10, then use the asymptotic series."""
    value = 0.0
    if x < 0:
        value, x = -math.pi / math.tan(math.pi * x), 1 - x
    while x < 10:
        value, x = value - 1 / x, x + 1
    r = 1 / (x * x)
    series = 1 / 240 - r * (1 / 132 - r * (691 / 32760 - r / 12))
    return value + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * series)))
