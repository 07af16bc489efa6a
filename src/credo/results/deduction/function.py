"""An expression in one scalar, as a function of arrays."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Node, evaluate_batch, gradient
from credo.numerics.roots import crossing


@dataclass(frozen=True)
class ScalarFunction:
    """A scalar expression as a vectorised function of one `leaf`."""

    node: Node
    leaf: Node

    def __call__(self, x: Array) -> Array:
        flat = evaluate_batch([self.node], {self.leaf: np.ravel(x)}, np.size(x))[0]
        return np.asarray(flat, float).reshape(np.shape(x))

    @functools.cached_property
    def slope(self) -> ScalarFunction:
        return ScalarFunction(gradient(self.node, [self.leaf])[0], self.leaf)

    def zeros(self, grid: Array) -> Array:
        """Where it changes sign between points of `grid`."""
        signs = np.sign(self(grid))
        grid, signs = grid[abs(signs) == 1], signs[abs(signs) == 1]
        at = np.flatnonzero(signs[1:] != signs[:-1])
        return crossing(self, grid[at], grid[at + 1], 1e-16) if len(at) else np.zeros(0)
