"""A rough cost of one call of a kernel, which does not depend on the clock."""

from __future__ import annotations

import math
from collections.abc import Sequence

from credo.compiler.loops.indexing import VIEWS
from credo.compiler.machine.vector_math import BRIEF, FUNCTIONS
from credo.graph import Node, walk
from credo.graph.node import is_known
from credo.graph.ops.elementwise import Elementwise
from credo.graph.sparse.operations import SparseOp

_BY_NAME = {"take": 8, "scatter": 10, "sqrt": 6, "divide": 2, "cumsum": 40}
_VECTORISED, _CALLED = 15, 200
#: How much dearer an operation is when each step waits for the one before.
_SEQUENTIAL = 20
#: The slopes that a typical solve of a differential equation takes, and the solver's work for each.
_SLOPES, _STAGE = 250, 800


def work(roots: Sequence[Node]) -> int:
    """In units of one vectorised addition, about 0.025 ns."""
    return sum(_work(node) for node in walk(roots, is_known) if node.varies and node.args)


def _work(node: Node) -> int:
    op, first = node.op, node.args[0]
    if op in VIEWS:
        return 0
    if op.name == "loop":
        return node.shape[0] * _SEQUENTIAL * work([node.attrs["body"]])
    if isinstance(op, SparseOp):
        return op.work(node)
    if op.name == "ode":
        # Rows that have a time each mostly share their solves.
        solves = node.args[1].size / (8 if node.args[2].shape[-1] == 1 else 1)
        return math.ceil(solves) * _SLOPES * (_STAGE + 4 * work([node.attrs["slope"]]))
    if op.name in ("eigh", "expm"):
        return 150 * first.size * (first.shape[-1] + 10)
    if op.name == "echo":
        return node.args[1].size // 2
    if op.name == "convolve":
        return 2 * node.size * min(arg.shape[-1] for arg in node.args)
    if op.name == "matmul":
        return 2 * node.size * first.shape[-1]
    if op.name in _BY_NAME:
        return _BY_NAME[op.name] * (node.size if op.name == "take" else first.size)
    if isinstance(op, Elementwise):
        function, bracket, _ = op.code.lstrip("-").partition("(")
        if not bracket or function == "select" or function in BRIEF:
            return node.size
        return node.size * (_VECTORISED if function in FUNCTIONS else _CALLED)
    entries = max(node.size, first.size)
    return entries * first.shape[-1] if op.call(node) and first.ndim > 1 else entries
