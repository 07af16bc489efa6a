"""Exchangeable components: find the relabellings that leave a density as it is, and undo them.

A relabelling permutes some axes of some unknowns at once. In free coordinates that is an orthogonal
map, and one of the K! copies of the posterior is the region where a chosen key increases.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions.supports import Interval, Simplex
from credo.distributions.supports.vectors import from_zero_sum, onto_zero_sum
from credo.engines.search.shapes import Peak
from credo.engines.variational.density import Density, Estimator
from credo.graph import Array, Node, evaluate_batch
from credo.planner import Coordinates
from credo.planner.ruggedness import is_unbounded, mixes_by_row

if TYPE_CHECKING:
    from credo.planner.coordinates import Joint, Unknown

#: The axes of one unknown that run over the components. `_FLIP` takes p to 1 - p, for two of them.
Move = tuple[int, ...]
_FLIP = (-1,)
_MOST_COMPONENTS, _MOST_TRIALS, _MOST_IMAGES = 50, 4096, 24
#: A key whose entries are this many standard deviations apart tells the components apart.
_APART = 5.0
#: Beyond this log density, the tolerance of a comparison exceeds 1.
_SWAMPED = 1e10


@dataclass(frozen=True, eq=False)
class Symmetry:
    coordinates: Coordinates
    components: int
    #: One for each unknown.
    moves: tuple[Move, ...]

    def permuted(self, points: Array, orders: Array) -> Array:
        """Each row of `points`, with its components in the order that its row of `orders` gives."""
        parts = zip(self._parts(points), self.moves, strict=True)
        return np.hstack([_permuted(*part, move, orders) for part, move in parts])

    def is_of_components(self, points: Array, written: Joint) -> bool:
        """Whether each row sums over what it permutes, as over a mixture's parts or over waves.

        Entries that belong to rows with equal data can be exchanged too, but are no mere labels.
        """
        joint, cycle = self.coordinates.joint, np.roll(np.arange(self.components), 1)
        if (by_row := mixes_by_row(joint)) or written.factors:
            return by_row
        pair = np.vstack([points[:1], self.permuted(points[:1], cycle[None])])
        terms = evaluate_batch(joint.likelihood_terms(), self.coordinates.constrain(pair), 2)
        return all(np.allclose(one, other, rtol=1e-8, atol=1e-8) for one, other in terms)

    def _parts(self, points: Array) -> Iterator[tuple[Unknown, Array]]:
        free = self.coordinates.split(points).values()
        return zip(self.coordinates.joint.unknowns, free, strict=True)

    def keys(self, points: Array) -> Iterator[tuple[Unknown, Array]]:
        """By unknown, (point, component, key) numbers that move with their component."""
        for (unknown, free), move in zip(self._parts(points), self.moves, strict=True):
            if move == _FLIP:
                yield unknown, np.stack([free, -free], 1).reshape(len(points), 2, -1)
            elif move:
                x = _lifted(unknown, free)
                x = np.moveaxis(x, [1 + axis for axis in move], range(1, 1 + len(move)))
                for _ in move[1:]:  # Of a transition matrix, the diagonal.
                    x = np.moveaxis(np.diagonal(x, 0, 1, 2), -1, 1)
                yield unknown, x.reshape(len(points), self.components, -1)


@dataclass(frozen=True, eq=False)
class Labelling:
    """The one copy of a posterior in which `key @ x` increases."""

    symmetry: Symmetry
    key: Array
    description: str

    @property
    def walls(self) -> Array:
        """A point x has this labelling if all of `walls @ x` are positive."""
        return np.diff(self.key, axis=0)

    @property
    def log_copies(self) -> float:
        return math.lgamma(self.symmetry.components + 1)

    def fold(self, points: Array, vectors: Array | None = None) -> Array:
        """Each of `points` in this labelling, or else each of the `vectors` at those points."""
        orders = np.argsort(points @ self.key.T, axis=1)
        return self.symmetry.permuted(points if vectors is None else vectors, orders)

    def images(self, mode: Peak) -> list[Peak]:
        """A mode, and those of its relabellings that reach into this one.

        Where two components nearly tie in the key, part of the mass has them the other way round.
        """
        assert mode.factor is not None
        found = {tuple(range(self.symmetry.components)): mode}
        for order in (waiting := [*found]):
            x, factor = found[order].x, found[order].factor
            assert factor is not None
            near = np.abs(self.walls @ x) < _APART * np.linalg.norm(self.walls @ factor, axis=1)
            for at in np.flatnonzero(near):
                new = (*order[:at], order[at + 1], order[at], *order[at + 2 :])
                if new not in found and len(found) < _MOST_IMAGES:
                    rows = np.vstack([mode.x, mode.factor.T])
                    rows = self.symmetry.permuted(rows, np.tile(new, (len(rows), 1)))
                    found[new] = replace(mode, x=rows[0], factor=rows[1:].T)
                    waiting.append(new)
        return [*found.values()]

    def share_inside(self, mode: Peak) -> float:
        """Roughly, how much of a mode has this labelling."""
        assert mode.factor is not None
        gaps = self.walls @ mode.x / np.linalg.norm(self.walls @ mode.factor, axis=1)
        return math.prod(math.erfc(-gap / math.sqrt(2)) / 2 for gap in gaps)

    def relabelled(self, values: dict[Node, Array]) -> dict[Node, Array]:
        """The same for rows of the unknowns' values."""
        coordinates, count = self.symmetry.coordinates, len(next(iter(values.values())))
        inverses = [coordinates.inverse(u) for u in coordinates.joint.unknowns]
        parts = evaluate_batch(inverses, values, count)
        free = np.hstack([part.reshape(count, -1) for part in parts])
        return coordinates.constrain(self.fold(np.nan_to_num(free, posinf=700, neginf=-700)))


