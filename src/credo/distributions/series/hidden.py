"""A Markov chain given evidence about each of its states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np

from credo.distributions.base import Generator
from credo.distributions.series.base import Sequences, Series
from credo.distributions.series.markov import MarkovChain, Moves, choose, rows_of
from credo.distributions.supports import counts, real
from credo.graph import (
    Array,
    Expr,
    Node,
    Shape,
    Tensor,
    constant,
    evaluate,
    evaluate_all,
    to_node,
    walk,
)
from credo.graph.ops.elementwise import exp, expit, guard, log, stop_gradient
from credo.graph.ops.linalg import swap
from credo.graph.ops.views import broadcast, reshape, transpose
from credo.graph.scan import scan
from credo.graph.transform import known_values
from credo.math import log_softmax, logsumexp

_NEARLY_IMPOSSIBLE = 1e-100


def log_sum_of_paths(chain: MarkovChain, evidence: Node) -> Node:
    """`evidence[..., t, k]` is the log likelihood of state k at time t."""
    logs = _with_initial(chain, evidence)
    forward = _in_logs if _may_forbid_moves(chain.moves) else _rescaled
    log_sum, _ = forward(_leading(logs, logs.ndim, 2), _leading(chain.moves, logs.ndim + 1, 3))
    return guard(chain._where_valid(log_sum), to_node(log_sum > -np.inf))


def _with_initial(chain: MarkovChain, evidence: Node) -> Node:
    is_first = np.arange(evidence.shape[-2]) == 0
    start: Any = np.where(is_first, np.log(chain.symbolic.initial)[..., None], 0.0)
    return swap(swap(evidence) + start.node)


def _leading(x: Node, ndim: int, count: int) -> Expr:
    """The last `count` axes first, so that the innermost loops run over many series or draws."""
    padded = reshape(x, (*[1] * (ndim - x.ndim), *x.shape))
    return Expr(transpose(padded, [(at - count) % ndim for at in range(ndim)]))


def _filter(
    step: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, tuple[Tensor, Tensor]]],
    first: Array,
    likelihoods: Tensor,
    moves: Tensor,
) -> tuple[Tensor, Tensor]:
    """Scan with the likelihoods at each time, and the matrix that leads on from it."""
    if moves.shape[0] == 1:
        return scan(lambda prior, row: step(prior, row, moves[0]), first, likelihoods)[1]
    onward = np.concatenate([moves[1:], moves[-1:]])
    return scan(lambda prior, rows: step(prior, *rows), first, (likelihoods, onward))[1]


def _may_forbid_moves(transition: Node) -> bool:
    """Whether a known zero, or log of zero, goes into the matrix."""
    # A zero under an exponential, such as that of a covariate, forbids nothing.
    direct = set(walk([transition], lambda node: node.op in (exp, expit)))
    return any(
        np.isinf(array).any()
        or (node in direct and (np.abs(1.0 * array) < _NEARLY_IMPOSSIBLE).any())
        for node, array in known_values([transition]).items()
    )


def _rescaled(logs: Expr, moves: Expr) -> tuple[Tensor, Tensor]:
    """Like `_in_logs`, but with unnormalised probabilities: no exp or log is in the loop.

    A state whose probability underflows is lost, which is harmless if any state can reach it.
    """
    peak = Expr(stop_gradient(logs.max(axis=1).node))

    def step(
        prior: Tensor, likelihood: Tensor, transition: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        joint = prior * likelihood
        total = Expr(stop_gradient(joint.sum(axis=0).node))
        return (joint[:, None] * transition).sum(axis=0) / total, (joint, total)

    joint, total = _filter(step, np.ones(logs.shape[1:]), np.exp(logs - peak[:, None]), moves)
    # Any scales would give the same sum, so the last state alone carries the whole derivative.
    return (np.log(total) + peak).sum(axis=0) + np.log(joint[-1].sum(axis=0) / total[-1]), joint


def _in_logs(logs: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """The log of the sum over paths, and the logs of each time's filtered probabilities."""

    def step(
        prior: Tensor, likelihood: Tensor, log_transition: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        joint = prior + likelihood
        filtered = log_softmax(joint, 0)
        return logsumexp(filtered[:, None] + log_transition, 0), (logsumexp(joint, 0), filtered)

    steps, filtered = _filter(step, np.zeros(logs.shape[1:]), logs, np.log(moves))
    return steps.sum(axis=0), filtered


class HiddenStates(Series):
    """Paths of a chain given `evidence`, whose first row includes the initial probabilities."""

    evidence: Annotated[Any, Sequences(real, 2)]
    moves: Moves
    support = Sequences(counts)

    @classmethod
    def given(cls, evidence: Node, chain: MarkovChain) -> Self:
        """Unchecked, so that nothing is computed until paths are wanted."""
        new = cls.__new__(cls)
        new.arguments = {"timeline": chain.arguments["timeline"], "moves": chain.moves}
        new.arguments["evidence"] = _with_initial(chain, evidence)
        return new

    def draw(self, rng: Generator, size: Shape) -> Array:
        """Filter forwards, and sample backwards."""
        evidence, moves = self.arguments["evidence"], self.arguments["moves"]
        whole = broadcast(evidence, (*size, *evidence.shape[-2:]))
        leading = _leading(whole, whole.ndim, 2), _leading(moves, whole.ndim + 1, 3)
        laid_out = evaluate_all([each.node for each in leading])
        logs, transition = (Expr(constant(np.ascontiguousarray(each))) for each in laid_out)
        in_logs = _may_forbid_moves(moves)
        filtered = evaluate(to_node((_in_logs if in_logs else _rescaled)(logs, transition)[1]))
        arriving = rows_of(evaluate(swap(log(moves) if in_logs else moves)), size)
        path: list[Array] = []
        for time, weights in reversed(list(enumerate(filtered))):
            if path:
                weights = (np.add if in_logs else np.multiply)(
                    arriving(time + 1, path[-1]), weights
                )
            path.append(choose(rng, np.exp(weights - weights.max(axis=0)) if in_logs else weights))
        return np.stack(path[::-1], axis=-1)
