"""Average a conditional law over a quadrature grid of what it is conditional on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution, Normal
from credo.distributions.numerical.inversion import ends
from credo.distributions.numerical.tabulated import Blend, Tabulated
from credo.errors import ModelError
from credo.graph import Array, Node, Shape, constant, evaluate, plain
from credo.numerics import Curve, Diverges, Grid, Surface, tabulate
from credo.numerics.panels import ORDER
from credo.results.marginals.analytic import Analytic

if TYPE_CHECKING:
    from credo.engines.quadrature import FreeDensity

#: Parts of a mixture that are further apart than this, in standard deviations, leave ripples.
_SMOOTH_STEP = 1.0
#: The most normal CDFs in one of the mixture's. Past this, draws are much quicker.
_MOST_FOR_A_SURFACE = 10**6


@dataclass(frozen=True, eq=False)
class Lattice:
    """Values of some variables at weighted points, in order."""

    values: Mapping[Node, Array]
    grid: Grid
    #: A finer lattice, given how many parts to cut each panel of points into.
    finer: Callable[[Array], Lattice] | None = None
    #: On a surface, the first point of each line across it.
    lines: Array | None = None

    @property
    def size(self) -> int:
        return len(self.grid.weights)

    def without_faint_points(self, least: float) -> Lattice:
        kept = self.grid.weights > least
        kept[[at for tail in self.grid.tails for at in (tail.end, tail.inner)]] = True
        place = np.cumsum(kept) - 1
        tails = tuple(replace(t, end=place[t.end], inner=place[t.inner]) for t in self.grid.tails)
        values = {node: array[kept] for node, array in self.values.items()}
        return Lattice(values, Grid(self.grid.weights[kept], tails))


def along_curve(
    curve: Curve, values: Callable[[Array], Mapping[Node, Array]], parts: Array | None = None
) -> Lattice:
    """`values` gives the variables at the curve's free coordinates."""
    u, grid = curve.grid(parts)
    return Lattice(values(u), grid, lambda parts: along_curve(curve, values, parts))


def of_law(variable: Node, law: Distribution) -> Lattice | None:
    """A lattice for one scalar variable."""
    source = Analytic(law, ())
    if source.discrete:
        values, masses = source.points()
        return Lattice({variable: values.astype(int)}, Grid(masses / masses.sum()))
    if isinstance(law, Tabulated):
        curve = law.curve
    else:
        low, high = map(float, ends(law))
        try:
            curve = tabulate(source.log_pdf, low, high, source.landmarks)
        except Diverges:  # It lies beyond the range of a table.
            return None
    return along_curve(curve, lambda u: {variable: curve.scale.value(u)})


def of_surface(surface: Surface, density: FreeDensity) -> Lattice | None:
    # Only a curve can tell whether an average over a heavy tail is infinite.
    for curve in surface.marginals:
        unbounded = np.isinf([curve.scale.lower, curve.scale.upper])
        if np.any(unbounded & (curve.line.rate[0] < 3)):
            return None
    points, weights = surface.grid(density)
    points, weights = points[weights > 1e-15], weights[weights > 1e-15]
    lines = np.flatnonzero(np.diff(points[:, 0], prepend=np.nan) != 0)
    return Lattice(density.values(points), Grid(weights), lines=lines)


def blend(law: Distribution, shape: Shape, lattice: Lattice) -> Distribution | None:
    """The entrywise mixture of `law` over the lattice, if that resolves it."""
    shape = plain(shape)
    cost = lattice.size * np.prod(shape) * (1 if isinstance(law, Normal) else 30)
    if lattice.lines is not None and cost > _MOST_FOR_A_SURFACE:
        return None
    try:
        fine = lattice if lattice.finer is None else _resolving(law, shape, lattice)
        if fine is None:
            return None
        component = _component(law, shape, fine)
        if fine.lines is not None and not _resolves_surface(component, shape, fine):
            return None
        return Blend(fine.grid.weights, component, fine.grid.tails)
    except ModelError:  # Its arguments overflowed somewhere on the lattice.
        return None


def _component(law: Distribution, shape: Shape, lattice: Lattice) -> Distribution:
    """The law at each point, along a last batch axis."""

    def points_last(node: Node, event_ndim: int) -> Node:
        array = evaluate(node)
        array = array.reshape((1,) * (1 + len(shape) + event_ndim - array.ndim) + array.shape)
        return constant(np.ascontiguousarray(np.moveaxis(array, 0, len(shape))))

    return law.over(lattice.values, lattice.size, shape).map_arguments(points_last)


def _place_and_spread(component: Distribution, shape: Shape, size: int) -> tuple[Array, Array]:
    place, spread = component.mean(), component.std()
    if not np.isfinite(spread).all():
        place = component.median()
        spread = (component.quantile(0.84) - component.quantile(0.16)) / 2
    spread = np.maximum(spread, 0.5) if component.support.discrete else spread
    place, spread = (np.broadcast_to(x, (*shape, size)).reshape(-1, size) for x in (place, spread))
    return place, spread


def _steps(place: Array, spread: Array) -> Array:
    """How much any entry's law changes from each point to the next."""
    shift = abs(np.diff(place)) / np.minimum(spread[:, 1:], spread[:, :-1])
    return np.nan_to_num(np.maximum(shift, 2 * abs(np.diff(np.log(spread)))).max(axis=0), nan=1e9)


def _resolving(law: Distribution, shape: Shape, lattice: Lattice) -> Lattice | None:
    """A curve's lattice, with panels cut until neighbouring parts overlap."""
    assert lattice.finer is not None
    weights = lattice.grid.weights.reshape(-1, ORDER)
    mass = weights[:, 1:-1].sum(axis=1)
    heavy = np.repeat(mass > 1e-9, ORDER)
    probe = Lattice({k: v[heavy] for k, v in lattice.values.items()}, Grid(weights.ravel()[heavy]))
    steps = np.zeros(lattice.size)
    component = _component(law, shape, probe)
    steps[heavy] = np.append(_steps(*_place_and_spread(component, shape, probe.size)), 0)
    wanted = np.ceil(steps.reshape(-1, ORDER)[:, :-1].max(axis=1) / _SMOOTH_STEP).clip(1)
    if mass[wanted > 64].sum() > 1e-7:
        return None
    if wanted.max() > 1:
        lattice = lattice.finer(wanted.clip(max=64).astype(int))
    return lattice.without_faint_points(1e-40)


def _resolves_surface(component: Distribution, shape: Shape, lattice: Lattice) -> bool:
    """Whether neighbouring parts overlap, both along the lines and from one line to the next."""
    weights, first = lattice.grid.weights, lattice.lines
    assert first is not None
    place, spread = _place_and_spread(component, shape, lattice.size)
    along = _steps(place, spread)
    along[first[1:] - 1] = 0
    masses = np.add.reduceat(weights, first)
    across = _steps(
        *(np.add.reduceat(x * weights, first, axis=1) / masses for x in (place, spread))
    )

    def ripple(steps: Array, weights: Array) -> float:
        """The error of summing a Gaussian at these spacings."""
        return float(np.exp(-2 * np.pi**2 / steps**2) @ weights[1:])

    return ripple(along, weights) + ripple(across, masses) < 1e-6
