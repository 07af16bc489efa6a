"""One step of an explicit and of an implicit Runge-Kutta method, with its error.

The explicit one is Tsitouras's 5(4) pair (2011). The implicit one is the L-stable ESDIRK 4(3) of
Kennedy and Carpenter's ARK4(3)6L[2]SA (2003). In both, the last stage is the step's end.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from credo.compiler.jit import call_kernel, helper, mask_loops, shifted
from credo.compiler.routines import Floats

# fmt: off
TSIT_C = (0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0)
TSIT_A = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774),
)
TSIT_ERROR = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
)
GAMMA = 1 / 4
ESDIRK_C = (1 / 2, 83 / 250, 31 / 50, 17 / 20, 1.0)
ESDIRK_A = (
    (1 / 4, 0.0, 0.0, 0.0, 0.0),
    (8611 / 62500, -1743 / 31250, 0.0, 0.0, 0.0),
    (5012029 / 34652500, -654441 / 2922500, 174375 / 388108, 0.0, 0.0),
    (15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768,
     2285395 / 8070912, 0.0),
    (82889 / 524892, 0.0, 15625 / 83664, 69875 / 102672, -2260 / 8211),
)
ESDIRK_ERROR = (
    82889 / 524892 - 4586570599 / 29645900160, 0.0, 15625 / 83664 - 178811875 / 945068544,
    69875 / 102672 - 814220225 / 1159782912, -2260 / 8211 + 3700637 / 11593932,
    1 / 4 - 61727 / 225920,
)
# fmt: on
#: Sensitivities set the step only where they are far rougher than the states, as when those rest.
_SENSITIVITY_WEIGHT = 1 / 50**2
_NEWTON_TOLERANCE, _NEWTON_STEPS = 0.01**2, 8

inline = functools.partial(helper, forceinline=True)


class Work(NamedTuple):
    """A system and memory to solve it in. Vectors are `stride` long, with zeros after `size`."""

    address: int
    table: Floats
    #: The input of the system's kernel, which starts with the time and ends with `trial`.
    x: Floats
    trial: Floats
    y: Floats
    #: The slope at each of seven stages.
    k: Floats
    spare: Floats
    error: Floats
    #: The LU factors of I - GAMMA h J, and then their pivots.
    factors: Floats
    size: int
    stride: int
    #: How many entries are states proper. Each further block of as many is a sensitivity.
    n: int
    rtol: float


@inline
def copy(out: Floats, x: Floats, size: int) -> None:
    for at in range(size):
        out[at] = x[at]
    mask_loops(0.0)


@inline
def slope(w: Work, t: float, out: Floats) -> None:
    """At the trial state."""
    w.x[0] = t
    call_kernel(w.address, w.x, out, w.table)


@inline
def _combine(
    w: Work, out: Floats, start: float, h: float, weights: tuple[float, ...], size: int
) -> None:
    """`start` times the state, plus h times a weighted sum of the stages."""
    for at in range(size):
        total = 0.0
        for stage in range(len(weights)):
            total += weights[stage] * w.k[stage * w.stride + at]
        out[at] = start * w.y[at] + h * total
    mask_loops(0.0)


@inline
def _squared_norm(w: Work, error: Floats, atol: float) -> float:
    """1 is the tolerance."""
    own = others = 0.0
    for at in range(w.stride):
        ratio = error[at] / (atol + w.rtol * max(abs(w.y[at]), abs(w.trial[at])))
        own += ratio * ratio if at < w.n else 0.0
        others += ratio * ratio
    return mask_loops(own / w.n + _SENSITIVITY_WEIGHT * (others - own) / w.size)


@inline
def _stage(w: Work, stage: int, t: float, h: float, weights: tuple[float, ...]) -> None:
    _combine(w, w.trial, 1.0, h, weights, w.stride)
    slope(w, t, shifted(w.k, stage * w.stride))


@inline
def explicit_step(w: Work, t: float, h: float, first: float, last: float, atol: float) -> float:
    """The square of the error. `trial` is left at the step's end, and the last stage is its slope.

    The slope is never asked for outside the times `first` and `last`.
    """
    _stage(w, 1, min(max(t + TSIT_C[0] * h, first), last), h, TSIT_A[0])
    _stage(w, 2, min(max(t + TSIT_C[1] * h, first), last), h, TSIT_A[1])
    _stage(w, 3, min(max(t + TSIT_C[2] * h, first), last), h, TSIT_A[2])
    _stage(w, 4, min(max(t + TSIT_C[3] * h, first), last), h, TSIT_A[3])
    _stage(w, 5, min(max(t + h, first), last), h, TSIT_A[4])
    _stage(w, 6, min(max(t + h, first), last), h, TSIT_A[5])
    _combine(w, w.error, 0.0, h, TSIT_ERROR, w.stride)
    return _squared_norm(w, w.error, atol)


@inline
def interpolate(w: Work, out: Floats, h: float, s: float) -> None:
    """The state at the share `s` of the last explicit step, to fourth order."""
    q = s * s
    weights = (
        s + q * (-2.763706197274826 + s * (2.9132554618219126 - s * 1.0530884977290216)),
        q * (0.1317 + s * (-0.2234 + s * 0.1017)),
        q * (3.9302962368947516 + s * (-5.941033872131505 + s * 2.490627285651253)),
        q * (-12.411077166933676 + s * (30.33818863028232 - s * 16.548102889244902)),
        q * (37.50931341651104 + s * (-88.1789048947664 + s * 47.37952196281928)),
        q * (-27.896526289197286 + s * (65.09189467479366 - s * 34.87065786149661)),
        q * (1.5 + s * (-4.0 + s * 2.5)),
    )
    _combine(w, out, 1.0, h, weights, w.size)


@helper
def _linearise(w: Work, t: float, h: float, atol: float) -> None:
    """Put h J in `factors`. It only guides Newton's iteration, so differences serve."""
    copy(w.trial, w.y, w.stride)
    slope(w, t, w.spare)
    for j in range(w.n):
        w.trial[j] += 1.5e-8 * max(abs(w.y[j]), atol, min(abs(h * w.k[j]), atol / w.rtol))
        slope(w, t, w.error)
        scale, w.trial[j] = h / (w.trial[j] - w.y[j]), w.y[j]
        for i in range(w.n):
            w.factors[i * w.n + j] = scale * (w.error[i] - w.spare[i])
    mask_loops(0.0)


