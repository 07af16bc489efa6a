"""A Kalman filter that takes one scalar at a time, its adjoint, and its smoother.

`graph/kalman/` describes the recursion and lays out `structure`. The state is a matrix with a row
for each slot: its covariances with the other slots, its mean's slope in each diffuse unknown, and
its mean where those are zero. Carrying slopes is de Jong's (1991) augmented filter, which is exact
for flat starts and loses no digits to wide ones.
"""

from __future__ import annotations

import math

from credo.compiler.jit import helper, mask_loops, shifted
from credo.compiler.routines import Floats, Indices, routine


@helper
def _sizes(structure: Indices) -> tuple[int, ...]:
    """Nodes, links, steps, slots, diffuse unknowns, observations, and the length of a row."""
    s = structure
    return s[0], s[1], s[2], s[3], s[4], s[5], s[6]


@helper
def _arrays(structure: Indices) -> tuple[Indices, ...]:
    """Each node's first link, the order of steps, their slots, sources, copies, diffuse nodes."""
    s = structure
    return (
        shifted(s, s[14]), shifted(s, s[15]), shifted(s, s[16]),
        shifted(s, s[17]), shifted(s, s[18]), shifted(s, s[19]),
    )  # fmt: skip


@helper
def _tape(tape: Floats, structure: Indices) -> tuple[Floats, ...]:
    """After the log likelihood: R, Q, each observation's variance and row, copied rows, scratch."""
    s = structure
    return (
        shifted(tape, 1), shifted(tape, s[7]), shifted(tape, s[8]),
        shifted(tape, s[9]), shifted(tape, s[10]), shifted(tape, s[11]),
    )  # fmt: skip


@helper
def _add(to: Floats, factor: float, x: Floats, size: int) -> None:
    for at in range(size):
        to[at] += factor * x[at]
    mask_loops(0.0)


@helper
def _dot(x: Floats, y: Floats, size: int) -> float:
    total = 0.0
    for at in range(size):
        total += x[at] * y[at]
    return mask_loops(total)


@helper
def _scale(to: Floats, factor: float, x: Floats, size: int) -> None:
    for at in range(size):
        to[at] = factor * x[at]
    mask_loops(0.0)


@helper
def _clear(x: Floats, size: int) -> None:
    for at in range(size):
        x[at] = 0.0
    mask_loops(0.0)


@helper
def _walks(node: int, slot: int, coef: Floats, structure: Indices) -> bool:
    """Whether a node is the one in its slot plus a shock, which changes only two numbers."""
    firsts, _, _, sources, copies, _ = _arrays(structure)
    link = firsts[node]
    alone = firsts[node + 1] == link + 1 and slot >= 0
    return alone and sources[link] == slot and copies[link] < 0 and coef[link] == 1


@helper
def _least_squares(r: Floats, q: Floats, k: int, n: int) -> float:
    """The log of the integral over the diffuse unknowns, by modified Gram-Schmidt in place."""
    total = 0.0
    _clear(r, (k + 1) ** 2)
    for c in range(k):
        own = shifted(q, c * n)
        r[c * (k + 2)] = norm = math.sqrt(_dot(own, own, n))
        total -= math.log(norm)
        for at in range(n):
            own[at] /= norm
        for later in range(c + 1, k + 1):
            r[c * (k + 1) + later] = along = _dot(own, shifted(q, later * n), n)
            _add(shifted(q, later * n), -along, own, n)
    residual = shifted(q, k * n)
    return total - 0.5 * (_dot(residual, residual, n) + (n - k) * math.log(2 * math.pi))


