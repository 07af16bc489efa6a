"""Solve differential equations: choose the steps and the method, and stop at jumps.

Nothing is carried from one solve to the next, so a density depends on its point alone.
"""

from __future__ import annotations

import math

from credo.compiler.jit import call_kernel, helper, shifted
from credo.compiler.routines import Floats, routine
from credo.compiler.routines.runge_kutta import (
    Work,
    copy,
    explicit_step,
    implicit_step,
    inline,
    interpolate,
    slope,
)

#: The implicit method is tried after this many explicit steps, and then after twice as many.
_PATIENCE, _MOST_PATIENCE = 32, 1024
#: It goes on while the stiffness is above the first figure, or after a few steps the second. The
#: explicit method is stable up to 3.5, and its steps are several times cheaper.
_STIFF, _VERY_STIFF, _TRIAL = 0.7, 10.0, 8


@inline
def _margin(t: float) -> float:
    """Enough to put a time on one side of a stop, whatever rounding the slope does to it."""
    return max(4e-15 * abs(t), 1e-300) if t < math.inf else 0.0


@inline
def _largest(y: Floats, n: int, largest: float) -> float:
    for at in range(n):
        largest = max(largest, abs(y[at]))
    return largest


@helper
def _first_step(w: Work, atol: float, span: float) -> float:
    """A share of the time in which the state would change by its own size."""
    size = speed = 0.0
    for at in range(w.n):
        scale = atol + w.rtol * abs(w.y[at])
        size, speed = size + (w.y[at] / scale) ** 2, speed + (w.k[at] / scale) ** 2
    guess = 0.1 * math.sqrt(size / speed)
    return min(max(guess, 1e-2 * span), span) if guess < math.inf else 1e-2 * span


@inline
def _growth(error: float, before: float) -> tuple[float, float]:
    """A PI controller's factor for the step, and its memory. Roots are quicker than powers."""
    root = math.sqrt(math.sqrt(math.sqrt(math.sqrt(math.sqrt(error)))))
    factor = 0.9 * before / (root * root * root)
    return min(factor, 10.0) if factor > 0.2 else 0.2, max(root, 0.5)


