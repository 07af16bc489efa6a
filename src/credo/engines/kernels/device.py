"""A density on a device of JAX's. Threads that ask at about the same time share one call."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from credo.compiler.cost import work
from credo.engines.jax_graph import JaxDensity, find_device, import_jax
from credo.engines.kernels.callback import BatchedKernel, Function
from credo.engines.resources import Resources
from credo.graph import Array, Node, dependents

#: In units of `Kernel.work`, the cost of reaching the device at all.
_CALL_WORK = 4 * 10**6
_MOST_SEATS = 16
_LEAST_PATIENCE = 5e-4  # Seconds.


class DeviceKernel(BatchedKernel):
    def __init__(
        self, inputs: Sequence[Node], log_density: Node, with_gradient: bool, resources: Resources
    ) -> None:
        super().__init__(inputs, with_gradient, resources)
        self._jax, self._device = import_jax(), find_device(resources.device)
        self._density = JaxDensity(inputs, log_density)
        self._compiled = self._jax.jit(self._jax.vmap(self._density, (None, 0)))
        self._given: dict[Node, Array] = {}
        self._known: dict[Node, Array] = {}
        self._send(self._density.known)
        self.work = _CALL_WORK + 2 * work([log_density])
        self._seats = min(resources.callers, _MOST_SEATS)
        self._meeting = Meeting(self._seats, self.at_points)

    def rebind(self, values: Mapping[Node, Array]) -> None:
        self._given |= {leaf: np.array(value) for leaf, value in values.items()}
        changed = set(dependents(self._density.known, values))
        self._send([node for node in self._density.known if node in changed])

    def at_points(self, points: Array) -> tuple[Array, Array]:
        """Every call has the same shape, so a point's answer does not depend on its company."""
        values, gradients = np.empty(len(points)), np.empty((len(points), self.size))
        known = list(self._known.values())
        with self._jax.enable_x64(True):
            for start in range(0, len(points), self._seats):
                some = slice(start, start + self._seats)
                found = self._compiled(known, np.resize(points[some], (self._seats, self.size)))
                for out, part in zip((values, gradients), self._jax.device_get(found), strict=True):
                    out[some] = part[: len(out[some])]
        return values, gradients[:, : self.output_size]

    def function(self) -> Function:
        def density(x: Array, out: Array) -> float:
            value, out[: self.output_size] = self._meeting.ask(x)
            return value

        return density

    def _send(self, nodes: Sequence[Node]) -> None:
        put = functools.partial(self._jax.device_put, device=self._device)
        with self._jax.enable_x64(True):
            arrays = map(put, self._density.known_values(nodes, self._given))
            self._known |= zip(nodes, arrays, strict=True)


class Meeting:
    """The first thread to ask waits briefly for those of the last call, and then calls for all."""

    def __init__(self, seats: int, call: Callable[[Array], tuple[Array, Array]]) -> None:
        self._seats, self._call = seats, call
        self._arrival, self._calling = threading.Condition(), threading.Lock()
        self._waiting: list[tuple[Array, Future[tuple[float, Array]]]] = []
        self._expected, self._patience = 1, _LEAST_PATIENCE

    def ask(self, x: Array) -> tuple[float, Array]:
        answer: Future[tuple[float, Array]] = Future()
        with self._arrival:
            self._waiting.append((x, answer))
            leads = len(self._waiting) == 1
            self._arrival.notify_all()
        if leads:
            with self._calling:
                self._lead()
        return answer.result()

    def _lead(self) -> None:
        with self._arrival:
            self._arrival.wait_for(lambda: len(self._waiting) >= self._expected, self._patience)
            met, self._waiting = self._waiting, []
        start = time.perf_counter()
        try:
            values, gradients = self._call(np.array([x for x, _ in met]))
        except BaseException as error:
            for _, answer in met:
                answer.set_exception(error)
            return
        self._patience = min(max((time.perf_counter() - start) / 2, _LEAST_PATIENCE), 0.02)
        with self._arrival:
            self._expected = min(len(met) + len(self._waiting), self._seats)
        for (_, answer), value, each in zip(met, values.tolist(), gradients, strict=True):
            answer.set_result((value, each))
