"""Limited-memory BFGS with a diagonal that learns each coordinate's scale.

SciPy's line searches give up on a value of -inf, which densities have, and stop improving once
the gain is below the value's rounding, far short of the digits that the gradient can give.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from credo.engines.optimise.objective import Objective
from credo.graph import Array

#: How far out a logarithm or logit stands for its limit: exp(-230) is 1e-100.
REACH = 230.0
_STRIDE = 4.0  # The most that one step may change a logarithm or logit.
_MEMORY = 12


class Point(NamedTuple):
    x: Array
    value: float
    slope: Array


def rounding(value: float) -> float:
    """How much of a log density's value may be noise."""
    return 1e-13 * (1 + abs(value))


def escaped(x: Array, logarithmic: Array | None) -> bool:
    """Whether the search has run off, so that going on would only overflow."""
    far = logarithmic is not None and (np.abs(x[logarithmic]) > REACH).any()
    return bool(far or np.abs(x).max(initial=0) > 1e100)


def search_line(
    objective: Objective, at: Point, direction: Array, logarithmic: Array | None
) -> Point | None:
    """A higher point along `direction` with a gentler slope (Wolfe's conditions), if any."""
    rise = at.slope @ direction
    if not 0 < rise < np.inf:
        return None
    widest = 0.0 if logarithmic is None else np.abs(direction[logarithmic]).max(initial=0)
    longest = _STRIDE / widest if widest else 1e12
    low, high, step, best = 0.0, np.inf, min(1.0, longest), None
    for _ in range(40):
        x = at.x + step * direction
        if (x == at.x).all():
            break
        new = Point(x, *objective(x))
        gain, onward = new.value - at.value, new.slope @ direction
        # Where the gain is lost in rounding, the slope still tells whether the step overshot.
        level = abs(gain) <= rounding(at.value) and onward >= -0.8 * rise
        if gain >= 1e-4 * step * rise or level:
            if onward <= 0.9 * rise or step == longest:
                return new
            low, best = step, new
            step = min(8 * step, longest) if high == np.inf else (low + high) / 2
        elif low:
            high, step = step, (low + step) / 2
        else:
            high = step
            step *= np.clip(0.5 * step * rise / (step * rise - gain), 0.02, 0.5)
    return best


@np.errstate(all="ignore")
def climb(
    objective: Objective,
    start: Array,
    logarithmic: Array | None = None,
    *,
    tolerance: float = 1e-5,
    iterations: int = 200,
    scale: Array | None = None,
) -> Point:
    """Go uphill until the top seems `tolerance` standard deviations away.

    `logarithmic` marks logarithms and logits, which take short steps. `scale` guesses the widths.
    """
    at = Point(start, *objective(start))
    variance = np.ones(len(start)) if scale is None else scale**2
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    for _ in range(iterations if np.isfinite(at.value) else 0):
        direction = _direction(at.slope, variance, pairs)
        if not pairs:
            direction /= max(1.0, np.abs(direction / np.sqrt(variance)).max(initial=0))
        elif at.slope @ direction < tolerance**2:
            break
        new = search_line(objective, at, direction, logarithmic)
        if new is None:
            break
        moved, turned = new.x - at.x, at.slope - new.slope
        if (bend := moved @ turned) > 1e-12 * abs(moved @ at.slope):
            pairs.append((moved, turned, bend))
            variance = _learn_diagonal(variance, moved, turned, bend)
        else:
            pairs.clear()
        at = new
        if escaped(at.x, logarithmic):
            break
    return at


def _direction(slope: Array, variance: Array, pairs: deque[tuple[Array, Array, float]]) -> Array:
    direction, weights = slope.copy(), []
    for moved, turned, bend in reversed(pairs):
        weights.append(moved @ direction / bend)
        direction -= weights[-1] * turned
    direction *= variance
    for (moved, turned, bend), weight in zip(pairs, reversed(weights), strict=True):
        direction += (weight - turned @ direction / bend) * moved
    return direction


def _learn_diagonal(variance: Array, moved: Array, turned: Array, bend: float) -> Array:
    """The diagonal of the BFGS update, after rescaling (Gilbert and Lemaréchal, 1989)."""
    scaled = variance * bend / (turned @ (variance * turned))
    share = moved**2 / scaled
    new = 1 / (np.maximum(1 - share / share.sum(), 0) / scaled + turned**2 / bend)
    return np.where(np.isfinite(new) & (new > 0), new, variance)
