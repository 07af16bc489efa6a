"""The array library that evaluates a graph: NumPy, or JAX in its place."""

from __future__ import annotations

from collections.abc import Callable
from types import EllipsisType, ModuleType
from typing import Protocol

import numpy as np

Subscript = tuple[np.ndarray | slice | EllipsisType, ...]


class Functions(Protocol):
    def __getattr__(self, name: str) -> Callable[..., np.ndarray]: ...


class Backend:
    """What operations call: NumPy's functions, SciPy's under `special`, and `add_at`."""

    def __init__(self, numpy: ModuleType, special: Functions) -> None:
        self._numpy, self.special, self.linalg = numpy, special, numpy.linalg

    def __getattr__(self, name: str) -> Callable[..., np.ndarray]:
        setattr(self, name, found := getattr(self._numpy, name))
        return found

    def each(self, function: Callable[..., np.ndarray], *stacks: np.ndarray) -> np.ndarray:
        """Apply a function of two vectors, which gives a vector, along the last axes."""
        if not all(stack.size for stack in stacks) and stacks[0].ndim > 1:
            single = function(*(self.zeros(stack.shape[-1]) for stack in stacks))
            return self.broadcast_to(single, stacks[0].shape[:-1] + single.shape)
        return self._numpy.vectorize(function, signature="(n),(m)->(k)")(*stacks)

    def on_host(
        self, function: Callable[..., np.ndarray], shape: tuple[int, ...], *arrays: np.ndarray
    ) -> np.ndarray:
        """Call a function that needs NumPy's own arrays, and returns floats of this shape."""
        if self._numpy is np:
            return function(*arrays)
        import jax

        result = jax.ShapeDtypeStruct(shape, self._numpy.zeros(0).dtype)
        return jax.pure_callback(function, result, *arrays, vmap_method="sequential")

    def add_at(self, out: np.ndarray, index: Subscript, values: np.ndarray) -> np.ndarray:
        """Add `values` to `out[index]`, counting repeated entries. `out` may be overwritten."""
        if self._numpy is not np:
            return out.at[index].add(self.asarray(values, float))  # type: ignore[attr-defined]
        if not any(isinstance(part, np.ndarray) for part in index):
            out[index] += values
        else:
            self._numpy.add.at(
                out, index[-1] if out.ndim == 1 else index, np.asarray(values, float)
            )
        return out
