"""The components of a prior that is a mixture, as declared or through labels that were summed."""

from __future__ import annotations

import functools
import itertools
import math

from credo.distributions import Distribution, Mixture
from credo.graph import substitute, variables
from credo.graph.ops.views import broadcast
from credo.model import Joint, Unknown
from credo.planner.domains import support_range
from credo.planner.unweighted import Unweighted

_MOST_COMPONENTS = 16


def prior_components(unknown: Unknown, left: Joint, written: Joint) -> list[Distribution]:
    """For an unknown that the rewrites `left`. Empty unless its prior is a mixture of scalars."""
    if unknown.prior.event_shape:
        return []
    if isinstance(unknown.prior, Mixture):
        return unknown.prior.separate()
    if not isinstance(unknown.prior, Unweighted) or unknown.node not in written.unknown_of:
        return []
    prior = written.unknown_of[unknown.node].prior
    labels = [written.unknown_of[n] for n in variables(prior.nodes) if n not in left.unknown_of]
    if not labels or not all(label.support.discrete for label in labels):
        return []
    ranges = [support_range(label, written) for label in labels]
    if not math.prod(high - low + 1 for low, high in ranges) <= _MOST_COMPONENTS:
        return []
    found = []
    for states in itertools.product(*(range(int(low), int(high) + 1) for low, high in ranges)):
        given = {u.node: broadcast(k, u.shape) for u, k in zip(labels, states, strict=True)}
        found.append(prior.map_graph(functools.partial(substitute, replacements=given)))
    return found
