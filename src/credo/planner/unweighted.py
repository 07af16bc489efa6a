"""Drop a prior's density but keep its support, as maximum likelihood does."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from credo.distributions import Distribution
from credo.distributions.traits import Traits
from credo.graph import Shape
from credo.model import Joint
from credo.planner.usage import uses


class Unweighted(Distribution):
    """A constant density on the support of `dist`."""

    dist: Distribution
    proper = False
    traits = Traits(flat=True)

    @property
    def support(self) -> Any:
        return (self.dist.symbolic if self._in_formula else self.dist).support

    @property
    def event_shape(self) -> Shape:
        return self.dist.event_shape

    @property
    def batch_shape(self) -> Shape:
        return self.dist.batch_shape

    def log_density(self, x: Any) -> Any:
        return 0.0


def without_priors(joint: Joint, names: Collection[str]) -> Joint:
    """The joint without the priors of `names`, nor the prior factors that involve only them."""
    chosen = {unknown.node: unknown for unknown in joint.unknowns if unknown.name in names}
    own = (f for f in joint.factors if f.role == "prior" and chosen.keys() >= uses(f))
    flat = joint.replacing({u: replace(u, prior=Unweighted(u.prior)) for u in chosen.values()})
    return flat.without(own)
