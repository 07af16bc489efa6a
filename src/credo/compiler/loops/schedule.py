"""Split a graph into tasks, and fuse the tasks into as few loops as their order allows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from credo.compiler.loops.indexing import (
    VIEWS,
    Index,
    Lengths,
    broadcast_index,
    text_sum,
    with_subscript,
)
from credo.compiler.loops.lower import BEYOND_CACHE, COPY
from credo.compiler.loops.stages import DECAY
from credo.errors import ModelError
from credo.graph import Node, Shape, walk
from credo.graph.node import is_known
from credo.graph.ops import indexing, reduction, views
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ops.loop import LOOP

#: Stands for the subscript that a gather or scatter loads.
GATHERED = "?"
#: Beyond this, LLVM would take minutes, and it cannot be interrupted.
MOST_STEPS = 6000
_STEPS_PER_LOOP = 12  # What vectorising a loop costs LLVM.
Read = tuple[Node, Index]


@dataclass(eq=False)
class Task:
    """What one pass over `domain` does for `node`.

    "value" computes an entry of the node from `reads`. "set", "add" and "max" combine the first of
    `reads` into the node's entry at `target`; "copy" stores it in C order. "call" makes all of it.
    """

    node: Node
    action: Literal["value", "set", "add", "max", "copy", "call"]
    domain: Shape
    reads: list[Read]
    target: Index
    #: The tasks that read this one's node, and whether they read just the entry that it is at.
    readers: list[tuple[Task, bool]] = field(default_factory=list)
    #: The tasks that make what this one reads, and whether it could follow them entry by entry.
    makers: list[tuple[Task, bool]] = field(default_factory=list)
    loop: int = -1

    @property
    def nest(self) -> tuple[Shape, bool]:
        """Steps with the same nest can share a loop. Scatters would stop it from vectorising."""
        return self.domain, self.node.op is indexing.SCATTER

    @property
    def is_stored(self) -> bool:
        return any(not aligned or reader.loop != self.loop for reader, aligned in self.readers)


def schedule(roots: Sequence[Node], lengths: Lengths, given: set[Node]) -> list[list[Task]]:
    """The loops that compute `roots`, in order. Nodes in `given` are computed already."""
    tasks: dict[Node, list[Task]] = {}
    for node in walk(roots, lambda node: is_known(node) or node in given):
        if node.varies and node.args and node.op not in VIEWS and node not in given:
            tasks[node] = list(_tasks(node, lengths))
    ordered = [task for group in tasks.values() for task in group]
    _require_compilable(len(ordered))
    for task in ordered:
        for source, index in task.reads:
            base, entry = lengths.through_views(source, index)
            for maker in tasks.get(base, ()):
                follows = maker.action == "value" and maker.target == entry
                follows = follows and maker.domain == task.domain
                aligned = follows and maker.nest == task.nest and base.op is not DECAY
                maker.readers.append((task, aligned))
                task.makers.append((maker, follows))
    _fuse(ordered)
    _sink(ordered)
    loops: dict[int, list[Task]] = defaultdict(list)
    for task in ordered:
        loops[task.loop].append(task)
    _require_compilable(
        len(ordered) + _STEPS_PER_LOOP * sum(bool(s.domain) for s, *_ in loops.values())
    )
    return [loops[at] for at in sorted(loops)]


def tiled(loops: list[list[Task]]) -> Iterator[list[list[Task]]]:
    """The loops in groups. Those of a group can take their rows together, a tile at a time."""
    waiting = {loop[0].loop: loop for loop in loops}
    while waiting:
        first = next(iter(waiting))
        group, domain = [first], waiting[first][0].domain
        if len(domain) == 1 and domain[0] > BEYOND_CACHE:
            for at, loop in list(waiting.items())[1:]:
                if loop[0].domain == domain and all(
                    maker.loop not in waiting or (follows and maker.loop in (*group, at))
                    for task in loop
                    for maker, follows in task.makers
                ):
                    group.append(at)
        yield [waiting.pop(at) for at in group]


def _require_compilable(size: int) -> None:
    if size > MOST_STEPS:
        raise ModelError(
            f"The model is too large to compile: with its gradient it comes to {size:,} separate "
            f"operations, and the limit is {MOST_STEPS:,}.\n"
            "  Work on whole arrays (shape=, x @ b, np.sum, np.cumsum) in place of a Python loop, "
            "and write a recurrence with cr.scan. The length of an array does not count."
        )


def _tasks(node: Node, lengths: Lengths) -> Iterator[Task]:
    op, args = node.op, node.args
    here = lengths.index(node.shape)
    if op.call(node) or op is LOOP:
        yield Task(node, "call", (), [(arg, (GATHERED,) * arg.ndim) for arg in args], here)
    elif isinstance(op, Elementwise) or op is indexing.POSITION:
        reads = [(arg, broadcast_index(arg.shape, here)) for arg in args]
        yield Task(node, "value", lengths.domain(node.shape), reads, here)
    elif op is indexing.TAKE:
        gathered, chooser = _split(here, node.attrs["axis"], args[1].ndim)
        reads = [(args[0], gathered), (args[1], chooser)]
        yield Task(node, "value", lengths.domain(node.shape), reads, here)
    else:
        offsets: list[str] = []
        for at, arg in enumerate(args[:1] if op is indexing.SCATTER else args):
            yield _write(node, at, lengths, text_sum(offsets))
            if op is views.CONCATENATE:
                offsets.append(lengths.text(arg.shape[node.attrs["axis"]]))


def _split(index: Index, axis: int, ndim: int) -> tuple[Index, Index]:
    """The subscripts of an indexed array, and those of the `ndim`-axis index into its `axis`."""
    stop = len(index) + axis + 1
    return (*index[: stop - ndim], GATHERED, *index[stop:]), index[stop - ndim : stop]


def _write(node: Node, at: int, lengths: Lengths, offset: str) -> Task:
    """The task that writes one argument into a node that is assembled in storage."""
    op, arg, axis = node.op, node.args[at], node.attrs.get("axis", 0)
    here, domain = lengths.index(arg.shape), lengths.domain(arg.shape)
    reads = [(arg, here)]
    if op is COPY:
        return Task(node, "copy", domain, reads, here)
    if isinstance(op, reduction.Reduction):
        target = tuple(i for a, i in enumerate(here, -arg.ndim) if a not in node.attrs["axes"])
        return Task(node, "add" if op is reduction.SUM else "max", domain, reads, target)
    if op is views.CONCATENATE:
        return Task(
            node, "set", domain, reads, with_subscript(here, axis, text_sum([offset, here[axis]]))
        )
    if op is views.PLACE:
        moved = lengths.within(node.attrs["spans"][at], node.shape[axis], here[axis])
        return Task(node, "add", domain, reads, with_subscript(here, axis, moved))
    if op is indexing.SCATTER:
        target, chooser = _split(here, axis, node.args[1].ndim)
        return Task(node, "add", domain, [*reads, (node.args[1], chooser)], target)
    raise ModelError(f"The operation {op.name!r} cannot be compiled when it depends on unknowns.")


def _fuse(tasks: list[Task]) -> None:
    """Give each task a loop. Small loops go first, so that each large one takes in all it can."""
    waiting = dict.fromkeys(tasks, 0)
    for task in tasks:
        for reader, _ in task.readers:
            waiting[reader] += 1
    ready: dict[tuple[Shape, bool], list[Task]] = defaultdict(list)

    def release(task: Task, aligned_readers: bool) -> None:
        for reader, aligned in task.readers:
            if aligned == aligned_readers:
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready[reader.nest].append(reader)

    for task in tasks:
        if not waiting[task]:
            ready[task.nest].append(task)
    loop = 0
    while ready:
        nest = min(ready, key=lambda nest: (bool(nest[0]), math.prod(nest[0]), nest[1]))
        members = ready[nest]
        for task in members:  # It grows as aligned readers become ready.
            task.loop = loop
            release(task, True)
        del ready[nest]
        for task in members:
            release(task, False)
        loop += 1


def _sink(tasks: list[Task]) -> None:
    """Move a value that only one later loop uses into that loop, so that it need not be stored."""
    for task in reversed(tasks):
        loops = {reader.loop for reader, _ in task.readers}
        if len(loops) == 1 and all(aligned for _, aligned in task.readers):
            task.loop = loops.pop()
