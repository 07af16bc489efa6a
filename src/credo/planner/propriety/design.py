"""The design matrix of some unknowns: how each row's linear predictor moves with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions.traits import traits_of
from credo.graph import Array, Node, evaluate, plain, variables
from credo.graph.affine import dense_design, linear_parts
from credo.graph.ops.elementwise import log
from credo.graph.ops.views import BROADCAST, broadcast, zeros
from credo.model import Joint, Outcome, Unknown
from credo.model.joint import CENSORING
from credo.planner.reparam import standardise

_SIGMOIDS = ("expit", "ndtr")


@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear predictor of an outcome, which stands in for one argument of its family."""

    outcome: Outcome
    argument: str
    node: Node
    #: Each row's direction of recession: 1 or -1 if its likelihood only rises as the predictor
    #: goes that way, 0 if it vanishes both ways, and NaN if it ignores the predictor.
    recession: Array

    @property
    def other_arguments(self) -> list[Node]:
        arguments = self.outcome.dist.arguments.items()
        return [node for name, node in arguments if name != self.argument]


def predictor(outcome: Outcome) -> Predictor | None:
    """None if the family or its link is not one whose limits are known."""
    dist, traits = outcome.dist, traits_of(outcome.dist)
    shape = plain(outcome.shape)
    censored = np.zeros((), int) if outcome.censored is None else evaluate(outcome.censored)
    any_censored, intervals = np.any(censored), censored == CENSORING["interval"]
    censored = np.where(intervals, 0, censored)  # The chance of an interval vanishes both ways.
    if argument := traits.success_probability:
        node = dist.arguments[argument]
        node = node.args[0] if node.op is BROADCAST else node
        if node.op.name not in _SIGMOIDS or outcome.censored is not None:
            return None
        successes = evaluate(outcome.node)
        trials = dist.arguments.get("n")
        if trials is not None and trials.varies:
            return None
        most = 1 if trials is None else evaluate(trials)
        node = node.args[0]
        recession = np.where(most == 0, np.nan, 1.0 * (successes == most) - (successes == 0))
    elif traits.log_link:
        argument, sign = traits.log_link
        if argument not in dist.arguments or (dist.support.discrete and any_censored):
            return None
        node = log(dist.arguments[argument])
        if node.op is log:  # No exp cancelled it.
            return None
        at_zero = evaluate(outcome.node) == 0
        recession = sign * np.where(at_zero & (censored == 0), -1, censored)
    elif names := traits.location_scale or traits.log_location_scale:
        argument = names[0]
        node, recession = dist.arguments[argument], censored
    else:
        return None
    return Predictor(outcome, argument, node, np.broadcast_to(recession, shape).ravel())


@dataclass(frozen=True, eq=False)
class Design:
    """One column for each entry of `unknowns`."""

    unknowns: Sequence[Unknown]
    predictors: list[Predictor]
    #: One row for each row of each predictor, and that row's direction of recession.
    matrix: Array
    recession: Array
    #: One row for every other linear combination that the model uses, in ways unknown.
    opaque_rows: Array
    #: The names of the unknowns that take part in those.
    opaque: frozenset[str]

    def columns(self, names: Sequence[str]) -> Array:
        chosen = [unknown.name in names for unknown in self.unknowns]
        return np.repeat(np.array(chosen, bool), [unknown.node.size for unknown in self.unknowns])


def observed_part(joint: Joint) -> Joint:
    """Only the rows that were observed, with no hierarchy of locations and scales."""
    outcomes = tuple(o.used() for o in joint.outcomes if o.observed and o.events_used)
    return standardise(replace(joint, outcomes=outcomes, derived=(), inputs=()))


def read_structure(joint: Joint) -> tuple[list[Predictor], list[Node]]:
    """The predictors of a joint without missing rows, and every other graph in its density."""
    predictors, others = [], [factor.node for factor in joint.factors]
    for unknown in joint.unknowns:
        others += unknown.prior.nodes
    for outcome in joint.outcomes:
        if found := predictor(outcome):
            predictors.append(found)
        others += found.other_arguments if found else outcome.dist.nodes
    return predictors, others


def design_of(joint: Joint, unknowns: Sequence[Unknown]) -> Design:
    predictors, others = read_structure(joint)
    leaves = [unknown.node for unknown in unknowns]
    linear, consumed = linear_parts([p.node for p in predictors] + others, leaves, known=True)
    opaque = [linear[node] for node in dict.fromkeys(consumed + others) if node in linear]
    parts = [linear.get(p.node, zeros(())) for p in predictors] + opaque
    shapes = [p.outcome.shape for p in predictors] + [node.shape for node in opaque]
    blocks = [
        evaluate(dense_design(broadcast(part, shape), leaves))
        for part, shape in zip(parts, shapes, strict=True)
    ]
    nothing = np.zeros((0, sum(leaf.size for leaf in leaves)))
    return Design(
        unknowns,
        predictors,
        np.vstack([nothing, *blocks[: len(predictors)]]),
        np.concatenate([np.zeros(0), *(p.recession for p in predictors)]),
        np.vstack([nothing, *blocks[len(predictors) :]]),
        frozenset(node.attrs["name"] for node in variables(opaque)),
    )
