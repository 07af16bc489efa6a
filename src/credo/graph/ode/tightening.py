"""The same graph with a more accurate solver."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from credo.graph.node import Node, walk
from credo.graph.ops.ode import ODE
from credo.graph.transform import rebuilt

#: Below this, rounding errors exceed the tolerance.
LEAST_RTOL = 1e-14
TIGHTER = 100


def solves_in(roots: Iterable[Node]) -> list[Node]:
    """Those inside a `scan` too."""
    nodes = walk(roots) if ODE.in_use else []
    inner = [solve for n in nodes if "body" in n.attrs for solve in solves_in([n.attrs["body"]])]
    return [node for node in nodes if node.op is ODE] + inner


def tightened(roots: Sequence[Node], short_steps: bool = True) -> list[Node]:
    """`short_steps` also bounds the steps, since an adaptive solver can miss a brief input."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        args, old = [new[arg] for arg in node.args], node.attrs
        if node.op is ODE:
            limits = {
                "rtol": max(old["rtol"] / TIGHTER, LEAST_RTOL),
                "atol": old["atol"] / TIGHTER,
                "min_steps": max(4 * old["min_steps"], 200) if short_steps else old["min_steps"],
                "max_steps": max(4 * old["max_steps"], 100_000),
            }
            new[node] = ODE(*args, **old | limits)
        elif "body" in old:
            new[node] = node.op(*args, **old | {"body": tightened([old["body"]], short_steps)[0]})
        else:
            new[node] = rebuilt(node, args)
    return [new[root] for root in roots]
