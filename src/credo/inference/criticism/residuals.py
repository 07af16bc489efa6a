"""Bayesian R², and randomised quantile residuals."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from credo.distributions import Categorical, Distribution
from credo.errors import ModelError, quoted
from credo.graph import Array, evaluate, plain, variables
from credo.graph.evaluate import NUMPY
from credo.inference.fitted import Fit
from credo.inference.settings import Seed, entropy_of
from credo.math import log1mexp
from credo.model import Outcome
from credo.model.imputation import responses
from credo.model.joint import CENSORING
from credo.results.comparison.held_out import FEW_DRAWS, log_average
from credo.results.comparison.pointwise import Draws, parts_of
from credo.results.marginals.marginal import Marginal
from credo.results.restore import by_chain

#: A smaller upper tail would lose its digits if it were taken from the CDF.
_LEAST_TAIL = 1e-8
#: The nodes of a Gauss–Hermite rule, and the tail that a sum of masses leaves out.
_NODES, _NEGLIGIBLE = 10, 1e-6


def r2(fit: Fit, of: str | None) -> Marginal:
    outcome = _chosen(fit, of, "R²")
    if type(outcome.dist) is Categorical and outcome.dist.arguments["p"].shape[-1] > 2:
        raise ModelError(
            f"The levels of {outcome.name!r} are not numbers, so it has no variance and no R².\n"
            "  To see how well they are predicted, compare the fit with one of no predictors."
        )
    draws = Draws(fit.all_draws("R²"), fit.draw_count)
    shares = outcome.counts.ravel() / outcome.counts.ravel()[outcome.used_events].sum()
    sums, origin = np.zeros((3, draws.size)), None
    for events, _, dist in _in_blocks(outcome, draws):
        mean, variance = (np.broadcast_to(x, (draws.size, len(events))) for x in _moments(dist))
        # About a nearby value, so that a large offset cancels before it is squared.
        origin = mean[:, :1] if origin is None else origin
        sums += [x @ shares[events] for x in (mean - origin, (mean - origin) ** 2, variance)]
    explained = np.maximum(sums[1] - sums[0] ** 2, 0)
    if np.isnan(found := explained / (explained + sums[2])).any():
        raise ModelError(f"{outcome.name!r} may have no mean or no variance, so it has no R².")
    return Marginal("r2", [], lambda: by_chain(found, fit.settings.chains), fit.result.independent)


def _moments(dist: Distribution) -> tuple[Array, Array]:
    """Means and variances. With no formula, `dist.mean` would tabulate each draw of each row."""
    if dist.provides("mean") and dist.provides("var"):
        return dist.mean(), dist.var()
    centre = dist.quantile(0.5)
    points: Iterator[tuple[Array, Array]]
    if dist.support.discrete:
        low, high = dist.quantile(_NEGLIGIBLE), dist.quantile(1 - _NEGLIGIBLE)
        points = ((low + k, dist.pdf(low + k)) for k in range(int(np.max(high - low)) + 1))
    else:
        scores, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        points = zip(map(dist.quantile, NUMPY.special.ndtr(scores)), weights, strict=True)
    terms = (np.array([weight * (x - centre) ** n for n in range(3)]) for x, weight in points)
    mass, first, second = functools.reduce(np.add, terms)
    return centre + first / mass, second / mass - (first / mass) ** 2


def residuals(fit: Fit, of: str | None, seed: Seed) -> Array:
    outcome = _chosen(fit, of, "A quantile residual")
    draws = Draws(fit.all_draws("Residuals"), fit.draw_count).thinned(FEW_DRAWS)
    rng = fit.settings.rng("residuals") if seed is None else np.random.default_rng(entropy_of(seed))
    found = np.full(math.prod(outcome.batch_shape), np.nan)
    for events, part, dist in _in_blocks(outcome, draws):
        # Both tails are kept in logs, so that a far outlier keeps its digits.
        low, high = _tails_around(part, dist, draws.size)
        share = rng.uniform(size=len(events))
        below, above = np.logaddexp(low + np.log1p(-share), high + np.log(share))
        sizes = NUMPY.special.ndtri_exp(np.minimum(below, above))
        found[events] = np.where(below < above, sizes, -sizes)
    return found.reshape(plain(outcome.batch_shape))


@np.errstate(all="ignore")
def _tails_around(part: Outcome, dist: Distribution, size: int) -> tuple[Array, Array]:
    """The log predictive tails (below, above) at each end of what a row says of its value."""
    y = evaluate(part.node)

    def average(logs: Array) -> Array:
        return log_average(np.broadcast_to(logs, (size, len(y))))[0]

    def tails(x: Array) -> Array:
        below = average(dist.log_cdf(x))
        near_one = (below > -_LEAST_TAIL).any()
        return np.array([below, average(dist.log_sf(x)) if near_one else log1mexp(below)])

    at = before = tails(y)
    if (has_mass := dist.has_mass_at(y)).any():
        mass = np.where(has_mass, average(dist.log_density(y)), -np.inf)
        before = np.array(
            [at[0] + log1mexp(np.minimum(mass - at[0], 0)), np.logaddexp(at[1], mass)]
        )
    if part.censored is None:
        return before, at
    flags, ends = evaluate(part.censored), np.array([[-np.inf], [0.0]])
    upper = ends[::-1] if part.upper is None else tails(evaluate(part.upper))
    kinds = [flags == CENSORING[kind] for kind in ("left", "right", "interval")]
    return np.select(kinds, [ends, at, at], before), np.select(kinds, [at, ends[::-1], upper], at)


def _chosen(fit: Fit, of: str | None, what: str) -> Outcome:
    outcomes = [each for each in fit.joint.observed if each.events_used]
    chosen = responses(outcomes, of)
    if len(chosen) != 1:
        names = quoted(each.name for each in outcomes) or "none"
        raise ModelError(f"Name an observed outcome with of=. The model has {names}.")
    if (outcome := chosen[0]).dist.event_shape:
        raise ModelError(
            f"{what} needs one number for each row, but {outcome.name!r} is a "
            f"{outcome.dist.family}."
        )
    return outcome


def _in_blocks(outcome: Outcome, draws: Draws) -> Iterator[tuple[Array, Outcome, Distribution]]:
    """Some events, their part of the outcome, and its distribution under every draw."""
    for block, part in parts_of(outcome, draws.size):
        given = {node: draws.values[node] for node in variables(part.dist.nodes)}
        yield block, part, part.dist.over(given, draws.size, part.shape)
