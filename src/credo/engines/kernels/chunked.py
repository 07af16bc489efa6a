"""A density over many rows, summed chunk by chunk on whichever threads are spare.

The chunks and the order of their sums depend on the model alone, so threads change no digit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from credo.compiler import Kernel
from credo.engines.kernels.callback import CallbackKernel, Function
from credo.engines.kernels.chunks import Chunks
from credo.engines.resources import Resources
from credo.engines.threads import available_cores
from credo.graph import Array, Node, constant, evaluate, variable, walk
from credo.graph.differentiate import pull_back
from credo.planner.long_sums import LongSum

#: Converting a chunk of a memory map takes some Python, so those chunks are larger.
_MAPPED_ENTRIES = 2**17
#: In units of `Kernel.work`: a thread's share must repay waking it.
_WORTH_A_THREAD = 8 * 10**6


class ChunkedKernel(CallbackKernel):
    def __init__(
        self,
        inputs: Sequence[Node],
        rest: Node,
        sums: Sequence[LongSum],
        with_gradient: bool,
        resources: Resources,
    ) -> None:
        super().__init__(inputs, with_gradient, resources)
        shared = [node for each in sums for node in each.shared]
        seeds = [variable("adjoint", node.shape) for node in shared] if with_gradient else []
        self._forward = Kernel(inputs, constant(0.0), shared)
        outputs = _gradient(inputs, rest, shared, seeds) if with_gradient else []
        self._rest = Kernel([*inputs, *seeds], rest, outputs)
        #: Each run, with the place of its inputs among all that is shared.
        self._runs: dict[Chunks, slice] = {}
        for each in sums:
            start = max((span.stop for span in self._runs.values()), default=0)
            self._runs |= {r: slice(start, start + r.size) for r in _runs(each, with_gradient)}
        self.work = self._forward.work + self._rest.work + sum(r.work * r.count for r in self._runs)
        self._threads = resources.threads or available_cores()
        self._pool = ThreadPoolExecutor(max(self._threads - 1, 1), "credo-rows")
        self._callers: set[object] = set()

    def rebind(self, values: Mapping[Node, Array]) -> None:
        for kernel in (self._forward, self._rest, *self._runs):
            kernel.rebind(values)

    def function(self) -> Function:
        forward, rest = self._forward.workspace(), self._rest.workspace()
        lane = functools.cache(lambda run, _: run.lane())
        shared, inputs = np.empty(self._forward.output_size), np.empty(self._rest.size)
        sums = {run: np.empty((len(run.bounds) - 1, 1 + run.output_size)) for run in self._runs}
        firsts = np.cumsum([0, *map(len, sums.values())]).tolist()

        def add_up(thread: int, threads: int) -> None:
            for (run, span), first in zip(self._runs.items(), firsts, strict=False):
                start, stop = (max(firsts[-1] * (thread + k) // threads - first, 0) for k in (0, 1))
                if len(own := sums[run][start:stop]):
                    lane(run, thread)(shared[span], start, own)

        def density(x: Array, out: Array) -> float:
            helpers, inputs[: self.size], seeds = [], x, inputs[self.size :]
            forward(inputs, shared)
            self._callers.add(add_up)
            try:
                spare = self._threads // len(self._callers)
                threads = max(min(spare, self.work // _WORTH_A_THREAD), 1)
                helpers = [self._pool.submit(add_up, at, threads) for at in range(1, threads)]
                add_up(0, threads)
                for helper in helpers:
                    helper.result()
            except BaseException:
                wait(helpers)
                raise
            finally:
                self._callers.discard(add_up)
            seeds[:] = 0
            with np.errstate(all="ignore"):
                for run, span in self._runs.items():
                    seeds[span] += sums[run][:, 1:].sum(axis=0)
                parts = np.concatenate([[rest(inputs, out)], *(s[:, 0] for s in sums.values())])
                whole = float(parts.sum())
            # A part that is ruled out may leave the others undefined.
            return -math.inf if math.isnan(whole) and -math.inf in parts else whole

        return density


def _gradient(
    inputs: Sequence[Node], rest: Node, shared: Sequence[Node], seeds: Sequence[Node]
) -> list[Node]:
    """That of the whole density, given that of the sums in what they share."""
    adjoints = {rest: constant(1.0)}
    for node, seed in zip(shared, seeds, strict=True):
        adjoints[node] = adjoints[node] + seed if node in adjoints else seed
    return pull_back(adjoints, inputs, masked=True)


def _runs(long_sum: LongSum, with_gradient: bool) -> list[Chunks]:
    """Equal chunks, and then a longer one that takes the rows that are left over."""
    sources = [node for node, _ in long_sum.sources]
    mapped = any(isinstance(node.attrs.get("value"), np.memmap) for node in walk(sources))
    tables = [evaluate(node) if node.args else np.asarray(node.attrs["value"]) for node in sources]
    rows = long_sum.chunk_rows(_MAPPED_ENTRIES) if mapped else long_sum.chunk_rows()
    count = long_sum.rows // rows - 1
    spans = [(0, rows, count), (count * rows, long_sum.rows - count * rows, 1)]
    return [Chunks(long_sum, tables, span, with_gradient, mapped) for span in spans if span[2] > 0]
