"""Arithmetic, comparisons and elementary functions, with NumPy's broadcasting.

Each simplification holds at zero, infinity and NaN too, or is more accurate there.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

from credo.errors import ModelError
from credo.graph.node import Array, Kind, Node, Op, Shape, broadcast_shapes, constant
from credo.graph.ops.views import (
    BROADCAST,
    aligned_axis,
    broadcast,
    common_kind,
    pad_batched,
    sum_to,
)

Partial = Callable[..., Any] | None


class Elementwise(Op):
    """A scalar function applied to every entry.

    `code` is its scalar source. Each of `partials` maps (result, *arguments) to one partial
    derivative; None, or a missing one, is zero. `array` defaults to NumPy's function of this name.
    The arguments at `truths` are conditions; the others are evaluated as floats.
    """

    def __init__(
        self,
        name: str,
        code: str,
        *partials: Partial,
        array: Callable[..., Array] | None = None,
        result: Literal["float", "bool", "whole", "same"] = "float",
        truths: tuple[int, ...] = (),
        linear_in: tuple[tuple[int, ...], ...] = (),
        masks: bool = False,
    ) -> None:
        super().__init__(name)
        self.code, self.partials, self.array, self.result = code, partials, array, result
        self.truths, self.linear_in, self.masks = truths, linear_in, masks
        self.rules: list[Callable[..., Node | None]] = []

    def rule(self, function: Callable[..., Node | None]) -> Callable[..., Node | None]:
        """Register a simplification: it gets the arguments, and returns a node or None."""
        self.rules.append(function)
        return function

    def shape(self, *args: Node) -> Shape:
        shaped = [a.shape for a in args if a.shape]
        if len(shaped) < 2:
            return shaped[0] if shaped else ()
        return broadcast_shapes(*shaped)

    def kind(self, *args: Node) -> Kind:
        if self.result == "float" or self.result == "bool":
            return self.result
        kind = common_kind([a for at, a in enumerate(args) if at not in self.truths])
        return "int" if kind == "bool" and self.result == "whole" else kind

    def simplify(self, result: Shape, /, *args: Node) -> Node | None:
        if BROADCAST in [a.op for a in args]:  # Work on the small arrays, then stretch.
            return broadcast(self(*(a.args[0] if a.op is BROADCAST else a for a in args)), result)
        for rule in self.rules:
            simpler = rule(*args)
            if simpler is not None:
                return broadcast(simpler, result) if simpler.shape != result else simpler
        return None

    def evaluate(self, xp: Any, *values: Array) -> Array:
        cast = [xp.asarray(v, bool if at in self.truths else float) for at, v in enumerate(values)]
        return self.array(xp, *cast) if self.array else getattr(xp, self.name)(*cast)

    def pullback(
        self, node: Node, adjoint: Node, position: int, masked: bool = False
    ) -> Node | None:
        if not self.partials and self.result == "float" and self is not stop_gradient:
            raise ModelError(f"{self.name} has no derivative, so it cannot take unknowns here.")
        partial = self.partials[position] if position < len(self.partials) else None
        if partial is None:
            return None
        slope = partial(node, *node.args)
        if isinstance(slope, Node) and slope.kind == "bool":
            product = where(slope, adjoint, 0.0)
        else:
            product = (times if masked else multiply)(adjoint, slope)
        return sum_to(product, node.args[position].shape)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        pairs = zip(node.args, args, strict=True)
        return self(*(new if new is old else pad_batched(new, node.ndim) for old, new in pairs))

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        return tuple(aligned_axis(arg, node, axis) for arg in node.args)


def _one(*_: Node) -> float:
    return 1.0


def _minus_one(*_: Node) -> float:
    return -1.0


def _softplus(xp: Any, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


def _expit(xp: Any, x: Array) -> Array:
    small = xp.exp(-xp.abs(x))
    return xp.where(x >= 0, 1, small) / (1 + small)


# Derivatives name operations that are defined further down.
power: Elementwise
log: Elementwise
sign: Elementwise
greater: Elementwise
greater_equal: Elementwise
expit: Elementwise
cos: Elementwise
cosh: Elementwise

E = Elementwise
_BOTH, _EITHER = ((0, 1),), ((0,), (1,))
_PRODUCT_RULE = (lambda y, a, b: b, lambda y, a, b: a)

add = E("add", "{0} + {1}", _one, _one, result="whole", linear_in=_BOTH)
subtract = E("subtract", "{0} - {1}", _one, _minus_one, result="whole", linear_in=_BOTH)
negative = E("negative", "-{0}", _minus_one, result="whole", linear_in=((0,),))
multiply = E("multiply", "{0} * {1}", *_PRODUCT_RULE, result="whole", linear_in=_EITHER)
divide = E(
    "divide", "{0} / {1}", lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b), linear_in=((0,),)
)
#: A product in which a first factor of zero wins over infinity and NaN.
times = E(
    "times", "times({0}, {1})", *_PRODUCT_RULE,
    array=lambda xp, a, b: xp.where(a == 0, 0.0, a * b), linear_in=_EITHER, masks=True,
)  # fmt: skip
power = E(
    "power", "power({0}, {1})",
    lambda y, a, b: times(b, power(a, b - 1)), lambda y, a, b: times(y, log(a)),
)  # fmt: skip
square = E("square", "{0} * {0}", lambda y, x: 2.0 * x, result="whole")
sqrt = E("sqrt", "sqrt({0})", lambda y, x: 0.5 * (1 / y))
absolute = E("absolute", "fabs({0})", lambda y, x: sign(x), result="whole")
sign = E("sign", "sign({0})", result="whole")
floor = E("floor", "floor({0})", result="whole")
ceil = E("ceil", "-floor(-{0})", result="whole")
maximum = E(
    "maximum", "maximum({0}, {1})",
    lambda y, a, b: greater_equal(a, b), lambda y, a, b: greater(b, a), result="same", masks=True,
)  # fmt: skip
minimum = E(
    "minimum", "-maximum(-{0}, -{1})",
    lambda y, a, b: greater_equal(b, a), lambda y, a, b: greater(a, b), result="same", masks=True,
)  # fmt: skip

exp = E("exp", "exp({0})", lambda y, x: y)
expm1 = E("expm1", "expm1({0})", lambda y, x: exp(x))
log = E("log", "log({0})", lambda y, x: 1 / x)
log1p = E("log1p", "log1p({0})", lambda y, x: 1 / (1 + x))
softplus = E("softplus", "softplus({0})", lambda y, x: expit(x), array=_softplus)
expit = E("expit", "expit({0})", lambda y, x: y * expit(-x), array=_expit)
logaddexp = E(
    "logaddexp", "logaddexp({0}, {1})",
    lambda y, a, b: expit(gap(a, b)), lambda y, a, b: expit(-gap(a, b)), masks=True,
)  # fmt: skip
sin = E("sin", "math.sin({0})", lambda y, x: cos(x))
cos = E("cos", "math.cos({0})", lambda y, x: -sin(x))
tan = E("tan", "math.tan({0})", lambda y, x: 1 + square(y))
arcsin = E("arcsin", "math.asin({0})", lambda y, x: 1 / sqrt((1 - x) * (1 + x)))
arccos = E("arccos", "math.acos({0})", lambda y, x: -1 / sqrt((1 - x) * (1 + x)))
arctan = E("arctan", "math.atan({0})", lambda y, x: 1 / (1 + square(x)))
arctan2 = E(
    "arctan2", "math.atan2({0}, {1})",
    lambda y, a, b: b / (square(a) + square(b)), lambda y, a, b: -a / (square(a) + square(b)),
)  # fmt: skip
hypot = E("hypot", "math.hypot({0}, {1})", lambda y, a, b: a / y, lambda y, a, b: b / y)
sinh = E("sinh", "math.sinh({0})", lambda y, x: cosh(x))
cosh = E("cosh", "math.cosh({0})", lambda y, x: sinh(x))
tanh = E("tanh", "math.tanh({0})", lambda y, x: 4.0 * expit(2.0 * x) * expit(-2.0 * x))
arcsinh = E("arcsinh", "math.asinh({0})", lambda y, x: 1 / hypot(x, 1.0))
arccosh = E("arccosh", "math.acosh({0})", lambda y, x: 1 / sqrt((x - 1) * (x + 1)))
arctanh = E("arctanh", "math.atanh({0})", lambda y, x: 1 / ((1 - x) * (1 + x)))

greater = E("greater", "{0} > {1}", result="bool")
greater_equal = E("greater_equal", "{0} >= {1}", result="bool")
equal = E("equal", "{0} == {1}", result="bool")
not_equal = E("not_equal", "{0} != {1}", result="bool")
logical_and = E("logical_and", "{0} & {1}", result="bool", truths=(0, 1))
logical_or = E("logical_or", "{0} | {1}", result="bool", truths=(0, 1))
logical_not = E("logical_not", "{0} ^ True", result="bool", truths=(0,))
isfinite = E("isfinite", "fabs({0}) < inf", result="bool")
where = E(
    "where", "select({0}, {1}, {2})",
    None, lambda y, c, a, b: c if c.kind == "bool" else not_equal(c, 0),
    lambda y, c, a, b: logical_not(c),
    result="same", truths=(0,), linear_in=((1, 2),), masks=True,
)  # fmt: skip

#: A log density where a condition holds, and -inf elsewhere. The gradient ignores the condition.
guard = E(
    "guard", "select({1}, {0}, -inf)", _one,
    array=lambda xp, value, valid: xp.where(valid, value, -math.inf), truths=(1,),
)  # fmt: skip
#: Its argument, treated as a constant by the differentiator.
stop_gradient = E("stop_gradient", "{0}", array=lambda xp, x: x)
#: Its argument, where an adjoint that underflowed to zero must cancel an infinite derivative.
may_vanish = E("may_vanish", "{0}", _one, array=lambda xp, x: x, linear_in=((0,),), masks=True)


def gap(a: Node, b: Node) -> Node:
    return where(equal(a, b), 0.0, a - b)  # Two equal infinities are 0 apart.


def _fold(op: Elementwise, function: Callable[..., float]) -> None:
    """Do exact-enough arithmetic on plain numbers at once."""

    @op.rule
    def on_literals(*args: Node) -> Node | None:
        values = [a.literal for a in args]
        if None in values or (op is divide and values[1] == 0):
            return None
        value = function(*values)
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
    return x.op(function(x.args[0]), *x.args[1:], **x.attrs)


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
    if x.op in (multiply, divide) and any(_origin(a).op in (exp, expit) for a in x.args):
        return (add if x.op is multiply else subtract)(*map(log, x.args))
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


def log1m(p: Node) -> Node:
    return log1p(-p)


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
