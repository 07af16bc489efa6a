"""Where a density is not smooth, which the sampler must not take for a failure of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.distributions import Laplace
from credo.graph import Node, variables, walk
from credo.graph.node import is_known
from credo.graph.ops.elementwise import absolute, maximum, minimum, where
from credo.model import Joint
from credo.model.joint import graphs_of


def has_boundaries(joint: Joint) -> bool:
    """Whether some free coordinates may have zero density by design, not by overflow."""
    factors = walk([factor.node for factor in joint.factors], is_known)
    return any(each.has_moving_support for each in joint.outcomes) or any(
        map(_is_boundary, factors)
    )


def _is_boundary(node: Node) -> bool:
    """Whether it is -inf unless a condition holds. A check that an argument is positive is not."""
    if node.op.name == "guard":
        tests = [n for n in walk([node.args[1]], is_known) if n.op.name.startswith("greater")]
        return any(
            test.varies and all(arg.literal not in (0, 1) for arg in test.args) for test in tests
        )
    if node.op is where:
        return -np.inf in [arg.literal for arg in node.args]
    return node.varies and node.op.name == "log" and node.args[0].kind == "bool"


def has_jumps(joint: Joint) -> bool:
    """Whether the model as written compares or rounds a continuous unknown: a change point."""
    return bool(stepped(graphs_of(joint.in_density)))


def count_kinks(joint: Joint) -> int:
    """The absolute values, maxima and minima of unknowns in its outcomes, as they were written."""
    nodes = walk(graphs_of(joint.outcomes), is_known)
    laplace = [each for each in joint.outcomes if type(each.dist) is Laplace]
    own = sum(n.size for n in nodes if n.varies and n.op in (absolute, maximum, minimum))
    return own + sum(each.node.size for each in laplace if each.dist.nodes[0].varies)


def stepped(roots: Sequence[Node]) -> list[Node]:
    """The continuous variables that are compared or rounded, other than to check an argument."""
    guards = {node.args[1] for node in walk(roots, is_known) if node.op.name == "guard"}
    steps = (
        node
        for node in walk(roots, lambda node: is_known(node) or node in guards)
        if node.op.name in ("greater", "greater_equal", "sign", "floor", "ceil")
    )
    found = variables(node for node in steps if node not in guards)
    return [leaf for leaf in found if leaf.kind == "float"]
