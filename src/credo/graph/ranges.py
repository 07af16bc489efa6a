"""Bounds on an expression from bounds on its variables, by interval arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from credo.graph.evaluate import evaluate
from credo.graph.node import Node, is_known, walk


@dataclass(frozen=True)
class Range:
    """What holds of every entry with probability 1, in exact arithmetic. It need not be tight."""

    low: float = -math.inf
    high: float = math.inf
    #: It is never zero, though a bound may be.
    nonzero: bool = False
    #: No NaN and no division by zero goes into it. Otherwise the rest holds only where none does.
    defined: bool = True

    @property
    def non_negative(self) -> bool:
        return self.defined and self.low >= 0

    @property
    def positive(self) -> bool:
        return self.non_negative and (self.nonzero or self.low > 0)


Ranges = Mapping[Node, Range]
_REAL, _UNKNOWN = Range(), Range(defined=False)


def value_range(root: Node, variables: Ranges) -> Range:
    """The range of `root`, given those of its variables. Any other variable is a real number."""
    found: dict[Node, Range] = {}
    with np.errstate(all="ignore"):
        for node in walk([root], is_known):
            if not node.varies:
                found[node] = _of_known(node)
            elif node.kind == "bool":
                found[node] = Range(0.0, 1.0)
            elif not node.args:
                found[node] = variables.get(node, _REAL)
            else:
                found[node] = _of_operation(node, [found[arg] for arg in node.args])
    return found[root]


def _of_known(node: Node) -> Range:
    if (low := node.literal) is not None:
        high = low
    else:
        array = np.asarray(evaluate(node), float)
        low, high = float(array.min(initial=math.inf)), float(array.max(initial=-math.inf))
    return _UNKNOWN if math.isnan(low) else Range(low, high, low > 0 or high < 0)


def _of_operation(node: Node, args: list[Range]) -> Range:
    if (rule := _RULES.get(node.op.name)) is None:
        return _UNKNOWN
    result = rule(*args)
    if math.isnan(result.low) or math.isnan(result.high):  # As from inf - inf.
        result = _REAL
    nonzero = result.nonzero or result.low > 0 or result.high < 0
    defined = result.defined and all(arg.defined for arg in args)
    return Range(float(result.low), float(result.high), bool(nonzero), defined)


def _sum(a: Range, b: Range) -> Range:
    nonzero = (a.nonzero or b.nonzero) and a.low >= 0 and b.low >= 0
    return Range(a.low + b.low, a.high + b.high, nonzero)


def _negative(a: Range) -> Range:
    return Range(-a.high, -a.low, a.nonzero)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(min(corners), max(corners), a.nonzero and b.nonzero)


def _quotient(a: Range, b: Range) -> Range:
    product = _product(a, _power(b, Range(-1.0, -1.0)))
    return replace(product, defined=b.nonzero)


def _magnitude(a: Range) -> Range:
    return Range(max(a.low, -a.high, 0.0), max(-a.low, a.high), a.nonzero)


def _power(a: Range, b: Range) -> Range:
    is_whole = b.low == b.high and b.low % 1 == 0
    if is_whole and b.low % 2 == 0:
        a = _magnitude(a)
    if is_whole and a.low < 0:
        return Range(nonzero=a.nonzero, defined=a.nonzero or b.low > 0)
    corners = np.power.outer(np.abs([max(a.low, 0.0), a.high]), [b.low, b.high])
    return Range(corners.min(), corners.max(), a.nonzero, a.low >= 0 and (a.nonzero or b.low >= 0))


def _hull(*parts: Range) -> Range:
    nonzero = all(part.nonzero for part in parts)
    return Range(min(part.low for part in parts), max(part.high for part in parts), nonzero)


def _total(a: Range) -> Range:
    """A sum of any number of entries, which may be none."""
    return Range(0.0 if a.low >= 0 else -math.inf, 0.0 if a.high <= 0 else math.inf)


def _increasing(function: np.ufunc, least: float = -math.inf) -> Callable[[Range], Range]:
    """The rule of an increasing function that is defined above `least`."""

    def rule(a: Range) -> Range:
        above = a.low > least or least == -math.inf or (least == 0 and a.positive)
        return Range(function(max(a.low, least)), function(a.high), defined=above)

    return rule


def _always(result: Range) -> Callable[..., Range]:
    return lambda *_: result


_REARRANGING = ("take", "slice", "reshape", "transpose", "broadcast", "position", "max")
_IDENTITIES = ("may_vanish", "stop_gradient")
#: An operation with no rule may give anything, NaN included.
_RULES: Mapping[str, Callable[..., Range]] = {
    **dict.fromkeys(_REARRANGING + _IDENTITIES, lambda a, *_: a),
    **dict.fromkeys(("sum", "cumsum"), _total),
    **dict.fromkeys(("place", "scatter"), lambda a, *_: _total(a)),
    **dict.fromkeys(("multiply", "times"), _product),
    **dict.fromkeys(("expit", "ndtr"), _always(Range(0.0, 1.0, nonzero=True))),
    **dict.fromkeys(("sin", "cos", "tanh", "erf", "sign"), _always(Range(-1.0, 1.0))),
    **dict.fromkeys(("floor", "ceil", "whole", "logaddexp", "log_ndtr", "tan"), _always(_REAL)),
    **{name: _increasing(getattr(np, name)) for name in ("expm1", "arctan", "sinh", "arcsinh")},
    "add": _sum,
    "subtract": lambda a, b: _sum(a, _negative(b)),
    "negative": _negative,
    "divide": _quotient,
    "matmul": lambda a, b: _total(_product(a, b)),
    "absolute": _magnitude,
    "power": _power,
    "square": lambda a: _power(a, Range(2.0, 2.0)),
    "sqrt": lambda a: _power(a, Range(0.5, 0.5)),
    "hypot": lambda a, b: Range(0.0, math.inf, a.nonzero or b.nonzero),
    "exp": lambda a: Range(np.exp(a.low), np.exp(a.high), nonzero=True),
    "log": _increasing(np.log, 0.0),
    "log1p": _increasing(np.log1p, -1.0),
    "softplus": _always(Range(0.0, nonzero=True)),
    "maximum": lambda a, b: replace(_hull(a, b), low=max(a.low, b.low)),
    "minimum": lambda a, b: replace(_hull(a, b), high=min(a.high, b.high)),
    "where": lambda _, a, b: _hull(a, b),
    "concatenate": _hull,
}