def symmetries(
    coordinates: Coordinates, log_density: Callable[[Array], Array], points: Array
) -> Iterator[Symmetry]:
    """Those that hold at pairs of generic `points`, the fewest axes first."""
    unknowns = coordinates.joint.unknowns
    lengths = {int(n) for u in unknowns for n in u.shape if 1 < n <= _MOST_COMPONENTS}
    if not lengths:
        return
    # Where one huge term swamps the others, as in a funnel's neck, anything would seem to hold.
    level = log_density(points).reshape(-1, 2)
    if not (telling := (np.abs(level) < _SWAMPED).all(axis=1)).any():
        return
    points, level = points[np.repeat(telling, 2)], level[telling].ravel()
    for count in sorted(lengths):
        options = [_moves(unknown, count) for unknown in unknowns]
        trials = list(itertools.islice(itertools.product(*options), 1, _MOST_TRIALS))
        if not trials:  # No unknown with such an axis can be permuted along it.
            continue
        # A swap and a cycle generate every permutation.
        orders = np.array([[1, 0, *range(2, count)], np.roll(np.arange(count), 1)])
        orders = np.tile(orders, (len(points) // 2, 1))
        parts = zip(unknowns, coordinates.split(points).values(), options, strict=True)
        moved = [{move: _permuted(u, x, move, orders) for move in own} for u, x, own in parts]
        tried = [np.hstack([*map(operator.getitem, moved, trial)]) for trial in trials]
        gaps = np.abs(log_density(np.vstack(tried)).reshape(-1, len(points)) - level)
        holding = itertools.compress(trials, (gaps < 1e-10 * (1 + np.abs(level))).all(axis=1))
        for moves in sorted(holding, key=lambda moves: sum(map(len, moves))):
            yield Symmetry(coordinates, count, moves)


def labelling_at(symmetry: Symmetry, x: Array, factor: Array) -> Labelling | None:
    """Order by a key that separates the components of the mode at `x`, and by a location if any.

    None if nothing tells them apart, so that the mode is its own relabelling.
    """
    directions = np.diag(factor) if factor.ndim == 1 else factor.T
    best, widest = None, 0.0
    for (unknown, found), (_, basis) in zip(
        symmetry.keys(np.vstack([x, directions])), symmetry.keys(np.eye(len(x))), strict=True
    ):
        ordered = np.take_along_axis(found, np.argsort(found[:1], axis=1), axis=1)
        gaps = np.diff(ordered, axis=1)
        apart = gaps[0] / np.linalg.norm(gaps[1:], axis=0)
        at = int(apart.min(axis=0).argmax())
        least, widest = apart[:, at].min(), max(widest, apart.max())
        merit = least * (_APART if is_unbounded(unknown.support) else 1)
        if best is None or merit > best[0]:
            best = merit, unknown, basis[:, :, at].T, found.shape[2] > 1
    if best is None or not widest > 1:
        return None
    _, unknown, key, one_of_many = best
    order = "one entry of " * one_of_many + repr(unknown.name)
    description = (
        f"The {symmetry.components} components are exchangeable, so the draws have one labelling: "
        f"they are ordered by {order}. The evidence counts every labelling."
    )
    return Labelling(symmetry, np.ascontiguousarray(key), description)


def of_one_labelling(coordinates: Coordinates, density: Density, draws: Array) -> Estimator:
    """The density that `draws` follow, with the integral of `density`.

    Draws that all have one labelling follow K! times the density there, and zero elsewhere.
    """
    found = symmetries(coordinates, density.values, draws[[0, -1]])
    labelling = next(filter(None, (_labelling_of(each, draws) for each in found)), None)
    if labelling is None:
        return density.on_all_rows

    def restricted(points: Array) -> tuple[Array, Array]:
        values, gradients = density.on_all_rows(points)
        inside = (points @ labelling.walls.T >= 0).all(axis=1)
        return np.where(inside, values + labelling.log_copies, -np.inf), gradients

    return restricted


def _labelling_of(symmetry: Symmetry, points: Array) -> Labelling | None:
    """The labelling that all these draws have, if they have one."""
    for (_, found), (_, basis) in zip(
        symmetry.keys(points), symmetry.keys(np.eye(points.shape[1])), strict=True
    ):
        orders = np.argsort(found, axis=1)
        for at in np.flatnonzero((orders == orders[0]).all(axis=(0, 1))):
            return Labelling(symmetry, basis[:, orders[0, :, at], at].T, "")
    return None


def _moves(unknown: Unknown, count: int) -> list[Move]:
    support, free = unknown.support, unknown.support.free_shape(unknown.shape)
    shape = unknown.shape if isinstance(support, Simplex) else free
    axes = [axis for axis, length in enumerate(shape) if length == count]
    moves = [c for n in range(len(axes) + 1) for c in itertools.combinations(axes, n)]
    bounded = isinstance(support, Interval) and all(e is not None for e in support.finite_ends())
    return moves + [_FLIP] * (count == 2 and bounded)


def _lifted(unknown: Unknown, free: Array) -> Array:
    """Coordinates with an entry for each of the unknown's own."""
    return np.asarray(onto_zero_sum(free)) if isinstance(unknown.support, Simplex) else free


def _permuted(unknown: Unknown, free: Array, move: Move, orders: Array) -> Array:
    count = len(free)
    if move == _FLIP:
        return free.reshape(count, -1) * (1 - 2 * orders[:, :1])
    if not move:
        return free.reshape(count, -1)
    x = _lifted(unknown, free)
    for axis in move:
        index = orders.reshape(count, *[1] * axis, -1, *[1] * (x.ndim - axis - 2))
        x = np.take_along_axis(x, index, axis + 1)
    lowered = from_zero_sum(x) if isinstance(unknown.support, Simplex) else x
    return np.asarray(lowered).reshape(count, -1)
