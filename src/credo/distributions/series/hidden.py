"""A Markov chain given evidence about each of its states."""

from __future__ import annotations

from typing import Annotated, Any, Self

import numpy as np

from credo.distributions.series.base import Sequences, Series
from credo.distributions.series.markov import MarkovChain, Transitions, choose, rows_of
from credo.distributions.supports import counts, real
from credo.graph import Array, Expr, Node, Shape, evaluate_all
from credo.graph.ops.elementwise import guard, stop_gradient
from credo.graph.ops.views import move_axis
from credo.graph.scan import scan
from credo.graph.transform import known_frontier
from credo.math import log_softmax, logsumexp

_NEARLY_IMPOSSIBLE = 1e-100


def forward(chain: MarkovChain, evidence: Node) -> tuple[Node, Node]:
    """The log of the sum over paths, and log P(z_t | the evidence up to t).

    `evidence[..., t, k]` is the log likelihood of state k at time t.
    """
    this = chain.symbolic
    logs: Any = Expr(move_axis(evidence, -2, 0))
    is_first = np.arange(len(logs)).reshape(-1, *[1] * (logs.ndim - 1)) == 0
    logs = logs + np.where(is_first, np.log(this.initial), 0.0)
    method = _in_logs if _may_forbid_moves(this.transition.node) else _rescaled
    log_sum, filtered = method(logs, this.transition)
    possible = (log_sum > -np.inf).node
    return guard(chain._where_valid(log_sum), possible), np.moveaxis(filtered, 0, -2).node


def _may_forbid_moves(transition: Node) -> bool:
    """Whether a known zero, or log of zero, goes into the matrix."""
    sizes = [np.abs(1.0 * array) for array in evaluate_all(known_frontier([transition]))]
    return any(((size < _NEARLY_IMPOSSIBLE) | (size == np.inf)).any() for size in sizes)


def _rescaled(logs: Any, transition: Any) -> tuple[Any, Any]:
    """With probabilities, so that no exp or log is in the sequential loop.

    A state whose probability underflows is lost, which is harmless if any state can reach it.
    """
    peak = Expr(stop_gradient(logs.max(axis=-1, keepdims=True).node))

    def step(prior: Any, likelihood: Any) -> Any:
        joint = prior * likelihood
        total = Expr(stop_gradient(joint.sum(axis=-1, keepdims=True).node))
        return (joint[..., None] * transition).sum(axis=-2) / total, (joint, total)

    _, (joint, total) = scan(step, np.ones(logs.shape[1:]), np.exp(logs - peak))
    # Any scales would give the same sum, so the last state alone carries the whole derivative.
    left = np.log(joint[-1].sum(axis=-1) / total[-1, ..., 0])
    return (np.log(total) + peak)[..., 0].sum(axis=0) + left, np.log(joint / total)


def _in_logs(logs: Any, transition: Any) -> tuple[Any, Any]:
    log_transition = np.log(transition)

    def step(prior: Any, likelihood: Any) -> Any:
        joint = prior + likelihood
        filtered = log_softmax(joint, -1)
        return logsumexp(filtered[..., None] + log_transition, -2), (logsumexp(joint, -1), filtered)

    _, (steps, filtered) = scan(step, np.zeros(logs.shape[1:]), logs)
    return steps.sum(axis=0), filtered


class HiddenStates(Series):
    """Paths of a chain given all the evidence, from the log probabilities that `forward` gives."""

    filtered: Annotated[Any, Sequences(real, 2)]
    transition: Transitions
    support = Sequences(counts)

    @classmethod
    def given(cls, filtered: Node, chain: MarkovChain) -> Self:
        """Unchecked, so that nothing is computed until paths are wanted."""
        new = cls.__new__(cls)
        new.arguments = {key: chain.arguments[key] for key in ("timeline", "transition")}
        new.arguments["filtered"] = filtered
        return new

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        filtered = np.broadcast_to(self.filtered, (*size, *self.filtered.shape[-2:]))
        with np.errstate(divide="ignore"):
            arriving = rows_of(np.log(np.swapaxes(self.transition, -1, -2)), size)
        path: list[Array] = []
        for logs in np.moveaxis(filtered, (-2, -1), (0, 1))[::-1]:
            logs = np.add(arriving(path[-1]), logs, order="C") if path else logs
            path.append(choose(rng, np.exp(logs - logs.max(axis=0))))
        return np.stack(path[::-1], axis=-1)
