"""A compiled function together with its data: what the engines call."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from credo.compiler.build import build
from credo.compiler.failures import new_counter
from credo.compiler.loops.program import Callback, Failures, Known
from credo.compiler.templates import template_for
from credo.graph import Array, Node, dependents, evaluate_all

#: A kernel in C: `(x, out, table)` are pointers, and it returns a float.
PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_LINE = 8  # Floats in a cache line.


@dataclass(frozen=True)
class Workspace:
    """What one thread needs to call a kernel: `address(x, out, table)`, on pointers."""

    address: int
    table: Array
    #: The machine code at `address`, and the arrays that `table` points into.
    keep_alive: object

    def __call__(self, x: Array, out: Array) -> float:
        """Run on contiguous float64 arrays."""
        return PROTOTYPE(self.address)(x.ctypes.data, out.ctypes.data, self.table.ctypes.data)


class Kernel:
    """Maps a flat vector of `inputs` to a scalar `value` and a flat vector of `outputs`.

    Without `outputs`, they are the gradient of `value`.
    """

    def __init__(
        self, inputs: Sequence[Node], value: Node, outputs: Sequence[Node] | None = None
    ) -> None:
        self.size = sum(node.size for node in inputs)
        self.output_size = self.size if outputs is None else sum(node.size for node in outputs)
        template, leaves = template_for(inputs, value, outputs)
        #: A rough cost of a call that does not depend on the clock, in about 0.025 ns.
        self.work = template.work
        self._program = template.program
        self._code = build(self.source)
        self.address = self._code.address
        self._own = dict(zip(leaves, template.leaves, strict=True))
        self._values = {own: leaf.attrs["value"] for leaf, own in self._own.items()}
        known = [slot for slot in self._program.slots if isinstance(slot, Known)]
        values = evaluate_all([slot.node for slot in known] + self._program.scalars, self._values)
        self._arrays: dict[Known | None, Array] = {
            slot: _laid_out(array, slot) for slot, array in zip(known, values, strict=False)
        }
        self._arrays[None] = np.array([array.item() for array in values[len(known) :]], float)
        self._callbacks = {
            slot: Kernel(slot.inputs, slot.value, [slot.output])
            for slot in dict.fromkeys(self._program.slots)
            if isinstance(slot, Callback)
        }

    @property
    def source(self) -> str:
        return self._program.source

    def rebind(self, values: Mapping[Node, Array]) -> None:
        """Give some data leaves other values, in place, so that existing workspaces see them."""
        values = {self._own[leaf]: np.array(values[leaf]) for leaf in values if leaf in self._own}
        self._values |= values
        known = [slot for slot in self._arrays if slot is not None]
        scalars = self._program.scalars
        changed = set(dependents([slot.node for slot in known] + scalars, values))
        nodes = [node for node in [slot.node for slot in known] + scalars if node in changed]
        arrays = dict(zip(nodes, evaluate_all(nodes, self._values), strict=True))
        for slot in known:
            if slot.node in arrays:
                self._arrays[slot][...] = np.transpose(arrays[slot.node], slot.order)
        for at, node in enumerate(scalars):
            if node in arrays:
                self._arrays[None][at] = arrays[node].item()

    def workspace(self) -> Workspace:
        """Fresh scratch. Threads must not share one."""
        slots = self._program.slots
        padded = {
            at: -(-slot.size // _LINE) * _LINE
            for at, slot in enumerate(slots)
            if isinstance(slot, Node)
        }
        scratch = aligned_empty(sum(padded.values()) + _LINE)
        table, free = np.empty(len(slots) + 1, np.int64), scratch.ctypes.data
        held: list[object] = [self._code, scratch, self._arrays]
        for at, slot in enumerate(slots):
            if isinstance(slot, Node):
                table[at], free = free, free + 8 * padded[at]
            elif isinstance(slot, Failures):
                held.append(counter := new_counter())
                table[at] = counter.ctypes.data
            elif isinstance(slot, Callback):
                if slots[at - 1] is not slot:
                    held.append(inner := self._callbacks[slot].workspace())
                    table[at : at + 2] = inner.address, inner.table.ctypes.data
            else:
                table[at] = slot if isinstance(slot, int) else self._arrays[slot].ctypes.data
        return Workspace(self.address, table, held)

    def __call__(self, x: Array) -> tuple[float, Array]:
        """One evaluation. For many, take a `workspace` once."""
        x, out = np.ascontiguousarray(x, float), np.empty(self.output_size)
        if x.shape != (self.size,):
            raise ValueError(f"The kernel takes {self.size} numbers, not shape {x.shape}.")
        return self.workspace()(x, out), out


def aligned_empty(size: int, dtype: DTypeLike = np.float64) -> Array:
    """Entries that start on a cache line, so that no vector load straddles two."""
    width = np.dtype(dtype).itemsize
    padded = np.empty(size + 8 * _LINE // width, dtype)
    start = -padded.ctypes.data % (8 * _LINE) // width
    return padded[start : start + size]


def _laid_out(array: Array, slot: Known) -> Array:
    dtype = np.int32 if slot.as_index else np.float64
    ordered = np.transpose(array, slot.order)
    ready = ordered.dtype == dtype and ordered.flags.c_contiguous
    if ready and ordered.size > 2**16:
        return ordered
    copy = aligned_empty(ordered.size, dtype).reshape(ordered.shape)
    copy[...] = ordered
    return copy
