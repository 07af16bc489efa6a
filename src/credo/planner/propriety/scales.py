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

from credo.distributions.supports import Interval
from credo.distributions.traits import traits_of
from credo.graph import (
    Array,
    Node,
    constant,
    evaluate,
    evaluate_all,
    is_affine,
    plain,
    total,
    variables,
)
from credo.graph.flat import unflatten
from credo.model import Joint, Unknown
from credo.planner.propriety.cone import exact_solution, rank
from credo.planner.propriety.design import (
    Design,
    Predictor,
    design_of,
    observed_part,
    read_structure,
)
from credo.planner.propriety.locations import affordable
from credo.planner.propriety.outcomes import KEEP_NOISE, mean_and_noise, observations
from credo.planner.propriety.tails import Probe, refuse
from credo.planner.tuning import MOST_SCALES

_OUT = np.array([50.0, 60.0])  # Free coordinates that are far enough out to show a power law.


@dataclass(frozen=True, eq=False)
class _ScaleGrowth:
    unknown: Unknown
    #: The standard deviation goes as exp(power t), as the free coordinate goes to sign t.
    sign: int
    power: float
    #: The rows whose noise it scales, and the columns whose effects it scales.
    rows: Array
    columns: Array


def noise_scale(found: Predictor) -> Node | None:
    """The scale argument of an outcome in a location-scale family, unless it is censored."""
    pair = mean_and_noise(found.outcome)
    return pair and pair[1]


def check_scales(probe: Probe, flat: Sequence[Unknown], names: Sequence[str]) -> bool:
    """Refuse if the scalars `names` are scales with too heavy a prior. True if proved proper."""
    joint = probe.joint
    scales = [u for u in joint.unknowns if u.name in names]
    if len(scales) != len(names) or len(scales) > MOST_SCALES or any(u.shape for u in scales):
        return False
    if not _only_scales(probe, scales):
        return False
    effects = [
        u
        for u in joint.unknowns
        if traits_of(u.prior).location_scale and not variables(u.prior.nodes)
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


def holds_noise_down(joint: Joint, name: str) -> bool:
    """Whether the prior on `name` makes up for an exact fit. Refuse if it is proved not to."""
    probe = Probe(observed_part(joint))
    if probe.fixed:
        return False
    silent = [sign for sign in (1, -1) if not _noise_growth(probe, name, sign).min() > -1e-3]
    if all(probe.prior_growth([name], sign) == -np.inf for sign in silent):
        return True
    unknown, means = probe.joint[name], [p.node for p in read_structure(probe.joint)[0]]
    linear: list[Unknown] = []
    for each in sorted(probe.joint.unknowns, key=lambda u: -u.node.size):
        wanted = each is not unknown and isinstance(each.support, Interval)
        leaves = {each.node, *(u.node for u in linear)}
        if wanted and each.node in variables(means) and all(is_affine(m, leaves) for m in means):
            linear.append(each)
    if not _only_scales(probe, [unknown]) or not affordable(probe.joint, linear):
        return False
    design, offset = _design_at(probe, linear, probe.base)
    scale = None if design.opaque else _measure(probe, design, offset, unknown)
    return scale is not None and _decays_when_small(probe, design, offset, scale)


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
def _noise_growth(probe: Probe, name: str, sign: int) -> Array:
    """Each row's noise goes as exp(growth t), as an unknown's free coordinate goes to sign t."""
    predictors, _ = read_structure(probe.joint)
    noises = [noise_scale(p) or constant(1.0) for p in predictors]
    points = probe.points([name], sign * _OUT)
    near, far = (_by_row(predictors, noises, _values(probe, point)) for point in points)
    return np.log(far / near) / 10


@np.errstate(all="ignore")
def _measure(probe: Probe, design: Design, offset: Array, unknown: Unknown) -> _ScaleGrowth | None:
    """How the noise and the effects grow with one unknown; None unless by one common power."""
    predictors, _ = read_structure(probe.joint)
    in_predictors = unknown.node in variables(p.node for p in predictors)
    for sign in (1, -1):
        rows, columns = _noise_growth(probe, unknown.name, sign), np.zeros(design.matrix.shape[1])
        if in_predictors:
            points = probe.points([unknown.name], sign * _OUT)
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
            return _ScaleGrowth(unknown, sign, round(power, 8), rows > 1e-3, columns > 1e-3)
    return None


def _count(design: Design, rows: Array) -> float:
    """How many observations some rows stand for."""
    counts = [np.broadcast_to(p.outcome.counts, plain(p.outcome.shape)) for p in design.predictors]
    return float(np.concatenate([np.zeros(0), *map(np.ravel, counts)])[rows].sum())


def _decays_when_large(
    probe: Probe, design: Design, fixed: Array, subset: Sequence[_ScaleGrowth]
) -> bool:
    noisy = np.any([scale.rows for scale in subset], axis=0)
    columns = np.any([fixed, *(scale.columns for scale in subset)], axis=0)
    mass = sum(probe.prior_growth([s.unknown.name], s.sign) / s.power for s in subset)

    def added_rank(rows: Array) -> float:
        return (
            _count(design, noisy)
            + rank(design.matrix[rows & ~noisy][:, columns])
            - int(fixed.sum())
        )

    if mass >= (left := added_rank(~np.isnan(design.recession))) - 1e-6:
        what = "rows" if noisy.any() else "groups"
        refuse(
            " and ".join(
                f"{s.unknown.name!r} goes to {probe.limit(s.unknown, s.sign)}" for s in subset
            ),
            f"there are too few {what} for so flat a prior on a scale: they leave {left:g} degrees "
            f"of freedom beyond the flat coefficients, and it needs more than {mass:g}",
        )
    # Rows that can be fitted ever better, such as a group of all successes, may not count.
    pinned = design.recession == 0
    return rank(design.matrix[pinned][:, fixed]) == fixed.sum() and mass < added_rank(pinned)


def _decays_when_small(probe: Probe, design: Design, offset: Array, scale: _ScaleGrowth) -> bool:
    name, predictors = scale.unknown.name, design.predictors
    mass = probe.prior_growth([name], -scale.sign)
    if not scale.rows.any() or scale.columns.any():
        return mass < 0
    if not np.allclose(_noise_growth(probe, name, -scale.sign)[scale.rows], -scale.power):
        # The noise has a floor.
        return mass < 0
    matrix = design.matrix[scale.rows]
    target = np.concatenate([observations(each.outcome) for each in predictors]) - offset
    if (solution := exact_solution(matrix, target[scale.rows])) is not None:
        if not _is_possible(probe, design, solution):
            return False
        if mass / scale.power + _count(design, scale.rows) - rank(matrix) >= -1e-6:
            refuse(
                f"{name!r} goes to {probe.limit(scale.unknown, -scale.sign)}",
                "the model can fit the data exactly, and leave no noise",
                KEEP_NOISE,
            )
        return mass < 0
    light = all(traits_of(p.outcome.dist).tails == "light" for p in predictors)
    return mass < 0 or (light and mass < np.inf)


def _is_possible(probe: Probe, design: Design, solution: Array) -> bool:
    """Whether the priors of the design's unknowns allow them these values."""
    values = _values(probe, probe.base) | unflatten(solution, (u.node for u in design.unknowns))
    bounded = [u for u in design.unknowns if not traits_of(u.prior).location_scale]
    return bool(evaluate(total(u.log_prior() for u in bounded), values) > -np.inf)
