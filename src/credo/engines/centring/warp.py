"""Bend each coordinate, so that a long tail on one side and a wall on the other take like steps.

The logarithm of a scale that may be near zero is such a coordinate, and no linear metric suits it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from credo.graph import Array, Expr, Node, data, substitute, to_node, total
from credo.graph.flat import flatten_nodes, unflatten_node
from credo.numerics.fisher import fisher_root
from credo.numerics.lbfgs import lbfgs

#: The two sides' slopes differ at most a hundredfold, so a tail that was not seen stays in reach.
_MOST_SKEW = 0.98
#: The weight that keeps a bend near the draws' own centre and width, and the steps of its fit.
_RIDGE, _ITERATIONS = 0.01, 40
#: A warp must remove this share of the Fisher divergence, and this much for each coordinate.
_LEAST_SHARE, _LEAST_GAIN = 0.25, 0.05


@dataclass(frozen=True)
class Warp:
    """x = centre + width (z + skew hypot(1, z)), entry by entry. It is exact for any constants."""

    centre: Array
    width: Array
    skew: Array

    @classmethod
    def identity(cls, size: int) -> Warp:
        return cls(np.zeros(size), np.ones(size), np.zeros(size))

    def forward(self, z: Array) -> Array:
        return self.centre + self.width * (z + self.skew * np.sqrt(1 + z * z))

    def backward(self, x: Array) -> Array:
        v, rest = (x - self.centre) / self.width, 1 - self.skew**2
        return (v - self.skew * np.sqrt(v * v + rest)) / rest

    def slope(self, z: Array) -> Array:
        return self.width * (1 + self.skew * z / np.sqrt(1 + z * z))

    def _bend(self, z: Array) -> Array:
        """The derivative of the log of the slope."""
        return self.width * self.skew / ((1 + z * z) * np.sqrt(1 + z * z) * self.slope(z))

    def log_density(self, free: Sequence[Node], log_density: Node) -> Node:
        """That of z, from that of x. Both are in terms of `free`."""
        z = cast(Array, Expr(flatten_nodes(free)))
        constants = (Expr(data("warp", each)) for each in (self.centre, self.width, self.skew))
        traced = Warp(*(cast(Array, each) for each in constants))
        [inner] = substitute([log_density], unflatten_node(to_node(traced.forward(z)), free))
        return total([inner, to_node(np.log(traced.slope(z)))])

    @np.errstate(all="ignore")
    def improved(self, z: Array, gradients: Array) -> Warp | None:
        """A clearly better one, if rows of draws and gradients under this one show any."""
        x = self.forward(z)
        gradients = (gradients - self._bend(z)) / self.slope(z)
        mean, sd, size = x.mean(axis=0), x.std(axis=0), x.shape[1]

        def warp_at(t: Array) -> Warp:
            shift, log_width, lean = t.reshape(3, size)
            return Warp(mean + sd * shift, sd * np.exp(log_width), _MOST_SKEW * np.tanh(lean))

        def objective(t: Array) -> tuple[float, Array]:
            rows = warp_at(t)._standardised(x, gradients)
            divergence, by_rows = _divergence(rows)
            # A coordinate's rows depend on its own constants alone, so three differences serve.
            nudged = (warp_at(t + 1e-6 * np.repeat(e, size)) for e in np.eye(3))
            changes = [each._standardised(x, gradients) - rows for each in nudged]
            slopes = 1e6 * np.einsum("katj,atj->kj", changes, by_rows).ravel() + _RIDGE * t
            value = divergence + _RIDGE * float(t @ t) / 2
            return (-value if np.isfinite(slopes).all() else -np.inf), -slopes

        before = _divergence(self._standardised(x, gradients))[0]
        start, short_steps = np.zeros(3 * size), np.ones(3 * size)
        best = lbfgs(objective, start, short_steps, tolerance=0.03, iterations=_ITERATIONS)
        enough = max(_LEAST_SHARE * before, _LEAST_GAIN * size)
        return warp_at(best.x) if before + best.value > enough else None

    def _standardised(self, x: Array, gradients: Array) -> Array:
        """Centred draws of z with unit variance, and then their centred gradients."""
        z = self.backward(x)
        rows = np.stack([z, gradients * self.slope(z) + self._bend(z)])
        rows -= rows.mean(axis=1, keepdims=True)
        return rows * z.std(axis=0) ** np.array([-1.0, 1.0])[:, None, None]


def _divergence(rows: Array) -> tuple[float, Array]:
    """Half the Fisher divergence that the best dense metric leaves, and its gradient."""
    z, g = rows
    try:
        root = fisher_root(z, g)
        covariance = root @ root.T
        by_rows = np.stack([z @ np.linalg.inv(covariance), g @ covariance]) / len(z)
    except np.linalg.LinAlgError:
        return np.inf, np.nan * rows
    return float((rows * by_rows).sum()) / 2 - z.shape[1], by_rows
