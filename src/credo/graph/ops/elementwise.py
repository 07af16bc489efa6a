"""Arithmetic, comparisons and elementary functions, with NumPy's broadcasting."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Kind, Node, Op, Shape, broadcast_shapes
from credo.graph.ops.views import (
    BROADCAST,
    aligned_axis,
    broadcast,
    common_kind,
    pad_all,
    padded,
    sum_to,
)

Partial = Callable[..., Node | float] | None


class Elementwise(Op):
    """A scalar function applied to every entry.

    `code` is its scalar source. Each of `partials` maps (result, *arguments) to one partial
    derivative; None, or a missing one, is zero. `array` defaults to NumPy's function of this name.
    The arguments at `truths` are conditions; the others are evaluated as floats. The `result`
    is of one kind, or the "same" as the arguments', or that with conditions counted as "whole".
    """

    def __init__(
        self,
        name: str,
        code: str,
        *partials: Partial,
        array: Callable[..., Array] | None = None,
        result: Kind | Literal["whole", "same"] = "float",
        truths: tuple[int, ...] = (),
        linear_in: tuple[tuple[int, ...], ...] = (),
        masks: bool = False,
        internal: bool = False,
    ) -> None:
        super().__init__(name, internal)
        self.code, self.partials, self.array = code, partials, array
        self.result = None if result == "whole" or result == "same" else result
        self._counts = result == "whole"
        self.truths, self.linear_in, self.masks = truths, linear_in, masks
        self._types = [bool if at in truths else float for at in range(9) if f"{{{at}}}" in code]
        self.arity = len(self._types)
        self.rules: list[Callable[..., Node | None]] = []

    def rule(self, function: Callable[..., Node | None]) -> Callable[..., Node | None]:
        """Register a simplification: it gets the arguments, and returns a node or None."""
        self.rules.append(function)
        return function

    def shape(self, *args: Node) -> Shape:
        if len(args) != self.arity:
            raise ModelError(f"{self.name} takes {self.arity} argument(s), not {len(args)}.")
        shape: Shape = ()
        for arg in args:
            if arg.shape and arg.shape is not shape:
                shape = broadcast_shapes(shape, arg.shape) if shape else arg.shape
        return shape

    def kind(self, *args: Node) -> Kind:
        if self.result:
            return self.result
        kind = common_kind(args[len(self.truths) :])  # Where it matters, conditions come first.
        return "int" if kind == "bool" and self._counts else kind

    def simplify(self, result: Shape, /, *args: Node) -> Node | None:
        for arg in args:
            if arg.op is BROADCAST:  # Work on the small arrays, then broadcast.
                small = [a.args[0] if a.op is BROADCAST else a for a in args]
                return broadcast(self(*small), result)
        for rule in self.rules:
            if simpler := rule(*args):
                return broadcast(simpler, result) if simpler.shape != result else simpler
        return None

    def evaluate(self, xp: Backend, *values: Array) -> Array:
        cast = map(xp.asarray, values, self._types)
        return self.array(xp, *cast) if self.array else getattr(xp, self.name)(*cast)

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        return self.evaluate(xp, *map(padded, values, node.args, itertools.repeat(node.ndim)))

    def pullbacks(
        self, node: Node, adjoint: Node, positions: Sequence[int], masked: bool
    ) -> Sequence[Node | None]:
        return [self.pullback(node, adjoint, at, masked) for at in positions]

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
        return self(*pad_all(node, args))

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        return tuple(aligned_axis(arg, node, axis) for arg in node.args)


def _one(*_: Node) -> float:
    return 1.0


def _minus_one(*_: Node) -> float:
    return -1.0


def _softplus(xp: Backend, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


def _expit(xp: Backend, x: Array) -> Array:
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
#: A number that is whole already, marked so that it is reported as an integer.
whole = E("whole", "floor({0})", array=lambda xp, x: xp.floor(x), result="int")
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


def log1m(p: Node) -> Node:
    return log1p(-p)


def logit(p: Node) -> Node:
    """The log odds, log(p / (1 - p))."""
    return p.args[0] if p.op is expit else log(p) - log1m(p)


def xlogy(x: Node, y: Node) -> Node:
    """x log y, and 0 where x is 0."""
    return times(x, log(y))


def xlog1py(x: Node, y: Node) -> Node:
    """x log(1 + y), and 0 where x is 0."""
    return times(x, log1p(y))