@helper
def _filter(out: Floats, coef: Floats, offsets: Floats, noise: Floats, structure: Indices) -> None:
    _, _, steps, m, k, n, width = _sizes(structure)
    firsts, order, slots, sources, copies, _ = _arrays(structure)
    r, q, variances, rows, copied, spare = _tape(out, structure)
    state = shifted(spare, width)
    _clear(state, m * width)
    seen, total = 0, 0.0
    for step in range(steps):
        node, slot = order[step], slots[step]
        if _walks(node, slot, coef, structure):
            state[slot * width + slot] += noise[node]
            state[slot * width + m + k] += offsets[node]
            continue
        row = spare if slot >= 0 else shifted(rows, seen * width)
        _clear(row, width)
        for link in range(firsts[node], firsts[node + 1]):
            if sources[link] < m:
                parent = shifted(state, sources[link] * width)
                _add(row, coef[link], parent, width)
                if copies[link] >= 0:
                    _scale(shifted(copied, copies[link] * width), 1.0, parent, width)
        variance = noise[node]
        for link in range(firsts[node], firsts[node + 1]):
            if sources[link] < m:
                variance += coef[link] * row[sources[link]]
            else:
                row[sources[link]] += coef[link]
        row[m + k] += offsets[node]
        if slot >= 0:
            _scale(shifted(state, slot * width), 1.0, row, width)
            for i in range(m):
                state[i * width + slot] = row[i]
            state[slot * width + slot] = variance
        else:
            precision = 1 / variance
            for i in range(m):
                _add(shifted(state, i * width), -precision * row[i], row, width)
            root = math.sqrt(precision)
            for c in range(k + 1):
                q[c * n + seen] = root * row[m + c]
            variances[seen] = variance
            total += math.log(root)
            seen += 1
    out[0] = total + _least_squares(r, q, k, n)


@routine
def kalman_filter(
    out: Floats, coef: Floats, offsets: Floats, noise: Floats, structure: Indices, count: int
) -> None:
    nodes, links = structure[0], structure[1]
    for at in range(count):
        own = shifted(coef, at * links), shifted(offsets, at * nodes), shifted(noise, at * nodes)
        _filter(shifted(out, at * structure[12]), *own, structure)


@routine
def kalman_log_likelihood(
    out: Floats, coef: Floats, offsets: Floats, noise: Floats, tape: Floats, structure: Indices,
    count: int,
) -> None:  # fmt: skip
    for at in range(count):
        out[at] = tape[at * structure[12]]


@helper
def _adjoint(out: Floats, coef: Floats, tape: Floats, structure: Indices) -> None:
    """The filter's steps in reverse. It gives the gradient in `coef`, `offsets` and `noise`."""
    nodes, links, steps, m, k, n, width = _sizes(structure)
    firsts, order, slots, sources, copies, _ = _arrays(structure)
    r, q, variances, rows, copied, _ = _tape(tape, structure)
    offsets, noise = shifted(out, links), shifted(out, links + nodes)
    row = shifted(noise, nodes)
    state = shifted(row, width)
    solved = shifted(state, m * width)
    _clear(out, links + 2 * nodes + (m + 1) * width)
    for c in range(k, -1, -1):  # The adjoint of the standardised innovations is -R⁻¹Q.
        own, scale = shifted(solved, c * n), 1 / r[c * (k + 2)] if c < k else 1.0
        _scale(own, scale, shifted(q, c * n), n)
        for later in range(c + 1, k + 1):
            _add(own, -scale * r[c * (k + 1) + later], shifted(solved, later * n), n)
    seen = n
    for step in range(steps - 1, -1, -1):
        node, slot = order[step], slots[step]
        if _walks(node, slot, coef, structure):
            noise[node], offsets[node] = state[slot * width + slot], state[slot * width + m + k]
            continue
        if slot >= 0:
            variance = state[slot * width + slot]
            state[slot * width + slot] = 0.0
            _scale(row, 1.0, shifted(state, slot * width), width)
            _clear(shifted(state, slot * width), width)
            for i in range(m):
                row[i] += state[i * width + slot]
                state[i * width + slot] = 0.0
        else:
            seen -= 1
            forward, precision = shifted(rows, seen * width), 1 / variances[seen]
            _clear(row, width)
            for i in range(m):
                _add(row, -precision * forward[i], shifted(state, i * width), width)
            variance = -precision * (0.5 + _dot(row, forward, width))
            for i in range(m):
                row[i] -= precision * _dot(shifted(state, i * width), forward, width)
            root = math.sqrt(precision)
            for c in range(k + 1):
                pull = root * solved[c * n + seen]
                row[m + c] -= pull
                variance += 0.5 * precision * pull * forward[m + c]
        offsets[node], noise[node] = row[m + k], variance
        for link in range(firsts[node], firsts[node + 1]):
            if sources[link] < m:
                row[sources[link]] += variance * coef[link]
            else:
                out[link] = row[sources[link]]
        for link in range(firsts[node], firsts[node + 1]):
            if sources[link] < m:
                _add(shifted(state, sources[link] * width), coef[link], row, width)
        for link in range(firsts[node], firsts[node + 1]):
            if sources[link] < m:  # The variance has each coefficient twice.
                row[sources[link]] += variance * coef[link]
        for link in range(firsts[node], firsts[node + 1]):
            if copies[link] >= 0:
                out[link] = _dot(shifted(copied, copies[link] * width), row, width)