@functools.partial(helper, fastmath={"contract"})
def _spectral_radius(w: Work) -> float:
    """Of h J, roughly, by power iteration. A norm would depend on the units of the states."""
    v, product, halfway, size = w.spare, w.error, 0.0, 0.0
    for i in range(w.n):
        v[i] = math.cos(i * i)
    for power in range(8):
        halfway, size = size if power == 4 else halfway, 0.0
        for i in range(w.n):
            total = 0.0
            for j in range(w.n):
                total += w.factors[i * w.n + j] * v[j]
            product[i], size = total, size + abs(total)
        v, product = product, v
    return math.sqrt(math.sqrt(size / halfway))


@helper
def _factorise(w: Work) -> None:
    """Turn h J into the factors of I - GAMMA h J, which the sensitivities share."""
    n, a = w.n, w.factors
    for i in range(n):
        for j in range(n):
            a[i * n + j] = (i == j) - GAMMA * a[i * n + j]
    for j in range(n):
        pivot = j
        for i in range(j + 1, n):
            pivot = i if abs(a[i * n + j]) > abs(a[pivot * n + j]) else pivot
        a[n * n + j] = pivot
        for at in range(n):
            a[j * n + at], a[pivot * n + at] = a[pivot * n + at], a[j * n + at]
        a[j * n + j] = 1 / a[j * n + j]
        for i in range(j + 1, n):
            factor = a[i * n + j] = a[i * n + j] * a[j * n + j]
            for at in range(j + 1, n if factor else 0):
                a[i * n + at] -= factor * a[j * n + at]
    mask_loops(0.0)


@functools.partial(helper, fastmath={"contract"})
def _solve(w: Work, vector: Floats) -> None:
    """Divide each block of the vector by I - GAMMA h J."""
    n, a = w.n, w.factors
    for start in range(0, w.size, n):
        b = shifted(vector, start)
        for i in range(n):
            pivot = int(a[n * n + i])
            rest, b[pivot] = b[pivot], b[i]
            for j in range(i):
                rest -= a[i * n + j] * b[j]
            b[i] = rest
        for i in range(n - 1, -1, -1):
            rest = b[i]
            for j in range(i + 1, n):
                rest -= a[i * n + j] * b[j]
            b[i] = rest * a[i * n + i]


@helper
def _newton(w: Work, t: float, step: float, atol: float) -> bool:
    """Solve trial = spare + step f(t, trial). Sensitivities lag the states by an iteration."""
    before = math.inf
    for iteration in range(_NEWTON_STEPS):
        slope(w, t, w.error)
        for at in range(w.size):
            w.error[at] = w.spare[at] + step * w.error[at] - w.trial[at]
        _solve(w, w.error)
        for at in range(w.size):
            w.trial[at] += w.error[at]
        change = _squared_norm(w, w.error, atol)
        if iteration and change < max(_NEWTON_TOLERANCE, (2e-15 / w.rtol) ** 2):
            return True
        if iteration > 1 and not change < before:
            break
        before = change
    return False


@helper
def implicit_step(
    w: Work, t: float, h: float, first: float, last: float, atol: float
) -> tuple[float, float]:
    """As `explicit_step`, and also the stiffness: h times the fastest rate of the system."""
    _linearise(w, max(t, first), h, atol)
    stiffness, step = _spectral_radius(w), GAMMA * h
    _factorise(w)
    for at in range(w.stride, 7 * w.stride):  # A failed step may have left NaN.
        w.k[at] = 0.0
    for stage in range(1, 6):
        k = shifted(w.k, stage * w.stride)
        _combine(w, w.spare, 1.0, h, ESDIRK_A[stage - 1], w.stride)
        for at in range(w.size):
            w.trial[at] = w.spare[at] + step * k[at - w.stride]
        if not _newton(w, min(max(t + ESDIRK_C[stage - 1] * h, first), last), step, atol):
            return math.nan, stiffness
        for at in range(w.size):
            k[at] = (w.trial[at] - w.spare[at]) / step
    copy(shifted(w.k, 6 * w.stride), shifted(w.k, 5 * w.stride), w.stride)
    _combine(w, w.error, 0.0, h, ESDIRK_ERROR, w.stride)
    return _squared_norm(w, w.error, atol), stiffness
