"""Find priors that overrule the data, mostly from their unknowns' marginal posteriors.

In its own normal scores, a prior is Normal(0, 1). If the posterior there has mean m and variance v,
then m has variance 1 - v over the data that the model expects, which measures the conflict. A
conflict matters if the log prior also falls steeply across the posterior, and so has moved it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from credo.distributions import (
    Distribution,
    GaussianRandomWalk,
    MvNormal,
    Normal,
    Ordered,
)
from credo.distributions.abilities import structure_of
from credo.distributions.numerical.members import pick
from credo.distributions.supports import Interval
from credo.errors import CredoError
from credo.graph import Array, Node, evaluate, to_node, variables, walk
from credo.graph.dependence import dependents
from credo.graph.evaluate import NUMPY
from credo.graph.flat import flat_positions
from credo.graph.ops.elementwise import multiply
from credo.graph.ops.linalg import MATMUL
from credo.model import Joint, Unknown
from credo.model.joint import graphs_of
from credo.results.marginals.analytic import entrywise
from credo.results.marginals.marginal import Marginal
from credo.results.tight_priors import DRAWS, can_be_asked, entry_held_back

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
#: A posterior with this share of its prior's sd has learnt too little to show a conflict.
_UNMOVED = 0.8


def prior_conflicts(
    joint: Joint,
    marginals: Mapping[str, Marginal],
    few_draws: Callable[[int], Mapping[Node, Array]],
) -> Iterator[str]:
    """A caution for each unknown whose prior has known arguments and overrules the data."""
    checked = [u for u in joint.unknowns if u.name in marginals and _has_known_prior(u)]
    count = sum(unknown.node.size for unknown in checked)
    unmoved = []
    for unknown in checked:
        try:
            with np.errstate(all="ignore"):
                prior, marginal = _entry_by_entry(unknown.prior.at(), marginals[unknown.name])
                found = _overruled_entries(prior, marginal, count)
                if not found.size and _is_unmoved(prior, marginal):
                    unmoved.append(unknown)
        except CredoError:  # The family has no CDF, or the draws would not fit in memory.
            continue
        if found.size and not is_non_centred(joint, unknown):
            is_walk = isinstance(unknown.prior, GaussianRandomWalk)
            name = unknown.name if is_walk else joint.entry_name(unknown, found[0])
            yield (
                f"The prior of {'the start of ' * is_walk}{name!r}"
                + f" (and {found.size - 1} more of its entries)" * (found.size > 1)
                + _overrules(prior)
            )
    if unmoved and all(u.name in marginals for u in joint.unknowns) and can_be_asked(joint):
        with contextlib.suppress(CredoError):  # There is no gradient, or no room for the draws.
            yield from _tight_priors(joint, unmoved, few_draws(DRAWS))


def _overrules(prior: Distribution) -> str:
    return (
        f" overrules the data, which lie far outside {prior!r}. The posterior is right for that "
        "prior: check its units and what it refers to, or widen it."
    )


def _threshold(count: int) -> float:
    return -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / count)


def _is_unmoved(prior: Distribution, marginal: Marginal) -> bool:
    has_sd = prior.provides("var") and not prior.event_shape
    return has_sd and bool(np.any(marginal.std() > _UNMOVED * prior.std()))


def _tight_priors(
    joint: Joint, unmoved: Sequence[Unknown], draws: Mapping[Node, Array]
) -> Iterator[str]:
    """Those that hold back their own unknown, or the effects whose prior or scale it is."""
    count = sum(unknown.node.size for unknown in unmoved)
    scales = {each: _scales_of(joint, each) for each in joint.unknowns if _can_move(each)}
    for top in (each for each in unmoved if not scales.get(each)):
        for held in scales:
            if held is top or top.node in (*scales[held], *variables(held.prior.nodes)):
                threshold = _threshold(count + held.node.size)
                with np.errstate(all="ignore"):
                    at = entry_held_back(joint, held, draws, threshold)
                if at is not None:
                    name = repr(joint.entry_name(held, at))
                    subject = name if held is top else f"{top.name!r}, by way of {name},"
                    yield f"The prior of {subject}{_overrules(top.prior)}"
                    break


def _can_move(unknown: Unknown) -> bool:
    """Whether one entry means something without the others, as none of a simplex does."""
    is_free = not unknown.prior.event_shape or structure_of(unknown.prior).gaussian_form(
        unknown.node
    )
    return bool(is_free and unknown.node.size and not unknown.support.discrete)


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
    threshold = _threshold(count)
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
    return bool(_scales_of(joint, unknown))


def _scales_of(joint: Joint, unknown: Unknown) -> list[Node]:
    is_field = unknown.prior.event_shape and structure_of(unknown.prior).gaussian_form(unknown.node)
    if unknown.node.size == 1 or not (is_field or unknown.prior == Normal(0, 1)):
        return []
    roots = graphs_of(joint.in_density)
    reached = set(dependents(roots, [unknown.node]))
    products = (n for n in walk(roots) if n in reached and n.op in (multiply, MATMUL))
    return variables(arg for node in products for arg in node.args if arg not in reached)
