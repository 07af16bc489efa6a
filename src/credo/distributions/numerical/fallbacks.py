"""Numerical answers for a family of scalars that has a log density but lacks some formula.

Each first checks that the density adds up to 1, which also shows that no mass was overlooked.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions.numerical.inversion import ends
from credo.distributions.numerical.members import pick
from credo.errors import ModelError
from credo.graph import Array, Shape, plain
from credo.numerics.curve import THOROUGH, Curve, Diverges, tabulate
from credo.numerics.integration import search
from credo.numerics.lines import Lines
from credo.numerics.norms import is_extreme, power_of_two
from credo.numerics.scale import Scale

if TYPE_CHECKING:
    from credo.distributions.base import Distribution

#: Some members of a batch, which of them each value belongs to, and where those values are.
Group = tuple["Distribution", Array, "tuple[Array, ...] | np.bool"]

_MOST_TERMS = 2**22
_TABLES_AT_ONCE = 256


def _require_unit_mass(dist: Distribution, mass: Array) -> None:
    if (off := ~(np.abs(mass - 1) < 1e-5)).any():
        raise ModelError(
            f"The density of {dist.family} adds up to {np.asarray(mass)[off].flat[0]:.6g}, not 1.\n"
            "  Check its support and its constant, or give it the method that was asked for."
        )


def curve_of(dist: Distribution) -> tuple[Curve, float]:
    """One continuous distribution, tabulated in a unit that is 1 unless its values are extreme."""
    hints = dist.quantile(np.array([0.01, 0.5, 0.99])) if dist.provides("log_cdf") else np.zeros(0)
    # A heavy tail alone, or a crowd at 0, is no reason to change the unit.
    sizes = np.sort(np.abs(hints))[1:]
    is_far = hints.size and is_extreme(sizes).all() and sizes[1] < 1e6 * sizes[0]
    unit = float(power_of_two(sizes[1])) if is_far else 1.0
    lower, upper = (float(end) / unit for end in ends(dist))
    try:
        curve = tabulate(
            lambda x: dist.log_density(x * unit) + math.log(unit), lower, upper, hints / unit
        )
    except Diverges:
        raise ModelError(f"The density of {dist.family} has no finite integral.") from None
    _require_unit_mass(dist, np.exp(curve.log_integral))
    return curve, unit


def table_of(dist: Distribution, may_skip: bool = False) -> tuple[Array, Array]:
    """The values of one discrete distribution that carry its mass, and that mass.

    With `may_skip`, a wide bell is sampled at a regular stride, which loses nothing in a sum.
    """
    lower, upper = ends(dist)
    if dist.provides("log_cdf"):
        first, last = dist.quantile(np.array([1e-18, 1 - 2.0**-53]))
        stride = 1 + (last - first) // 4096 if may_skip and lower < first and last < upper else 1
        if (last - first) / stride < 8 * _MOST_TERMS:
            k = np.arange(first, last + 1, stride)
            mass = stride * dist.pdf(k)
            _require_unit_mass(dist, mass.sum())
            return k, mass
    origin = float(np.clip(0, lower, upper))
    for reach in 4 ** np.arange(3, 12):
        k = np.arange(max(float(lower), origin - reach), min(float(upper), origin + reach) + 1)
        mass = dist.pdf(k)
        is_all = k[0] == lower and k[-1] == upper
        outer = (mass * (k - origin) ** 2)[np.abs(k - origin) > 0.9 * reach].sum()
        if is_all or (mass.sum() > 1 - 1e-5 and outer < 1e-13):
            _require_unit_mass(dist, mass.sum())
            return k, mass
    raise ModelError(
        f"The mass of {dist.family} is too spread out to be summed, or does not add up to 1.\n"
        "  Give it the method that was asked for."
    )


def for_each(answer: Callable[..., float], *dists: Distribution) -> Array:
    """An answer for each member of some batches, which are broadcast together."""
    shape = np.broadcast_shapes(*(plain(dist.batch_shape) for dist in dists))
    members = (
        [pick(dist, shape, np.asarray(at)) for dist in dists] for at in range(math.prod(shape))
    )
    with np.errstate(all="ignore"):
        return np.reshape([answer(*each) for each in members], shape)[()]


def mean_of(dist: Distribution, function: Callable[[Array], Array]) -> float:
    """The mean of a smooth function of one distribution's value."""
    if not dist.support.discrete:
        # Two parts that are positive everywhere, so that no part of either can be overlooked.
        curve, unit = curve_of(dist)
        gain = curve.expect(lambda x: np.logaddexp(0, function(x * unit)))
        return gain - curve.expect(lambda x: np.logaddexp(0, -function(x * unit)))
    k, mass = table_of(dist, may_skip=True)
    return float(np.average(function(k[mass > 0]), weights=mass[mass > 0]))


