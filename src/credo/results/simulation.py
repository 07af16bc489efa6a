"""Simulate a whole joint from its prior."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, Node, data, substitute, variable
from credo.model import Joint, Unknown
from credo.model.imputation import as_written
from credo.results.restore import simulate


def require_proper(unknowns: Iterable[Unknown], purpose: str) -> None:
    for unknown in unknowns:
        if not unknown.prior.proper:
            raise ModelError(
                f"The prior on {unknown.name!r} ({unknown.prior.family}) is improper, so it "
                f"cannot be drawn from, as {purpose} needs.\n  Give it a proper prior."
            )


def require_simulable(joint: Joint) -> None:
    """Raise unless the priors and the outcomes' distributions are the whole model."""
    require_proper(joint.unknowns, "simulation")
    for factor in joint.factors:
        raise ModelError(
            f"The factor {factor.name!r} is a term of the density, not a distribution, so the "
            "model cannot be simulated.\n  Write it with m.param or m.observe."
        )


def simulate_joint(
    joint: Joint, size: int, rng: np.random.Generator, given: Mapping[Node, Array] | None = None
) -> dict[Node, Array]:
    """`size` draws of each unknown and outcome that is not `given`, by node, ignoring factors."""
    values = dict(given or {})
    joint, imputed = as_written(joint)
    for unknown in joint.unknowns:
        if unknown.node not in values:
            values[unknown.node] = simulate(unknown.prior, unknown.node, values, size, rng)
    leaves: dict[Node, Node] = {}  # An outcome that feeds another does so with its draws.
    for outcome in joint.outcomes:
        dist = outcome.dist.map_graph(lambda nodes: substitute(nodes, leaves))
        leaf = leaves[outcome.node] = variable(outcome.name, outcome.shape, outcome.node.kind)
        values[leaf] = simulate(dist, leaf, values, size, rng)
    values |= {node: values.pop(leaf) for node, leaf in leaves.items()}
    for outcome in joint.outcomes:
        if outcome.node in imputed and outcome.present is not None:
            values[imputed[outcome.node].node] = values[outcome.node][:, ~outcome.present]
    return values


def with_observations(joint: Joint, values: Mapping[Node, Array]) -> Joint:
    """The joint with one simulation, by node, as its observations. Missing rows stay missing."""
    new = {}
    for outcome in joint.outcomes:
        array = np.asarray(values[outcome.node])
        if outcome.row_facts:
            how = "weighted" if outcome.censored is None else "censored"
            raise ModelError(f"{outcome.name!r} is {how}, and the model does not say how.")
        if outcome.present is not None:
            array = array.astype(float)
            array[~outcome.present] = np.nan
        new[outcome.node] = data(outcome.name, array, outcome.shape)
    return joint.given(new)
