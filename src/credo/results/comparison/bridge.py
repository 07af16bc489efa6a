"""Bridge sampling (Meng and Wong, 1996) between posterior draws and a Gaussian fitted to them.

The posterior is first made symmetric about the Gaussian's mean (Meng and Schilling's third warp),
which leaves its integral as it was and takes away its skew.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from credo.engines.variational.density import Estimator
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array
from credo.results.chains.convergence import convergence
from credo.results.restore import pooled
from credo.results.weighting.pareto import log_sum_exp

_MOST_FOR_A_FULL_COVARIANCE = 1500
#: With fewer effective terms than this in either average, their variance cannot be told.
_FEWEST_TERMS = 50
_WORST_ERROR = 0.25
#: Each half allows for this many more terms as extreme as the most extreme one seen.
_UNSEEN_TERMS = 1


@dataclass(frozen=True)
class Bridge:
    log_integral: float
    error: float
    #: The effective number of terms in the poorer of the two averages.
    terms: float

    @property
    def overlaps(self) -> bool:
        return self.terms >= _FEWEST_TERMS and self.error <= _WORST_ERROR


@np.errstate(all="ignore")
def bridge(density: Estimator, points: Array, rng: np.random.Generator) -> Bridge:
    """The log integral of a density, from (chain, draw, coordinate) `points` that follow it.

    Half of each chain fits the Gaussian for the other half: using the same draws twice would bias
    the estimate. The error allows the two estimates a correlation of a quarter.
    """
    half = points.shape[1] // 2
    halves = points[:, :half], points[:, half:]
    one, other = (_one_way(density, *pair, rng) for pair in (halves, halves[::-1]))
    error = math.sqrt(one.error**2 + other.error**2 + one.error * other.error / 2) / 2
    return Bridge((one.log_integral + other.log_integral) / 2, error, (one.terms + other.terms) / 2)


def _one_way(density: Estimator, fitted: Array, chains: Array, rng: np.random.Generator) -> Bridge:
    first, held_out = pooled(fitted), pooled(chains)
    failed = Bridge(math.nan, math.inf, 0.0)
    if len(held_out) < _FEWEST_TERMS or fitted.shape[1] < 4:
        return failed
    if not (np.isfinite(first).all() and np.isfinite(held_out).all() and first.std(axis=0).all()):
        return failed
    fits = [(q, q.whiten(held_out)) for q in _gaussians(first, density(first)[1])]
    q, z = max(fits, key=lambda fit: np.nan_to_num(fit[0].log_density(fit[1]).mean(), nan=-np.inf))

    def log_ratios(z: Array) -> Array:
        sides = [density(q.place(each))[0] for each in (z, -z)]
        both = np.logaddexp(*(np.where(np.isnan(side), -np.inf, side) for side in sides))
        return both - math.log(2) - q.log_density(z)

    own, proposed = log_ratios(z), log_ratios(rng.standard_normal((2 * len(z), z.shape[1])))
    if not np.isfinite(own).all() or not np.isfinite(proposed.max()):
        return failed
    return _join(own.reshape(len(chains), -1), proposed)


def _gaussians(x: Array, gradients: Array) -> Iterator[Gaussian]:
    """Fits to draws. Those that use the gradients too are exact for a Gaussian of any size."""
    (count, size), mean, sd = x.shape, x.mean(axis=0), x.std(axis=0, ddof=1)
    yield Gaussian(mean, sd)
    yield from filter(None, [Gaussian.from_gradients(x, gradients, correlated=False)])
    if 1 < size <= min(_MOST_FOR_A_FULL_COVARIANCE, count // 2):
        yield from filter(None, [Gaussian.from_gradients(x, gradients, correlated=True)])
        with contextlib.suppress(np.linalg.LinAlgError):
            root = np.linalg.cholesky(np.cov((x - mean) / sd, rowvar=False))
            yield Gaussian(mean, sd[:, None] * root)


def _join(own: Array, proposed: Array) -> Bridge:
    """The optimal bridge, from log p - log q at the chains' draws and at those of q."""
    share = _effective_size(own) / (_effective_size(own) + proposed.size)
    weights, estimate = (math.log(share), math.log1p(-share)), float(np.median(own))
    for _ in range(1000):
        above = proposed - np.logaddexp(weights[0] + proposed, weights[1] + estimate)
        below = estimate - np.logaddexp(weights[0] + own, weights[1] + estimate)
        step = log_sum_exp(above) - log_sum_exp(below.ravel()) + math.log(own.size / proposed.size)
        estimate += float(step)
        if abs(step) < 1e-10 + 1e-15 * abs(estimate):
            break
    else:
        return Bridge(estimate, math.inf, 0.0)
    a, b = (np.exp(terms - terms.max()) for terms in (above, below))
    size = _effective_size(b)
    variance = a.var() / a.mean() ** 2 / a.size + b.var() / b.mean() ** 2 / size
    # Where the fit is close, the error comes from a tail that the chains may barely have seen.
    variance += (_UNSEEN_TERMS * abs(b / b.mean() - 1).max() / size) ** 2
    error = math.sqrt(math.log1p(variance)) + 1e-10 + 1e-14 * abs(estimate)
    return Bridge(estimate, error, min(terms.sum() ** 2 / (terms**2).sum() for terms in (a, b)))


def _effective_size(series: Array) -> float:
    return float(np.fmin(convergence(series).ess_mean, series.size))
