"""L-BFGS for maximising, with a diagonal that learns each coordinate's scale.

SciPy's line searches give up on a value of -inf, which densities have, and stop improving once
the gain is below the value's rounding, far short of the digits that the gradient can give.

`iterate` works in its caller's memory, so it runs as Python and also compiles for the sampler.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from credo.numerics.roots import Array

#: A value and its gradient. The value is -inf wherever either is not finite.
Objective = Callable[[Array], tuple[float, Array]]
F = TypeVar("F")

#: How far out a logarithm or logit stands for its limit: exp(-230) is 1e-100.
REACH = 230.0
_LONGEST_LOG_STEP = 4.0  # The most that one step may change a logarithm or logit.
_MEMORY, _WINDOW = 12, 6  # Pairs that are kept, and steps over which the gain is judged.


class Point(NamedTuple):
    x: Array
    value: float
    gradient: Array


class Backend(NamedTuple, Generic[F]):
    """What differs between Python and compiled code."""

    #: `evaluate(function, x, out)` returns the value, and writes the gradient to `out`.
    evaluate: Callable[[F, Array, Array], float]
    function: F
    dot: Callable[[Array, Array], float]
    #: The largest entry of |a b|.
    largest: Callable[[Array, Array], float]
    #: `axpy(a, x, y)` adds a x to y.
    axpy: Callable[[float, Array, Array], None]


class Stopping(NamedTuple):
    #: Stop when the maximum seems this many standard deviations away...
    tolerance: float
    iterations: int
    #: ... and the last few steps gained less than this.
    gain: float = math.inf


class State(NamedTuple):
    x: Array
    gradient: Array
    #: The diagonal of the inverse Hessian.
    variance: Array
    #: 1 for logarithms and logits, which take short steps, and otherwise 0.
    logarithmic: Array
    direction: Array
    trial: Array
    trial_gradient: Array
    scratch: Array
    #: Rings of the steps s, the falls y in the gradient, s'y, and recent values.
    s: Array
    y: Array
    sy: Array
    values: Array
    alpha: Array

    @classmethod
    def at(cls, x: Array, logarithmic: Array | None, memory: int = _MEMORY) -> State:
        vectors, (s, y) = np.zeros((8, len(x))), np.empty((2, memory, len(x)))
        vectors[0], vectors[2], vectors[3] = x, 1, 0 if logarithmic is None else logarithmic
        return cls._make([*vectors, s, y, *np.zeros((3, _MEMORY))])


@np.errstate(all="ignore")
def lbfgs(
    objective: Objective,
    start: Array,
    logarithmic: Array | None = None,
    *,
    tolerance: float = 1e-5,
    iterations: int = 200,
    scale: Array | float = 1.0,
) -> Point:
    """Go uphill until the maximum seems `tolerance` standard deviations away.

    `logarithmic` marks logarithms and logits. `scale` guesses the standard deviations.
    """
    state = State.at(start, logarithmic)
    value, state.gradient[:] = objective(start)
    state.variance[:] = np.square(scale)
    value = iterate(_in_python(objective), state, value, Stopping(tolerance, iterations))
    return Point(state.x, value, state.gradient)


def line_search(
    objective: Objective, at: Point, direction: Array, logarithmic: Array | None
) -> Point | None:
    """A higher point along `direction` that meets Wolfe's conditions, if any."""
    state = State.at(at.x, logarithmic, 0)
    state.gradient[:], state.direction[:] = at.gradient, direction
    value = _search(_in_python(objective), state, at.value)
    return Point(state.trial, value, state.trial_gradient) if value > -math.inf else None


def _in_python(objective: Objective) -> Backend[Objective]:
    def evaluate(function: Objective, x: Array, out: Array) -> float:
        value, out[:] = function(x.copy())
        return value

    def axpy(a: float, x: Array, y: Array) -> None:
        y += a * x

    return Backend(evaluate, objective, np.dot, _largest, axpy)


def rounding(value: float) -> float:
    """How much of a log density's value may be noise."""
    return 1e-13 * (1 + abs(value))


def escaped(x: Array, logarithmic: Array | None) -> bool:
    """Whether the search has run off, so that going on would only overflow."""
    return _escaped(_largest, x, 0 * x if logarithmic is None else logarithmic)


def _escaped(largest: Callable[[Array, Array], float], x: Array, logarithmic: Array) -> bool:
    return largest(x, logarithmic) > REACH or largest(x, x) > 1e200


def _largest(a: Array, b: Array) -> float:
    return np.abs(a * b).max(initial=0)


