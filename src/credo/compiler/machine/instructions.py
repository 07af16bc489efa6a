"""Write LLVM's instructions as plain arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from credo.compiler.machine.llvm import processor

DOUBLE, WORD, TRUTH = ir.DoubleType(), ir.IntType(64), ir.IntType(1)
# Fusing a multiply with an add is allowed. Reordering is not: it would break range reduction.
_FLAGS = ("contract",)


def _binary(
    floating: str, whole: str, reflected: bool = False
) -> Callable[[Value, Value | float], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        operands = [self.ir, self.lift(other).ir][:: -1 if reflected else 1]
        if self.ir.type == DOUBLE:
            return self.wrap(getattr(self.builder, floating)(*operands, flags=_FLAGS))
        return self.wrap(getattr(self.builder, whole)(*operands))

    return apply


def _comparison(symbol: str) -> Callable[..., Value]:
    return lambda self, other: self.wrap(
        self.builder.fcmp_ordered(symbol, self.ir, self.lift(other).ir)
    )


class Value:
    """A float, integer or condition in the function being built."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value

    def wrap(self, value: ir.Value) -> Value:
        return Value(self.builder, value)

    def lift(self, other: Value | float, kind: ir.Type | None = None) -> Value:
        return (
            other
            if isinstance(other, Value)
            else self.wrap(ir.Constant(kind or self.ir.type, other))
        )

    __add__, __radd__ = _binary("fadd", "add"), _binary("fadd", "add", True)
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", True)
    __mul__, __rmul__ = _binary("fmul", "mul"), _binary("fmul", "mul", True)
    __truediv__, __rtruediv__ = _binary("fdiv", "sdiv"), _binary("fdiv", "sdiv", True)
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def __ne__(self, other: Value | float) -> Value:  # type: ignore[override]
        return self.wrap(self.builder.fcmp_unordered("!=", self.ir, self.lift(other).ir))

    def __neg__(self) -> Value:
        if self.ir.type == DOUBLE:
            return self.wrap(self.builder.fneg(self.ir, flags=_FLAGS))
        return 0 - self

    def __abs__(self) -> Value:
        return self.call("llvm.fabs")

    def call(self, name: str) -> Value:
        function = self.builder.module.declare_intrinsic(name, [DOUBLE])
        return self.wrap(self.builder.call(function, [self.ir]))

    def is_nan(self) -> Value:
        return self.wrap(self.builder.fcmp_unordered("uno", self.ir, self.ir))

    def bits(self) -> Value:
        """The bits of a float as an integer, or the other way round."""
        return self.wrap(self.builder.bitcast(self.ir, WORD if self.ir.type == DOUBLE else DOUBLE))


def choose(condition: Value, a: Value | float, b: Value | float) -> Value:
    """`a if condition else b`, with no branch."""
    options = [condition.lift(option, DOUBLE).ir for option in (a, b)]
    return condition.wrap(condition.builder.select(condition.ir, *options))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, whose short chains of dependence keep the processor busy. Lowest first."""
    terms: list[Value | float] = list(coefficients)
    while len(terms) > 1:
        pairs = [terms[at : at + 2] for at in range(0, len(terms), 2)]
        terms = [pair[0] + x * pair[1] if len(pair) == 2 else pair[0] for pair in pairs]
        x = x * x
    return x.lift(terms[0])


def mask_loop(jump: ir.Instruction) -> None:
    """Make the loop that ends with `jump` one masked vector loop.

    LLVM would otherwise write an unrolled one and two for the remainder. This is faster on short
    arrays, and a third of the code to compile. Without mask registers, masking costs more than a
    scalar loop for the remainder.
    """
    module, has_masks = jump.module, "+avx512f" in processor()[1]
    hints = [
        module.add_metadata(["llvm.loop.vectorize.predicate.enable", TRUTH(int(has_masks))]),
        module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(1)]),
        module.add_metadata(["llvm.loop.unroll.runtime.disable"]),
    ]
    loop = ir.MDValue(module, hints, name=str(len(module.metadata)))
    loop.operands = (loop, *hints)  # A loop's metadata starts with itself.
    jump.set_metadata("llvm.loop", loop)


def call_outside(
    builder: ir.IRBuilder, name: str, arguments: Sequence[ir.Value], result: ir.Type = DOUBLE
) -> ir.Value:
    """Call a function that is found by name when the code is loaded."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, arguments)
