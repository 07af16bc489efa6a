"""Centre each effect as far as the data determine it.

If the data give an effect v = s e the precision I and the natural mean h, then given its scale s
it is about normal, and e = s h / (1 + I s^2) + w / sqrt(1 + I s^2) makes w about standard whatever
s is. I = 0 is the non-centred form, and a large I the centred one. The map is exact for any I >= 0
and h; a Gaussian fit to the density only chooses good ones.

The means are linear in what comes earlier, in this order. Factors with few levels come first, along
the eigenvectors of their precision, because the data cannot tell their average from an intercept.
The other coefficients are sheared to follow them. Large factors come last, group by group.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from credo.compiler import Kernel, compile_density
from credo.graph import (
    Array,
    Expr,
    Node,
    data,
    evaluate_batch,
    substitute,
    to_node,
    total,
    variables,
)
from credo.planner import Coordinates
from credo.planner.effects import Effect

_FEW_LEVELS, _MOST_DENSE = 24, 120
_STEP = 1e-4  # Of a standard deviation, for differences of the gradient.


@dataclass
class _Block:
    """Some free variables, flattened, and the constants of their map."""

    name: str
    leaves: list[Node]
    at: Array  # Their positions in the flat vector.
    scale: Node | None
    earlier: int  # How many of the dense coordinates their mean follows.
    rotates: bool = False
    dense: bool = False  # Whether later blocks follow this one.
    constants: dict[str, Array] = field(default_factory=dict)
    #: The share of each group's precision that comes from the data.
    centred: Array = 0.0

    def reset(self) -> None:
        size = len(self.at)
        fresh = {
            "precision": np.zeros(size),
            "mean": np.zeros(size),
            "slopes": np.zeros((self.earlier, size)),
        }
        for name, value in (fresh | ({"basis": np.eye(size)} if self.rotates else {})).items():
            self.constants.setdefault(name, value)[...] = value


class Centring:
    """Tunable coordinates for a joint. Like `Coordinates`, it offers `free` and `constrain`."""

    def __init__(self, coordinates: Coordinates, effects: Sequence[Effect]) -> None:
        self.coordinates = coordinates
        self.blocks = _blocks(coordinates, effects) if effects else []
        self._leaves = {
            id(a): data("centring", a) for b in self.blocks for a in b.constants.values()
        }

    def compile(self) -> Kernel:
        """The density of the tuned coordinates, which follows every later `retune`."""
        flats = [np.concatenate([Expr(leaf).reshape(-1) for leaf in b.leaves]) for b in self.blocks]
        scales = [b.scale and Expr(b.scale).reshape(-1) for b in self.blocks]
        mapped, jacobians = self._map(
            flats, scales, lambda a: Expr(self._leaves[id(a)]), forward=True
        )
        values = {}
        for block, flat in zip(self.blocks, mapped, strict=True):
            ends = np.cumsum([0, *(leaf.size for leaf in block.leaves)])
            for leaf, start, stop in zip(block.leaves, ends, ends[1:], strict=False):
                part = flat if len(block.leaves) == 1 else flat[start:stop]
                values[leaf] = part.reshape(leaf.shape).node
        terms = [*substitute(self.coordinates.terms(), values), *map(to_node, jacobians)]
        self.kernel = compile_density(self.coordinates.free, total(terms))
        return self.kernel

    def constrain(self, points: Array) -> dict[Node, Array]:
        return self.coordinates.constrain(self._move(points, forward=True))

    def describe(self) -> list[str]:
        return [
            f"{block.name!r} is {np.min(block.centred):.0%} to {np.max(block.centred):.0%} "
            "centred, by how much the data say about each group."
            for block in self.blocks
            if block.scale is not None
        ]

    def _map(
        self, flats: list[Any], scales: list[Any], read: Callable[[Array], Any], forward: bool
    ) -> tuple[list[Any], list[Any]]:
        """From w to e, or back, with the log Jacobian's terms. It takes arrays or expressions."""
        mapped, jacobians = [], []
        dense: list[Any] = []
        for block, x, scale in zip(self.blocks, flats, scales, strict=True):
            k = {name: read(array) for name, array in block.constants.items()}
            mean = k["mean"]
            if block.earlier:
                mean = mean + np.concatenate(dense, -1) @ k["slopes"]
            if scale is None:
                y = x + mean if forward else x - mean
                dense.append(y if forward else x)
                mapped.append(y)
                continue
            shrink = 1 / np.sqrt(1 + k["precision"] * scale**2)
            if forward:
                y = shrink * (x + shrink * scale * mean)
                y = y @ k["basis"] if block.rotates else y
            else:
                y = (x @ k["basis"].T if block.rotates else x) / shrink - shrink * scale * mean
            if block.dense:
                dense.append(scale * (y if forward else x))
            mapped.append(y)
            jacobians.append(np.log(shrink))
        return mapped, jacobians

    def _scales(self, points: Array) -> list[Array | None]:
        nodes = [block.scale for block in self.blocks if block.scale is not None]
        found = iter(evaluate_batch(nodes, self.coordinates.split(points), len(points)))
        return [block.scale and next(found).reshape(len(points), -1) for block in self.blocks]

    def _move(self, points: Array, forward: bool, scales: list[Any] | None = None) -> Array:
        if not self.blocks:
            return points
        flats = [points[:, block.at] for block in self.blocks]
        moved = points.copy()
        with np.errstate(all="ignore"):
            mapped, _ = self._map(flats, scales or self._scales(points), lambda a: a, forward)
        for block, flat in zip(self.blocks, mapped, strict=True):
            moved[:, block.at] = flat
        return moved

    def retune(self, draws: Array) -> Array | None:
        """Fit the constants to (chain, draw, coordinate) draws, and return those in the new map."""
        if not self.blocks:
            return None
        points = draws.reshape(-1, draws.shape[-1])
        scales = self._scales(points)
        plain = self._move(points, True, scales)
        # Expand about the mean of the effects as the data see them: scale times e.
        centre, spread, typical = plain.mean(axis=0), plain.std(axis=0), np.ones(plain.shape[1])
        for block, scale, middle in zip(
            self.blocks, scales, self._scales(centre[None]), strict=True
        ):
            if middle is not None:
                effects = scale * plain[:, block.at] / middle
                centre[block.at], spread[block.at] = (
                    effects.mean(axis=0),
                    np.fmin(effects.std(axis=0), 1),
                )
                typical[block.at] = middle[0]
        before = [{name: array.copy() for name, array in b.constants.items()} for b in self.blocks]
        self._reset()
        with np.errstate(all="ignore"):
            try:
                _fit(self.blocks, _Expansion(self.kernel, centre, spread, typical))
                moved = self._move(plain, False, scales)
            except np.linalg.LinAlgError:
                moved = np.array(np.nan)
        if not np.isfinite(moved).all():
            for block, constants in zip(self.blocks, before, strict=True):
                for name, array in constants.items():
                    block.constants[name][...] = array
            moved = points
        self._publish()
        return moved.reshape(draws.shape)

    def _reset(self) -> None:
        for block in self.blocks:
            block.reset()
        self._publish()

    def _publish(self) -> None:
        self.kernel.rebind({leaf: leaf.attrs["value"] for leaf in self._leaves.values()})


