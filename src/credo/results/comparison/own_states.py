"""Sum out a discrete unknown that has a value for each row, given each draw of all else.

No draw of such a state says what it would be without its row, and Pareto k does not show that.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from credo.distributions import Distribution, MarkovChain, Mixture
from credo.graph import Array, Expr, Node, Tensor, constant, map_rows, plain, variables
from credo.graph.ops.views import broadcast
from credo.model import Joint, Outcome, Unknown
from credo.model.imputation import as_written, imputed_entries
from credo.model.rows.sources import distribution_along
from credo.planner.domains import support_range
from credo.planner.usage import discrete_unknowns, users

_MOST_STATES = 50


def without_own_states(declared: Outcome, joint: Joint) -> tuple[Outcome, Array]:
    """The outcome as a mixture over them, and which events keep one that could not be summed."""
    imputed = as_written(joint)[1]
    columns = {imputed[each.node].node: each for each in joint.outcomes if each.node in imputed}
    outcome, kept = declared, np.zeros(plain(declared.batch_shape), bool)
    for z in discrete_unknowns(joint):
        if declared not in (reading := users(joint, z)):
            continue
        column = columns.get(z.node)
        if len(reading) == 1 and (mixture := _summed(outcome, z, column, joint)) is not None:
            outcome = replace(outcome, dist=mixture)
        elif column and column.present is not None and column.batch_shape == outcome.batch_shape:
            kept |= ~column.present
        elif z.node.size > max(kept.size / 2, 1):
            kept[...] = True
    return outcome, kept.ravel()


def _summed(outcome: Outcome, z: Unknown, column: Outcome | None, joint: Joint) -> Mixture | None:
    """`column` is the outcome whose missing values `z` holds, if it holds some."""
    own = imputed_entries(column.node, z.node) if column else z.node
    prior = (column or z).distribution.symbolic
    chain = prior if isinstance(prior, MarkovChain) and not column else None
    if own.shape != outcome.shape or own.ndim != 1 or (prior.event_shape and chain is None):
        return None
    low, high = support_range(z, joint) if chain is None else (0, chain.states - 1)
    if not 0 < high - low < _MOST_STATES:
        return None
    states = range(int(low), int(high) + 1)
    parts = [_in_state(outcome, own, state) for state in states]
    if z.node in variables(parts[0].nodes):
        return None
    if chain is not None:
        return Mixture(_given_neighbours(chain, own), parts)
    return Mixture(np.stack([prior.pdf(Expr(constant(state))) for state in states], -1), parts)


def _given_neighbours(chain: MarkovChain, path: Node) -> Tensor:
    """For each time, the chance of each state given those before and after it."""
    count = chain.states
    at = 1.0 * (Expr(path)[:, None] == np.arange(count))
    moves = Expr(broadcast(chain.moves, (path.shape[0], count, count)))[1:]
    arriving = np.concatenate([chain.initial[None], (at[:-1, :, None] * moves).sum(axis=1)])
    leaving = np.concatenate([(moves * at[1:, None, :]).sum(axis=2), np.ones((1, count))])
    chances = arriving * leaving
    return chances / chances.sum(axis=1)[:, None]


def _in_state(outcome: Outcome, z: Node, state: int) -> Distribution:
    def source(node: Node, _: int) -> Node:
        return broadcast(constant(state), z.shape) if node is z else node

    return distribution_along(
        outcome, 0, lambda root, _: map_rows(root, source, z.shape[0], stop=lambda node: node is z)
    )
