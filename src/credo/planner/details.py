"""What a rewrite can tell those who build on it, beyond the joint that it leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from credo.distributions import Distribution
from credo.graph import Array, Node
from credo.model import Joint, Unknown


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A few of the unknowns that were removed, whose Gaussian law comes with the density."""

    unknowns: tuple[Node, ...]
    #: Of their flattened entries: the mean, and the Cholesky factor of the precision.
    mean: Node
    lower: Node
    #: Other sources for some of the rewrite's restores, which draw the rest given these unknowns.
    sources: dict[Node, Node]


class Details:
    """A rule that knows more subclasses this. As it stands, it knows nothing."""

    #: Whether the rewrite's density holds a sparse factorisation.
    is_sparse = False
    #: Whether it leaves only a few scales, correlations and coefficients.
    is_mixed_model = False
    leading: Coefficients | None = None
    #: Restored variables from which a forecast can go on, and which cost far less than the rest.
    ends: tuple[Node, ...] = ()

    def from_ends(self, forecast: Joint) -> Joint:
        """A joint that draws the same as `forecast`, but from the `ends` where it can."""
        return forecast

    def is_accurate_at(self, point: Mapping[Node, Array]) -> bool:
        """Whether rounding leaves that density enough digits, at these values of what was kept."""
        return True

    def posterior(self) -> Joint | None:
        """The normalised posterior of what was removed, as a joint of a size free of the rows."""
        return None

    def loses_digits(self) -> bool:
        """Whether `posterior` is less accurate than the rows that it summarises."""
        return False

    def events_used(self) -> Mapping[str, int]:
        """How many events of each outcome were observed, if only the rewrite could count them."""
        return {}


@dataclass(frozen=True, eq=False)
class NewPriors(Details):
    """The unknowns that were removed, each with its posterior in the place of its prior."""

    unknowns: tuple[Unknown, ...]

    def posterior(self) -> Joint:
        return Joint(self.unknowns)


class Substitution(Details):
    """Nothing was integrated out: each restore is an expression in the new unknowns."""


@dataclass(frozen=True, eq=False)
class StudentScale:
    """A common scale, `unknown ** power`, integrated out: it turns normal laws into Student's."""

    unknown: Node
    power: float
    law: Distribution
    nu: Array
    spread: Array


class GaussianDetails(Details, ABC):
    """The law of affine functions of Gaussian unknowns that were integrated out.

    Answers are graphs in the unknowns that were kept. Each is None for any other function.
    """

    scale: StudentScale | None

    @abstractmethod
    def law_of(self, node: Node, noise: Node | None = None) -> Distribution | None:
        """The law of each entry. With `noise`, it is the predictive of `Normal(node, noise)`."""

    @abstractmethod
    def mean_of(self, node: Node) -> Node | None:
        """The mean of the flattened entries."""

    @abstractmethod
    def covariance_of(self, node: Node) -> Node | None:
        """The covariance matrix of the flattened entries."""
