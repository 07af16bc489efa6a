"""A density whose long sums are done on workers, so that NumPy is quick enough for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from credo.engines.kernels.callback import BatchedKernel, Function
from credo.engines.resources import Resources
from credo.graph import Array, Node, constant, evaluate_batch, gradient, substitute
from credo.graph.flat import unflatten
from credo.graph.ops.remote import remote_functions


class InterpretedKernel(BatchedKernel):
    def __init__(
        self, inputs: Sequence[Node], log_density: Node, with_gradient: bool, resources: Resources
    ) -> None:
        super().__init__(inputs, with_gradient, resources)
        self._inputs, self._bound = inputs, dict[Node, Node]()
        self._roots = self._written = [
            log_density,
            *(gradient(log_density, inputs) if with_gradient else ()),
        ]
        self.work = sum(each.work for each in remote_functions([log_density]))

    def rebind(self, values: Mapping[Node, Array]) -> None:
        self._bound |= {leaf: constant(np.array(value)) for leaf, value in values.items()}
        self._roots = substitute(self._written, self._bound)

    def at_points(self, points: Array) -> tuple[Array, Array]:
        count = len(points)
        values, *gradients = evaluate_batch(self._roots, unflatten(points, self._inputs), count)
        flat = [np.zeros((count, 0)), *(each.reshape(count, -1) for each in gradients)]
        return np.array(values), np.concatenate(flat, axis=1)

    def function(self) -> Function:
        def density(x: Array, out: Array) -> float:
            [value], [out[: self.output_size]] = self.at_points(x[None])
            return float(value)

        return density
