"""A conditionally conjugate log density, as arrays: linear in each unknown's statistics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from credo.distributions.conjugacy import Form
from credo.graph import Array, Node

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Obstacle(Exception):
    """Why a model is not conditionally conjugate, as a clause."""


@dataclass(frozen=True, eq=False)
class ConjugateBlock:
    """An unknown whose prior has an exponential-family `form`, with these `arguments`."""

    node: Node
    form: Form
    arguments: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class Label:
    """One of `classes` for each entry of `shape`: a mixture's components, or the unknown `node`."""

    shape: tuple[int, ...]
    classes: int
    node: Node | None = None


@dataclass(frozen=True, eq=False)
class Statistic:
    """For each row, one entry of one of a block's sufficient statistics T."""

    block: ConjugateBlock
    which: int
    entries: Array


@dataclass(frozen=True, eq=False)
class RowTerms:
    """Rows of weight * (base + sum of (count * log statistic) + exposure * rate * residual²).

    The residual is `offset + design @ u`, for u all the Gaussian unknowns in order. Any of `rate`,
    the residual and the weight may be absent, and is then 1.
    """

    name: str
    is_likelihood: bool
    base: Array
    logs: tuple[tuple[Array, Statistic], ...] = ()
    exposure: Array | float = 0.0
    rate: Statistic | None = None
    offset: Array | None = None
    design: Array | csr_array | None = None
    #: The weight: whether a label has this class.
    given: tuple[Label, int] | None = None

    def times(self, counts: Array) -> RowTerms:
        """With each event counted so many times. An event may have several rows."""
        by_row = counts.ravel().repeat(len(self.base) // counts.size)
        logs = tuple((by_row * count, statistic) for count, statistic in self.logs)
        return replace(self, base=by_row * self.base, logs=logs, exposure=by_row * self.exposure)


@dataclass(frozen=True, eq=False)
class Structure:
    #: Each Gaussian unknown's slice of u.
    gaussians: dict[Node, slice]
    blocks: tuple[ConjugateBlock, ...]
    labels: tuple[Label, ...]
    terms: tuple[RowTerms, ...]
    #: What the log prior and the log likelihood hold apart from the terms and the blocks' a · T.
    prior_constant: float
    likelihood_constant: float
