"""Climb each term of a density that is a sum of densities, as a choice between models leaves.

In many dimensions the widest term's tails draw in every start, and a narrower term leaves no slope
that would lead to it, however much mass it holds.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.graph import Expr, Node, substitute, to_node, variable, walk
from credo.graph.ops.views import concatenate, reshape

#: Through these, a log density rises with its parts.
_ADDITIVE = ("add", "sum", "reshape", "guard", "where", "logaddexp")
_MOST_SUMS = 16


def one_term_at_a_time(log_density: Node) -> tuple[Node, list[Node], int]:
    """The density with one term of each whole sum, the variables that choose, and the most terms.

    Each variable lies between 0 and 1, and has no gradient.
    """
    choices, most = list[Node](), 0
    while len(choices) < _MOST_SUMS:
        parts = walk([log_density], lambda node: node.op.name not in _ADDITIVE)
        sums = ((node, _log_terms(node)) for node in parts if node.varies and node.size == 1)
        node, terms = next((each for each in sums if each[1] is not None), (log_density, None))
        if terms is None:
            break
        choices.append(variable(f"term {len(choices)}", ()))
        chosen = np.floor(Expr(choices[-1]) * terms.size) == np.arange(terms.size)
        term = np.where(chosen, terms, 0.0).sum().reshape(node.shape)
        [log_density] = substitute([log_density], {node: to_node(term)})
        most = max(most, terms.size)
    return log_density, choices, most


def _log_terms(node: Node) -> Expr | None:
    """As a vector, the logs of the terms, if the node is the log of a sum."""
    if node.op.name == "logaddexp":
        return _stacked(node.args)
    if node.op.name != "log":
        return None
    inner = node.args[0].args[0] if node.args[0].op.name == "reshape" else node.args[0]
    if inner.op.name not in ("add", "sum") or not all(arg.varies for arg in inner.args):
        return None
    logs = [arg.args[0] if arg.op.name == "exp" else np.log(Expr(arg)) for arg in inner.args]
    return _stacked(list(map(to_node, logs)))


def _stacked(nodes: Sequence[Node]) -> Expr:
    return Expr(concatenate([reshape(node, (node.size,)) for node in nodes]))