def _blocks(coordinates: Coordinates, effects: Sequence[Effect]) -> list[_Block]:
    free = dict(zip((u.node for u in coordinates.joint.unknowns), coordinates.free, strict=True))
    at = {
        leaf: array.ravel()
        for leaf, array in coordinates.split(np.arange(coordinates.size)).items()
    }
    scales = substitute([effect.scale for effect in effects], coordinates.values)
    few: list[_Block] = []
    many: list[_Block] = []
    earlier = 0
    for effect, scale in sorted(
        zip(effects, scales, strict=True), key=lambda pair: pair[0].unknown.node.size
    ):
        leaf = free[effect.unknown.node]
        rotates = scale.size == 1
        if scale.size > 1:
            scale = to_node(np.broadcast_to(Expr(scale), leaf.shape))
        if leaf.size <= _FEW_LEVELS and earlier + leaf.size <= _MOST_DENSE // 2:
            few.append(
                _Block(
                    effect.unknown.name,
                    [leaf],
                    at[leaf],
                    scale,
                    earlier,
                    rotates and leaf.size > 1,
                    dense=True,
                )
            )
            earlier += leaf.size
        else:
            many.append(_Block(effect.unknown.name, [leaf], at[leaf], scale, 0))
    taken = {*variables(scales), *(free[effect.unknown.node] for effect in effects)}
    others = sorted(
        (leaf for leaf in coordinates.free if leaf not in taken and leaf.size),
        key=lambda leaf: leaf.size,
    )
    fits = earlier + np.cumsum([leaf.size for leaf in others]) <= _MOST_DENSE
    if others := others[: int(fits.sum())]:
        few.append(
            _Block(
                "", others, np.concatenate([at[leaf] for leaf in others]), None, earlier, dense=True
            )
        )
    for block in many:
        block.earlier = sum(len(each.at) for each in few)
    for block in few + many:
        block.reset()
    return few + many


