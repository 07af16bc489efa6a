"""A model's named dimensions, and the shapes that they give to its declarations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import SupportsIndex

from credo.columns.index import is_sorted
from credo.columns.labels import denoted
from credo.distributions import Distribution
from credo.distributions.abilities import TakesLength
from credo.distributions.spatial.base import SpatialField
from credo.errors import DataError, ModelError
from credo.graph import Array, Axis, Node, Shape, data, plain
from credo.graph.node import as_shape
from credo.model import checks, labelling
from credo.model.joint import Dims, Labels, variable_for

ShapeLike = SupportsIndex | Sequence[SupportsIndex]
DimNames = str | Sequence[str | None] | None


class Dimensions:
    """Each has a length from when it is first used. Those in `coords` have labels too."""

    def __init__(self, coords: Mapping[str, object] | None) -> None:
        if coords is not None and not isinstance(coords, Mapping):
            raise ModelError(f"coords must be a dict of labels by dimension, not {coords!r}.")
        self.coords: dict[str, Labels] = {}
        self._axes: dict[str, Axis] = {}
        #: Those that took their labels from an index.
        self._from_data: frozenset[str] = frozenset()
        for name, labels in (coords or {}).items():
            self.label(name, labels)

    def __copy__(self) -> Dimensions:
        twin = Dimensions(None)
        twin.coords, twin._axes = dict(self.coords), dict(self._axes)
        twin._from_data = self._from_data
        return twin

    def label(self, name: str, labels: object) -> None:
        if not isinstance(name, str):
            raise ModelError(f"The name of a dimension must be text, not {name!r}.")
        checked = labelling.checked_labels(name, labels)
        if name in self._axes and checked != self.coords.get(name):
            raise ModelError(f"The dimension {name!r} is declared twice.")
        self.coords[name] = checked
        self._axes.setdefault(name, Axis(len(checked), name))

    def note_levels(self, name: str, levels: Labels) -> None:
        """Those of an index."""
        if name not in self._axes:
            self._from_data |= {name}
        self.coords[name] = levels
        self.note((name,), (len(levels),))

    def labels(self, name: str) -> Labels | None:
        """Its labels, or else its positions. None if it has not been used yet."""
        return self.coords.get(name, range(self._axes[name])) if name in self._axes else None

    def note(self, dims: Dims, shape: Shape) -> None:
        for dim, length in zip(dims, shape, strict=True):
            if dim is not None:
                self._axes.setdefault(dim, Axis(length, dim))

    def sized(
        self, name: str, dist: Distribution, shape: ShapeLike | None, dims: DimNames
    ) -> Distribution:
        """Some families, such as `Ordered`, take the length of an event from their variable."""
        if not isinstance(dist, TakesLength):
            return dist
        self.require_order(name, dist, as_dims(dims)[-1:])
        if shape is None:
            return dist.sized(self._shape_of_dims(name, as_dims(dims), dist.shape))
        return dist.sized(as_shape(shape, f"shape= of {name!r}"))

    def _has_no_order(self, name: str) -> bool:
        """Whether its labels were sorted for want of a declared order, and do not count rows."""
        if name not in self._from_data:
            return False
        numbers = list(map(denoted, levels := self.coords[name]))
        counts = any(numbers == list(range(at, at + len(levels))) for at in (0, 1))
        return not counts and is_sorted(levels)

    def require_order(self, name: str, dist: Distribution, dims: Dims) -> None:
        """A map's labels must be those of its dimension, or of any that has the same set."""
        if not isinstance(dist, SpatialField):
            return
        own = list(map(str, dist.event_labels))
        for dim in (x for x in dims if x and not own and self._has_no_order(x)):
            raise DataError(
                f"The matrix of {name!r} has no labels, so its rows could be in any order, while "
                f"those of {dim!r} were only sorted.\n  Declare the areas in the order of the "
                f"matrix, as cr.Model({{{dim!r}: areas}})."
            )
        for dim, known in self.coords.items():
            theirs = list(map(str, known)) if len(known) == len(own) else []
            is_own = dim in dims and known != range(len(own)) and not set(own).isdisjoint(theirs)
            same = set(own) == set(theirs)
            if own != theirs and (is_own or (same and (dim in dims or not any(dims)))):
                at = next(at for at, label in enumerate(own) if label != theirs[at])
                raise DataError(
                    f"Row {at} of the matrix of {name!r} is {own[at]!r}, where {dim!r} has "
                    f"{theirs[at]!r}, and they are matched by position.\n  Use W.loc[areas, areas] "
                    f"with areas = list(m.coords[{dim!r}])."
                )

    def data_leaf(self, name: str, array: Array, dims: DimNames) -> tuple[Node, Dims]:
        shape, names = self.named(name, array.shape, dims)
        if shape and names[0] is None:
            shape = (Axis(shape[0], f"rows of {name}"), *shape[1:])
        return data(name, array, shape), names

    def named(self, name: str, shape: Shape, dims: DimNames) -> tuple[Shape, Dims]:
        """`shape` with named axes, which must have the lengths that they have elsewhere."""
        names = as_dims(dims)
        if len(names) > len(shape):
            raise DataError(f"{name!r} has shape {plain(shape)}, which does not fit dims {names}.")
        names = (*names, *[None] * (len(shape) - len(names)))
        known: dict[str, int] = dict(self._axes)
        for dim, length in zip(names, shape, strict=True):
            if dim is not None and known.setdefault(dim, length) != length:
                raise DataError(
                    f"{name!r} has length {length} along {dim!r}, which has {known[dim]}."
                )
        pairs = zip(names, shape, strict=True)
        return tuple(n if dim is None else Axis(n, dim) for dim, n in pairs), names

    def variable(
        self, name: str, dist: Distribution, shape: ShapeLike | None, dims: DimNames
    ) -> tuple[Node, Dims, Distribution]:
        """A variable, its dimensions and its distribution.

        Its shape is from `shape`, else `dims`, else `dist`. Axes of an event may be left out.
        """
        dist = self.sized(name, dist, shape, dims)
        names, event = as_dims(dims), dist.event_shape
        if shape is not None:
            full = as_shape(shape, f"shape= of {name!r}")
        elif names:
            full = self._shape_of_dims(name, names, dist.shape)
        else:
            return variable_for(name, dist.shape, dist), self.inherited(dist.shape), dist
        if event and (
            len(full) < len(event) or full[-len(event) :] != event or len(full) < len(dist.shape)
        ):
            full = (*full, *event)
        checks.check_shape(name, full, dist)
        full, names = self.named(name, full, dims)
        return variable_for(name, full, dist), names, dist

    def _shape_of_dims(self, name: str, names: Dims, fallback: Shape) -> Shape:
        lengths = []
        for at, dim in enumerate(names):
            if dim not in self._axes and len(fallback) != len(names):
                raise ModelError(
                    f"{name!r} uses the dimension {dim!r}, whose length is not known.\n"
                    "  Give it in Model(coords=...), declare its m.index first, or pass shape=."
                )
            lengths.append(self._axes[dim] if dim in self._axes else fallback[at])
        return tuple(lengths)

    def inherited(self, shape: Shape) -> Dims:
        return tuple(
            n.name if isinstance(n, Axis) and n.name in self._axes else None for n in shape
        )


def as_dims(dims: DimNames) -> Dims:
    names = () if dims is None else tuple(dims) if isinstance(dims, tuple | list) else (dims,)
    if not all(name is None or isinstance(name, str) for name in names):
        raise ModelError(f"dims= takes names of dimensions, not {dims!r}. For lengths, use shape=.")
    return names
