"""What the supports of a joint's unknowns imply for the arguments of its distributions.

An invalid argument gives a density of zero, which restricts the unknowns in it. A rewrite that
removes a density must leave its `validity` behind.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from credo.distributions import Distribution
from credo.distributions.arguments import components
from credo.distributions.supports import Interval, Simplex, Support
from credo.graph import Expr, Node, Range, Ranges, constant, to_node, value_range
from credo.graph.ops import elementwise as ew
from credo.graph.ops.reduction import all_over
from credo.model import Joint, Unknown

_ranges: WeakKeyDictionary[Joint, Ranges] = WeakKeyDictionary()


def ranges_of(joint: Joint) -> Ranges:
    """The range of each unknown, for `value_range`."""
    if joint not in _ranges:
        found: dict[Node, Range] = {}
        for unknown in joint.unknowns:
            found[unknown.node] = range_of_support(unknown.support, found)
        _ranges[joint] = found
    return _ranges[joint]


def range_of_support(support: Support, ranges: Ranges) -> Range:
    if isinstance(support, Simplex):
        return Range(0.0, 1.0, nonzero=True)
    if not isinstance(support, Interval):
        return Range()
    low, high = support.plain_ends()
    low = value_range(to_node(support.lower), ranges).low if low is None else low
    high = value_range(to_node(support.upper), ranges).high if high is None else high
    if support.discrete:
        return Range(low, high, nonzero=low > 0 or high < 0)
    # A continuous unknown never sits on a bound, so 1 - p is positive.
    low, high = (
        math.nextafter(a, b) if 0 < abs(a) < math.inf else a for a, b in [(low, high), (high, low)]
    )
    return Range(low, high, nonzero=True)


def support_range(unknown: Unknown, joint: Joint) -> tuple[float, float]:
    """The least and the greatest value that an entry might take."""
    found = ranges_of(joint)[unknown.node]
    return found.low, found.high


def surely(condition: Node, ranges: Ranges) -> bool:
    """Whether the ranges prove a comparison, or that a number is whole."""
    op, args = condition.op, condition.args
    if op is ew.equal and args[1].op is ew.floor:
        return args[1].args[0] is args[0] and args[0].kind != "float"
    if op not in (ew.greater, ew.greater_equal):
        return False
    gap = value_range(args[0] - args[1], ranges)
    return gap.positive if op is ew.greater else gap.non_negative


def validity(dist: Distribution, joint: Joint) -> Node:
    """Whether the arguments of `dist` are valid: a scalar condition, or True if they must be."""
    conditions = [validity(part, joint) for part in components(dist)]
    for condition, value, *_ in dist.argument_rules():
        if condition.varies and not surely(condition, ranges_of(joint)):
            unknown = joint.unknown_of.get(value)
            implied = unknown.support.rules(Expr(value)) if unknown else []
            if all(condition is not to_node(each) for each, _ in implied):
                conditions.append(all_over(condition))
    return functools.reduce(ew.logical_and, conditions, constant(True))


def finiteness(nodes: Iterable[Node], joint: Joint) -> Node:
    """Whether expressions that a rewrite may drop are finite, or True if they must be."""
    doubtful = (x for x in nodes if x.varies and not value_range(x, ranges_of(joint)).defined)
    conditions = (all_over(ew.isfinite(node)) for node in doubtful)
    return functools.reduce(ew.logical_and, conditions, constant(True))