class _Expansion:
    """The gradient and curvature of the plain density at a point, with effects in units of v."""

    def __init__(self, kernel: Kernel, point: Array, spread: Array, units: Array) -> None:
        self._call, self._point, self.units = kernel.workspace(), point, units
        self._steps = _STEP * np.where(spread > 0, spread, 1e-3)
        self.centre = point * units
        self.gradient = self._gradient(point)

    def _gradient(self, point: Array) -> Array:
        out = np.empty(len(point))
        self._call(point, out)
        return out / self.units

    def curvature(self, at: Any, signs: Any = 1.0) -> tuple[Array, Array]:
        """Minus the change in the gradient when the coordinates `at` move, and how far they did."""
        point = self._point.copy()
        point[at] += signs * self._steps[at]
        return self.gradient - self._gradient(point), ((point - self._point) * self.units)[at]


def _fit(blocks: list[_Block], near: _Expansion) -> None:
    """Set each block's constants from its Gaussian, with the later blocks integrated out."""
    dense = np.concatenate([np.zeros(0, int), *(block.at for block in blocks if block.dense)])
    columns = np.array([np.divide(*near.curvature(at)) for at in dense]).reshape(
        len(dense), len(near.centre)
    )
    precision, pull = (columns[:, dense] + columns[:, dense].T) / 2, near.gradient[dense]
    for block in reversed(blocks):
        n, prior = block.earlier, near.units[block.at] ** -2.0
        if block.dense:
            own, cross, gradient = precision[n:, n:], precision[:n, n:], pull[n:]
        else:
            own, cross, gradient = (
                _diagonal(near, block.at, prior),
                columns[:, block.at],
                near.gradient[block.at],
            )
        centre, k = near.centre[block.at], block.constants
        if block.scale is None:
            size = np.abs(np.diag(own)) ** -0.5
            values, vectors = np.linalg.eigh(own * size * size[:, None])
            basis, total_precision = vectors.T * size, np.maximum(np.abs(values), 1e-8)
            cross, gradient = cross @ basis.T, basis @ gradient
            k["slopes"][...] = -(cross / total_precision) @ basis
        else:
            if block.rotates:
                own, vectors = np.linalg.eigh(own)
                k["basis"][...] = vectors.T
                cross, gradient, centre = cross @ vectors, gradient @ vectors, centre @ vectors
            elif block.dense:
                own = np.diag(own)
            k["precision"][...] = np.maximum(own - prior, 0)
            total_precision = k["precision"] + prior
            # Where the fit is not concave, it says nothing about the mean either.
            informed = own > prior
            k["slopes"][...] = -cross * informed
            k["mean"][...] = (
                gradient + total_precision * centre + near.centre[dense[:n]] @ cross
            ) * informed
            block.centred = k["precision"] / total_precision
        # Two large factors would each take away the same information, so only the largest does.
        if block.dense or block is blocks[-1]:
            precision = precision[:n, :n] - (cross / total_precision) @ cross.T
            pull = pull[:n] - cross @ (gradient / total_precision)


def _diagonal(near: _Expansion, at: Array, prior: Array) -> Array:
    """The curvature of each group, from moving all at once. That needs them not to interact."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, len(at)))
    first, second = (change[at] / moved for change, moved in (near.curvature(at, s) for s in signs))
    mean = (first + second) / 2
    return mean if np.median(np.abs(first - second) / np.abs(mean)) < 0.5 else prior
