"""`to_jax`: a model's density for other samplers and optimisers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.engines.jax_graph import JaxDensity, import_jax
from credo.errors import ModelError
from credo.graph import Array
from credo.inference.fit import joint_of
from credo.model import Model
from credo.planner import Coordinates, Plan


@dataclass(frozen=True)
class Exported:
    """Call it on a vector of `size` unconstrained coordinates, under any of JAX's transforms."""

    log_density: Callable[[Array], Array]
    _coordinates: Coordinates

    def __call__(self, x: Array) -> Array:
        return self.log_density(x)

    @property
    def size(self) -> int:
        return self._coordinates.size

    def constrain(self, points: Array) -> dict[str, Array]:
        """The unknowns by name, at vectors along the last axis of `points`."""
        points = np.asarray(points, float)
        values = self._coordinates.constrain(points.reshape(-1, self.size))
        return {
            node.attrs["name"]: array.reshape(points.shape[:-1] + array.shape[1:])
            for node, array in values.items()
        }


def to_jax(model: Model) -> Exported:
    """The log density of the unconstrained coordinates, Jacobian included, as a JAX function."""
    coordinates = Coordinates(Plan(joint_of(model)).joint)
    if not import_jax().config.jax_enable_x64:
        raise ModelError(
            "A density needs float64, which JAX has switched off.\n"
            "  First call jax.config.update('jax_enable_x64', True)."
        )
    return Exported(JaxDensity(coordinates.free, coordinates.log_density()).exported(), coordinates)
