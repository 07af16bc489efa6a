"""What generated kernels use besides arithmetic: arrays, sums, and hints for LLVM."""

from __future__ import annotations

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model

from credo.compiler.instructions import DOUBLE, WORD, Value, choose, inlined


class Buffer(types.CPointer):
    """A pointer to an array that overlaps no `Buffer` of another slot.

    Telling LLVM so lets it vectorise loops over many arrays, and keep sums in registers.
    """

    def __init__(self, dtype: Any, slot: int) -> None:
        super().__init__(dtype)
        self.slot, self.name = slot, f"buffer{slot}({dtype})"

    @property
    def key(self) -> Any:
        return self.dtype, self.slot


register_model(Buffer)(models.PointerModel)


def _tagged(builder: Any, access: Any, buffer: Buffer) -> Any:
    """Give a load or store the type-based alias tag of its buffer."""
    module = builder.module
    kind = module.add_metadata([buffer.name, module.add_metadata(["credo"]), WORD(0)])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, WORD(0)]))
    return access


@lower_builtin(operator.getitem, Buffer, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _tagged(builder, builder.load(builder.gep(args[0], [args[1]], True)), signature.args[0])


@lower_builtin(operator.setitem, Buffer, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].dtype)
    _tagged(builder, builder.store(value, builder.gep(args[0], [args[1]], True)), signature.args[0])


def _from_table(dtype: Any) -> Any:
    def array(context: Any, table: Any, slot: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = builder.load(builder.gep(args[0], [args[1]]))
            return builder.inttoptr(address, context.get_value_type(signature.return_type))

        return Buffer(dtype, slot.literal_value)(table, types.int64), generate

    return intrinsic(prefer_literal=True)(array)


floats, indices = _from_table(types.float64), _from_table(types.int32)


@intrinsic(prefer_literal=True)
def part(context: Any, pointer: Any, offset: Any, slot: Any) -> Any:
    """The array that starts `offset` entries into a flat vector."""
    signature = Buffer(types.float64, slot.literal_value)(pointer, types.int64, types.int64)
    return signature, lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def clear(context: Any, buffer: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        cgutils.memset(builder, args[0], builder.mul(args[1], WORD(8)), 0)

    return types.none(buffer, types.int64), generate


def _tally(total: Value, term: Value) -> Value:
    """total + term, in whatever order lets a loop of them be vectorised."""
    return total.wrap(total.builder.fadd(total.ir, term.ir, flags=("reassoc", "nsz", "contract")))


def _position(x: Value, length: Value) -> Value:
    """An index that depends on unknowns, forced inside its array."""
    last = x.wrap(x.builder.sitofp((length - 1).ir, DOUBLE))
    inside = choose(x > 0.0, choose(x < last, x, last), 0.0)
    return x.wrap(x.builder.fptosi(inside.ir, WORD))


@functools.cache
def _has_masks() -> int:
    features = (
        codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    )
    return int("+avx512f" in features)


def _mask_loops(value: Value) -> Value:
    """Return `value`. As a function's last statement, this also marks its loops.

    Each becomes one masked vector loop, in place of an unrolled one and two for the remainder:
    faster on short arrays, and a third of the code to compile. Without mask registers, masking
    costs more than a scalar loop for the remainder.
    """
    function, module = value.builder.function, value.builder.module
    order = {block: at for at, block in enumerate(function.blocks)}
    hints = [
        module.add_metadata(["llvm.loop.vectorize.predicate.enable", ir.IntType(1)(_has_masks())]),
        module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(1)]),
        module.add_metadata(["llvm.loop.unroll.runtime.disable"]),
    ]
    for block, at in order.items():
        jump = block.terminator
        if isinstance(jump, ir.Branch) and order[jump.operands[0]] < at and block.name[0] == "B":
            loop = ir.MDValue(module, hints, name=str(len(module.metadata)))
            loop.operands = (loop, *hints)  # A loop's metadata starts with itself.
            jump.set_metadata("llvm.loop", loop)
    return value


def _finish(value: Value) -> Value:
    value.builder.function.attributes.add("noinline")  # Or its wrapper would be a second copy.
    return _mask_loops(value)


mask_loops = inlined(_mask_loops)

PRIMITIVES = {
    "floats": floats,
    "indices": indices,
    "part": part,
    "clear": clear,
    "tally": inlined(_tally),
    "select": inlined(choose, types.boolean, types.float64, types.float64),
    "position": inlined(_position, types.float64, types.int64, result=types.int64),
    "finish": inlined(_finish),
}
