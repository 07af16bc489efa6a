"""Run a stretch of one chain through an executor, which may be another process or machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.compiler.kernel import aligned_empty
from credo.engines.kernels import density_kernel
from credo.engines.nuts import chain
from credo.engines.resources import Resources
from credo.graph import Array, Node
from credo.graph.shipping import Shipped


@dataclass
class Errand:
    """All that a chain needs, and once it has `run`, all that it has changed."""

    #: The free variables, and their log density.
    density: Shipped[tuple[Sequence[Node], Node]] | None
    stage: chain.Stage
    #: The arguments of `chain.run`.
    metric: tuple[Array, Array, int]
    memory: Array
    outputs: Sequence[Array]
    rng: np.random.Generator
    answer: Any = None

    def run(self) -> Errand:
        assert self.density is not None
        vectors, matrix, rank = self.metric
        self.memory, flags = _aligned(self.memory), np.zeros((2, 16), np.int64)
        self.outputs = [np.zeros(each.shape) for each in self.outputs]
        with Resources(threads=1):
            space = density_kernel(*self.density.value).workspace()
            self.answer = chain.run(
                space.address, space.table, _aligned(vectors), _aligned(matrix), rank, self.memory,
                self.stage, *self.outputs, *flags, self.rng,
            )  # fmt: skip
        self.density = None
        return self


def _aligned(array: Array) -> Array:
    copy = aligned_empty(array.size).reshape(array.shape)
    copy[...] = array
    return copy
