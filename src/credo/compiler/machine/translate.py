"""Turn a kernel's source into LLVM's instructions, statement by statement.

Numba could compile the same text, but it takes several times as long to infer types that are plain
here: a name holds a float, a length, a condition or an array, and the only control flow is `for`.
"""

from __future__ import annotations

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from credo.compiler.machine.instructions import (
    DOUBLE,
    TRUTH,
    WORD,
    Value,
    call_outside,
    choose,
    mask_loop,
)
from credo.compiler.machine.vector_math import BRIEF, FUNCTIONS

#: What the symbol of a routine starts with.
ROUTINE = "credo_routine_"
_FLOATS, _INDEX = DOUBLE.as_pointer(), ir.IntType(32)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip


@dataclass(frozen=True)
class _Array:
    """A pointer, and a tag that tells LLVM that it overlaps no other array."""

    pointer: ir.Value
    tag: ir.MDValue


@dataclass(frozen=True)
class _Running:
    """A number that is assigned more than once, and so lives in memory until LLVM lifts it out."""

    pointer: ir.Value


def translate(source: str) -> str:
    """The module that defines `kernel`. It holds no address, so it serves any process."""
    [definition] = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef)
    translator = _Translator(definition)
    translator.block(definition.body)
    return str(translator.module)


