"""A Markov chain given evidence about each of its states."""

from __future__ import annotations

from typing import Annotated, Any, Self

import numpy as np

from credo.distributions.base import Generator
from credo.distributions.series.base import Sequences, Series
from credo.distributions.series.markov import MarkovChain, Transitions, choose, rows_of
from credo.distributions.supports import counts, real
from credo.graph import Array, Expr, Node, Shape, Tensor, constant, evaluate, evaluate_all, to_node
from credo.graph.ops.elementwise import guard, log, stop_gradient
from credo.graph.ops.linalg import swap
from credo.graph.ops.views import broadcast, move_axis, reshape
from credo.graph.scan import scan
from credo.graph.transform import known_frontier
from credo.math import log_softmax, logsumexp

_NEARLY_IMPOSSIBLE = 1e-100


def log_sum_of_paths(chain: MarkovChain, evidence: Node) -> Node:
    """`evidence[..., t, k]` is the log likelihood of state k at time t."""
    transition = chain.arguments["transition"]
    logs = _with_initial(chain, evidence)
    forward = _in_logs if _may_forbid_moves(transition) else _rescaled
    log_sum, _ = forward(_leading(logs, logs.ndim), _leading(transition, logs.ndim))
    return guard(chain._where_valid(log_sum), to_node(log_sum > -np.inf))


def _with_initial(chain: MarkovChain, evidence: Node) -> Node:
    is_first = np.arange(evidence.shape[-2]) == 0
    start: Any = np.where(is_first, np.log(chain.symbolic.initial)[..., None], 0.0)
    return swap(swap(evidence) + start.node)


def _leading(matrices: Node, ndim: int) -> Expr:
    """The last two axes first, so that the innermost loops run over many series or draws."""
    padded = reshape(matrices, (*[1] * (ndim - matrices.ndim), *matrices.shape))
    return Expr(move_axis(move_axis(padded, -1, 0), -1, 0))


def _may_forbid_moves(transition: Node) -> bool:
    """Whether a known zero, or log of zero, goes into the matrix."""
    sizes = [np.abs(1.0 * array) for array in evaluate_all(known_frontier([transition]))]
    return any(((size < _NEARLY_IMPOSSIBLE) | (size == np.inf)).any() for size in sizes)


def _rescaled(logs: Expr, transition: Expr) -> tuple[Tensor, Tensor]:
    """Like `_in_logs`, but with unnormalised probabilities: no exp or log is in the loop.

    A state whose probability underflows is lost, which is harmless if any state can reach it.
    """
    peak = Expr(stop_gradient(logs.max(axis=1).node))

    def step(prior: Tensor, likelihood: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        joint = prior * likelihood
        total = Expr(stop_gradient(joint.sum(axis=0).node))
        return (joint[:, None] * transition).sum(axis=0) / total, (joint, total)

    _, (joint, total) = scan(step, np.ones(logs.shape[1:]), np.exp(logs - peak[:, None]))
    # Any scales would give the same sum, so the last state alone carries the whole derivative.
    return (np.log(total) + peak).sum(axis=0) + np.log(joint[-1].sum(axis=0) / total[-1]), joint


def _in_logs(logs: Tensor, transition: Tensor) -> tuple[Tensor, Tensor]:
    """The log of the sum over paths, and the logs of each time's filtered probabilities."""
    log_transition = np.log(transition)

    def step(prior: Tensor, likelihood: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        joint = prior + likelihood
        filtered = log_softmax(joint, 0)
        return logsumexp(filtered[:, None] + log_transition, 0), (logsumexp(joint, 0), filtered)

    _, (steps, filtered) = scan(step, np.zeros(logs.shape[1:]), logs)
    return steps.sum(axis=0), filtered


class HiddenStates(Series):
    """Paths of a chain given `evidence`, whose first row includes the initial probabilities."""

    evidence: Annotated[Any, Sequences(real, 2)]
    transition: Transitions
    support = Sequences(counts)

    @classmethod
    def given(cls, evidence: Node, chain: MarkovChain) -> Self:
        """Unchecked, so that nothing is computed until paths are wanted."""
        new = cls.__new__(cls)
        new.arguments = {key: chain.arguments[key] for key in ("timeline", "transition")}
        new.arguments["evidence"] = _with_initial(chain, evidence)
        return new

    def draw(self, rng: Generator, size: Shape) -> Array:
        """Filter forwards, and sample backwards."""
        evidence, moves = self.arguments["evidence"], self.arguments["transition"]
        whole = broadcast(evidence, (*size, *evidence.shape[-2:]))
        laid_out = evaluate_all([_leading(each, whole.ndim).node for each in (whole, moves)])
        logs, transition = (Expr(constant(np.ascontiguousarray(each))) for each in laid_out)
        in_logs = _may_forbid_moves(moves)
        filtered = evaluate(to_node((_in_logs if in_logs else _rescaled)(logs, transition)[1]))
        arriving = rows_of(evaluate(swap(log(moves) if in_logs else moves)), size)
        path: list[Array] = []
        for weights in filtered[::-1]:
            if path:
                weights = (np.add if in_logs else np.multiply)(arriving(path[-1]), weights)
            path.append(choose(rng, np.exp(weights - weights.max(axis=0)) if in_logs else weights))
        return np.stack(path[::-1], axis=-1)
