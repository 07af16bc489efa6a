"""Bounds on an expression from the supports of its unknowns, by interval arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from credo.distributions import Distribution
from credo.distributions.arguments import components
from credo.distributions.supports import Interval, Simplex
from credo.graph import Node, constant, evaluate, to_node, walk
from credo.graph.node import is_known
from credo.graph.ops import elementwise as ew
from credo.graph.ops.reduction import all_over
from credo.model import Joint, Unknown

Range = tuple[float, float]
_ANYTHING = (-math.inf, math.inf)
_TINY = 1e-60  # Stands for "just above zero", and stays above it in a product of a few.
_REARRANGING = ("take", "slice", "reshape", "transpose", "broadcast", "position")


def value_range(root: Node, joint: Joint) -> Range:
    """Bounds that hold for every entry of `root` with probability 1. They need not be tight."""
    found: dict[Node, Range] = {}
    with np.errstate(all="ignore"):
        for node in walk([root], is_known):
            if not node.varies:
                array = np.asarray(evaluate(node), float)
                ends = array.min(initial=math.inf), array.max(initial=-math.inf)
            elif node in joint.unknown_of:
                ends = support_range(joint.unknown_of[node], joint)
            else:
                ends = _of_operation(node, [found[arg] for arg in node.args])
            found[node] = _ANYTHING if np.isnan(ends).any() else (float(ends[0]), float(ends[1]))
    return found[root]


def support_range(unknown: Unknown, joint: Joint) -> Range:
    support = unknown.support
    if isinstance(support, Simplex):
        return _TINY, 1.0
    if not isinstance(support, Interval):
        return _ANYTHING
    low = -math.inf if support.lower is None else value_range(to_node(support.lower), joint)[0]
    high = math.inf if support.upper is None else value_range(to_node(support.upper), joint)[1]
    if support.discrete:
        return low, high
    # A continuous unknown never sits on a bound.
    return math.nextafter(low, high) + _TINY, math.nextafter(high, low) - _TINY


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _magnitude(a: Range) -> Range:
    return max(a[0], -a[1], 0.0), max(-a[0], a[1])


def _reciprocal(a: Range) -> Range:
    return (max(1 / a[1], _TINY), 1 / a[0]) if a[0] > 0 else _ANYTHING


def _hull(*parts: Range) -> Range:
    return min(low for low, _ in parts), max(high for _, high in parts)


_RULES: Mapping[str, Callable[..., Range]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "negative": lambda a: (-a[1], -a[0]),
    "multiply": _product,
    "divide": lambda a, b: _product(a, _reciprocal(b)),
    "absolute": _magnitude,
    "square": lambda a: _product(_magnitude(a), _magnitude(a)),
    "sqrt": lambda a: tuple(np.sqrt(a)),
    "exp": lambda a: tuple(np.maximum(np.exp(a), _TINY)),
    "softplus": lambda a: (_TINY, math.inf),
    "expit": lambda a: (_TINY, 1.0),
    "where": lambda _, a, b: _hull(a, b),
    "concatenate": _hull,
}


def _of_operation(node: Node, args: list[Range]) -> Range:
    if node.kind == "bool":
        return 0.0, 1.0
    if node.op.name in _REARRANGING:
        return args[0]
    return _RULES[node.op.name](*args) if node.op.name in _RULES else _ANYTHING


def _surely(condition: Node, joint: Joint) -> bool:
    op, args = condition.op, condition.args
    if op is ew.equal and args[1].op is ew.floor:
        return args[1].args[0] is args[0] and args[0].kind != "float"
    if op not in (ew.greater, ew.greater_equal):
        return False
    low, high = value_range(args[0], joint)[0], value_range(args[1], joint)[1]
    return low > high or (low == high and op is ew.greater_equal)


def validity(dist: Distribution, joint: Joint) -> Node:
    """Whether the arguments of `dist` are valid: a scalar condition, or True if they must be."""
    valid = constant(True)
    for condition, value, name, _ in dist.argument_rules():
        unknown = joint.unknown_of.get(value) if condition.varies else None
        by_support = unknown and unknown.support is dist.domains[name]
        if condition.varies and not by_support and not _surely(condition, joint):
            valid = ew.logical_and(valid, all_over(condition))
    for part in components(dist):
        valid = ew.logical_and(valid, validity(part, joint))
    return valid
