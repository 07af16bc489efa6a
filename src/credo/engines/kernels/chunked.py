"""A density over many rows, summed chunk by chunk on whichever threads are spare.

The chunks and the order of their sums depend on the model alone, so threads change no digit.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from credo.compiler import Kernel
from credo.engines.kernels.callback import CallbackKernel, Function
from credo.engines.kernels.chunks import Chunks
from credo.engines.resources import Resources
from credo.engines.threads import available_cores
from credo.graph import Array, Node, evaluate, walk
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
        self._rest = Kernel(inputs, rest, None if with_gradient else [])
        self._runs = [run for each in sums for run in _runs(inputs, each, with_gradient)]
        self.work = self._rest.work + sum(run.work * run.count for run in self._runs)
        self._threads = resources.threads or available_cores()
        self._pool = ThreadPoolExecutor(max(self._threads - 1, 1), "credo-rows")
        self._callers: set[object] = set()

    def rebind(self, values: Mapping[Node, Array]) -> None:
        for kernel in (self._rest, *self._runs):
            kernel.rebind(values)

    def function(self) -> Function:
        rest, lane = self._rest.workspace(), functools.cache(lambda run, _: run.lane())
        ends = np.cumsum([1, *(len(run.bounds) - 1 for run in self._runs)]).tolist()
        sums = np.empty((ends[-1], 1 + self.output_size))
        shares = [sums[start:stop] for start, stop in itertools.pairwise(ends)]

        def add_up(x: Array, thread: int, threads: int) -> None:
            for run, share in zip(self._runs, shares, strict=True):
                start, stop = (len(share) * at // threads for at in (thread, thread + 1))
                if start < stop:
                    lane(run, thread)(x, start, share[start:stop])

        def density(x: Array, out: Array) -> float:
            x, helpers = np.array(x), []
            self._callers.add(add_up)
            try:
                spare = self._threads // len(self._callers)
                threads = max(min(spare, self.work // _WORTH_A_THREAD), 1)
                helpers = [self._pool.submit(add_up, x, at, threads) for at in range(1, threads)]
                sums[0, 0] = rest(x, sums[0, 1:])
                add_up(x, 0, threads)
                for helper in helpers:
                    helper.result()
            except BaseException:
                wait(helpers)
                raise
            finally:
                self._callers.discard(add_up)
            with np.errstate(all="ignore"):
                whole = sums.sum(axis=0)
            out[: self.output_size] = whole[1:]
            # A part that is ruled out may leave the others undefined.
            return (
                -math.inf if math.isnan(whole[0]) and -math.inf in sums[:, 0] else whole[0].item()
            )

        return density


def _runs(inputs: Sequence[Node], long_sum: LongSum, with_gradient: bool) -> list[Chunks]:
    """Equal chunks, and then a longer one that takes the rows that are left over."""
    sources = [node for node, _ in long_sum.sources]
    mapped = any(isinstance(node.attrs.get("value"), np.memmap) for node in walk(sources))
    tables = [evaluate(node) if node.args else np.asarray(node.attrs["value"]) for node in sources]
    rows = long_sum.chunk_rows(_MAPPED_ENTRIES) if mapped else long_sum.chunk_rows()
    count = long_sum.rows // rows - 1
    spans = [(0, rows, count), (count * rows, long_sum.rows - count * rows, 1)]
    return [
        Chunks(inputs, long_sum, tables, span, with_gradient, mapped)
        for span in spans
        if span[2] > 0
    ]
