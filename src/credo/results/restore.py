"""Draw what a plan integrated out, jointly with what it kept."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from credo.distributions import Distribution
from credo.graph import Array, Node, evaluate_batch, plain
from credo.planner import Plan


def simulate(
    dist: Distribution, node: Node, given: Mapping[Node, Array], size: int, rng: np.random.Generator
) -> Array:
    """One draw of `node` from `dist` for each of the `size` rows of `given`."""
    events = plain(node.shape)[: node.ndim - len(dist.event_shape)]
    return dist.over(given, size, node.shape).draw(rng, (size, *events))


def restore(
    plan: Plan, kept: Mapping[Node, Array], size: int, rng: np.random.Generator
) -> dict[Node, Array]:
    """`size` draws of every declared unknown, from as many of those that the plan left."""
    values = dict(kept)
    for step in plan.restores:
        if isinstance(step.source, Node):
            values[step.node] = evaluate_batch([step.source], values, size)[0]
        else:
            values[step.node] = simulate(step.source, step.node, values, size, rng)
    return {unknown.node: values[unknown.node] for unknown in plan.original.unknowns}


def by_chain(flat: Array, chains: int) -> Array:
    """Rows of draws as a read-only (chain, draw, ...) array."""
    shaped = np.asarray(flat).reshape(chains, len(flat) // chains, *flat.shape[1:]).view()
    shaped.flags.writeable = False
    return shaped


def pooled(draws: Array) -> Array:
    """(chain, draw, ...) as rows."""
    return draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
