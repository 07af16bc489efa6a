"""An objective with its latent blocks integrated out by adaptive Gauss-Hermite quadrature.

Each block's nodes are centred on its mode and scaled by its curvature there (Liu and Pierce, 1994).
With one node that is Laplace's approximation.
"""

from __future__ import annotations

import itertools

import numpy as np
from scipy import special

from credo.engines.optimise.blocks import LatentBlocks
from credo.engines.optimise.objective import gradient_change
from credo.graph import Array
from credo.numerics.hessian import FLATTEST
from credo.numerics.lbfgs import Objective

# In standard deviations: the step for third derivatives, and the modes' tolerance.
_THIRD, _TOLERANCE = 1e-3, 1e-9
_ENTRIES_AT_ONCE = 2**17


def _times(factor: Array, vectors: Array) -> Array:
    """Each block's matrix times its vector."""
    return np.einsum("bij,...bj->...bi", factor, vectors)


class Marginalised:
    """It ignores the latent entries that it is given, and their gradient is zero."""

    def __init__(self, objective: Objective, blocks: LatentBlocks, start: Array) -> None:
        self.objective, self.blocks = objective, blocks
        #: The number of nodes along each coordinate of a block.
        self.order = 1
        unit = np.tile(np.eye(blocks.width), (blocks.count, 1, 1))
        #: The modes, and the Cholesky factors of the covariances there.
        self._first = self._last = blocks.take(start), unit

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> tuple[float, Array]:
        found = self._find_modes(x, *self._last) or self._find_modes(x, *self._first)
        if found is None:
            return -np.inf, np.zeros(len(x))
        modes, factor = self._last = found
        value, gradient, residual = self._integrate(x, modes, factor)
        # The nodes move with x. The factors' part of that is a third derivative of the density...
        point = self.blocks.place(x, modes)
        for u, v in zip(self._columns(factor), self._columns(factor @ residual), strict=True):
            gradient += (
                self._second_derivative(point, u + v) - self._second_derivative(point, u - v)
            ) / 8
        # ... and the modes' part follows from their gradient staying zero.
        whitened = _times(factor.mT, self.blocks.take(gradient))
        size = max(np.abs(whitened).max(), 1e-3)
        drift = self.blocks.place(0 * x, _times(factor, whitened / size))
        gradient = self.blocks.place(
            gradient + size * gradient_change(self.objective, point, drift), 0 * modes
        )
        return (value if np.isfinite(value + gradient.sum()) else -np.inf), gradient

    def along_modes(self, x: Array, directions: Array) -> Array:
        """Rows of `directions`, with the moves that the modes make in answer to them."""
        self(x)
        modes, factor = self._last
        point = self.blocks.place(x, modes)
        changes = self.blocks.take(
            np.array([gradient_change(self.objective, point, d) for d in directions])
        )
        return directions + self.blocks.place(0 * x, _times(factor @ factor.mT, changes))

    def _columns(self, factor: Array) -> Array:
        """As rows, whole vectors that move every block along one column of its matrix."""
        return self.blocks.place(np.zeros(self.blocks.size), factor.transpose(2, 0, 1))

    def _second_derivative(self, point: Array, move: Array) -> Array:
        """The second derivative of the gradient along `move`."""
        if not move.any():
            return move
        ahead, here, behind = (self.objective(point + h * move)[1] for h in (_THIRD, 0, -_THIRD))
        return (ahead + behind - 2 * here) / _THIRD**2

    def _integrate(self, x: Array, modes: Array, factor: Array) -> tuple[float, Array, Array]:
        """The log integral; its gradient with the nodes held; and I + E[gradient × node].

        That is whitened and made symmetric. By Stein's identity, exact quadrature makes it zero.
        """
        blocks = self.blocks
        line, weights = np.polynomial.hermite_e.hermegauss(self.order)
        index = np.array(list(itertools.product(range(self.order), repeat=blocks.width)))
        nodes, log_weights = line[index], (np.log(weights) + line**2 / 2)[index].sum(axis=1)
        step = max(_ENTRIES_AT_ONCE // blocks.entries, 1)
        parts = [slice(at, at + step) for at in range(0, len(nodes), step)]

        def placed(part: slice) -> Array:
            return modes + np.einsum("bij,nj->nbi", factor, nodes[part])

        logs = np.vstack([blocks.log_densities(x, placed(part)) for part in parts])
        logs[:, :-1] += log_weights[:, None]
        logs[:, -1] -= np.log(len(nodes))
        sums = special.logsumexp(logs, axis=0)
        shares = np.exp(logs - sums)
        gradient, moments = np.zeros(len(x)), np.zeros(factor.shape)
        for part in parts:
            share = shares[part, :-1, None]
            z = np.where(share > 0, placed(part), modes)  # Without mass, it may overflow.
            rows = blocks.gradients(x, z, shares[part])
            gradient += rows.sum(axis=0)
            moments += np.einsum("nbi,nj->bij", blocks.take(rows, -share * z), nodes[part])
        lower = np.tril(factor.mT @ moments + np.eye(blocks.width))
        value = sums.sum() + np.log(np.diagonal(factor, axis1=1, axis2=2)).sum()
        return float(value), gradient, lower + np.tril(lower, -1).mT

    def _find_modes(self, x: Array, z: Array, factor: Array) -> tuple[Array, Array] | None:
        """Newton's method in every block at once. None unless each has a regular maximum."""
        for _ in range(60):
            z, distance = self._newton_steps(x, z, factor)
            point, columns = self.blocks.place(x, z), factor.transpose(2, 0, 1)
            changes = np.array(
                [gradient_change(self.objective, point, u) for u in self._columns(factor)]
            )
            hessian = -factor.mT @ self.blocks.take(changes, -columns).transpose(1, 2, 0)
            if not np.isfinite(hessian.sum() + distance):
                return None
            sizes, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
            root = factor @ vectors / np.sqrt(np.maximum(np.abs(sizes), FLATTEST))[:, None]
            factor = np.linalg.qr(root.mT).R.mT
            factor = factor * np.sign(np.diagonal(factor, axis1=1, axis2=2))[:, None]
            if distance < 100 * _TOLERANCE and (np.abs(np.log(np.abs(sizes))) < 1).all():
                return (z, factor) if (sizes > 0).all() else None
        return None

    def _newton_steps(self, x: Array, z: Array, factor: Array) -> tuple[Array, float]:
        """Reuse `factor` while it converges fast. Also returns how far the modes still seem."""
        blocks, before, values = self.blocks, np.inf, None
        while True:
            gradient = blocks.take(self.objective(blocks.place(x, z))[1], -z)
            whitened = _times(factor.mT, gradient)
            distance = float(np.abs(whitened).max())
            if not _TOLERANCE < distance < before / 4:
                return z, distance
            before, move = distance, _times(factor, whitened / np.maximum(distance / 1e3, 1))
            values = blocks.log_densities(x, z[None])[0, :-1] if values is None else values
            floor = values - 1e-12 * (1 + np.abs(values))
            for _ in range(30):
                values = blocks.log_densities(x, (z + move)[None])[0, :-1]
                if (values >= floor).all():
                    break
                move[values < floor] /= 4
            z = z + move
