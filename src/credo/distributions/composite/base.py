"""What families that hold other distributions share."""

from typing import Self, TypeVar

import numpy as np

from credo.distributions.arguments import ArgumentMap, components, with_arguments
from credo.distributions.base import Distribution
from credo.distributions.numerical.members import pick
from credo.distributions.supports import Interval
from credo.errors import ModelError
from credo.graph import Array, Node, Numeric, Operand, plain
from credo.graph.ops.elementwise import equal, guard
from credo.graph.ops.reduction import all_over
from credo.graph.ops.views import expand

Family = TypeVar("Family", bound=Distribution)


class Composite(Distribution):
    """A family with distributions among its arguments."""

    #: Whether its parts' last batch axis belongs to one event, as the components of a mixture do.
    _takes_an_axis = False

    def map_arguments(self, change: ArgumentMap) -> Self:
        if not self._takes_an_axis:
            return super().map_arguments(change)
        parts = {k: v for k, v in self.arguments.items() if isinstance(v, Distribution)}
        new = with_arguments(self)
        for name, domain in self.domains.items():
            if name in parts:
                new.arguments[name] = parts[name].map_arguments(lambda n, e: change(n, e + 1))
            elif domain is not None:
                new.arguments[name] = change(self.arguments[name], domain.event_ndim)
        return new

    @property
    def proper(self) -> bool:
        return all(part.proper for part in components(self))

    @property
    def normalised(self) -> bool:
        return all(part.normalised for part in components(self))

    def has_mass_at(self, x: Array) -> Array:
        return super().has_mass_at(x) | np.any([p.has_mass_at(x) for p in components(self)], axis=0)

    def unbounded_nodes(self) -> list[Node]:
        inner = [node for part in components(self) for node in part.unbounded_nodes()]
        return super().unbounded_nodes() + inner

    def _where_valid(self, value: Operand) -> Node:
        """One invalid part spoils the whole, even if another part could explain the value."""
        node = super()._where_valid(value)
        for part in components(self):
            if (marks := part._where_valid(0.0)).varies:
                valid = equal(marks, 0.0)
                node = guard(node, all_over(valid, -1) if self._takes_an_axis else valid)
        return node

    def _require_distribution(self, dist: object, scalar: bool = True) -> Distribution:
        if not isinstance(dist, Distribution):
            raise ModelError(
                f"{self.family} needs a distribution, such as cr.Normal(0, 1), not {dist!r}."
            )
        if scalar and (dist.event_shape or not isinstance(dist.support, Interval)):
            raise ModelError(f"{self.family} needs a family of scalars, not {dist.family}.")
        return dist


def with_batch_axis(dist: Distribution) -> Distribution:
    """`dist`, with at least one batch axis in every argument."""
    return dist.map_arguments(lambda node, event: expand(node, 0) if node.ndim == event else node)


def only(dist: Family, chosen: Array) -> Family:
    """The members of a numeric batch that a mask marks, along one axis."""
    return pick(dist, chosen.shape, np.flatnonzero(chosen))


def over_the_batch(dist: Distribution, q: Numeric) -> Array:
    return np.broadcast_to(q, np.broadcast_shapes(np.shape(q), plain(dist.batch_shape)))
