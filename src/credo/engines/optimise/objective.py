"""What the optimisers see: a function from a flat vector to a value and its gradient."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from credo.graph import Array, Node, gradient, walk
from credo.graph.evaluate import GraphEvaluator
from credo.graph.flat import flatten, unflatten
from credo.graph.node import is_known
from credo.graph.transform import known_values
from credo.numerics.hessian import Gradients
from credo.numerics.lbfgs import Objective
from credo.planner.long_sums import split_by_rows

if TYPE_CHECKING:
    from credo.engines.kernels import AnyKernel

# Rough costs in seconds. They are counted, not timed, so that a rerun gives the same digits.
_PER_NODE, _PER_ENTRY, _COMPILING = 4e-6, 3e-9, 1.5
#: The error of the gradient of an integral over latents, which takes derivatives by differences.
INTEGRAL_NOISE = 1e-7


def _checked(value: float, grad: Array) -> tuple[float, Array]:
    return (value if np.isfinite(value) and np.isfinite(grad).all() else -np.inf), grad


def kernel_objective(kernel: AnyKernel) -> Objective:
    """A compiled density as an objective, for one thread."""
    workspace = kernel.workspace()

    def objective(x: Array) -> tuple[float, Array]:
        grad = np.empty(kernel.size)
        return _checked(workspace(np.ascontiguousarray(x, float), grad), grad)

    return objective


class GraphObjective:
    """A graph as an objective. NumPy evaluates it until compiling it would have been cheaper."""

    def __init__(self, inputs: Sequence[Node], log_density: Node) -> None:
        self.inputs, self.evaluations = list(inputs), 0
        self._roots = [log_density, *gradient(log_density, inputs)]
        varying = [node for node in walk(self._roots, is_known) if node.varies]
        cost = sum(_PER_NODE + _PER_ENTRY * node.size for node in varying)
        self._patience = _COMPILING / max(cost, _PER_NODE)
        if split_by_rows(log_density):  # NumPy would make temporaries as large as the data.
            self._patience = 0
        self._compiled: Objective | None = None

    @functools.cached_property
    def _known(self) -> dict[Node, Array]:
        return known_values(self._roots)

    @functools.cached_property
    def _evaluator(self) -> GraphEvaluator:
        return GraphEvaluator(self._roots, {*self._known, *self.inputs})

    def __call__(self, x: Array) -> tuple[float, Array]:
        self.evaluations += 1
        if self._compiled is None and self.evaluations > self._patience:
            from credo.engines.kernels import density_kernel

            self._compiled = kernel_objective(density_kernel(self.inputs, self._roots[0]))
        if self._compiled is not None:
            return self._compiled(x)
        value, *parts = self._evaluator(self._known | unflatten(x, self.inputs))
        return _checked(float(value), flatten(parts))


def gradients_of(objective: Objective) -> Gradients:
    def gradients(points: Array) -> Array:
        return np.array(
            [g if value > -np.inf else g * np.nan for value, g in map(objective, points)]
        )

    return gradients


def gradient_change(objective: Objective, x: Array, move: Array, step: float = 1e-4) -> Array:
    """The Hessian times `move`, which is about a standard deviation long, by differences."""
    ahead, behind = (objective(x + h * move)[1] for h in (step, -step))
    return (ahead - behind) / (2 * step)


def restrict(objective: Objective, x: Array, movable: Array) -> Objective:
    """The objective of the `movable` entries alone, with the others held as they are in `x`."""
    held = x.copy()

    def restricted(part: Array) -> tuple[float, Array]:
        point = held.copy()
        point[movable] = part
        value, grad = objective(point)
        return value, grad[movable]

    return restricted
