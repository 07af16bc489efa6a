"""Starts that suit a model: across its priors, near their centre, and among its data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution
from credo.engines.quadrature import FreeDensity, hints_for
from credo.engines.starts import prior_guess
from credo.errors import ModelError
from credo.graph import Array, Node, evaluate, evaluate_batch, plain, walk
from credo.graph.node import is_known
from credo.planner import Coordinates
from credo.planner.mixture_priors import prior_components
from credo.planner.ruggedness import has_power_tails, is_unbounded

if TYPE_CHECKING:
    from credo.planner.coordinates import Joint, Unknown

#: Beyond this, a logarithm or logit that a vague prior gave is no place to start.
_WIDEST_LOGARITHM = 25.0
_PILOT_DRAWS = 160
#: Where a scan looks in a power tail, in widths of the prior.
_FAR = np.logspace(1, 9, 9)
#: Through these, an expression's entries are (plus something) those of its arguments.
_VIEWS = ("take", "slice", "broadcast", "reshape", "transpose", "concatenate", "add", "guard")


class Scatter:
    """Points in the free `coordinates`. `anchor` is one whose density is finite."""

    def __init__(
        self, coordinates: Coordinates, written: Joint, anchor: Array, rng: np.random.Generator
    ) -> None:
        self.coordinates, self.anchor, self.written, self._rng = coordinates, anchor, written, rng
        joint = coordinates.joint
        #: By unknown, the components of its prior, if that is a mixture.
        self.components = {
            u: parts for u in joint.unknowns if (parts := prior_components(u, joint, written))
        }
        self._guess = prior_guess(coordinates, {})[1]
        pilot = self.from_priors(_PILOT_DRAWS)
        self.low, lower, self.centre, upper, self.high = np.sort(pilot, axis=0)[
            (np.array([0, 0.16, 0.5, 0.84, 1]) * (_PILOT_DRAWS - 1)).astype(int)
        ]
        #: A robust standard deviation of each coordinate's prior.
        self.width = np.fmax((upper - lower) / 2, (self.high - self.low) / 50)
        self.width[self.width == 0] = 1.0
        self._unused = pilot
        self._power_tailed = np.repeat(
            [has_power_tails(u.prior) and is_unbounded(u.support) for u in joint.unknowns],
            [leaf.size for leaf in coordinates.free],
        )

    def mixed(self, count: int) -> Array:
        """Starts of every kind in turn, so that any first few are varied."""
        rng = self._rng
        if len(self._unused) < count:
            self._unused = self.from_priors(count)
        points, self._unused = self._unused[:count].copy(), self._unused[count:]
        near = self.anchor + np.fmin(self.width, 1) * rng.uniform(-2, 2, points.shape)
        # A vague prior's draws are absurd, so some are drawn in, by a factor for each unknown.
        sizes = [leaf.size for leaf in self.coordinates.free]
        shrink = np.repeat(10 ** rng.uniform(-2, 0, (count, len(sizes))), sizes, axis=1)
        points[2::4] = (self.anchor + shrink * (points - self.anchor))[2::4]
        points[3::4] = near[3::4]
        if self._data:
            points[0::4], placed = near[0::4], np.isin(np.arange(count) % 8, (0, 2, 4))
            points[placed] = self._among_data(points[placed])
        return points

    def shuffled(self, points: Array) -> Array:
        """Each point with the values of unknowns that have one prior dealt out again among them."""
        free, alike = self.coordinates.split(points), dict[object, list[Node]]()
        for u, leaf in zip(self.coordinates.joint.unknowns, free, strict=True):
            alike.setdefault((type(u.prior), *u.prior.nodes, leaf.shape), []).append(leaf)
        for leaves in alike.values():
            dealt = np.argsort(self._rng.random((len(leaves), len(points))), axis=0)
            values = np.array([free[leaf] for leaf in leaves])[dealt, np.arange(len(points))]
            free.update(zip(leaves, values, strict=True))
        return np.hstack([free[leaf].reshape(len(points), leaf.size) for leaf in free])

    def widest(self, x: Array) -> Array:
        """The greatest standard deviations that the priors allow a mode here."""
        return np.fmax(2 * self.width, self._power_tailed * np.abs(x - self.centre))

    def across(self, axis: int, count: int) -> Array:
        """Values of one coordinate: evenly over its prior, and where quadrature would look."""
        margin = self.width[axis] / 2
        even = np.linspace(self.low[axis] - margin, self.high[axis] + margin, count)
        if self._power_tailed[axis]:  # Data can hold it any distance out.
            even = np.append(even, self.centre[axis] + self.width[axis] * np.outer([-1, 1], _FAR))
        return np.append(even, self._hints[axis]) if len(self.anchor) <= 2 else even

    @functools.cached_property
    def _hints(self) -> list[Array]:
        density = FreeDensity(self.coordinates)
        pairs = zip(density.directions, hints_for(density), strict=True)
        return [each.sign * hints[np.isfinite(hints)] for each, hints in pairs]

    def from_priors(self, count: int) -> Array:
        """Prior draws. An unknown that cannot be drawn is scattered about the anchor."""
        noise = self._rng.standard_normal((count, len(self.anchor)))
        rough = self.anchor + self._guess * noise * 10 ** self._rng.uniform(0, 1, (count, 1))

        def draw(unknown: Unknown, given: dict[Node, Array]) -> Array | None:
            # Each component comes up equally often, however small its weight.
            dists = self.components.get(unknown, [unknown.prior])
            parts = [x for d in dists if (x := self.drawn(d, unknown, given, count)) is not None]
            if len(parts) < 2:
                return parts[0] if parts else None
            return np.choose(self._rng.integers(len(parts), size=parts[0].shape), parts)

        return self._replaced(rough, draw)

    def drawn(
        self, dist: Distribution, unknown: Unknown, given: dict[Node, Array], count: int
    ) -> Array | None:
        """Values for an unknown from `dist`, one for each row of `given`, if it has draws."""
        events = plain(unknown.shape)[: unknown.node.ndim - len(dist.event_shape)]
        with contextlib.suppress(ModelError, ValueError):  # NumPy refuses an overflowed argument.
            return dist.over(given, count, unknown.shape).draw(self._rng, (count, *events))
        return None

    def _among_data(self, points: Array) -> Array:
        def choose(unknown: Unknown, _: dict[Node, Array]) -> Array | None:
            if unknown.node not in self._data:
                return None
            pool, shape = self._data[unknown.node], (len(points), *plain(unknown.shape))
            values = pool[self._rng.integers(len(pool), size=shape[: len(shape) - pool.ndim + 1])]
            values = values + 0.01 * np.abs(pool.std()) * self._rng.random(shape)  # Breaks ties.
            return np.sort(values, -1) if unknown.support.event_ndim and pool.ndim == 1 else values

        return self._replaced(points, choose)

    @np.errstate(all="ignore")
    def _replaced(
        self, points: Array, new: Callable[[Unknown, dict[Node, Array]], Array | None]
    ) -> Array:
        """`points` with `new` values for each unknown in turn, where those are in its support."""
        coordinates, count = self.coordinates, len(points)
        free, values = coordinates.split(points), dict[Node, Array]()
        for unknown, leaf in zip(coordinates.joint.unknowns, coordinates.free, strict=True):
            if (value := new(unknown, values)) is not None:
                inverse = coordinates.inverse(unknown)
                [x] = evaluate_batch([inverse], values | {unknown.node: value}, count)
                limit = 1e30 if inverse is unknown.node else _WIDEST_LOGARITHM
                free[leaf] = np.where(np.abs(x) < limit, x, free[leaf])
            [values[unknown.node]] = evaluate_batch([coordinates.values[unknown.node]], free, count)
        return np.hstack([part.reshape(count, -1) for part in free.values()])

    @functools.cached_property
    def _data(self) -> dict[Node, Array]:
        """For locations and rates, the data that they describe; for scales, parts of its sd."""
        pools: dict[Node, Array] = {}
        for node in walk(self.written.likelihood_terms(), is_known):
            if node.op.name == "divide" and (pair := _data_and_parameter(node.args[0])):
                spread = np.nanstd(evaluate(pair[0])) * np.geomspace(0.05, 1, 16)
                pools |= dict.fromkeys(_viewed(node.args[1]), spread)
            elif pair := _data_and_parameter(node):
                data = np.asarray(evaluate(pair[0]), float)
                for leaf in _viewed(pair[1]):
                    by_row = min(leaf.ndim, data.ndim) > 1 and leaf.shape[-1] == data.shape[-1]
                    pools[leaf] = data.reshape(-1, data.shape[-1]) if by_row else data.ravel()
        kept = self.coordinates.joint.unknown_of
        return {leaf: pool for leaf, pool in pools.items() if leaf in kept}


def _data_and_parameter(node: Node) -> tuple[Node, Node] | None:
    """The y and m of y - m, m - y or y log m, where y holds several known numbers."""
    if node.op.name not in ("subtract", "times", "multiply"):
        return None
    data, other = sorted(node.args, key=lambda arg: arg.varies)
    if data.varies or data.size < 2 or not other.varies:
        return None
    if node.op.name == "subtract":
        return data, other
    return (data, other.args[0]) if other.op.name == "log" else None


def _viewed(root: Node) -> Iterator[Node]:
    for node in walk([root], lambda node: node.op.name not in _VIEWS):
        if node.varies and not node.args:
            yield node
