"""The log predictive density of rows that a posterior has not seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.distributions import Normal, Truncated
from credo.errors import ModelError
from credo.graph import Array, evaluate, to_node
from credo.graph.ops.views import broadcast
from credo.model import Joint, Outcome, Unknown
from credo.model.joint import variable_for
from credo.results.comparison.own_effects import own_effects
from credo.results.comparison.pointwise import Draws, parts_of
from credo.results.deduction import Deduction
from credo.results.marginals.analytic import entrywise
from credo.results.predictive.laws import PredictiveDeduction
from credo.results.predictive.pairs import gaussian_predictive

#: With fewer effective terms, an average over draws has a Monte Carlo error of more than a tenth.
_ENOUGH_TERMS = 100
#: With fewer, a few draws make up all of it, and it is most likely too low.
FEWEST_TERMS = 4
#: So many draws serve wherever each costs an integral or a whole fold's likelihood.
FEW_DRAWS = 1000
#: The share of draws that may be too narrow to count, and how many draws tell that share.
_MOST_LOST, _GLANCE = 0.05, 200


def log_average(terms: Array, log_weights: Array | None = None) -> Array:
    """Along axis 0: the log of the weighted mean of exp(terms), and how many terms make it up."""
    terms = terms + (-math.log(len(terms)) if log_weights is None else log_weights[:, None])
    top = np.nan_to_num(terms.max(axis=0), neginf=0.0)
    shares = np.exp(terms - top)
    total = shares.sum(axis=0)
    with np.errstate(all="ignore"):
        return np.array([np.log(total) + top, total**2 / np.einsum("ij,ij->j", shares, shares)])


def averaged(
    outcome: Outcome, events: Array, draws: Draws, log_weights: Array | None = None
) -> Array:
    """The `log_average` of each event's likelihood."""
    found = np.empty((2, len(events)))
    for at, terms in draws.log_likelihoods(outcome, events):
        found[:, at] = log_average(terms, log_weights)
    found[1, _too_narrow(outcome.select(events), draws)] = 0
    return found


@np.errstate(all="ignore")
def _too_narrow(outcome: Outcome, draws: Draws) -> Array:
    """For each event: whether many draws have so little noise that none of them would come near.

    Their share of the density is then lost, though the draws with more noise give many terms.
    """
    found, few = np.zeros(outcome.batch_shape, bool), draws.thinned(_GLANCE)
    dist = outcome.dist
    if dist.event_shape or dist.support.discrete:
        return found
    for at, part in parts_of(outcome, few.size):
        law = part.dist.dist.symbolic if type(part.dist) is Truncated else part.dist.symbolic
        try:
            nodes = [broadcast(to_node(x), part.shape) for x in (law.mean(), law.std())]
        except ModelError:  # It has no formulas for them.
            break
        means, sds = few.of(nodes)
        # Each sd is held against the gaps between the means around its own, which may be skewed.
        order, side = means.argsort(axis=0), max(few.size // 20, 1)
        means, sds = (np.take_along_axis(x, order, 0) for x in (means, sds))
        gaps = (means[2 * side :] - means[: -2 * side]) / (2 * side) * few.size / draws.size
        found[at] = (sds[side:-side] < gaps).sum(axis=0) > _MOST_LOST * few.size
    return found


def in_closed_form(
    outcome: Outcome, events: Array, deduction: Deduction | None, fresh: Sequence[Unknown] = ()
) -> Array | None:
    """From the law of the prediction, if that is known. `fresh` unknowns were not fitted."""
    if deduction is None or outcome.censored is not None:
        return None
    part = outcome.select(events)
    node = variable_for(part.name, part.shape, part.dist)
    drawn = [*fresh, Unknown(part.name, node, part.dims, part.dist)]
    law = PredictiveDeduction(deduction, drawn, {}).law(node)
    law = law if law is None or part.dist.event_shape else entrywise(law)
    if law is None:
        return None
    law, values = law.at(), evaluate(part.node)
    with np.errstate(divide="ignore"):  # A law from quadrature has only a density.
        logs = law.log_density(values) if law.provides("log_density") else np.log(law.pdf(values))
    found = np.asarray(logs)
    return found if found.shape == events.shape and np.isfinite(found).all() else None


def from_draws(
    joint: Joint, outcome: Outcome, events: Array, draws: Draws, deduction: Deduction | None = None
) -> Array:
    """As `averaged`, for events that the joint's outcome lacks.

    Where few draws of a new group's effect come near a row, that effect is integrated out.
    """
    found = averaged(outcome, events, draws)

    def improve(at: Array, better: Array) -> None:
        found[:, at] = np.where(better[1] > np.nan_to_num(found[1, at]), better, found[:, at])

    def rough() -> Array:
        return np.flatnonzero(~(found[1] >= min(_ENOUGH_TERMS, draws.size / 10)))

    few = draws.thinned(FEW_DRAWS)
    if len(at := rough()) and (part := _without_gaussians(outcome.select(events[at]), deduction)):
        improve(at, averaged(part, np.arange(len(at)), few))
    for effects in own_effects(joint, outcome) if len(rough()) else ():
        seen = np.append(effects.owners[joint[outcome.name].used_events], -1)
        at = rough()[~np.isin(effects.owners[events[rough()]], seen)]
        sets = [(events[[each]], np.ones(1)) for each in at]
        improve(at, log_average(effects.log_integrals(sets, few)))
    return found


def _without_gaussians(part: Outcome, deduction: Deduction | None) -> Outcome | None:
    """A Normal outcome given only the unknowns that the plan did not integrate out."""
    if deduction is None or deduction.plan is None or type(part.dist) is not Normal:
        return None
    mean, noise = part.dist.nodes
    found = gaussian_predictive(deduction.plan, broadcast(mean, part.shape), noise)
    return found and replace(part, dist=found[0])
