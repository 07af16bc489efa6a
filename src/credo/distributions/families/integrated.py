"""Two families whose CDFs are integrals, which a fixed Gauss-Legendre rule gives to 13 digits."""

from __future__ import annotations

import functools
import math

import numpy as np

from credo.distributions.base import Distribution, Generator
from credo.distributions.families.forms import precision, scale_from
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Interval, NonNegative, Positive, Real
from credo.distributions.traits import Traits
from credo.graph import Array, Numeric, Operand, Shape, Tensor
from credo.graph.expression import lifted
from credo.graph.ops import elementwise, special
from credo.graph.ops.special import LOG_ROOT_TAU, ROOT_HALF
from credo.math import erf, log1mexp, log_ndtr, logsumexp
from credo.numerics.roots import crossing

__all__ = ["SkewNormal", "VonMises"]

#: An integral stops where its integrand has fallen by this much, on the log scale.
_DEPTH = 38.0

_fixed, _hazard = lifted(elementwise.stop_gradient), lifted(special.normal_hazard)
_log_i0e, _bessel_ratio = lifted(special.log_i0e), lifted(special.bessel_ratio)


@functools.cache
def _rule() -> tuple[Array, Array]:
    """Nodes in [0, 1], and the logs of their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(28)
    return (nodes + 1) / 2, np.log(weights / 2)


def _abs(x: Numeric) -> Tensor:
    return np.where(x < 0, -x, x)  # Unlike abs, it keeps a gradient at 0.


class SkewNormal(Scaled):
    """Slant `alpha`, location `mu` and scale `sigma`, or `tau` = 1 / sigma^2."""

    alpha: Real
    mu: Real
    sigma: Positive
    traits = Traits(tails="light")
    tau = precision

    def __init__(
        self,
        alpha: Operand = 1.0,
        mu: Operand = 0.0,
        sigma: Operand | None = None,
        tau: Operand | None = None,
    ) -> None:
        super().__init__(alpha, mu, scale_from(self, sigma, tau=tau))

    def log_density(self, x: Numeric) -> Tensor:
        return _skew_log_density((x - self.mu) / self.sigma, self.alpha) - np.log(self.sigma)

    def log_cdf(self, x: Numeric) -> Tensor:
        return _skew_log_cdf((x - self.mu) / self.sigma, self.alpha)

    def log_sf(self, x: Numeric) -> Tensor:
        return _skew_log_cdf((self.mu - x) / self.sigma, -self.alpha)

    @property
    def _shift(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.alpha / np.hypot(1, self.alpha)

    def mean(self) -> Tensor:
        return self.mu + self.sigma * self._shift

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.sigma, 1 - self._shift**2

    def mode(self) -> Tensor:
        a, end = self.alpha, np.sign(self.alpha)
        return self.mu + self.sigma * crossing(lambda z: a * _hazard(-a * z) - z, 0 * end, end)

    def draw(self, rng: Generator, size: Shape) -> Array:
        folded, plain = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
        return self.mu + self.sigma * (self.alpha * folded + plain) / np.hypot(1, self.alpha)


def _skew_log_density(z: Numeric, slant: Numeric) -> Tensor:
    return log_ndtr(slant * z) - 0.5 * z**2 + (math.log(2) - LOG_ROOT_TAU)


def _skew_log_cdf(z: Numeric, slant: Numeric) -> Tensor:
    """Every case follows, with no cancellation, from the thinner tail beyond |z|."""
    (nodes, log_weights), r, a = _rule(), _abs(z), _abs(slant)
    steepness = np.hypot(1, a)
    reach = np.hypot(steepness * r, math.sqrt(2 * _DEPTH)) + steepness * r
    width = _fixed(2 * _DEPTH / reach / steepness)
    points = r[..., None] + width[..., None] * nodes
    thin = logsumexp(_skew_log_density(points, -a[..., None]) + log_weights, -1) + np.log(width)
    both = math.log(2) + log_ndtr(-r)
    thick = np.where(thin > -np.inf, both + log1mexp(np.minimum(thin - both, 0.0)), both)
    short_of_thick = np.where(r < 1, np.log(erf(ROOT_HALF * r) + np.exp(thin)), log1mexp(thick))
    below_zero = np.where(slant < 0, thick, thin)
    return np.where(z < 0, below_zero, np.where(slant < 0, log1mexp(thin), short_of_thick))


class VonMises(Distribution):
    """An angle in [-pi, pi], with direction `mu` and concentration `kappa`.

    Its CDF, mean and variance are those of a number in that interval.
    """

    mu: Real = 0.0
    kappa: NonNegative = 1.0
    support = Interval(-math.pi, math.pi)

    def log_density(self, x: Numeric) -> Tensor:
        return self._log_peak - 2 * self.kappa * np.sin(0.5 * (x - self.mu)) ** 2

    @property
    def _log_peak(self) -> Tensor:
        return -math.log(math.tau) - _log_i0e(self.kappa)

    def _points(self, start: Numeric, stop: Numeric) -> tuple[Tensor, Tensor]:
        """Offsets from the mode between two angles, and their log masses, along two new axes.

        The range is cut at the peaks and troughs, and each piece is followed downhill.
        """
        nodes, log_weights = _rule()
        peaks, downhill = math.tau * np.array([-1, 0, 0, 1]), np.array([1, -1, 1, -1])
        kappa = np.expand_dims(self.kappa, -1)
        first, last = (
            downhill * (np.expand_dims(x - self.mode(), -1) - peaks) for x in (start, stop)
        )
        top = np.maximum(np.where(downhill > 0, first, last), 0.0)
        faded = 2 * np.arcsin(
            np.sqrt(np.minimum(np.sin(top / 2) ** 2 + _DEPTH / 2 / abs(kappa), 1.0))
        )
        width = np.minimum(np.where(downhill > 0, last, first), _fixed(faded)) - top
        angles = top[..., None] + width[..., None] * nodes
        log_densities = log_weights - 2 * kappa[..., None] * np.sin(angles / 2) ** 2
        masses = log_densities + (np.log(width) + np.expand_dims(self._log_peak, -1))[..., None]
        offsets = peaks[:, None] + downhill[:, None] * angles
        return offsets, np.where(width[..., None] > 0, masses, -np.inf)

    def _log_share(self, x: Numeric, above: bool) -> Tensor:
        start, stop = np.zeros_like(x) - math.pi, np.zeros_like(x) + math.pi
        share, rest = (
            logsumexp(self._points(*ends)[1], (-2, -1)) for ends in ((start, x), (x, stop))
        )
        share, rest = (rest, share) if above else (share, rest)
        return np.where(share < rest, share, log1mexp(rest))

    def log_cdf(self, x: Numeric) -> Tensor:
        return self._log_share(x, above=False)

    def log_sf(self, x: Numeric) -> Tensor:
        return self._log_share(x, above=True)

    def _moments(self) -> tuple[Tensor, Tensor]:
        offsets, masses = self._points(np.float64(-math.pi), np.float64(math.pi))
        shift = np.sum(np.exp(masses) * offsets, axis=(-2, -1))
        return shift, np.sum(
            np.exp(masses) * (offsets - shift[..., None, None]) ** 2, axis=(-2, -1)
        )

    def mean(self) -> Tensor:
        return self.mode() + self._moments()[0]

    def var(self) -> Tensor:
        return self._moments()[1]

    def mode(self) -> Tensor:
        return self.mu - math.tau * np.floor(self.mu / math.tau + 0.5)

    def entropy(self) -> Tensor:
        return self.kappa * (1 - _bessel_ratio(self.kappa)) - self._log_peak

    def draw(self, rng: Generator, size: Shape) -> Array:
        return rng.vonmises(self.mu, self.kappa, size)
