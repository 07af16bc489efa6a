"""Functions that act on each entry: the ufuncs, rounding, and choices."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from credo.errors import ModelError
from credo.graph.functions.table import FUNCTIONS, Nested, as_node, implements
from credo.graph.node import OPS, Node
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg, special, views
from credo.graph.ops.reduction import sum_over


def _floor_divide(a: Node, b: Node) -> Node:
    return ew.floor(a / b)


def _on_conditions(op: Callable[..., Node]) -> Callable[..., Node]:
    def apply(*args: Node) -> Node:
        if any(arg.kind != "bool" for arg in args):
            raise ModelError(
                "&, |, ^ and ~ combine conditions, not numbers.\n"
                "  Put comparisons in brackets: (a > 0) & (b == 1). For a power, write **."
            )
        return op(*args)

    return apply


def _truncate(x: Node) -> Node:
    return ew.where(ew.greater(0, x), ew.ceil(x), ew.floor(x))


def _nearest(x: Node) -> Node:
    """Halves go to the even neighbour."""
    below = ew.floor(x)
    odd = ew.not_equal(below, 2 * ew.floor(below / 2))
    return below + ew.where(ew.equal(x - below, 0.5), odd, ew.greater(x - below, 0.5))


#: By ufunc, or by name for SciPy's, which are not imported here.
UFUNCS: dict[np.ufunc | str, Callable[..., Node]] = {
    **{getattr(np, n): op for n, op in OPS.items() if isinstance(getattr(np, n, None), np.ufunc)},
    np.matmul: linalg.matmul,
    np.positive: lambda x: x,
    np.fabs: ew.absolute,
    np.float_power: ew.power,
    np.reciprocal: lambda x: 1 / x,
    np.floor_divide: _floor_divide,
    np.remainder: lambda a, b: a - b * _floor_divide(a, b),
    np.exp2: lambda x: ew.exp(math.log(2) * x),
    np.log2: lambda x: ew.log(x) / math.log(2),
    np.log10: lambda x: ew.log(x) / math.log(10),
    np.cbrt: lambda x: ew.sign(x) * ew.power(ew.absolute(x), 1 / 3),
    np.less: lambda a, b: ew.greater(b, a),
    np.less_equal: lambda a, b: ew.greater_equal(b, a),
    np.isnan: lambda x: ew.not_equal(x, x),
    np.isinf: lambda x: ew.equal(ew.absolute(x), math.inf),
    np.logical_xor: lambda a, b: ew.not_equal(ew.logical_not(a), ew.logical_not(b)),
    np.bitwise_and: _on_conditions(ew.logical_and),
    np.bitwise_or: _on_conditions(ew.logical_or),
    np.bitwise_xor: _on_conditions(ew.not_equal),
    np.invert: _on_conditions(ew.logical_not),
    np.trunc: _truncate,
    np.rint: _nearest,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.heaviside: lambda x, at_zero: ew.where(ew.equal(x, 0), at_zero, ew.greater(x, 0)),
    np.vecdot: lambda a, b: sum_over(a * b, -1),
    "matvec": lambda a, b: sum_over(a * views.expand(b, -2), -1),
    "log_expit": lambda x: -ew.softplus(-x),
    "gammaln": special.lgamma,
    "psi": special.digamma,
    "betaln": special.betaln,
    "logit": ew.logit,
    "xlogy": ew.xlogy,
    "xlog1py": ew.xlog1py,
}


def from_ufunc(ufunc: np.ufunc) -> Callable[..., Node] | None:
    """An operation stands for NumPy's or SciPy's ufunc of its name, unless the table says more."""
    name = ufunc.__name__
    is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return UFUNCS.get(ufunc) or UFUNCS.get(name) or (OPS.get(name) if is_scipys else None)


@implements(np.round, np.around)
def _round(a: Node, decimals: int = 0) -> Node:
    return _nearest(a * 10.0**decimals) / 10.0**decimals


@implements(np.astype)
def as_type(x: Node, dtype: DTypeLike) -> Node:
    kind = np.dtype(dtype).kind
    if kind not in "fiub":
        raise ModelError(f"Expressions hold real numbers, not {np.dtype(dtype)} values.")
    if kind == "b":
        return ew.not_equal(x, 0)
    if kind == "f":
        return x if x.kind == "float" else x / 1.0
    return x if x.kind == "int" else ew.whole(x if x.kind == "bool" else _truncate(x))


@implements(np.clip)
def _clip(
    a: Nested,
    a_min: Nested | None = None,
    a_max: Nested | None = None,
    *,
    min: Nested | None = None,
    max: Nested | None = None,
) -> Node:
    x = as_node(a)
    for bounds, op in (((a_min, min), ew.maximum), ((a_max, max), ew.minimum)):
        x = functools.reduce(op, [as_node(b) for b in bounds if b is not None], x)
    return x


@implements(np.select)
def _select(condlist: Sequence[Nested], choicelist: Sequence[Nested], default: Nested = 0) -> Node:
    if len(condlist) != len(choicelist):
        raise ModelError("np.select needs one choice for each condition.")
    chosen = as_node(default)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        chosen = ew.where(as_node(condition), as_node(choice), chosen)
    return chosen


@implements(np.polyval)
def _polyval(p: Nested, x: Nested) -> Node:
    p, x = as_node(p), as_node(x)
    terms = [views.item(p, 0, k) for k in range(p.shape[0])]
    return functools.reduce(lambda value, term: value * x + term, terms, views.zeros(x.shape))


FUNCTIONS[np.where] = lambda condition, x, y: ew.where(*map(as_node, (condition, x, y)))
