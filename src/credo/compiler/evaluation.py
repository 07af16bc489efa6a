"""Evaluate an operation that exists only as a routine, on NumPy's arrays."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from credo.compiler.kernel import Kernel
from credo.graph import Array, Shape, constant, plain, variable
from credo.graph.flat import flatten
from credo.graph.node import Op


def evaluate_compiled(op: Op, arrays: Sequence[Array], attrs: Mapping[str, Hashable]) -> Array:
    kernel, shape = _kernel(op, tuple(map(np.shape, arrays)), tuple(attrs.items()))
    return kernel(flatten(map(np.asarray, arrays)))[1].reshape(shape)


@functools.lru_cache(maxsize=32)
def _kernel(
    op: Op, shapes: Sequence[Shape], attrs: Sequence[tuple[str, Hashable]]
) -> tuple[Kernel, Shape]:
    inputs = [variable("argument", shape) for shape in shapes]
    node = op(*inputs, **dict(attrs))
    return Kernel(inputs, constant(0.0), [node]), plain(node.shape)
