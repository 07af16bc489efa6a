"""Split the logistic functions after their exponential, so that each half gets a loop.

In one loop, the chain from predictor to exp to log is so long that the processor cannot look far
enough ahead to overlap the rows.
"""

from __future__ import annotations

from credo.compiler.loops.indexing import is_short
from credo.compiler.loops.lower import COPY_LIMIT
from credo.graph import Node
from credo.graph.ops import elementwise as ew

#: exp(-|x|), after which a loop ends, and log(1 + x) for x in [0, 1].
DECAY = ew.Elementwise("decay", "decay({0})", internal=True)
_LOG1P = ew.Elementwise("log1p_of_fraction", "log1p_of_fraction({0})", internal=True)


def in_stages(node: Node) -> Node | None:
    if node.op not in (ew.softplus, ew.expit, ew.logaddexp) or all(map(is_short, node.shape)):
        return None
    if node.ndim > 1 and node.size > COPY_LIMIT // 4:  # Only vectors are tiled to fit the cache.
        return None
    x = ew.gap(*node.args) if node.op is ew.logaddexp else node.args[0]
    small = DECAY(x.args[0] if x.op is ew.negative else x)
    if node.op is ew.expit:
        return ew.where(ew.greater_equal(x, 0.0), 1.0, small) * (1.0 / (1.0 + small))
    a, b = node.args if node.op is ew.logaddexp else (x, 0.0)
    return ew.where(ew.greater(a, b), a, b) + _LOG1P(small)
