"""Count powers of the scales, once flat coefficients and group effects are integrated out.

As standard deviations grow together by a factor s, the likelihood falls as s^-r, where r is the
rank that their effects add to the flat coefficients' (Hobert and Casella, 1996). The prior's mass
must grow more slowly than that.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Node, constant, evaluate, evaluate_all, plain, variables
from credo.model import Unknown
from credo.planner.propriety.cone import fits_exactly, rank
from credo.planner.propriety.design import Design, Predictor, design_of, read_structure
from credo.planner.propriety.locations import affordable
from credo.planner.propriety.tails import Probe, refuse
from credo.planner.standardise import builtin_family, location_and_scale

_LIGHT_TAILED = ("Normal", "LogNormal", "Laplace", "Logistic", "Gumbel")
_MOST_SCALES = 6
_OUT = 50.0  # A free coordinate that is far enough out to show a power law.


@dataclass(frozen=True, eq=False)
class _Scale:
    unknown: Unknown
    #: The standard deviation goes as exp(power t), as the free coordinate goes to sign t.
    sign: int
    power: float
    #: The rows whose noise it scales, and the columns whose effects it scales.
    rows: Array
    columns: Array


def noise_scale(found: Predictor) -> Node | None:
    """The scale argument of an outcome in a location-scale family, unless it is censored."""
    dist = found.outcome.dist
    names = ("mu", "sigma") if builtin_family(dist) == "LogNormal" else location_and_scale(dist)
    return dist.arguments[names[1]] if names and found.outcome.censored is None else None


def check_scales(probe: Probe, flat: Sequence[Unknown], names: Sequence[str]) -> bool:
    """Refuse if the scalars `names` are scales with too heavy a prior. True if proved proper."""
    joint = probe.joint
    scales = [u for u in joint.unknowns if u.name in names]
    if len(scales) != len(names) or len(scales) > _MOST_SCALES or any(u.shape for u in scales):
        return False
    if not _only_scales(probe, scales):
        return False
    effects = [
        u for u in joint.unknowns if location_and_scale(u.prior) and not variables(u.prior.nodes)
    ]
    linear = [joint[u.name] for u in flat] + [u for u in effects if u.name not in names]
    if not affordable(joint, linear):
        return False
    design, offset = _design_at(probe, linear, probe.base)
    found = [_measure(probe, design, offset, scale) for scale in scales]
    measured = [scale for scale in found if scale is not None]
    shared = np.sum([np.r_[each.rows, each.columns] for each in measured], axis=0)
    if design.opaque or len(measured) < len(scales) or np.max(shared, initial=0) > 1:
        return False
    fixed = design.columns([u.name for u in flat])
    # Every subset and scale is looked at, since a later one may be proved improper.
    proofs = [
        _decays_when_large(probe, design, fixed, subset)
        for count in range(1, len(measured) + 1)
        for subset in itertools.combinations(measured, count)
    ]
    proofs += [_decays_when_small(probe, design, offset, scale) for scale in measured]
    return all(proofs)


def _only_scales(probe: Probe, scales: list[Unknown]) -> bool:
    """Whether they reach only predictors, noise scales and prior factors of their own."""
    predictors, _ = read_structure(probe.joint)
    understood = {p.outcome.name for p in predictors}
    elsewhere = [node for u in probe.joint.unknowns for node in u.prior.nodes]
    for outcome in probe.joint.outcomes:
        elsewhere += outcome.dist.nodes * (outcome.name not in understood)
    for each in predictors:
        others = each.other_arguments
        if (scale := noise_scale(each)) is not None:
            others.remove(scale)
        elsewhere += others
    for factor in probe.joint.factors:
        if factor.role != "prior" or len(variables([factor.node])) > 1:
            elsewhere.append(factor.node)
    return set(variables(elsewhere)).isdisjoint(u.node for u in scales)


def _values(probe: Probe, point: Array) -> dict[Node, Array]:
    values = probe.coordinates.values
    arrays = evaluate_all(list(values.values()), probe.coordinates.split(point))
    return dict(zip(values, arrays, strict=True))


def _design_at(probe: Probe, linear: list[Unknown], point: Array) -> tuple[Design, Array]:
    """The design of `linear`, and the predictors where they are zero, given all else."""
    values = _values(probe, point)
    zero = {u.node: np.zeros(plain(u.shape)) for u in linear}
    held = {node: constant(value) for node, value in values.items() if node not in zero}
    design = design_of(probe.joint.given(held), linear)
    return design, _by_row(design.predictors, [p.node for p in design.predictors], zero)


def _by_row(predictors: list[Predictor], nodes: list[Node], values: dict[Node, Array]) -> Array:
    pairs = zip(evaluate_all(nodes, values), predictors, strict=True)
    rows = [np.broadcast_to(array, plain(p.outcome.shape)).ravel() for array, p in pairs]
    return np.concatenate([np.zeros(0), *rows])


@np.errstate(all="ignore")
def _measure(probe: Probe, design: Design, offset: Array, unknown: Unknown) -> _Scale | None:
    """How the noise and the effects grow with one unknown; None unless by one common power."""
    predictors, _ = read_structure(probe.joint)
    noises = [noise_scale(p) or constant(1.0) for p in predictors]
    in_predictors = unknown.node in variables(p.node for p in predictors)
    for sign in (1, -1):
        points = probe.points([unknown.name], sign * np.array([_OUT, _OUT + 10]))
        near, far = (_by_row(predictors, noises, _values(probe, point)) for point in points)
        rows, columns = np.log(far / near) / 10, np.zeros(design.matrix.shape[1])
        if in_predictors:
            (one, shift), (other, _) = (_design_at(probe, list(design.unknowns), p) for p in points)
            sizes = [np.abs(each.matrix).max(axis=0, initial=0) for each in (one, other)]
            ratio = np.nan_to_num(sizes[1] / sizes[0], nan=1.0)
            columns = np.log(ratio) / 10
            same = np.allclose(one.matrix * ratio, other.matrix, rtol=1e-9, atol=0)
            if not same or not np.array_equal(shift, offset):
                return None
        powers = np.r_[rows, columns]
        power = powers.max(initial=0)
        if power > 1e-3 and (np.minimum(np.abs(powers), np.abs(powers - power)) < 1e-9).all():
            return _Scale(unknown, sign, round(power, 8), rows > 1e-3, columns > 1e-3)
    return None


def _decays_when_large(
    probe: Probe, design: Design, fixed: Array, subset: Sequence[_Scale]
) -> bool:
    noisy = np.any([scale.rows for scale in subset], axis=0)
    columns = np.any([fixed, *(scale.columns for scale in subset)], axis=0)
    mass = sum(probe.prior_growth([s.unknown.name], s.sign) / s.power for s in subset)

    def added_rank(rows: Array) -> int:
        return int(noisy.sum()) + rank(design.matrix[rows & ~noisy][:, columns]) - int(fixed.sum())

    if mass >= (left := added_rank(~np.isnan(design.leaning))) - 1e-6:
        what = "rows" if noisy.any() else "groups"
        refuse(
            " and ".join(
                f"{s.unknown.name!r} goes to {probe.limit(s.unknown, s.sign)}" for s in subset
            ),
            f"there are too few {what} for so flat a prior on a scale: they leave {left} degrees "
            f"of freedom beyond the flat coefficients, and it needs more than {mass:g}",
        )
    # Rows that can be fitted ever better, such as a group of all successes, may not count.
    pinned = design.leaning == 0
    return rank(design.matrix[pinned][:, fixed]) == fixed.sum() and mass < added_rank(pinned)


def _decays_when_small(probe: Probe, design: Design, offset: Array, scale: _Scale) -> bool:
    name, predictors = scale.unknown.name, design.predictors
    mass = probe.prior_growth([name], -scale.sign)
    if not scale.rows.any() or scale.columns.any():
        return mass < 0
    noises = [noise_scale(p) or constant(1.0) for p in read_structure(probe.joint)[0]]
    points = probe.points([name], -scale.sign * np.array([_OUT, _OUT + 10]))
    near, far = (_by_row(predictors, noises, _values(probe, p))[scale.rows] for p in points)
    if not np.allclose(np.log(near / far) / 10, scale.power):  # The noise has a floor.
        return mass < 0
    matrix = design.matrix[scale.rows]
    if fits_exactly(matrix, (_observations(predictors) - offset)[scale.rows]):
        if mass / scale.power + len(matrix) - rank(matrix) >= -1e-6:
            refuse(
                f"{name!r} goes to {probe.limit(scale.unknown, -scale.sign)}",
                "the model can fit the data exactly, and leave no noise",
                "Use a prior that keeps the noise away from zero, such as a LogNormal.",
            )
        return mass < 0
    light = all(builtin_family(p.outcome.dist) in _LIGHT_TAILED for p in predictors)
    return mass < 0 or (light and mass < np.inf)


def _observations(predictors: list[Predictor]) -> Array:
    """Every row's outcome, on the scale of its predictor if it has a location."""
    rows = [np.zeros(0)]
    for each in predictors:
        values = evaluate(each.outcome.node).ravel()
        rows.append(np.log(values) if each.outcome.dist.family == "LogNormal" else values)
    return np.concatenate(rows)


def noise_without_residual(design: Design, flat: Sequence[Unknown]) -> list[str]:
    """Unknowns in the noise of outcomes that the flat coefficients alone fit exactly."""
    zero = {u.node: np.zeros(plain(u.shape)) for u in flat}
    names, start = [], 0
    for each in design.predictors:
        matrix = design.matrix[start : start + len(each.leaning)]
        start += len(matrix)
        scale = noise_scale(each)
        if scale is not None and scale.varies and set(variables([each.node])) <= set(zero):
            target = _observations([each]) - _by_row([each], [each.node], zero)
            if len(matrix) > matrix.shape[1] and fits_exactly(matrix, target):
                names += [node.attrs["name"] for node in variables([scale])]
    return names
