"""How a Gaussian family with no sparse precision is made of others that have one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from credo.distributions.base import Distribution
from credo.distributions.custom.subclassing import is_foreign
from credo.graph import Node


@dataclass(frozen=True, eq=False)
class Parts:
    """What `parts(self, x)` of a family returns: an expression with the law of x."""

    #: Independent variables, each with a name that can stand before "of x".
    priors: Mapping[Node, Distribution]
    value: Node


def parts_of(dist: Distribution, x: Node) -> Parts | None:
    """A user's subclass may change the density, so it has none."""
    return None if is_foreign(type(dist)) or not hasattr(dist, "parts") else dist.parts(x)