def _from_curve(dist: Distribution, answer: Callable[[Curve], float], power: int = 1) -> float:
    curve, unit = curve_of(dist)
    return answer(curve) * np.float64(unit) ** power


def mean(dist: Distribution) -> float:
    return mean_of(dist, lambda k: k) if dist.support.discrete else _from_curve(dist, Curve.mean)


def var(dist: Distribution) -> float:
    if not dist.support.discrete:
        return _from_curve(dist, Curve.var, power=2)
    centre = dist.mean()
    return mean_of(dist, lambda k: (k - centre) ** 2)


def std(dist: Distribution) -> float:
    return math.sqrt(var(dist)) if dist.support.discrete else _from_curve(dist, Curve.std)


def mode(dist: Distribution) -> float:
    if not dist.support.discrete:
        return _from_curve(dist, Curve.mode)
    k, mass = table_of(dist)
    return k[np.argmax(mass)]


def entropy(dist: Distribution) -> float:
    def surprise(x: Array) -> Array:
        logs = dist.log_density(x)
        return np.where(np.isfinite(logs), -logs, 0.0)

    return mean_of(dist, surprise)


def cdf(dist: Distribution, x: Array, above: bool = False) -> Array:
    """P(X <= x), or P(X > x), to about 1e-8."""
    x, answer, groups = _by_member(dist, x)
    for members, rows, chosen in groups:
        if dist.support.discrete:
            k, mass = table_of(members)
            sums = (
                np.append(np.cumsum(mass[::-1])[::-1], 0)
                if above
                else np.append(0, np.cumsum(mass))
            )
            answer[chosen] = sums[np.searchsorted(k, x[chosen], "right")] / mass.sum()
        else:
            lines, offset, width = _lines_of(members, mirrored=above)
            place = (x[chosen] - offset[rows]) / width[rows]
            answer[chosen] = lines.cdf(rows, lines.scale.free(place))
    return np.where(np.isnan(x), np.nan, np.clip(answer, 0, 1))


def quantile(dist: Distribution, q: Array) -> Array:
    q, answer, groups = _by_member(dist, q)
    for members, rows, chosen in groups:
        if dist.support.discrete:
            k, mass = table_of(members)
            sums = np.cumsum(mass)
            answer[chosen] = k[np.searchsorted(sums, q[chosen] * sums[-1] * (1 - 1e-14))]
        else:
            lines, offset, width = _lines_of(members)
            place = lines.scale.value(lines.quantile(rows, q[chosen]))
            answer[chosen] = offset[rows] + width[rows] * place
    lower, upper = ends(dist)
    return np.where(q == 0, lower, np.where(q == 1, upper, answer))


def _by_member(dist: Distribution, values: Array) -> tuple[Array, Array, Iterator[Group]]:
    """The values broadcast, room for answers, and the groups to answer."""
    shape: Shape = plain(dist.batch_shape)
    size, discrete = math.prod(shape), dist.support.discrete
    values, owner = np.broadcast_arrays(np.asarray(values, float), np.arange(size).reshape(shape))
    order = np.argsort(owner, axis=None, kind="stable").reshape(size, -1)

    def groups() -> Iterator[Group]:
        step = 1 if discrete else _TABLES_AT_ONCE
        for start in range(0, size, step):
            places = order[start : start + step].ravel()
            positions = np.asarray(start) if discrete else np.arange(start, min(start + step, size))
            chosen = np.unravel_index(places, values.shape) if values.ndim else np.True_
            yield pick(dist, shape, positions), owner[chosen] - start, chosen

    return values, np.zeros(values.shape), groups()


def _lines_of(dist: Distribution, mirrored: bool = False) -> tuple[Lines, Array, Array]:
    """Tables of a vector of distributions, on one scale, with each one's offset and width."""
    size, sign = dist.batch_shape[0] if dist.batch_shape else 1, -1.0 if mirrored else 1.0
    lower, upper = (np.broadcast_to(sign * end, size) for end in ends(dist)[:: int(sign)])
    has_lower, has_upper = np.isfinite(lower).all(), np.isfinite(upper).all()
    if has_lower and has_upper:
        scale, offset, width = Scale(0.0, 1.0), lower, upper - lower
    elif has_lower or has_upper:
        scale = Scale(0.0, math.inf) if has_lower else Scale(-math.inf, 0.0)
        offset, width = lower if has_lower else upper, np.ones(size)
    else:
        scale, offset, width = Scale(), np.zeros(size), np.ones(size)

    def log_f(rows: Array, u: Array) -> Array:
        x = sign * (offset[rows] + width[rows] * scale.value(u))
        logs = pick(dist, (size,), rows).log_density(x) if u.size else u
        return np.fmax(logs, -np.inf) + scale.log_slope(u) + np.log(width[rows])

    lines = search(log_f, size, scale, np.zeros(0), THOROUGH, 0.5)
    _require_unit_mass(dist, np.exp(lines.log_integral))
    return lines, sign * offset, sign * width
