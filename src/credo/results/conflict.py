"""Find priors that overrule the data, from their unknowns' marginal posteriors alone.

In its own normal scores, a prior is Normal(0, 1). If the posterior there has mean m and variance v,
then m has variance 1 - v over the data that the model expects, which measures the conflict. A
conflict matters if the log prior also falls steeply across the posterior, and so has moved it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from credo.distributions import (
    Distribution,
    GaussianRandomWalk,
    HalfNormal,
    HalfStudentT,
    MvNormal,
    Normal,
    Ordered,
)
from credo.distributions.gaussian_form import form_of
from credo.distributions.numerical.members import pick
from credo.distributions.supports import Interval
from credo.errors import CredoError
from credo.graph import Array, evaluate, to_node, variables, walk
from credo.graph.dependence import dependents
from credo.graph.evaluate import NUMPY
from credo.graph.flat import flat_positions
from credo.graph.ops.elementwise import multiply
from credo.graph.ops.linalg import MATMUL
from credo.model import Joint, Unknown
from credo.model.joint import graphs_of
from credo.results.marginals.analytic import entrywise
from credo.results.marginals.marginal import Marginal

#: The chance of a conflict anywhere in a model whose priors are right: three standard deviations.
_FALSE_ALARMS = 0.0027
#: In the data's standard errors, how far a prior must have moved the posterior.
_LEAST_SHIFT = 1.5
#: The quantiles at -1, 0 and 1 standard deviations of a Normal.
_LEVELS = np.array([0.158655, 0.5, 0.841345])
#: Added to 1 - v, since a likelihood is not Gaussian in the scores. It is more nearly so for a
#: location, which is what a Normal prior is put on.
_SLACK, _NORMAL_SLACK = 0.25, 0.005
#: Bounds that belong to a kind of quantity, such as a scale or a correlation, and are not a belief.
_NATURAL_BOUNDS = (-1, 0, 1)
#: Of a long array, so many entries with the lowest means are checked, and as many with the highest.
_EXTREMES = 500
#: In scales of its prior, how far out is the tail. A weak prior holds its estimate within one.
_FAR_SCALES = 3


def prior_conflicts(joint: Joint, marginals: Mapping[str, Marginal]) -> Iterator[str]:
    """A caution for each unknown whose prior has known arguments and overrules the data."""
    checked = [u for u in joint.unknowns if u.name in marginals and _has_known_prior(u)]
    count = sum(unknown.node.size for unknown in checked)
    for unknown in checked:
        try:
            with np.errstate(all="ignore"):
                prior, marginal = _entry_by_entry(unknown.prior.at(), marginals[unknown.name])
                found = _overruled_entries(prior, marginal, count)
        except CredoError:  # The family has no CDF, or the draws would not fit in memory.
            continue
        if found.size and not is_non_centred(joint, unknown):
            is_walk = isinstance(unknown.prior, GaussianRandomWalk)
            name = unknown.name if is_walk else joint.entry_name(unknown, found[0])
            yield (
                f"The prior of {'the start of ' * is_walk}{name!r}"
                + f" (and {found.size - 1} more of its entries)" * (found.size > 1)
                + f" overrules the data, which lie far outside {prior!r}. The posterior is right "
                "for that prior: check its units and what it refers to, or widen it."
            )


def lies_in_tail(unknown: Unknown, marginals: Mapping[str, Marginal]) -> bool:
    """Whether a posterior mean is further from the centre of its prior than that allows for.

    A prior that is far too narrow need not conflict with the data: the noise can absorb the effect.
    """
    if unknown.name not in marginals or not _has_known_prior(unknown):
        return False
    prior, marginal = _entry_by_entry(unknown.prior.at(), marginals[unknown.name])
    if not isinstance(prior, Normal | HalfNormal | HalfStudentT):
        return False
    centre = prior.mu if isinstance(prior, Normal) else 0
    return bool(np.any(abs(marginal.mean() - centre) > _FAR_SCALES * prior.sigma))


def _has_known_prior(unknown: Unknown) -> bool:
    prior = unknown.prior
    prior = prior.init_dist if isinstance(prior, GaussianRandomWalk) else prior
    known = prior.proper and not variables(prior.nodes)
    return bool(known and unknown.node.size and not unknown.support.discrete)


def _entry_by_entry(prior: Distribution, marginal: Marginal) -> tuple[Distribution, Marginal]:
    if isinstance(prior, GaussianRandomWalk):
        return prior.init_dist, _at(marginal, flat_positions(marginal.shape)[..., 0])
    if isinstance(prior, MvNormal):
        return Normal(prior.mean(), prior.std()), marginal
    return prior.dist if isinstance(prior, Ordered) else prior, marginal


def _at(marginal: Marginal, positions: Array) -> Marginal:
    """Some entries by flat position. Indexing would take whole numbers for labels."""
    entries = None if marginal.law is None else entrywise(marginal.law)
    return Marginal(
        marginal.name,
        [range(n) for n in positions.shape],
        lambda: marginal.draws.reshape(*marginal.draws.shape[:2], -1)[:, :, positions],
        marginal.independent,
        entries and pick(entries, marginal.shape, positions),
    )


def _overruled_entries(prior: Distribution, marginal: Marginal, count: int) -> Array:
    """Their flat positions."""
    if prior.event_shape or not (prior.provides("log_cdf") or prior.provides("log_sf")):
        return np.zeros(0, int)
    if np.prod(marginal.shape) <= 2 * _EXTREMES:
        return np.flatnonzero(_overruled(prior, marginal, count))
    order = np.argsort(marginal.mean(), axis=None)
    chosen = np.sort(np.r_[order[:_EXTREMES], order[-_EXTREMES:]])
    some = _at(marginal, chosen)
    return chosen[np.flatnonzero(_overruled(pick(prior, marginal.shape, chosen), some, count))]


def _overruled(prior: Distribution, marginal: Marginal, count: int) -> Array:
    threshold = -NUMPY.special.ndtri(_FALSE_ALARMS / 2 / count)
    if isinstance(prior, Normal):  # Moments are far cheaper than quantiles.
        offsets = np.reshape([-1, 0, 1], (3, *[1] * len(marginal.shape)))
        points, slack = marginal.mean() + offsets * marginal.std(), _NORMAL_SLACK
    else:
        points, slack = marginal.quantile(_LEVELS), _SLACK
    log_prior = prior.log_density(points)
    fall, piled = (log_prior[0] - log_prior[2]) / 2, _piles_at_a_bound(prior, points)
    # Most fits stop here, before a CDF that would load SciPy.
    if not np.any(piled | (abs(fall) > _LEAST_SHIFT * np.sqrt(slack))):
        return np.array(False)
    scores = _normal_scores(prior, points)
    mean, variance = scores[1], ((scores[2] - scores[0]) / 2) ** 2
    expected = abs(1 - variance) + slack
    # Piling up at a bound is itself a sign, so it need not be as surprising.
    piled = piled & (abs(mean) > threshold - 1)
    if not np.any(abs(mean) > threshold * np.sqrt(expected)):
        return piled
    spread = np.sqrt(expected + 4 * variance * marginal.mcse() / marginal.std())
    moved = np.sign(mean) * fall > _LEAST_SHIFT * spread
    return piled | (moved & (abs(mean) > threshold * spread))


def _normal_scores(prior: Distribution, points: Array) -> Array:
    if isinstance(prior, Normal):
        return (points - prior.mean()) / prior.std()
    below, above = prior.log_cdf(points), prior.log_sf(points)
    return np.where(below < above, 1, -1) * NUMPY.special.ndtri_exp(np.minimum(below, above))


def _piles_at_a_bound(prior: Distribution, points: Array) -> Array:
    """Whether the posterior's median is about one standard deviation from a bound, or nearer."""
    piled = np.array(False)
    for end in prior.support.ends() if isinstance(prior.support, Interval) else ():
        bound = evaluate(to_node(end))
        near = abs(points[1] - bound) < 0.6 * (points[2] - points[0])
        piled = piled | (near & ~np.isin(bound, _NATURAL_BOUNDS))
    return piled


def is_non_centred(joint: Joint, unknown: Unknown) -> bool:
    """Whether it is standard noise that an unknown scale multiplies, so the data set its width."""
    is_field = unknown.prior.event_shape and form_of(unknown.prior, unknown.node)
    if unknown.node.size == 1 or not (is_field or unknown.prior == Normal(0, 1)):
        return False
    roots = graphs_of(joint.in_density)
    reached = set(dependents(roots, [unknown.node]))
    products = (n for n in walk(roots) if n in reached and n.op in (multiply, MATMUL))
    return any(arg.varies and arg not in reached for node in products for arg in node.args)
