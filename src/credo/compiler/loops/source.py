"""Write scheduled loops as readable Python. No data value or user's name goes into it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from credo.compiler.loops.groups import by_groups
from credo.compiler.loops.indexing import Index, Lengths, counter, text_sum
from credo.compiler.loops.lower import COPY, COPY_LIMIT, long_axes, lower
from credo.compiler.loops.program import Callback, Extra, Known, Program, WithExtras
from credo.compiler.loops.schedule import GATHERED, Task, schedule, tiled
from credo.compiler.loops.stages import in_stages
from credo.graph import Level, Node, Shape, substitute
from credo.graph.node import Op
from credo.graph.ops.echo import echoes_in
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ops.indexing import POSITION, TAKE
from credo.graph.ops.loop import LOOP
from credo.graph.ops.ode import share_solves
from credo.graph.ops.views import reshape
from credo.graph.transform import rewrite

#: Numbers that are part of formulas. Any other is read at run time, like the data.
LITERALS = frozenset([0.0, 0.5, 1.0, 2.0, -0.5, -1.0, -2.0])
_LONGEST_OPERAND = 36
#: Small scratch arrays, up to this many entries in all, are local: LLVM keeps them in registers.
_STACK = 4096
_TILE = 1024
_SLOT = Op("slot", internal=True)


@dataclass(frozen=True)
class Stored:
    """An array in memory, with its axes from outermost to innermost."""

    name: str
    order: tuple[int, ...]


def write_program(inputs: Sequence[Node], value: Node, outputs: Sequence[Node]) -> Program:
    """`kernel(x, out, table)` reads `inputs` from x, writes `outputs` to out, returns `value`."""
    roots = share_solves([reshape(value, ()), *outputs])
    roots = rewrite(roots, lambda node: by_groups(node) or in_stages(node))
    value, *outputs = lower(roots)
    writer = _SourceWriter(Lengths(long_axes([value, *outputs, *inputs])))
    writer.lay_out("x", inputs)
    copies = writer.lay_out_results(outputs)
    writer.compute([value, *copies])
    writer.line(f"return {writer.number(value, ())}")
    return writer.finished()


class _SourceWriter:
    def __init__(self, lengths: Lengths) -> None:
        self.lengths = lengths
        self.program = Program()
        self.stored: dict[Node | Known, Stored] = {}
        #: The text of each scalar, and of the current entry of what the current loop computes.
        self.texts: dict[Node, str] = {}
        self._prologue: list[str] = []
        self._body: list[str] = []
        #: For each slot of a recurrence's body, the array that it reads, and which row.
        self._outside: dict[Node, tuple[Node, Index]] = {}
        self._started: set[Node] = set()
        #: Vectors that are read only in the tile that makes them, and so need only hold that.
        self._passing: set[Node] = set()
        self._stack = _STACK
        self._depth = 1
        self._names = 0

    def line(self, text: str) -> None:
        self._body.append("    " * self._depth + text)

    def finished(self) -> Program:
        lengths = [f"{name} = table[{self._slot(n)}]" for n, name in self.lengths.names.items()]
        prologue = [f"    {line}" for line in [*lengths, *self._prologue]]
        self.program.source = re.sub(
            "\n{3,}",
            "\n\n",
            "\n".join(["def kernel(x, out, table):", *prologue, "", *self._body, ""]),
        )
        return self.program

    # Storage

    def _name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def _slot(self, content: int | Known | Extra | None) -> int:
        self.program.slots.append(content)
        return len(self.program.slots) - 1

    def lay_out(self, vector: str, nodes: Sequence[Node]) -> None:
        """Keep `nodes` one after another in a flat vector."""
        scalars, arrays = 0, "0"
        for node in nodes:
            name, offset = self._name(vector), text_sum([arrays, str(scalars)])
            if node.size == 1 and vector == "x":
                self._prologue.append(f"{name} = x[{offset}]")
                self.texts[node] = name
            else:
                self._prologue.append(f"{name} = part({vector}, {offset})")
                self.stored[node] = Stored(name, tuple(range(node.ndim)))
            size = self.lengths.size(node.shape)
            if size.isdigit():
                scalars += int(size)
            elif len(arrays := text_sum([arrays, size])) > _LONGEST_OPERAND:
                self._prologue.append(f"at{self._names} = {arrays}")
                arrays = f"at{self._names}"

    def lay_out_results(self, outputs: Sequence[Node]) -> list[Node]:
        """Nodes that copy `outputs` to `out`."""
        copies = [_copy_of(node) for node in outputs]
        self.lay_out("out", copies)
        return copies

    def storage(self, node: Node, c_order: bool = False, as_index: bool = False) -> Stored:
        """Where a node is kept, reserving the place on first use."""
        as_it_is = c_order or node.op is COPY or (not node.varies and node.size > COPY_LIMIT)
        order = tuple(range(node.ndim) if as_it_is else self.lengths.order(node.shape))
        key = node if node.varies else Known(node, order, as_index)
        if key not in self.stored:
            name = self._name("work" if node.varies else "index" if as_index else "data")
            if (
                node.varies
                and all(map(self.lengths.is_fixed, node.shape))
                and node.size <= self._stack
            ):
                self._stack -= node.size
                self._prologue.append(f"{name} = local({node.size})")
            else:
                kind = "indices" if as_index else "floats"
                self._prologue.append(f"{name} = {kind}(table, {self._slot(key)})")
            self.stored[key] = Stored(name, order)
            if node in self.texts and node.size == 1:  # A scalar that a routine needs as an array.
                self.line(f"{name}[0] = {self.texts[node]}")
        return self.stored[key]

    def _entry(self, node: Node, index: Index, as_index: bool = False) -> str:
        stored = self.storage(node, as_index=as_index)
        flat = self.lengths.flat(node.shape, index, stored.order)
        return f"{stored.name}[{flat}{' - tile' * (node in self._passing)}]"

    def _known_scalar(self, node: Node) -> str:
        if node.literal in LITERALS:
            return repr(node.literal)
        if not self.program.scalars:
            self._prologue.append(f"scalars = floats(table, {self._slot(None)})")
        name = self._name("c")
        self._prologue.append(f"{name} = scalars[{len(self.program.scalars)}]")
        self.program.scalars.append(node)
        return name

    # Reading

    def _read(self, node: Node, index: Index) -> tuple[str, bool]:
        """The text of one entry, and whether it is a condition. What is stored is a float."""
        node, index = self.lengths.through_views(node, index)
        if node in self._outside:
            array, row = self._outside[node]
            return self._read(array, (*row, *index))
        if node.size == 1 and not node.varies and node not in self.texts:
            self.texts[node] = self._known_scalar(node)
        if node in self.texts:
            return self.texts[node], _is_condition(node)
        return self._entry(node, index), False

    def number(self, node: Node, index: Index) -> str:
        text, is_condition = self._read(node, index)
        return f"select({text}, 1.0, 0.0)" if is_condition else text

    def _condition(self, node: Node, index: Index) -> str:
        text, is_condition = self._read(node, index)
        return text if is_condition else f"{_operand(text)} != 0.0"

    def _gathered(self, task: Task, index: Index) -> Index:
        """`index`, with the subscript that the task loads from its second argument."""
        chooser, entry = task.reads[1]
        if chooser.varies:
            length = self.lengths.text(chooser.attrs["length"])
            loaded = f"position({self.number(chooser, entry)}, {length})"
        else:
            loaded = self._entry(chooser, entry, as_index=True)
        return tuple(loaded if i == GATHERED else i for i in index)

    # Writing

    def compute(self, roots: Sequence[Node]) -> None:
        """Write the loops that leave each root stored, or in `texts` if it is a scalar."""
        for loops in tiled(schedule(roots, self.lengths, set(self.texts))):
            tasks = [task for loop in loops for task in loop]
            if tasks[0].domain:
                self._body.append("")
            for task in tasks:
                if task.action not in ("value", "call") and task.node not in self._started:
                    self._start(task)
            if len(loops) == 1:
                self._loop(tasks)
            else:
                self._in_tiles(loops, set(tasks))

    def _in_tiles(self, loops: list[list[Task]], tasks: set[Task]) -> None:
        self._passing |= {
            task.node
            for task in tasks
            if task.action == "value" and all(reader in tasks for reader, _ in task.readers)
        }
        self.line(f"for tile in range(0, {self.lengths.text(loops[0][0].domain[0])}, {_TILE}):")
        self._depth += 1
        for loop in loops:
            self._loop(loop, f"tile, min(tile + {_TILE}, {{}})")
        self._depth -= 1

    def _loop(self, tasks: list[Task], bounds: str = "{}") -> None:
        domain = tasks[0].domain
        with self._over(domain, bounds):
            for task in tasks:
                if task.action == "value":
                    self._value(task)
                elif task.node.op is LOOP:
                    self._recurrence(task.node)
                elif task.action == "call":
                    self._call(task.node)
                else:
                    self._combine(task)
        if domain:
            self._body.append("")
            for task in tasks:
                if task.action == "value":
                    del self.texts[task.node]

    @contextmanager
    def _over(self, domain: Shape, bounds: str = "{}") -> Iterator[None]:
        """Put what the block writes inside loops."""
        for depth, length in enumerate(domain):
            self.line(f"for {counter(depth)} in range({bounds.format(self.lengths.text(length))}):")
            self._depth += 1
        yield
        self._depth -= len(domain)

    def _recurrence(self, node: Node) -> None:
        """One loop over the steps, around the loops of a single step."""
        attrs, t, shape = node.attrs, self._name("t"), node.shape[1:]
        # Fresh leaves, since two recurrences may share a body.
        slots = {s: _slot_like(s) for s in attrs["slots"]}
        echoes = {echo: _slot_like(echo) for echo in echoes_in(attrs["body"])}
        state, *others = slots.values()
        for at, (slot, arg) in enumerate(zip(others, node.args[1:], strict=True)):
            self._outside[slot] = arg, (t,) if at < attrs["rows"] else ()
        following = _copy_of(lower(substitute([attrs["body"]], slots | echoes))[0])
        here, domain = self.lengths.index(shape), self.lengths.domain(shape)
        self._body.append("")
        with self._over(domain):
            self.line(f"{self._entry(state, here)} = {self.number(node.args[0], here)}")
        length = self.lengths.text(node.shape[0])
        self.line(f"for {t} in range({f'{length} - 1, -1, -1' if attrs['backward'] else length}):")
        self._depth += 1
        for echo, total in echoes.items():
            weights = node.args[attrs["slots"].index(echo.args[1])]
            arrays = [self.storage(each, True).name for each in (total, node, weights)]
            sizes = map(self.lengths.text, (*weights.shape[-2:], shape[-1], node.shape[0]))
            with self._over(domain):
                self.line(f"{self._entry(node, (t, *here))} = {self._entry(state, here)}")
            steps = self.lengths.size(shape[:-1]), t, str(int(attrs["backward"]))
            self.line(f"echo({', '.join([*arrays, *sizes, *steps])})")
        self.compute([following])
        with self._over(domain):
            self.line(f"{self._entry(node, (t, *here))} = {self._entry(state, here)}")
            self.line(f"{self._entry(state, here)} = {self._entry(following, here)}")
        self._depth -= 1
        self._body.append("")

    def _start(self, task: Task) -> None:
        """Give a sum or maximum its starting value."""
        node, initial = task.node, "-inf" if task.action == "max" else "0.0"
        self._started.add(node)
        if node.size == 1 and task.action in ("add", "max"):
            self.texts[node] = self._name("total")
            self.line(f"{self.texts[node]} = {initial}")
        elif task.action == "add":
            self.line(f"clear({self.storage(node).name}, {self.lengths.size(node.shape)})")
        elif task.action == "max":
            self.line(f"for i in range({self.lengths.size(node.shape)}):")
            self.line(f"    {self.storage(node).name}[i] = -inf")

    def _value(self, task: Task) -> None:
        node, op = task.node, task.node.op
        if op is TAKE:
            text = self.number(node.args[0], self._gathered(task, task.reads[0][1]))
        elif op is POSITION:
            text = self.number(*task.reads[0])
        else:
            assert isinstance(op, Elementwise)
            operands = []
            for at, read in enumerate(task.reads):
                text = self._condition(*read) if at in op.truths else self.number(*read)
                text = self._named(text) if op.code.count(f"{{{at}}}") > 1 else text
                is_argument = re.search(rf"(\(|, )\{{{at}\}}[,)]", op.code)
                operands.append(text if is_argument else _operand(text))
            text = op.code.format(*operands)
        inline = len(task.readers) == 1 and not task.is_stored and len(text) <= _LONGEST_OPERAND
        self.texts[node] = text if inline else self._named(text)
        if task.domain and task.is_stored:
            self.line(f"{self._entry(node, task.target)} = {self.number(node, task.target)}")

    def _named(self, text: str) -> str:
        if text.isidentifier():
            return text
        name = self._name("v")
        self.line(f"{name} = {text}")
        return name

    def _combine(self, task: Task) -> None:
        node, (source, index) = task.node, task.reads[0]
        if task.action == "copy":
            flat = self.lengths.flat(source.shape, index, range(source.ndim))
            place = f"{self.storage(node).name}[{flat}]"
        elif node in self.texts:
            place = self.texts[node]
        else:
            place = self._entry(
                node, self._gathered(task, task.target) if task.nest[1] else task.target
            )
        value = self.number(source, index)
        combined = {"add": f"tally({place}, {value})", "max": f"maximum({place}, {value})"}
        self.line(f"{place} = {combined.get(task.action, value)}")

    def _call(self, node: Node) -> None:
        name, sizes = node.op.call(node) or ("", ())
        arrays = [
            self.storage(each, True, at in node.op.indices).name
            for at, each in enumerate((node, *node.args), -1)
        ]
        for extra in node.op.extras(node) if isinstance(node.op, WithExtras) else ():
            if isinstance(extra, Callback):
                arrays.append(f"table[{self._slot(extra)}]")
            arrays.append(f"floats(table, {self._slot(extra)})")
        self.line(f"{name}({', '.join([*arrays, *map(self.lengths.text, sizes)])})")


def _slot_like(node: Node) -> Node:
    return Node(_SLOT, (), {}, node.shape, node.kind, Level.VARIABLE)


def _copy_of(node: Node) -> Node:
    """A new node that stores `node`. It varies even if `node` does not."""
    return Node(COPY, (node,), {"shape": node.shape}, node.shape, node.kind, Level.VARIABLE)


def _is_condition(node: Node) -> bool:
    return node.varies and isinstance(node.op, Elementwise) and node.op.result == "bool"


def _operand(text: str) -> str:
    """`text`, in brackets unless it is one name, subscript or call."""
    bare = text
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", bare)) != bare:
        bare = shorter
    return text if re.fullmatch(r"[\w.]+", bare) else f"({text})"
