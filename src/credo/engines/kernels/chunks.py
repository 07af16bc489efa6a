"""One compiled kernel, called on each of a run of equal chunks of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from credo.compiler import Kernel
from credo.compiler.jit import call_kernel, entry, pointer_to
from credo.compiler.kernel import aligned_empty
from credo.compiler.loops.program import Known
from credo.graph import Array, Node, dependents, evaluate_all
from credo.planner.long_sums import LongSum

#: Sets each row of its last argument to the (value, gradient) of one block, from the first given.
Lane = Callable[[Array, int, Array], None]
#: Chunks are added up in at most this many blocks, and threads share whole blocks.
_MOST_BLOCKS, _MOST_BLOCK_ENTRIES = 64, 2**22


@entry
def add_chunks(
    address: int, tables: Array, out: Array, bounds: Array, x: Array, sums: Array
) -> None:
    """Add chunks `bounds[b]` to `bounds[b + 1]` to `sums[b]`.

    The rows of `tables` are the first chunk's table, what each chunk adds to it, and scratch.
    """
    first, strides, table = tables[0], tables[1], tables[2]
    for block in range(len(sums)):
        for chunk in range(bounds[block], bounds[block + 1]):
            for slot in range(len(table)):
                table[slot] = first[slot] + chunk * strides[slot]
            sums[block, 0] += call_kernel(
                address, pointer_to(x), pointer_to(out), pointer_to(table)
            )
            for i in range(sums.shape[1] - 1):
                sums[block, i + 1] += out[i]


class Chunks(Kernel):
    """A `LongSum` over `count` chunks of `rows` rows, from row `start` of `tables` on.

    Its inputs are what the rows share. Each chunk's data are laid out once, unless `mapped`: then
    they are read in place, or converted at each call into a buffer of one chunk.
    """

    def __init__(
        self,
        long_sum: LongSum,
        tables: Sequence[Array],
        span: tuple[int, int, int],
        with_gradient: bool,
        mapped: bool,
    ) -> None:
        self.start, self.rows, self.count = span
        value, leaves = long_sum.over(self.rows)
        axes = [at for _, at in long_sum.sources]
        for leaf, table, at in zip(leaves, tables, axes, strict=True):
            leaf.attrs["value"] = np.array(self._cut(table, at, 0))
        super().__init__([*long_sum.shared.values()], value, None if with_gradient else [])
        self._tables = {
            self._own[leaf]: (table, at)
            for leaf, table, at in zip(leaves, tables, axes, strict=True)
            if leaf in self._own
        }
        blocks = min(self.count, _MOST_BLOCKS, max(_MOST_BLOCK_ENTRIES // (self.size + 1), 1))
        self.bounds = np.arange(blocks + 1) * self.count // blocks
        known = {at: s for at, s in enumerate(self._program.slots) if isinstance(s, Known)}
        roots = [slot.node for slot in known.values()] + self._program.scalars
        self._by_row = set(dependents(roots, self._tables))
        own = {at: slot for at, slot in known.items() if slot.node in self._by_row}
        self._in_place = {at: slot for at, slot in own.items() if mapped and self._is_ready(slot)}
        self._streamed = {at: s for at, s in own.items() if mapped and at not in self._in_place}
        self._stored = {} if mapped else own
        self._stores = {at: self._buffers(slot, self.count) for at, slot in self._stored.items()}
        self._scalars = np.empty((self.count, len(self._program.scalars)))
        self._own_scalars = np.array([n in self._by_row for n in self._program.scalars], bool)
        self._fill()

    def rebind(self, values: Mapping[Node, Array]) -> None:
        super().rebind(values)
        changed = {self._own[leaf] for leaf in values if leaf in self._own}
        if dependents(list(self._by_row), changed):
            self._fill()
        self._scalars[:, ~self._own_scalars] = self._arrays[None][~self._own_scalars]

    def lane(self) -> Lane:
        """Scratch for one thread."""
        space = self.workspace()
        first, strides, _ = tables = np.zeros((3, len(space.table)), np.int64)
        first[:] = space.table
        stores = dict(self._stores)
        if self._program.scalars:
            stores[self._program.slots.index(None)] = self._scalars
        for at, store in stores.items():
            first[at], strides[at] = store.ctypes.data, store.strides[0]
        for at, slot in self._in_place.items():
            table = self._tables[slot.node][0]
            first[at] = table[self.start :].ctypes.data
            strides[at] = self.rows * table.strides[0]
        buffers = {at: self._buffers(slot, 1)[0] for at, slot in self._streamed.items()}
        for at, buffer in buffers.items():
            first[at] = buffer.ctypes.data
        add = functools.partial(add_chunks, self.address, tables, np.empty(self.output_size))

        def run(x: Array, block: int, sums: Array, keep_alive: object = space) -> None:
            sums[...] = 0
            if not buffers:
                add(self.bounds[block:], x, sums)
                return
            for at in range(len(sums)):
                for chunk in range(*self.bounds[block + at : block + at + 2]):
                    self._write(chunk, self._streamed, buffers)
                    add(np.array([chunk, chunk + 1]), x, sums[at : at + 1])

        return run

    def _cut(self, table: Array, axis: int, chunk: int) -> Array:
        start = self.start + chunk * self.rows
        return table[(*[slice(None)] * axis, slice(start, start + self.rows))]

    def _is_ready(self, slot: Known) -> bool:
        table, axis = self._tables.get(slot.node, (None, None))
        if table is None or axis or slot.as_index or list(slot.order) != sorted(slot.order):
            return False
        return table.dtype == np.float64 and table.flags.c_contiguous and table.flags.aligned

    def _buffers(self, slot: Known, count: int) -> Array:
        like = self._arrays[slot]
        return aligned_empty(count * like.size, like.dtype).reshape(count, *like.shape)

    def _fill(self) -> None:
        shared = {arg for node in self._by_row for arg in node.args} - self._by_row
        self._shared = dict(zip(shared, evaluate_all(list(shared), self._values), strict=True))
        self._scalars[:] = self._arrays[None]
        scalars = [node for node in self._program.scalars if node in self._by_row]
        for chunk in range(self.count):
            targets = {at: store[chunk] for at, store in self._stores.items()}
            found = self._write(chunk, self._stored, targets, scalars)
            self._scalars[chunk, self._own_scalars] = [value.item() for value in found]

    def _write(
        self,
        chunk: int,
        slots: Mapping[int, Known],
        targets: Mapping[int, Array],
        more: Sequence[Node] = (),
    ) -> list[Array]:
        """Lay out a chunk's `slots` in `targets`, and return its values of `more`."""
        rows = {leaf: self._cut(*source, chunk) for leaf, source in self._tables.items()}
        computed, arrays = [slot.node for slot in slots.values() if slot.node not in rows], []
        if computed or more:
            wide = {
                leaf: np.asarray(a, float if leaf.kind == "float" else None)
                for leaf, a in rows.items()
            }
            arrays = evaluate_all([*computed, *more], self._shared | wide)
        rows |= zip(computed, arrays, strict=False)
        for at, slot in slots.items():
            targets[at][...] = rows[slot.node].transpose(slot.order)
        return arrays[len(computed) :]
