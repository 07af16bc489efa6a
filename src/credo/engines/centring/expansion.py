"""The curvature of the density at one point, to which the maps are fitted."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.engines.centring.maps import Quadratic, Shear
from credo.graph import Array
from credo.numerics.hessian import Gradients, hessian_products

_STEP = 1e-4  # Of a standard deviation, for differences of the gradient.


class Expansion:
    """The Hessian's columns for the dense maps, and its diagonal blocks for the others."""

    def __init__(
        self, maps: Sequence[Shear], gradients: Gradients, centre: Array, sd: Array
    ) -> None:
        self._maps, self._gradients, self._centre = maps, gradients, centre
        self._steps = _STEP * np.where(sd > 0, sd, 1e-3)
        [self._gradient] = gradients(centre[None])
        self._dense = np.concatenate([np.zeros(0, int), *(each.at for each in maps if each.dense)])
        taken, products = self._products(self._dense[:, None] == np.arange(len(centre)))
        self._columns = products / taken.sum(axis=1, keepdims=True)
        self._by_group = [None if each.dense else self._diagonal_blocks(each) for each in maps]

    def fit(self) -> None:
        """Fit each map given the earlier ones, with the later ones integrated out."""
        dense, columns, centre = self._dense, self._columns, self._centre
        precision, gradient = (columns[:, dense] + columns[:, dense].T) / 2, self._gradient[dense]
        for each, own in zip(self._maps[::-1], self._by_group[::-1], strict=True):
            n = each.earlier
            if own is None:
                parts = precision[n:, n:], precision[:n, n:], gradient[n:]
            else:
                parts = own, columns[:, each.at], self._gradient[each.at]
            cross, whitened = each.fit(Quadratic(*parts, centre[each.at], centre[dense[:n]]))
            # The Schur complement. Two large factors would each subtract the same information, so
            # only the largest does.
            if each.dense or each is self._maps[-1]:
                precision = precision[:n, :n] - cross @ cross.T
                gradient = gradient[:n] - cross @ whitened

    def _products(self, signs: Array) -> tuple[Array, Array]:
        return hessian_products(self._gradients, self._centre, signs * self._steps, self._gradient)

    def _diagonal_blocks(self, each: Shear) -> Array:
        """Each group's precision, from moving all at once. If groups interact, only the prior's."""
        size, rng, probes = each.group_size, np.random.default_rng(0), []
        at = each.at.reshape(-1, size)
        for _ in range(2):
            signs = np.zeros((size, len(self._centre)))
            signs[np.arange(size), at] = rng.choice([-1.0, 1.0], (len(at), 1))
            taken, products = self._products(signs)
            probes.append(products[:, at].transpose(1, 2, 0) / taken.sum(axis=0)[at][:, None])
        mean = (probes[0] + probes[1]) / 2
        each.interacts = not np.mean(np.abs(probes[0] / mean - 1)[:, 0, 0] < 0.25) > 0.5
        return np.where(each.interacts, np.eye(size), mean).reshape(-1, size)