@routine
def kalman_adjoint(out: Floats, coef: Floats, tape: Floats, structure: Indices, count: int) -> None:
    for at in range(count):
        own = shifted(coef, at * structure[1]), shifted(tape, at * structure[12])
        _adjoint(shifted(out, at * structure[13]), *own, structure)


@helper
def _innovations(
    out: Floats, coef: Floats, tape: Floats, offsets: Floats, structure: Indices
) -> None:
    """Each over its variance, with the tape's gains. The last state is left after the nodes."""
    nodes, _, steps, m, k, _, width = _sizes(structure)
    firsts, order, slots, sources, _, diffuse = _arrays(structure)
    _, _, variances, rows, _, _ = _tape(tape, structure)
    state, seen = shifted(out, nodes), 0
    _clear(out, nodes + width)
    for c in range(k):
        state[m + c] = offsets[diffuse[c]]
    for step in range(steps):
        node, slot = order[step], slots[step]
        mean = offsets[node]
        for link in range(firsts[node], firsts[node + 1]):
            mean += coef[link] * state[sources[link]]
        if slot >= 0:
            state[slot] = mean
        else:
            out[node] = mean / variances[seen]
            _add(state, -out[node], shifted(rows, seen * width), m)
            seen += 1


@helper
def _pulls(out: Floats, coef: Floats, tape: Floats, structure: Indices) -> None:
    """The gradient in the offsets of half the squared innovations, and of the last state."""
    nodes, _, steps, m, k, seen, width = _sizes(structure)
    firsts, order, slots, sources, _, diffuse = _arrays(structure)
    _, _, variances, rows, _, _ = _tape(tape, structure)
    state = shifted(out, nodes)
    for step in range(steps - 1, -1, -1):
        node, slot = order[step], slots[step]
        if slot >= 0:
            out[node], state[slot] = state[slot], 0.0
        else:
            seen -= 1
            out[node] -= _dot(state, shifted(rows, seen * width), m) / variances[seen]
        for link in range(firsts[node], firsts[node + 1]):
            state[sources[link]] += coef[link] * out[node]
    for c in range(k):
        out[diffuse[c]] = state[m + c]


@routine
def kalman_smooth(
    out: Floats, coef: Floats, tape: Floats, offsets: Floats, structure: Indices, count: int,
    each: int,
) -> None:  # fmt: skip
    nodes, width = structure[0], structure[6]
    for at in range(count * each):
        own = shifted(coef, at // each * structure[1]), shifted(tape, at // each * structure[12])
        result = shifted(out, at * (nodes + width))
        _innovations(result, *own, shifted(offsets, at * nodes), structure)
        _clear(shifted(result, nodes), width)
        _pulls(result, *own, structure)


@routine
def kalman_smooth_to(
    out: Floats, coef: Floats, tape: Floats, precision: Floats, given: Floats, structure: Indices,
    count: int, each: int,
) -> None:  # fmt: skip
    """Each vector that is `given` has the offsets, and then the state in which to end."""
    nodes, _, _, m, _, _, width = _sizes(structure)
    for at in range(count * each):
        own = shifted(coef, at // each * structure[1]), shifted(tape, at // each * structure[12])
        result, offsets = shifted(out, at * (nodes + 2 * width)), shifted(given, at * (nodes + m))
        _innovations(result, *own, offsets, structure)
        state, miss = shifted(result, nodes), shifted(result, nodes + width)
        _scale(miss, 1.0, state, width)
        _add(miss, -1.0, shifted(offsets, nodes), m)
        _clear(state, width)
        for i in range(m):
            state[i] = _dot(shifted(precision, (at // each * m + i) * m), miss, m)
        _pulls(result, *own, structure)