def iterate(backend: Backend[F], state: State, value: float, stopping: Stopping) -> float:
    """Move the state uphill from its `x`, `gradient` and `value`. Returns the value reached."""
    pairs, direction = 0, state.direction
    for step in range(stopping.iterations if value > -math.inf else 0):
        gain = value - state.values[step % _WINDOW] if step >= _WINDOW else math.inf
        state.values[step % _WINDOW] = value
        _two_loop(backend, state, pairs)
        if not pairs:  # Nothing is known of the curvature, so go one standard deviation at most.
            longest = math.sqrt(backend.largest(direction, state.gradient))
            np.divide(direction, max(longest, 1.0), direction)
        elif (
            gain <= stopping.gain and backend.dot(state.gradient, direction) < stopping.tolerance**2
        ):
            break
        reached = _search(backend, state, value)
        if reached == -math.inf:
            break
        s, y = state.s[pairs % _MEMORY], state.y[pairs % _MEMORY]
        np.subtract(state.trial, state.x, s)
        np.subtract(state.gradient, state.trial_gradient, y)
        sy = state.sy[pairs % _MEMORY] = backend.dot(s, y)
        pairs = pairs + 1 if sy > 1e-12 * abs(backend.dot(s, state.gradient)) else 0
        if pairs:
            _update_diagonal(backend, state, s, y, sy)
        value = reached
        np.positive(state.trial, state.x)
        np.positive(state.trial_gradient, state.gradient)
        if _escaped(backend.largest, state.x, state.logarithmic):
            break
    return value


def _two_loop(backend: Backend[F], state: State, pairs: int) -> None:
    """Set the direction to the inverse Hessian times the gradient."""
    direction, oldest = state.direction, max(pairs - _MEMORY, 0)
    np.positive(state.gradient, direction)
    for pair in range(pairs - 1, oldest - 1, -1):
        k = pair % _MEMORY
        state.alpha[k] = backend.dot(state.s[k], direction) / state.sy[k]
        backend.axpy(-state.alpha[k], state.y[k], direction)
    np.multiply(direction, state.variance, direction)
    for pair in range(oldest, pairs):
        k = pair % _MEMORY
        beta = backend.dot(state.y[k], direction) / state.sy[k]
        backend.axpy(state.alpha[k] - beta, state.s[k], direction)


def _search(backend: Backend[F], state: State, value: float) -> float:
    """Put the trial at a step that meets Wolfe's conditions. Returns its value, or else -inf."""
    rise = backend.dot(state.gradient, state.direction)
    widest = backend.largest(state.direction, state.logarithmic)
    longest = _LONGEST_LOG_STEP / widest if widest else 1e12
    low, high, step = 0.0, math.inf, min(1.0, longest)
    for _ in range(40 if 0 < rise < math.inf else 0):
        reached = _try(backend, state, step)
        if math.isnan(reached):
            break
        gain, onward = reached - value, backend.dot(state.trial_gradient, state.direction)
        # Where the gain is lost in rounding, the gradient still tells whether the step overshot.
        level = abs(gain) <= rounding(value) and onward >= -0.8 * rise
        if gain >= 1e-4 * step * rise or level:
            if onward <= 0.9 * rise or step == longest:
                return reached
            low = step
            step = min(8 * step, longest) if high == math.inf else (low + high) / 2
        elif low:
            high, step = step, (low + step) / 2
        else:
            high = step
            step *= min(max(0.02, 0.5 * step * rise / (step * rise - gain)), 0.5)
    return _try(backend, state, low) if low else -math.inf


def _try(backend: Backend[F], state: State, step: float) -> float:
    """The value one step away; NaN if that is too short to change `x`."""
    np.positive(state.x, state.trial)
    backend.axpy(step, state.direction, state.trial)
    np.not_equal(state.trial, state.x, state.scratch)
    if not backend.dot(state.scratch, state.scratch):
        return math.nan
    return backend.evaluate(backend.function, state.trial, state.trial_gradient)


def _update_diagonal(backend: Backend[F], state: State, s: Array, y: Array, sy: float) -> None:
    """The diagonal of the BFGS update, after rescaling (Gilbert and Lemaréchal, 1989).

    With D the rescaled diagonal, 1 / D becomes (1 - (s² / D) / sum(s² / D)) / D + y² / s'y.
    """
    new, scaled = state.scratch, state.direction
    np.multiply(state.variance, y, scaled)
    np.multiply(state.variance, sy / backend.dot(scaled, y), scaled)
    np.divide(s, scaled, new)
    np.divide(new, -backend.dot(new, s), new)
    np.multiply(new, s, new)
    np.add(new, 1.0, new)
    np.abs(new, new)  # Rounding can take it below 0.
    np.divide(new, scaled, new)
    np.multiply(y, y, scaled)
    backend.axpy(1 / sy, scaled, new)
    np.divide(1.0, new, scaled)
    if backend.dot(new, scaled) < math.inf:  # Any 0, infinity or NaN would show here.
        np.positive(scaled, state.variance)
