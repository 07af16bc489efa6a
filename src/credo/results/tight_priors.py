"""Ask the likelihood where it would put an unknown that its prior does not let move.

Such a posterior is its prior, whether the data say nothing or something far from it. So an entry is
moved outwards from each of a few draws, to see how much the rest of the log density gains.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.distributions import MvNormal
from credo.distributions.supports import real
from credo.graph import Array, BatchEvaluator, Node, gradient, variables
from credo.model import Joint, Unknown
from credo.model.joint import graphs_of
from credo.model.redacted import needs_redacted

DRAWS = 24
#: The entries of an array that are tried, and those of other unknowns that may follow.
_MOST_TRIED, _MOST_FOLLOWING = 6, 150
#: The most unknown and observed entries for which this takes a second or so.
_MOST_ENTRIES, _MOST_DOUBLINGS = 200_000, 30


def can_be_asked(joint: Joint) -> bool:
    nodes = graphs_of(joint.in_density)
    is_at_hand = all(node.in_memory for node in nodes) and not needs_redacted(*nodes)
    return is_at_hand and _size(joint) <= _MOST_ENTRIES


def entry_held_back(
    joint: Joint, unknown: Unknown, draws: Mapping[Node, Array], threshold: float
) -> int | None:
    """The flat position of one that the data put `threshold` standard errors from its draws."""
    rest = replace(joint, unknowns=tuple(u for u in joint.unknowns if u is not unknown))
    node, density = unknown.node, rest.log_density()
    if node not in (leaves := variables([density])):
        return None
    free, point, size = _free(rest, leaves), {x: draws[x] for x in leaves}, len(draws[node])
    slopes_at = BatchEvaluator(gradient(density, [node, *free]), leaves)
    spreads = point[node].std(axis=0).ravel()
    pulls = np.nan_to_num(slopes_at(point, size)[0].mean(axis=0).ravel() * spreads)
    tried = np.argsort(-abs(pulls))[:_MOST_TRIED]
    density_at = BatchEvaluator([density], leaves)
    start = density_at(point, size)[0]
    for at, moves in zip(tried, _responses(slopes_at, point, free, tried), strict=True):
        moves[node] = (np.arange(node.size) == at).reshape(point[node].shape[1:])
        step, best = np.sign(pulls[at]) * (threshold + 1) * spreads[at], 0.0
        for _ in range(_MOST_DOUBLINGS):
            moved = {leaf: point[leaf] + step * move for leaf, move in moves.items()}
            gain = np.mean(density_at(point | moved, size)[0] - start)
            if gain > threshold**2 / 2:
                return int(at)
            if not gain > best:
                break
            step, best = 2 * step, gain
    return None


def _size(joint: Joint) -> int:
    return sum(each.node.size for each in (*joint.unknowns, *joint.outcomes))


def _free(joint: Joint, leaves: Sequence[Node]) -> list[Node]:
    """The unbounded unknowns, smallest first, that can follow at a small cost."""
    unbounded = (u for u in joint.unknowns if u.support is real or isinstance(u.prior, MvNormal))
    free = sorted((u.node for u in unbounded if u.node in leaves), key=lambda node: node.size)
    most = min(_MOST_FOLLOWING, DRAWS * _MOST_ENTRIES // max(_size(joint), 1))
    return free[: np.searchsorted(np.cumsum([node.size for node in free]), most, "right")]


def _responses(
    slopes_at: BatchEvaluator, draws: Mapping[Node, Array], free: Sequence[Node], entries: Array
) -> list[dict[Node, Array]]:
    """How far intercepts and other effects follow one unit of each entry: a Newton step."""
    if not free:
        return [{} for _ in entries]
    steps = np.concatenate([np.ravel(draws[x].std(axis=0)) for x in free])
    size, ends = len(steps) + 1, np.cumsum([x.size for x in free])[:-1]
    points = {leaf: np.repeat(x[:1], size, axis=0) for leaf, x in draws.items()}
    for x, moves in zip(free, np.split(np.eye(size, len(steps), -1) * steps, ends, 1), strict=True):
        points[x] += moves.reshape(points[x].shape)
    own, *others = (
        np.nan_to_num(each[1:] - each[0], posinf=0, neginf=0).reshape(size - 1, -1)
        for each in slopes_at(points, size)
    )
    found = np.linalg.lstsq(np.hstack(others) * steps, -own[:, entries])[0].T * steps
    return [
        {x: y.reshape(draws[x].shape[1:]) for x, y in zip(free, np.split(row, ends), strict=True)}
        for row in found
    ]