@helper
def _solve(
    w: Work, out: Floats, times: Floats, order: Floats, count: int, length: int,
    start: float, stops: Floats, stop_order: Floats, stop_count: int,
    jump: int, jump_table: Floats, limits: Floats, failures: Floats,
) -> None:  # fmt: skip
    """From the state in `trial`, for `count` rising times: rows of `length`, each in `order`.

    The kernel `jump` changes the state at a stop, and returns the time to the slope's next switch.
    """
    t = first = switch = start
    h = peak = 0.0
    done = row = passed = steps = streak = 0
    patience, memory, stiffness = _PATIENCE, 1.0, 0.0
    stiff, fresh, rejected = False, True, False
    copy(w.y, w.trial, w.stride)
    while done < count and not times[row + int(order[done])] >= start:
        done += 1
        row += length * (done == row + length)
    while done < count:
        which = int(stop_order[passed]) if passed < stop_count else 0
        stop = stops[which] if passed < stop_count and stops[which] == stops[which] else math.inf
        place = row + int(order[done])
        target = times[place]
        if min(stop, switch) <= t:
            passed += stop <= t
            if stop >= start:
                copy(w.trial, w.y, w.stride)
                before, first = max(t - _margin(t), first), t + _margin(t)
                w.x[0], w.x[1], w.x[2] = first, before, which if stop <= t else -1
                switch, fresh = first + call_kernel(jump, w.x, w.y, jump_table), True
            continue
        stop = min(stop, switch)
        if target != target:  # These come last.
            return
        if target <= t:
            copy(shifted(out, place * w.size), w.y, w.size)
            done += 1
            row += length * (done == row + length)
            continue
        # States that are all far smaller than atol would otherwise go unchecked.
        peak = _largest(w.y, w.n, peak)
        atol = min(limits[1], w.rtol * peak) if peak > 1e-200 else limits[1]
        if fresh:
            copy(w.trial, w.y, w.stride)
            slope(w, max(t, first), w.k)
            h, fresh = h or _first_step(w, atol, min(target, stop) - t), False
        steps += 1
        if limits[2]:
            h = min(h, (target - start) / limits[2])
        if steps > limits[3] or target == math.inf or (rejected and not h > _margin(t)):
            failures[0] += 1
            failures[1] += steps > limits[3]
            return
        h = max(h, _margin(t))
        # Only the explicit method interpolates, so the other lands on each time.
        limit, last = min(stop, target) if stiff else stop, stop - _margin(stop)
        end = limit if t + 1.01 * h >= limit else t + h
        step = end - t
        if stiff:
            error, stiffness = implicit_step(w, t, step, first, last, atol)
        else:
            error = explicit_step(w, t, step, first, last, atol)
        if not error <= 1:
            if stiff and not stiffness > _STIFF:
                stiff, fresh, streak, patience = False, True, 0, min(2 * patience, _MOST_PATIENCE)
            h, rejected = min(h, step) * _growth(error, 1.0)[0], True
            continue
        while not stiff and done < count and times[row + int(order[done])] < end:
            place = row + int(order[done])
            interpolate(w, shifted(out, place * w.size), step, (times[place] - t) / step)
            done += 1
            row += length * (done == row + length)
        factor, memory = _growth(error, memory)
        proposed = step * (min(factor, 1.0) if rejected else factor)
        h = max(h, proposed) if end == limit and factor >= 1 else proposed
        t, rejected = end, False
        copy(w.y, w.trial, w.stride)
        copy(w.k, shifted(w.k, 6 * w.stride), w.stride)
        streak += 1
        if stiff and not stiffness * h > (_STIFF if streak < _TRIAL else _VERY_STIFF) * step:
            patience = min(2 * patience, _MOST_PATIENCE) if streak <= _TRIAL else _PATIENCE
            stiff, fresh, streak = False, True, 0
        elif not stiff and streak > patience and target - t > (8 + w.n * w.n / 100) * h:
            stiff, streak = True, 0  # That is about the cost of an implicit step in explicit ones.


@helper
def _continues(
    members: Floats, width: int, times: Floats, order: Floats, length: int, row: int
) -> bool:
    """Whether a row is the same problem as the one before, at later times."""
    for at in range(row * width, (row + 1) * width):
        a, b = members[at], members[at - width]
        if a != b and (a == a or b == b):
            return False
    start = row * length
    return times[start + int(order[start])] >= times[start - length + int(order[start - 1])]


@routine
def solve_ode(
    out: Floats, members: Floats, times: Floats, order: Floats, stop_order: Floats, limits: Floats,
    scratch: Floats, failures: Floats, slope_at: int, slope_table: Floats,
    jump_at: int, jump_table: Floats,
    count: int, width: int, length: int, stop_count: int, size: int, n: int,
) -> None:  # fmt: skip
    """See `compiler/loops/ode.py`. Successive rows of one subject share a solve."""
    stride, given = (size + 3) // 4 * 4, width - 1 - stop_count
    head = 3 + given - size
    trial = shifted(scratch, (head + 3) // 4 * 4)
    y, spare, error = shifted(trial, stride), shifted(trial, 2 * stride), shifted(trial, 3 * stride)
    k, factors, x = shifted(trial, 4 * stride), shifted(trial, 11 * stride), shifted(trial, -head)
    w = Work(
        slope_at, slope_table, x, trial, y, k, spare, error, factors, size, stride, n, limits[0]
    )
    for at in range(count * length * size):
        out[at] = math.nan
    row = 0
    while row < count and length:
        end = row + 1
        while end < count and _continues(members, width, times, order, length, end):
            end += 1
        member, start = shifted(members, row * width), row * length
        for at in range(11 * stride):
            trial[at] = 0.0
        copy(shifted(x, 3), shifted(member, 1 + stop_count), given)
        _solve(
            w, shifted(out, start * size), shifted(times, start), shifted(order, start),
            (end - row) * length, length, member[0], shifted(member, 1),
            shifted(stop_order, row * stop_count), stop_count, jump_at, jump_table,
            limits, failures,
        )  # fmt: skip
        row = end