class _Translator:
    def __init__(self, definition: ast.FunctionDef) -> None:
        self.module = ir.Module()
        kind = ir.FunctionType(DOUBLE, [_FLOATS, _FLOATS, WORD.as_pointer()])
        function = ir.Function(self.module, kind, definition.name)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.returned = self.builder.alloca(DOUBLE), self.builder.alloca(WORD)
        self.names: dict[str, Any] = {"inf": self.lift(math.inf)}
        for argument, pointer in zip(definition.args.args, function.args, strict=True):
            self.names[argument.arg] = self.array(pointer)
        for name, count in Counter(_assigned(definition.body)).items():
            if count > 1:
                self.names[name] = _Running(self.builder.alloca(DOUBLE))

    def lift(self, value: Value | float) -> Value:
        if isinstance(value, Value):
            return value
        kind = TRUTH if isinstance(value, bool) else WORD if isinstance(value, int) else DOUBLE
        return Value(self.builder, ir.Constant(kind, value))

    def array(self, pointer: ir.Value) -> _Array:
        module = self.module
        root = module.add_metadata(["credo"])
        kind = module.add_metadata([f"array{len(module.metadata)}", root, WORD(0)])
        return _Array(pointer, module.add_metadata([kind, kind, WORD(0)]))

    # Statements

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self.assign(name, self.read(value))
                case ast.Assign([ast.Subscript(ast.Name(name), index)], value):
                    array, stored = self.names[name], self.read(value)
                    store = self.builder.store(stored.ir, self.entry(array, self.read(index)))
                    store.set_metadata("tbaa", array.tag)
                case ast.For(ast.Name(name), ast.Call(args=bounds), body):
                    self.loop(name, [self.read(bound) for bound in bounds], body)
                case ast.Expr(call):
                    self.read(call)
                case ast.Return(ast.expr() as value):
                    self.builder.ret(self.read(value).ir)
                case _:
                    raise SyntaxError(f"A kernel cannot hold: {ast.unparse(statement)}")

    def assign(self, name: str, value: Value) -> None:
        if isinstance(held := self.names.get(name), _Running):
            self.builder.store(value.ir, held.pointer)
        else:
            self.names[name] = value

    def loop(self, counter: str, bounds: list[Value | int], body: list[ast.stmt]) -> None:
        """Over a `range`, whose step is known."""
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        assert isinstance(step, int)
        builder, before = self.builder, self.builder.block
        inside, after = builder.append_basic_block(), builder.append_basic_block()
        first, last = self.lift(start).ir, self.lift(stop).ir
        builder.cbranch(builder.icmp_signed("<" if step > 0 else ">", first, last), inside, after)
        builder.position_at_end(inside)
        at = builder.phi(WORD)
        self.names[counter] = Value(builder, at)
        self.block(body)
        following = builder.add(at, WORD(step), flags=["nsw"])
        at.add_incoming(first, before)
        at.add_incoming(following, builder.block)
        more = builder.icmp_signed("<" if step > 1 else "!=", following, last)
        mask_loop(builder.cbranch(more, inside, after))
        builder.position_at_end(after)

    # Expressions

    def read(self, node: ast.expr) -> Any:
        """A `Value` or an array. A whole number that is known stays a Python int."""
        match node:
            case ast.Name(name):
                held = self.names[name]
                return self.load(held.pointer) if isinstance(held, _Running) else held
            case ast.Constant(int() | float() as value):
                return value if type(value) is int else self.lift(value)
            case ast.BinOp(left, ast.Div(), right):
                # A division by a loop's constant may become a product.
                a, b = self.read(left), self.read(right)
                return a.wrap(self.builder.fdiv(a.ir, b.ir, flags=("contract", "arcp")))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](self.read(left), self.read(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.read(operand)
            case ast.Subscript(ast.Name(name), index):
                array = self.names[name]
                return self.load(self.entry(array, self.read(index)), array.tag)
            case ast.Call(ast.Name(name), arguments):
                return self.call(name, [self.read(argument) for argument in arguments])
            case ast.Call(ast.Attribute(ast.Name("math"), name), arguments):
                passed = [self.read(argument).ir for argument in arguments]
                call = call_outside(self.builder, name, passed)  # The C library's.
                call.attributes.add("readnone")
                return Value(self.builder, call)
        raise SyntaxError(f"A kernel cannot hold: {ast.unparse(node)}")

    def entry(self, array: _Array, index: Value | int) -> ir.Value:
        if isinstance(index, int) and index == 0:
            return array.pointer
        return self.builder.gep(array.pointer, [self.lift(index).ir], inbounds=True)

    def load(self, pointer: ir.Value, tag: ir.MDValue | None = None) -> Value:
        loaded = self.builder.load(pointer)
        if tag is not None:
            loaded.set_metadata("tbaa", tag)
        return Value(
            self.builder, self.builder.sext(loaded, WORD) if loaded.type == _INDEX else loaded
        )

    # Calls

    def call(self, name: str, arguments: list[Any]) -> Any:
        builder = self.builder
        match name, arguments:
            case "floats" | "indices", [table, slot]:
                address = self.load(self.entry(table, slot), table.tag).ir
                kind = DOUBLE if name == "floats" else _INDEX
                return self.array(builder.inttoptr(address, kind.as_pointer()))
            case "local", [size]:
                return self.array(builder.alloca(DOUBLE, size))
            case "part", [vector, offset]:
                return self.array(self.entry(vector, offset))
            case "clear", [array, size]:
                byte = ir.IntType(8)
                fill = self.module.declare_intrinsic("llvm.memset", [_FLOATS, WORD])
                call = builder.call(
                    fill, [array.pointer, byte(0), self.lift(size * 8).ir, TRUTH(0)]
                )
                call.set_metadata("tbaa", array.tag)
                return None
            case "tally", [total, term]:  # In whatever order lets a loop of them be vectorised.
                flags = "reassoc", "nsz", "contract"
                return total.wrap(builder.fadd(total.ir, term.ir, flags=flags))
            case "min", lengths:
                a, b = map(self.lift, lengths)
                return a.wrap(builder.select(builder.icmp_signed("<", a.ir, b.ir), a.ir, b.ir))
            case "select", [condition, a, b]:
                return choose(condition, a, b)
            case "position", [x, length]:  # An index that depends on unknowns stays in its array.
                last = x.wrap(builder.sitofp(self.lift(length - 1).ir, DOUBLE))
                inside = choose(x > 0.0, choose(x < last, x, last), 0.0)
                return x.wrap(builder.fptosi(inside.ir, WORD))
        if name in BRIEF:  # The others are written once, and LLVM copies them.
            return FUNCTIONS[name](*arguments)
        if name in FUNCTIONS:
            return Value(
                builder, builder.call(self.define(name, len(arguments)), [a.ir for a in arguments])
            )
        return self.call_routine(name, arguments)

    def call_routine(self, name: str, arguments: list[Value | _Array | int]) -> Value:
        """Numba's functions take places for a result and an exception first. These never raise."""
        builder, (result, exception) = self.builder, self.returned
        passed = [a.pointer if isinstance(a, _Array) else self.lift(a).ir for a in arguments]
        call_outside(builder, ROUTINE + name, [result, exception, *passed], _INDEX)
        return self.load(result)

    def define(self, name: str, count: int) -> ir.Function:
        symbol = f"credo_{name}"
        if symbol not in self.module.globals:
            function = ir.Function(self.module, ir.FunctionType(DOUBLE, [DOUBLE] * count), symbol)
            function.attributes.add("alwaysinline")  # A call would stop its loop from vectorising.
            builder = ir.IRBuilder(function.append_basic_block())
            builder.ret(FUNCTIONS[name](*(Value(builder, a) for a in function.args)).ir)
        return self.module.globals[symbol]


def _assigned(statements: list[ast.stmt]) -> list[str]:
    names = []
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)]):
                names.append(name)
            case ast.For(body=body):
                names += _assigned(body)
    return names
