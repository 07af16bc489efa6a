"""What only some families can do. A family says so by inheriting from one of these.

They are not methods of every `Distribution`, since a user may call an argument `start` or `parts`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from credo.distributions.custom.subclassing import is_foreign
from credo.graph import Array, Node, Shape, Tensor

if TYPE_CHECKING:
    from credo.distributions.base import Distribution
    from credo.distributions.gaussian_form import GaussianForm
    from credo.graph.kalman import Recursion


class TakesLength:
    """The length of an event may come from the variable that is declared with it."""

    def sized(self, shape: Shape) -> Self:
        """This family for a variable of `shape`."""
        raise NotImplementedError


class HasStart:
    """Its mean has no formula, so a search starts elsewhere."""

    def start(self) -> Tensor:
        """A central value: the median, for a scalar."""
        raise NotImplementedError


class HasMarginals:
    """A family of vectors that knows the law of each entry."""

    def marginals(self) -> Distribution:
        raise NotImplementedError


class HasCovariance(HasMarginals):
    def covariance(self) -> Tensor:
        """The covariance matrix of each event."""
        raise NotImplementedError


class PicksEntries:
    """An array of laws whose arguments do not line up with its entries."""

    def pick(self, positions: Array) -> Distribution:
        """The law of the entries at some flat positions."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Parts:
    """An expression with the law of x."""

    #: Independent variables, each with a name that can stand before "of x".
    priors: Mapping[Node, Distribution]
    value: Node


class GaussianStructure:
    """The ways in which the planner can take a Gaussian family apart. Read it by `structure_of`.

    x is a node of a declaration's shape. None says that this way does not apply.
    """

    def gaussian_form(self, x: Node) -> GaussianForm | None:
        """Its sparse precision."""
        return None

    def recursions(self, x: Node) -> list[Recursion] | None:
        """The steps of a linear series: those of any hidden variables, and last that of x."""
        return None

    def parts(self, x: Node) -> Parts | None:
        """If it has no sparse precision, how it is made of others that have one."""
        return None


def structure_of(dist: Distribution) -> GaussianStructure:
    """A user's subclass may change the density, so it inherits none."""
    if isinstance(dist, GaussianStructure) and not is_foreign(type(dist)):
        return dist
    return GaussianStructure()


def has_gaussian_form(dist: Distribution) -> bool:
    """Whether its family has one, at least for some arguments."""
    return type(structure_of(dist)).gaussian_form is not GaussianStructure.gaussian_form
