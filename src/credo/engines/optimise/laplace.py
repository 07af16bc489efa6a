"""An objective with a latent Gaussian block integrated out by Laplace's method, sparsely."""

from __future__ import annotations

import numpy as np

from credo.engines.optimise.objective import GraphObjective, gradient_change
from credo.graph import Array, BatchEvaluator, Node, constant, evaluate, substitute, variable
from credo.graph.transform import fold_known
from credo.numerics.lbfgs import Objective
from credo.planner import Coordinates
from credo.planner.latent.expansion import Expansion

_TOLERANCE = 1e-9  # Of the mode, in standard deviations.


class SparseLaplace:
    """Like `Marginalised` with one node. `coordinates` are those of the expansion's joint."""

    order = 1

    def __init__(
        self, objective: Objective, coordinates: Coordinates, expansion: Expansion
    ) -> None:
        self.objective, self.coordinates, self._expansion = objective, coordinates, expansion
        field, free = expansion.field, coordinates.free
        marks = [u.node in field.leaves for u in coordinates.joint.unknowns]
        self.latent = np.repeat(marks, [leaf.size for leaf in free])
        self._vector = variable("vector", (field.shift.size,))
        [solved] = self._in_free(field.constrained(field.precision.solve(self._vector)))
        self._solver = BatchEvaluator([solved], [*free, self._vector, expansion.damping])
        self._log_volume = GraphObjective(free, self._exact(field.log_volume()))
        self._last = np.zeros(field.shift.size)

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> tuple[float, Array]:
        if (point := self.mode(x)) is None:
            return -np.inf, np.zeros(len(x))
        (value, gradient), (volume, slope) = self.objective(point), self._log_volume(point)
        # The volume changes as the mode moves, which follows from its gradient staying zero.
        drift = self._solve(point, slope)
        size = np.sqrt(max(drift @ slope, 1e-6))
        gradient = (
            gradient + slope + size * gradient_change(self.objective, point, drift / size)
        ) * ~self.latent
        return (
            value + volume if np.isfinite(value + volume + gradient.sum()) else -np.inf
        ), gradient

    def mode(self, x: Array) -> Array | None:
        """`x` with the latents at their maximum, if Newton's method finds one."""
        for start in (self._last, 0 * self._last):
            point = x.copy()
            point[self.latent] = start
            if (found := self._newton(point)) is not None:
                self._last = found[self.latent]
                return found
        return None

    def along_modes(self, x: Array, directions: Array) -> Array:
        """Rows of `directions`, with the moves that the mode makes in answer to them."""
        point = self.mode(x)
        assert point is not None
        return np.array(
            [d + self._solve(point, gradient_change(self.objective, point, d)) for d in directions]
        )

    def deviations(self, point: Array, normals: Array) -> tuple[Array, Array]:
        """Rows of standard normals as draws of the latents less their mode, with log densities."""
        field, given = self._expansion.field, self.coordinates.split(point)
        if len(field.constraints):
            along = evaluate(
                self._exact(field.precision.whiten(constant(field.constraints))), given
            )
            basis = np.linalg.qr(along.T)[0]
            normals = normals - (normals @ basis) @ basis.T
        z = variable("normals", normals.shape)
        draws = evaluate(self._exact(field.precision.colour(z)), given | {z: normals})
        return draws, -0.5 * np.square(normals).sum(axis=1) - self._log_volume(point)[0]

    def _in_free(self, node: Node) -> list[Node]:
        return fold_known(substitute([node], self.coordinates.values))

    def _exact(self, node: Node) -> Node:
        return substitute(self._in_free(node), {self._expansion.damping: constant(0.0)})[0]

    def _solve(self, point: Array, vector: Array, damping: float = 0.0) -> Array:
        """The covariance of the latents times a whole vector."""
        given = self.coordinates.split(point[None]) | {self._vector: vector[None, self.latent]}
        solved = np.zeros(len(point))
        [[solved[self.latent]]] = self._solver(
            given | {self._expansion.damping: np.array([damping])}, 1
        )
        return solved

    def _newton(self, point: Array) -> Array | None:
        value, gradient = self.objective(point)
        for _ in range(100):
            moves = (self._solve(point, gradient, damping) for damping in (0.0, 2.0, 20.0))
            move = next((each for each in moves if np.isfinite(each).all()), None)
            if move is None or not np.isfinite(value):
                return None
            # Convergence is quadratic, so this last step leaves the square of its length.
            if move @ gradient < _TOLERANCE:
                return point + move
            floor = value - 1e-12 * (1 + abs(value))
            for _ in range(60):
                value, gradient = self.objective(point + move)
                if value >= floor:
                    break
                move = move / 2
            point = point + move
        return None
