"""A stationary Gaussian process, in the eigenfunctions of the Laplacian on a box around the data.

Each coefficient's variance is the spectral density at its frequency (Solin and Särkkä 2020). The
box is periodic. With the usual boundary at zero the process would be certain just where there are
no data; here its variance is the same everywhere.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Tensor

#: The smoothness of each kernel, by brms's name for it.
KERNELS = {"exp_quad": math.inf, "matern52": 2.5, "matern32": 1.5}
#: Added to each variance, which would otherwise underflow at high frequencies.
_LEAST_VARIANCE = 1e-14


@dataclass(frozen=True)
class FourierBasis:
    kernel: str
    #: For each predictor: half the box's width, the highest harmonic, and a likely length-scale.
    bounds: tuple[float, ...]
    harmonics: tuple[int, ...]
    lengths: tuple[float, ...]
    free = 0

    @functools.cached_property
    def _frequencies(self) -> Array:
        """One of each opposite pair, within an ellipse, as (predictors, frequencies)."""
        most = np.array(self.harmonics)[:, None]
        every = np.indices(2 * most[:, 0] + 1).reshape(len(most), -1) - most
        half = every[:, every.shape[1] // 2 + 1 :]
        kept = half[:, ((half / (most + 0.25)) ** 2).sum(axis=0) <= 1]
        return np.asarray(kept * np.pi / np.array(self.bounds)[:, None])

    @property
    def size(self) -> int:
        return 1 + 2 * self._frequencies.shape[1]

    def columns(self, x: Array) -> Array:
        """Beyond the box they keep their values at its edge, where the process has its prior."""
        angles = np.clip(x, np.negative(self.bounds), self.bounds) @ self._frequencies
        return np.hstack([np.ones((len(x), 1)), 2**0.5 * np.cos(angles), 2**0.5 * np.sin(angles)])

    def spreads(self, lengths: Tensor) -> Tensor:
        """The coefficients' prior sds for a variance of 1, from a last axis of length-scales."""
        count, nu = len(self.bounds), KERNELS[self.kernel]
        squares = lengths**2 @ np.pad(np.tile(self._frequencies**2, 2), ((0, 0), (1, 0)))
        if nu == math.inf:
            decay = -squares / 2
        else:
            constant = math.lgamma(nu + count / 2) - math.lgamma(nu) - count / 2 * math.log(nu)
            decay = constant - (nu + count / 2) * np.log1p(squares / (2 * nu))
        volume = np.log(lengths * (math.sqrt(math.pi / 2) / np.array(self.bounds)))
        return np.sqrt(np.exp(decay + volume.sum(axis=-1, keepdims=True)) + _LEAST_VARIANCE)

    def trial_spreads(self) -> Iterator[Array]:
        yield np.asarray(self.spreads(np.array(self.lengths)))
