"""Outcomes that have a location and a scale."""

from __future__ import annotations

import numpy as np

from credo.distributions.traits import traits_of
from credo.graph import Array, Node, evaluate
from credo.model import Outcome

KEEP_NOISE = "Use a prior that keeps the noise away from zero, such as a LogNormal."


def mean_and_noise(outcome: Outcome) -> tuple[Node, Node] | None:
    """The location and the scale of an uncensored outcome that has them."""
    dist, traits = outcome.dist, traits_of(outcome.dist)
    names = traits.location_scale or traits.log_location_scale
    if not names or outcome.censored is not None:
        return None
    return dist.arguments[names[0]], dist.arguments[names[1]]


def observations(outcome: Outcome) -> Array:
    """Its values, flat, on the scale of its location."""
    values = evaluate(outcome.node).ravel()
    return np.log(values) if traits_of(outcome.dist).log_location_scale else values
