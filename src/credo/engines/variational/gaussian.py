"""A Gaussian over free coordinates, and draws that integrate quadratics exactly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credo.graph import Array
from credo.numerics.fisher import fisher_root, fisher_scale


def times_factor(factor: Array, z: Array) -> Array:
    """F z for each row z. A vector stands for a diagonal matrix."""
    return z * factor if factor.ndim == 1 else z @ factor.T


def times_transpose(factor: Array, slope: Array) -> Array:
    """F' g for each row g: a gradient in the coordinates that F whitens."""
    return slope * factor if factor.ndim == 1 else slope @ factor


@dataclass(frozen=True, eq=False)
class Gaussian:
    """mean + factor z for a standard normal z. `factor` is lower triangular, or a vector."""

    mean: Array
    factor: Array

    @classmethod
    def of(cls, mean: Array, factor: Array) -> Gaussian:
        """From any square root of the covariance."""
        if factor.ndim == 1:
            return cls(mean, factor)
        lower = np.asarray(np.linalg.qr(factor.T, mode="r")).T
        return cls(mean, lower * np.where(np.diag(lower) < 0, -1, 1))

    @classmethod
    def from_gradients(cls, x: Array, gradients: Array, correlated: bool) -> Gaussian | None:
        """The closest in Fisher divergence, given gradients at the rows `x`, if they can tell."""
        if correlated and not 1 < x.shape[1] <= len(x) // 2:
            return None
        mean, mean_gradient = x.mean(axis=0), gradients.mean(axis=0)
        x, g = x - mean, gradients - mean_gradient
        with np.errstate(all="ignore"):
            factor = scale = fisher_scale(x, g)
            try:
                if correlated:
                    factor = scale[:, None] * fisher_root(x / scale, g * scale)
            except np.linalg.LinAlgError:
                return None
            q = cls.of(mean + times_factor(factor, times_transpose(factor, mean_gradient)), factor)
            return q if np.isfinite(q.mean).all() and math.isfinite(q.log_volume) else None

    @property
    def scale(self) -> Array:
        """The marginal standard deviations."""
        return self.factor if self.factor.ndim == 1 else np.linalg.norm(self.factor, axis=1)

    @property
    def log_volume(self) -> float:
        """The log determinant of `factor`."""
        return float(np.log(self.factor if self.factor.ndim == 1 else np.diag(self.factor)).sum())

    @property
    def entropy(self) -> float:
        return self.log_volume + len(self.mean) / 2 * math.log(math.tau * math.e)

    def place(self, z: Array) -> Array:
        return self.mean + times_factor(self.factor, z)

    def whiten(self, x: Array) -> Array:
        """The inverse of `place`."""
        scale = self.scale
        offset = (x - self.mean) / scale
        if self.factor.ndim == 1:
            return offset
        return np.linalg.solve(self.factor / scale[:, None], offset.T).T

    def log_density(self, z: Array) -> Array:
        """At `place(z)`."""
        return (len(self.mean) - np.einsum("...i,...i", z, z)) / 2 - self.entropy

    def with_family(self, full_rank: bool) -> Gaussian:
        """The member of a family that is closest to this one, in the ELBO's sense."""
        if full_rank == (self.factor.ndim == 2):
            return self
        if full_rank:
            return Gaussian(self.mean, np.diag(self.factor))
        inverse = np.linalg.inv(self.factor / self.scale[:, None])
        return Gaussian(self.mean, self.scale / np.linalg.norm(inverse, axis=0))


def spanning(components: Sequence[Gaussian]) -> Gaussian:
    """One with the moments of their even mixture."""
    means = np.array([each.mean for each in components])
    roots = np.hstack([(means - means.mean(axis=0)).T, *(each.factor for each in components)])
    return Gaussian.of(means.mean(axis=0), roots / math.sqrt(len(components)))


def matched_draws(rng: np.random.Generator, pairs: int, size: int) -> Array:
    """Standard normal rows z, -z, z', -z', ... with variances of exactly 1.

    With more pairs than coordinates they are exactly uncorrelated too, so that an average over
    them is the closed form for any quadratic: a Gaussian prior's KL term carries no noise.
    """
    z = rng.standard_normal((pairs, size))
    if pairs > size:
        z = z @ np.linalg.inv(np.linalg.cholesky(z.T @ z / pairs)).T
    else:
        z /= np.sqrt((z**2).mean(axis=0))
    return np.stack([z, -z], axis=1).reshape(2 * pairs, size)
