"""A chain of maps, in which the mean of each is linear in those before it.

Factors with few levels come first, because the data cannot tell their average from an intercept.
The other coefficients follow them. Large factors come last, group by group.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from credo.engines.centring.expansion import Expansion
from credo.engines.centring.maps import Correlated, Form, Independent, Shear
from credo.engines.centring.warp import Warp
from credo.engines.kernels import AnyKernel, density_kernel
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    data,
    evaluate_batch,
    substitute,
    to_node,
    total,
    variables,
)
from credo.numerics.hessian import Gradients
from credo.planner import Coordinates
from credo.planner.reparam import Effect

#: A dense map costs a matrix product in every gradient. So only a factor of few levels has one,
#: up to so many effects in all, and so many coordinates with the other coefficients.
_FEW_LEVELS, _MOST_DENSE_EFFECTS, _MOST_DENSE = 24, 80, 140
#: Predicted costs are noisy, so a form must be this much cheaper to replace the fitted one,
#: unless the fit had nothing to go on.
_MARGIN = 1.1


class Centring:
    """Tunable coordinates for a joint. With no effects, they are the plain ones."""

    def __init__(
        self, coordinates: Coordinates, effects: Sequence[Effect], untouched: Sequence[Node] = ()
    ) -> None:
        self.coordinates = coordinates
        names = {leaf.attrs["name"] for leaf in untouched}
        effects = [effect for effect in effects if effect.unknown.name not in names]
        self.maps = _maps(coordinates, effects, untouched) if effects else []
        self._leaves = [{k: data("centring", a) for k, a in m.constants.items()} for m in self.maps]
        #: It comes before the maps, which are then no longer tuned.
        self.warp: Warp | None = None

    def compile(self) -> AnyKernel:
        """The density of the tuned coordinates, which follows every later `retune`."""
        values, jacobians, earlier = {}, [], list[Array]()
        for each, leaves in zip(self.maps, self._leaves, strict=True):
            k = {name: _traced(leaf) for name, leaf in leaves.items()}
            w = np.concatenate([_traced(leaf).reshape(-1) for leaf in each.leaves])
            scale = _traced(each.scale).reshape(-1)
            e, jacobian = each.forward(w, _shift(earlier, k["slopes"]), scale, k)
            jacobians.append(to_node(jacobian))
            earlier += [each.effect(e, scale, k)] * each.dense
            ends = np.cumsum([0, *(leaf.size for leaf in each.leaves)])
            for leaf, start, stop in zip(each.leaves, ends, ends[1:], strict=False):
                part = e if len(each.leaves) == 1 else e[start:stop]
                values[leaf] = to_node(part.reshape(leaf.shape))
        terms = self.coordinates.terms()
        self.log_density = total([*(substitute(terms, values) if values else terms), *jacobians])
        if self.warp:
            self.log_density = self.warp.log_density(self.coordinates.free, self.log_density)
        self.kernel = density_kernel(self.coordinates.free, self.log_density)
        return self.kernel

    def constrain(self, points: Array) -> dict[Node, Array]:
        """The unknowns at each row of `points`."""
        return self.coordinates.constrain(self.plain(points))

    def plain(self, points: Array) -> Array:
        points = self.warp.forward(points) if self.warp else points
        return self._move(points, self._scales(points), forward=True) if self.maps else points

    def describe(self) -> list[str]:
        return [
            f"{each.name!r} is {each.centred.min():.0%} to {each.centred.max():.0%} centred, "
            + (
                "by how much the data say about each group."
                if each.form is Form.FITTED
                else "which warm-up found cheaper to sample than centring by the data."
            )
            for each in self.maps
            if each.centred.any()
        ]

    def in_doubt(self) -> bool:
        """Whether the curvature could not tell how far to centre some effect."""
        return any(each.interacts for each in self.maps)

    def retune(
        self, draws: Array, gradients: Gradients, cost: Callable[[Array], float] | None = None
    ) -> Array | None:
        """Fit the maps to (chain, draw, coordinate) draws, and return those in the new coordinates.

        Given the `cost` of sampling around such draws, each effect takes its cheapest `Form`.
        """
        if self.warp or not self.maps:
            return None
        before = [{name: array.copy() for name, array in m.constants.items()} for m in self.maps]
        with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
            if np.isfinite(moved := self._fit(draws, gradients, cost)).all():
                return moved
        for each, constants in zip(self.maps, before, strict=True):
            each.set(**constants)
        self._rebind()
        return None

    def bend(self, draws: Array, gradients: Array) -> Array | None:
        """Warp the coordinates if that clearly suits these draws, and return them in the new ones.

        The density must then be compiled again.
        """
        size = draws.shape[-1]
        old = self.warp or Warp.identity(size)
        if not (new := old.improved(draws.reshape(-1, size), gradients.reshape(-1, size))):
            return None
        self.warp = new
        return new.backward(old.forward(draws))

    def _fit(
        self, draws: Array, gradients: Gradients, cost: Callable[[Array], float] | None
    ) -> Array:
        points = draws.reshape(-1, draws.shape[-1])
        scales = self._scales(points)
        plain = self._move(points, scales, forward=True)
        # Expand about the mean of the effects as the data see them, at the typical scales.
        centre, sd = plain.mean(axis=0), plain.std(axis=0)
        for each, scale, [typical] in zip(
            self.maps, scales, self._scales(centre[None]), strict=True
        ):
            each.reset(typical)
            if each.scale.varies:
                seen = each.effect(plain[:, each.at], scale, each.constants)
                centre[each.at], sd[each.at] = seen.mean(axis=0), np.fmin(seen.std(axis=0), 1)
        self._rebind()
        expansion = Expansion(self.maps, gradients, centre, sd)

        def moved() -> Array:
            expansion.fit()
            self._rebind()
            return self._move(plain, scales, forward=False).reshape(draws.shape)

        if cost is not None:
            _choose_forms([each for each in self.maps if each.scale.varies], lambda: cost(moved()))
        return moved()

    def _rebind(self) -> None:
        leaves = [leaf for each in self._leaves for leaf in each.values()]
        self.kernel.rebind({leaf: leaf.attrs["value"] for leaf in leaves})

    def _scales(self, points: Array) -> list[Array]:
        nodes, count = [each.scale for each in self.maps], len(points)
        found = evaluate_batch(nodes, self.coordinates.split(points), count)
        return [scale.reshape(count, node.size) for scale, node in zip(found, nodes, strict=True)]

    @np.errstate(all="ignore")
    def _move(self, points: Array, scales: list[Array], forward: bool) -> Array:
        """Rows of tuned coordinates w as plain ones e, or back."""
        moved, earlier = points.copy(), list[Array]()
        for each, scale in zip(self.maps, scales, strict=True):
            x, k = points[:, each.at], each.constants
            shift = _shift(earlier, k["slopes"])
            y = (
                each.forward(x, shift, scale, k)[0]
                if forward
                else each.backward(x, shift, scale, k)
            )
            moved[:, each.at] = y
            if each.dense:
                earlier.append(each.effect(y if forward else x, scale, k))
        return moved


def _choose_forms(effects: Sequence[Shear], cost: Callable[[], float]) -> None:
    """Start from the fitted forms, and change each in turn where that clearly lowers the cost."""
    for each in effects:
        each.form = Form.FITTED
    least = cost()
    for each, form in itertools.product(effects, (Form.NONCENTRED, Form.CENTRED)):
        before, each.form = each.form, form
        if (1 if each.interacts else _MARGIN) * (found := cost()) < least:
            least = found
        else:
            each.form = before


def _traced(node: Node) -> Array:
    """An expression, to run through NumPy code in place of an array."""
    return cast(Array, Expr(node))


def _shift(earlier: list[Array], slopes: Array) -> Array:
    return np.concatenate(earlier, -1) @ slopes if earlier else np.zeros(())


def _maps(
    coordinates: Coordinates, effects: Sequence[Effect], untouched: Sequence[Node]
) -> list[Shear]:
    free = dict(zip((u.node for u in coordinates.joint.unknowns), coordinates.free, strict=True))
    at = {leaf: x.ravel() for leaf, x in coordinates.split(np.arange(coordinates.size)).items()}
    effects = sorted(effects, key=lambda effect: effect.unknown.node.size)
    scales = substitute([effect.scale for effect in effects], coordinates.values)
    maps: list[Shear] = []
    used = 0
    for effect, scale in zip(effects, scales, strict=True):
        leaf = free[effect.unknown.node]
        dense = not effect.correlated and (leaf.size <= _FEW_LEVELS or effect.through_basis)
        dense = dense and used + leaf.size <= _MOST_DENSE_EFFECTS
        used += leaf.size * dense
        if scale.size > 1 and not effect.correlated:
            scale = to_node(np.broadcast_to(Expr(scale), leaf.shape))
        fields = effect.unknown.name, [leaf], at[leaf], scale, dense
        if effect.correlated:
            [[matrix]] = evaluate_batch(
                [scale], coordinates.split(np.full((1, coordinates.size), 0.5)), 1
            )
            maps.append(Correlated(*fields, lower=not np.triu(matrix, 1).any()))
        else:
            maps.append(Independent(*fields))
    taken = {*untouched, *variables(scales), *(free[effect.unknown.node] for effect in effects)}
    others = [leaf for leaf in coordinates.free if leaf not in taken and leaf.size]
    others.sort(key=lambda leaf: leaf.size)
    if others := others[: int(np.sum(used + np.cumsum([x.size for x in others]) <= _MOST_DENSE))]:
        maps.append(Shear("", others, np.concatenate([at[x] for x in others]), constant(1.0)))
    maps.sort(key=lambda each: not each.dense)
    for position, each in enumerate(maps):
        each.earlier = sum(len(other.at) for other in maps[:position] if other.dense)
        each.reset(
            np.eye(each.group_size) if type(each) is Correlated else np.ones(each.scale.size)
        )
    return maps
