"""The log density of a discrete unknown in each of its states, given everything else."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Node, constant, dependents, plain, total
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter
from credo.graph.ops.views import reshape, sum_to
from credo.graph.summation import summands
from credo.model import Factor, Outcome, Unknown
from credo.model.joint import Declaration
from credo.planner.discrete.owners import owners
from credo.planner.discrete.states import CannotSum, States
from credo.planner.tuning import MOST_STATES
from credo.planner.wording import listed


def terms_of(declaration: Declaration) -> list[Node]:
    """What a declaration adds to the log density."""
    if isinstance(declaration, Unknown):
        return [declaration.log_prior()]
    if isinstance(declaration, Outcome):
        return [terms for _, terms in declaration.pieces()]
    return list(summands(declaration.node)) if isinstance(declaration, Factor) else []


@dataclass(frozen=True, eq=False)
class FullConditional:
    """Every term that uses an unknown, summed for each entry if they allow it, else over all."""

    unknown: Unknown
    log_density: Node
    #: The declarations whose terms each use several entries.
    coupling: tuple[Declaration, ...]

    def states(self, low: int, high: int) -> States:
        node, count = self.unknown.node, high - low + 1
        entries = node.size if self.coupling else 1
        if entries * math.log(count) > math.log(MOST_STATES):
            tied = f"{listed(self.coupling)} ties its {entries} entries together, so "
            raise CannotSum(
                (tied if self.coupling else "")
                + f"it has {count}^{entries} states, too many to list"
            )
        if not self.coupling:
            return States(node, np.arange(low, high + 1))
        digits = np.arange(count**entries)[:, None] // count ** np.arange(entries) % count
        return States(node, low + digits.reshape(-1, *plain(node.shape)))


def full_conditional(unknown: Unknown, using: Sequence[Declaration]) -> FullConditional:
    node, prior = unknown.node, unknown.log_prior()
    terms = [(each, term) for each in using for term in terms_of(each)]
    if node.size == 1:
        possible = ew.greater(reshape(prior, ()), -math.inf)
        summed = ew.guard(total([prior, *(term for _, term in terms)]), possible)
        return FullConditional(unknown, reshape(summed, node.shape), ())
    owned = [
        owners(term, node) if dependents([term], {node}) else np.zeros((1,) * term.ndim, int)
        for _, term in terms
    ]
    pairs = list(zip(terms, owned, strict=True))
    if coupling := tuple(each for (each, _), owner in pairs if owner is None):
        return FullConditional(unknown, total([prior, *(term for _, term in terms)]), coupling)
    parts = [_by_entry(term, owner, node) for (_, term), owner in pairs if owner is not None]
    summed = functools.reduce(ew.add, parts, prior)
    return FullConditional(unknown, ew.guard(summed, ew.greater(prior, -math.inf)), ())


def _by_entry(term: Node, owner: Array, unknown: Node) -> Node:
    """The sum of the entries of `term` that each entry of the unknown owns."""
    term = sum_to(term, owner.shape)
    if np.array_equal(owner.ravel(), np.arange(unknown.size)):
        return reshape(term, unknown.shape)
    return reshape(scatter(term, constant(owner), unknown.size), unknown.shape)
