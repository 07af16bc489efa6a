"""A chain of block maps, in which the mean of each is linear in those before it.

Factors with few levels come first, because the data cannot tell their average from an intercept.
The other coefficients follow them. Large factors come last, group by group.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credo.engines.centring.blocks import Block, Correlated, Scaled
from credo.engines.centring.expansion import Expansion
from credo.engines.kernels import AnyKernel, density_kernel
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

_FEW_LEVELS, _MOST_DENSE_EFFECTS, _MOST_DENSE = 24, 80, 140


class Centring:
    """Tunable coordinates for a joint. With no effects, they are the plain ones."""

    def __init__(self, coordinates: Coordinates, effects: Sequence[Effect]) -> None:
        self.coordinates = coordinates
        self.blocks = _blocks(coordinates, effects) if effects else []
        self._leaves = {
            id(a): data("centring", a) for b in self.blocks for a in b.constants.values()
        }

    def compile(self) -> AnyKernel:
        """The density of the tuned coordinates, which follows every later `retune`."""
        flats = [np.concatenate([Expr(leaf).reshape(-1) for leaf in b.leaves]) for b in self.blocks]
        scales = [b.scale and Expr(b.scale).reshape(-1) for b in self.blocks]
        mapped, jacobians = self._map(flats, scales, lambda a: Expr(self._leaves[id(a)]), True)
        values = {}
        for block, flat in zip(self.blocks, mapped, strict=True):
            ends = np.cumsum([0, *(leaf.size for leaf in block.leaves)])
            for leaf, start, stop in zip(block.leaves, ends, ends[1:], strict=False):
                part = flat if len(block.leaves) == 1 else flat[start:stop]
                values[leaf] = part.reshape(leaf.shape).node
        terms = self.coordinates.terms()
        terms = [*(substitute(terms, values) if values else terms), *map(to_node, jacobians)]
        self.log_density = total(terms)
        self.kernel = density_kernel(self.coordinates.free, self.log_density)
        return self.kernel

    def constrain(self, points: Array) -> dict[Node, Array]:
        """The unknowns at each row of `points`."""
        plain = self._move(points, self._scales(points), True) if self.blocks else points
        return self.coordinates.constrain(plain)

    def describe(self) -> list[str]:
        return [
            f"{block.name!r} is {np.min(block.centred):.0%} to {np.max(block.centred):.0%} "
            "centred, by how much the data say about each group."
            for block in self.blocks
            if np.any(block.centred)
        ]

    def retune(self, draws: Array) -> Array | None:
        """Fit the constants to (chain, draw, coordinate) draws, and return those in the new map."""
        if not self.blocks:
            return None
        points = draws.reshape(-1, draws.shape[-1])
        before = [{name: array.copy() for name, array in b.constants.items()} for b in self.blocks]
        with np.errstate(all="ignore"):
            try:
                moved = self._fit(points)
            except np.linalg.LinAlgError:
                moved = np.array(np.nan)
        if failed := not np.isfinite(moved).all():
            for block, constants in zip(self.blocks, before, strict=True):
                block.set(**constants)
        self._publish()
        return None if failed else moved.reshape(draws.shape)

    def _fit(self, points: Array) -> Array:
        scales = self._scales(points)
        plain = self._move(points, scales, True)
        # Expand about the mean of the effects as the data see them, at the typical scales.
        centre, spread = plain.mean(axis=0), plain.std(axis=0)
        for block, scale, typical in zip(
            self.blocks, scales, self._scales(centre[None]), strict=True
        ):
            block.reset()
            if typical is not None:
                block.relate(typical[0])
                effects = block.effect(plain[:, block.at], scale, block.constants)
                centre[block.at], spread[block.at] = effects.mean(0), np.fmin(effects.std(0), 1)
        self._publish()
        Expansion(self.kernel, centre, spread).fit(self.blocks)
        return self._move(plain, scales, False)

    def _publish(self) -> None:
        self.kernel.rebind({leaf: leaf.attrs["value"] for leaf in self._leaves.values()})

    def _scales(self, points: Array) -> list[Array | None]:
        nodes = [block.scale for block in self.blocks if block.scale is not None]
        found = iter(evaluate_batch(nodes, self.coordinates.split(points), len(points)))
        return [block.scale and next(found).reshape(len(points), -1) for block in self.blocks]

    def _move(self, points: Array, scales: list[Any], forward: bool) -> Array:
        flats, moved = [points[:, block.at] for block in self.blocks], points.copy()
        with np.errstate(all="ignore"):
            mapped, _ = self._map(flats, scales, lambda array: array, forward)
        for block, flat in zip(self.blocks, mapped, strict=True):
            moved[:, block.at] = flat
        return moved

    def _map(
        self, flats: list[Any], scales: list[Any], read: Callable[[Array], Any], forward: bool
    ) -> tuple[list[Any], list[Any]]:
        """From w to e with the log Jacobian's terms, or back. It takes arrays or expressions."""
        mapped, jacobians = [], []
        dense: list[Any] = []
        for block, x, scale in zip(self.blocks, flats, scales, strict=True):
            k = {name: read(array) for name, array in block.constants.items()}
            shift = np.concatenate(dense, -1) @ k["slopes"] if dense else 0.0
            y, jacobian = (
                block.forward(x, shift, scale, k)
                if forward
                else (block.backward(x, shift, scale, k), 0.0)
            )
            mapped.append(y)
            jacobians.append(jacobian)
            if block.dense:
                dense.append(block.effect(y if forward else x, scale, k))
        return mapped, jacobians


def _blocks(coordinates: Coordinates, effects: Sequence[Effect]) -> list[Block]:
    free = dict(zip((u.node for u in coordinates.joint.unknowns), coordinates.free, strict=True))
    at = {leaf: x.ravel() for leaf, x in coordinates.split(np.arange(coordinates.size)).items()}
    effects = sorted(effects, key=lambda effect: effect.unknown.node.size)
    scales = substitute([effect.scale for effect in effects], coordinates.values)
    blocks: list[Block] = []
    used = 0
    for effect, scale in zip(effects, scales, strict=True):
        leaf = free[effect.unknown.node]
        dense = not effect.correlated and (leaf.size <= _FEW_LEVELS or effect.is_mixed)
        dense = dense and used + leaf.size <= _MOST_DENSE_EFFECTS
        used += leaf.size * dense
        if scale.size > 1 and not effect.correlated:
            scale = to_node(np.broadcast_to(Expr(scale), leaf.shape))
        kind = Correlated if effect.correlated else Scaled
        blocks.append(
            kind(
                effect.unknown.name,
                [leaf],
                at[leaf],
                scale,
                dense,
                is_multiplied=effect.is_multiplied,
            )
        )
    taken = {*variables(scales), *(free[effect.unknown.node] for effect in effects)}
    others = sorted(
        (x for x in coordinates.free if x not in taken and x.size), key=lambda x: x.size
    )
    if others := others[: int(np.sum(used + np.cumsum([x.size for x in others]) <= _MOST_DENSE))]:
        blocks.append(Block("", others, np.concatenate([at[leaf] for leaf in others])))
    blocks.sort(key=lambda block: not block.dense)
    for position, block in enumerate(blocks):
        block.earlier = sum(len(each.at) for each in blocks[:position] if each.dense)
        block.reset()
    return blocks
