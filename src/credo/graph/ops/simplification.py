"""Rules that give a cheaper or more stable form as an elementwise expression is built.

Each holds at zero, infinity and NaN too, or is more accurate there.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from credo.graph.node import Node, constant, walk
from credo.graph.ops.elementwise import (
    Elementwise,
    add,
    divide,
    exp,
    expit,
    greater,
    greater_equal,
    guard,
    log,
    log1m,
    log1p,
    logical_and,
    multiply,
    negative,
    power,
    softplus,
    sqrt,
    square,
    subtract,
    times,
)
from credo.graph.ops.special import log_ndtr, ndtr
from credo.graph.ops.views import BROADCAST


def _fold(op: Elementwise, function: Callable[..., float]) -> None:
    """Do exact-enough arithmetic on plain numbers at once."""

    @op.rule
    def on_literals(*args: Node) -> Node | None:
        if args[0].literal is None or (last := args[-1].literal) is None:
            return None
        if op is divide and last == 0:
            return None
        value = function(*[a.literal for a in args])
        return constant(int(value) if op.kind(*args) == "int" and abs(value) < 2**53 else value)


for _op, _function in (
    (add, operator.add),
    (subtract, operator.sub),
    (multiply, operator.mul),
    (divide, operator.truediv),
    (negative, operator.neg),
):
    _fold(_op, _function)


def _numeric(x: Node) -> Node | None:
    """`x`, unless it is a condition, which arithmetic must still turn into a number."""
    return None if x.kind == "bool" else x


@add.rule
def _adding_zero(a: Node, b: Node) -> Node | None:
    return _numeric(b) if a.literal == 0 else _numeric(a) if b.literal == 0 else None


@subtract.rule
def _subtracting_zero(a: Node, b: Node) -> Node | None:
    return -b if a.literal == 0 else _numeric(a) if b.literal == 0 else None


@subtract.rule
def _complement_of_a_logistic(a: Node, b: Node) -> Node | None:
    """As written it rounds to 0 once the log odds pass 37."""
    return expit(-b.args[0]) if a.literal == 1 and b.op is expit else None


@negative.rule
def _double_negative(x: Node) -> Node | None:
    return _numeric(x.args[0]) if x.op is negative else None


@multiply.rule
def _plain_factor(a: Node, b: Node) -> Node | None:
    """A plain number goes first, and merges with the next where that is exact."""
    if a.literal is None:
        return None if b.literal is None else b * a
    if a.literal in (1, -1):
        return _numeric(b) if a.literal == 1 else -b
    if b.op is multiply and b.args[0].literal in (2, 0.5, -2, -0.5) and abs(a.literal) < 1e300:
        return (a * b.args[0]) * b.args[1]
    return None


@times.rule
def _no_zero_to_protect(a: Node, b: Node) -> Node | None:
    if a.literal == 0:
        return constant(0.0)
    harmless = a.literal is not None or (b.literal is not None and math.isfinite(b.literal))
    return a * b if harmless else None


@divide.rule
def _dividing_by_one(a: Node, b: Node) -> Node | None:
    return a if b.literal == 1 and a.kind == "float" else None


def _exp_plus_one(x: Node) -> Node | None:
    """The exponential e, if `x` is 1 + e."""
    orders = (x.args, x.args[::-1]) if x.op is add else ()
    return next((e for one, e in orders if one.literal == 1 and e.op is exp), None)


@divide.rule
def _logistic_by_hand(a: Node, b: Node) -> Node | None:
    """As written it overflows, and hides the link from the checks for separation."""
    if (e := _exp_plus_one(b)) is None:
        return None
    return expit(e.args[0]) if a is e else expit(-e.args[0]) if a.literal == 1 else None


@power.rule
def _small_power(a: Node, b: Node) -> Node | None:
    """Small powers are products, which vectorise."""
    exponent = b.literal
    if exponent in (-0.5, -1, -2, -3, -4):
        return 1 / power(a, -b)
    forms: dict[float | None, Callable[[Node], Node | None]] = {
        0.5: sqrt,
        1: _numeric,
        2: square,
        3: lambda x: square(x) * x,
        4: lambda x: square(square(x)),
    }
    return forms[exponent](a) if exponent in forms else None


def _is_rearranged(x: Node) -> bool:
    return x.op.name in ("take", "slice", "reshape", "transpose", "broadcast")


def _origin(x: Node) -> Node:
    while _is_rearranged(x):
        x = x.args[0]
    return x


def _before_rearranging(function: Callable[[Node], Node], x: Node) -> Node:
    moves = []
    while _is_rearranged(x):
        moves.append(x)
        x = x.args[0]
    x = function(x)
    for move in reversed(moves):
        x = move.op(x, *move.args[1:], **move.attrs)
    return x


def _has_linked_factor(x: Node) -> bool:
    return x.op in (multiply, divide) and any(_origin(a).op in (exp, expit) for a in x.args)


def _log_by_factors(x: Node) -> Node:
    """By a loop, since a product that was built in one may be thousands deep."""
    logs: dict[Node, Node] = {}
    for node in walk([x], lambda part: not _has_linked_factor(part)):
        if _has_linked_factor(node):
            logs[node] = (add if node.op is multiply else subtract)(*(logs[a] for a in node.args))
        else:
            logs[node] = log(node)
    return logs[x]


@log.rule
def _log_of_a_link(x: Node) -> Node | None:
    """Cancel exp and expit, which would underflow where their logarithm does not."""
    if x.op is exp:
        return x.args[0]
    if x.op is expit:
        return -softplus(-x.args[0])
    if (e := _exp_plus_one(x)) is not None:
        return softplus(e.args[0])
    if x.op is sqrt:
        return 0.5 * log(x.args[0])
    if x.op is subtract and x.args[0].literal == 1:
        return log1p(-x.args[1])
    if _has_linked_factor(x):
        return _log_by_factors(x)
    if _is_rearranged(x) and _origin(x).op in (exp, expit):
        return _before_rearranging(log, x)
    return None


@log1p.rule
def _log1p_of_a_link(x: Node) -> Node | None:
    if x.op is exp:
        return softplus(x.args[0])
    if x.op is negative and _origin(p := x.args[0]).op is expit:
        return -softplus(p.args[0]) if p.op is expit else _before_rearranging(log1m, p)
    return None


@log.rule
def _log_of_a_probit(x: Node) -> Node | None:
    return log_ndtr(x.args[0]) if x.op is ndtr else None


@log1p.rule
def _log_of_a_probits_complement(x: Node) -> Node | None:
    is_probit = x.op is negative and x.args[0].op is ndtr
    return log_ndtr(-x.args[0].args[0]) if is_probit else None


def _above_by_construction(a: Node, b: Node) -> Node | None:
    """exp and expit are positive, and expit is below 1, even where they round to the bound."""
    positive = b.literal == 0 and _origin(a).op in (exp, expit, softplus)
    return constant(True) if positive or (a.literal == 1 and _origin(b).op is expit) else None


greater.rule(_above_by_construction)
greater_equal.rule(_above_by_construction)


def _is_true(x: Node) -> bool:
    return (x.args[0] if x.op is BROADCAST else x).literal == 1


@logical_and.rule
def _and_true(a: Node, b: Node) -> Node | None:
    other = b if _is_true(a) else a if _is_true(b) else None
    return other if other is not None and other.kind == "bool" else None


@guard.rule
def _always_valid(value: Node, valid: Node) -> Node | None:
    return value if _is_true(valid) else None
