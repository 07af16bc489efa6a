"""Sum out the states of a Markov chain by the forward algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from credo.distributions import Categorical, Flat
from credo.distributions.series.hidden import HiddenStates, log_sum_of_paths
from credo.distributions.series.markov import MarkovChain, VaryingMarkovChain
from credo.graph import gradient, substitute, variable
from credo.graph.ops.views import move_axis
from credo.model import Joint, Unknown
from credo.planner.discrete.remainder import summed_out
from credo.planner.discrete.states import CannotSum, States
from credo.planner.discrete.tables import full_conditional
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.usage import users
from credo.planner.wording import listed


def sum_markov_chain(plan: Plan) -> Iterator[Rewrite | Declined]:
    """If each term uses one state, the sum over all paths is a product of small matrices."""
    for unknown in plan.joint.unknowns:
        if (
            type(unknown.prior) in (MarkovChain, VaryingMarkovChain)
            and unknown.name not in plan.keep
        ):
            try:
                yield _summed(unknown, cast("MarkovChain", unknown.prior), plan.joint)
            except CannotSum as reason:
                yield Declined("sum_markov_chain", f"{unknown.name!r} is not summed out: {reason}.")


def _summed(unknown: Unknown, chain: MarkovChain, joint: Joint) -> Rewrite:
    using = users(joint, unknown)
    found = full_conditional(replace(unknown, prior=Flat()), using)
    if found.coupling:
        raise CannotSum(
            f"one term of {listed(found.coupling)} uses the states at several times. "
            "Make each state stand for a pair of successive ones"
        )
    [table] = States(unknown.node, np.arange(chain.states)).over([found.log_density])
    evidence = move_axis(table, 0, -1)
    # P(z_t = k | everything else) is the derivative of the log sum by evidence[t, k].
    leaf = variable("evidence", evidence.shape)
    of_leaf = log_sum_of_paths(chain, leaf)
    log_sum, probabilities = substitute([of_leaf, *gradient(of_leaf, [leaf])], {leaf: evidence})
    return Rewrite(
        "sum_markov_chain",
        f"{unknown.name!r} was summed out by the forward algorithm, over {chain.states} states "
        f"at each of {unknown.shape[-1]} times. Its paths are drawn by backward sampling.",
        summed_out(joint, unknown, using, log_sum, 0),
        (Restore(unknown.node, HiddenStates.given(evidence, chain)),),
        {unknown.name: Categorical(probabilities)},
    )
