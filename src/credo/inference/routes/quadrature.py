"""Integrate numerically over the one or two scalars that a plan leaves."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution
from credo.distributions.numerical.tabulated import Stacked, Tabulated
from credo.engines.quadrature import FreeDensity, TooCostly, hints_for, work_of
from credo.engines.quadrature.density import EVALUATIONS_OF_A_PATCH
from credo.engines.starts import find_starts
from credo.errors import ImproperPosteriorError, ModelError
from credo.graph import Array, plain
from credo.graph.ode.tightening import solves_in
from credo.inference.settings import Settings
from credo.model import Joint
from credo.model.joint import graphs_of
from credo.numerics import (
    Curve,
    Diverges,
    Surface,
    tabulate_free,
    tabulate_free_pair,
    tabulate_smooth_pair,
)
from credo.planner import Coordinates, Plan
from credo.planner.discontinuities import count_kinks
from credo.planner.propriety.noise import check_drawn_noise
from credo.planner.ruggedness import Signs, signs_of
from credo.planner.wording import listed
from credo.results.chains.modes import between_valleys, describe_modes
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain
from credo.results.result import Estimate, Result

if TYPE_CHECKING:
    from credo.engines.optimise.modes import Mode

TOLERANCE = 1e-6
#: A surface takes some 100,000 evaluations. With this many entries in each, it takes as long as
#: a small run of NUTS, or (for a model written with two scalars) as long as anyone should wait.
_WORK_OF_A_SAMPLER, _MOST_WORK = 300, 40_000
#: The panels must close in on each kink, which costs about half a smooth surface.
_MOST_KINKS = 12
#: Under "auto", the entries that a rough density may take before NUTS gets its turn.
_LEAST_BUDGET = 3 * 10**9
#: When it is forced. A density that is all rounding noise would take any time and memory.
_MOST_EVALUATIONS = 5 * 10**7
#: The work at which a polynomial is cheaper than the density.
_WORTH_A_PATCH = 100
_MOST_ROUNDING = 1e-3
#: A surface with more modes than this is quicker to sample. The search's best serve as hints.
_MOST_MODES, _MOST_HINTS = 8, 32
#: How far a mode's log mass may be overestimated.
_LAPLACE_ERROR = 2.0
_ADVICE = "Use method='nuts', or smooth or rescale the model."


def declines(plan: Plan) -> str | None:
    """Why "auto" should not take this route, if it should not."""
    if reason := _obstacle(plan):
        return reason
    if solves_in(graphs_of(plan.joint.in_density)):
        return "it would solve the ODE far out in the tails, where each solve can take very long"
    if _scalars(plan.joint) == 1:
        return None
    if count_kinks(plan.joint) > _MOST_KINKS:
        return "two scalars are left, but the density has so many kinks that sampling is quicker"
    costly = _work_of_parts(plan.joint) > _WORK_OF_A_SAMPLER
    # What integrating out leaves is mostly scales, in which concavity is not worth looking for.
    if costly and _scalars(plan.original) <= 2:
        density = FreeDensity(Coordinates(plan.joint))
        costly = density.work > _MOST_WORK and not density.concave
    reason = "two scalars are left, but the density costs so much that sampling is quicker"
    return reason if costly else None


def _work_of_parts(joint: Joint) -> int:
    """About the work of the log density, without building it."""
    nodes = graphs_of((*joint.outcomes, *joint.factors))
    return work_of(nodes) + 5 * sum(outcome.node.size for outcome in joint.outcomes)


def _scalars(joint: Joint) -> int:
    return sum(math.prod(u.support.free_shape(u.shape)) for u in joint.unknowns)


def _obstacle(plan: Plan) -> str | None:
    unknowns = plan.joint.unknowns
    if discrete := [u.name for u in unknowns if u.support.discrete]:
        return f"{discrete[0]!r} is discrete and could not be summed out"
    if (size := _scalars(plan.joint)) not in (1, 2):
        return f"{size} scalars are left ({listed(plan.joint.unknowns)}), and it takes one or two"
    return None


def solve(plan: Plan, settings: Settings) -> Result:
    if reason := _obstacle(plan):
        raise ModelError(f"Quadrature does not apply: {reason}.\n  Use method='auto' or 'nuts'.")
    density, names = FreeDensity(Coordinates(plan.joint)), listed(plan.joint.unknowns)
    density.budget = density.cost(_MOST_EVALUATIONS)
    if settings.route == "auto":
        density.budget = max(_LEAST_BUDGET, 300_000 * density.work)
        if len(density.directions) == 2 and density.work > _MOST_WORK:  # It is concave.
            density.budget = density.cost(EVALUATIONS_OF_A_PATCH)
    signs = Signs() if density.concave else signs_of(plan.original, density.node)
    try:
        peaks = _narrow_peaks(plan, density, signs, settings)
        table = _tabulate(plan, density, settings, peaks)
        points = _draw(table, density, settings)
    except TooCostly:
        problem = f"The density of {names} is too rough for quadrature. {_ADVICE}"
        if settings.route != "auto":
            raise ModelError(problem) from None
        return Result("quadrature", diagnostics=Diagnostics(problems=(problem,)))

    error = table.error + 2e-16 * abs(table.log_integral)
    problems = []
    if not table.error <= TOLERANCE + 1e-15 * abs(table.log_integral):
        problems.append(
            f"Quadrature over {names} reached a relative error of only {error:.1g}: the "
            f"density is rough, noisy or close to improper. {_ADVICE}"
        )
    elif error > _MOST_ROUNDING:
        problems.append(
            f"The log density is near {table.log_integral:.0e}, so rounding blurs the posterior of "
            f"{names}. Check that the priors and the data are on the same scale."
        )
    if peaks and table.log_integral < peaks[0].log_mass - _LAPLACE_ERROR:
        problems.append(f"Quadrature over {names} missed a narrow peak. {_ADVICE}")
    values = density.values(points)
    draws = {u.name: by_chain(values[u.node], settings.chains) for u in plan.joint.unknowns}
    cautions = _several_modes(plan, table, density, points, draws) if signs.nonlinear else ()
    check_drawn_noise(plan.original, values)
    note = (
        f"Integrated over {names} by adaptive quadrature, in {density.evaluations:,} "
        f"evaluations, to a relative error of about {error:.0e}."
    )
    return Result(
        "quadrature",
        (note,),
        Diagnostics(tuple(problems), cautions),
        draws=draws,
        laws=_laws(table, density),
        log_integral=Estimate(table.log_integral, error, "quadrature"),
        details=table,
    )


def _narrow_peaks(
    plan: Plan, density: FreeDensity, signs: Signs, settings: Settings
) -> Sequence[Mode]:
    """The modes of a density that can have peaks narrower than any grid, the heaviest first."""
    pair = len(density.directions) == 2
    if not (signs.periodic or (signs.mixes and pair)):
        return []
    from credo.inference.routes.surveying import survey_of

    survey = survey_of(plan.original, density.coordinates, density.node, signs, settings)
    if pair and settings.route == "auto" and len(survey.optima()) > _MOST_MODES:
        raise TooCostly
    peaks = survey.peaks[:_MOST_HINTS]
    if survey.labelling:  # Quadrature needs both labellings.
        swapped = survey.labelling.symmetry.permuted
        peaks += [replace(each, x=swapped(each.x[None], np.array([[1, 0]]))[0]) for each in peaks]
    return peaks


def _several_modes(
    plan: Plan,
    table: Curve | Surface,
    density: FreeDensity,
    points: Array,
    draws: Mapping[str, Array],
) -> tuple[str, ...]:
    """What to say, if valleys divide the marginal of either scalar."""
    curves = table.marginals if isinstance(table, Surface) else (table,)
    labels = {u.name: plan.joint.labels(u) for u in plan.joint.unknowns}
    for direction, curve, u in zip(density.directions, curves, points.T, strict=True):
        modes = between_valleys(curve.log_density, direction.scale.value(u))
        if modes.any():
            return tuple(
                describe_modes(
                    draws, labels, modes.reshape(draws[direction.unknown.name].shape[:2])
                )
            )
    return ()


def _tabulate(
    plan: Plan, density: FreeDensity, settings: Settings, peaks: Sequence[Mode]
) -> Curve | Surface:
    scales, hints = [each.scale for each in density.directions], hints_for(density)
    names = listed(plan.joint.unknowns)

    def integrate(starts: Array) -> Curve | Surface:
        wider = [np.append(own, start) for own, start in zip(hints, starts.T, strict=True)]
        if len(scales) == 1:
            return tabulate_free(density, scales[0], wider[0])
        if density.concave or (density.work > _WORTH_A_PATCH and not density.mixes):
            return tabulate_smooth_pair(density, scales, wider, density.concave)
        return tabulate_free_pair(density, scales, wider)

    def find(count: int) -> Array:
        """Points of positive density. It raises, and says why, if `init` or the model has none."""
        starts = find_starts(
            density.coordinates,
            lambda x: density(*density.oriented(x))[0],
            count,
            settings.rng("starts"),
            plan.original.point(settings.init),
        )
        return density.oriented(starts)

    try:
        starts = density.oriented(np.reshape([peak.x for peak in peaks], (-1, len(scales))))
        table = integrate(np.vstack([starts, find(1)]) if settings.init else starts)
        if table.log_integral == -math.inf:
            table = integrate(find(8))
    except Diverges as error:
        direction = density.directions[error.axis]
        towards = error.direction if direction.own_scale else "an end of its range"
        raise ImproperPosteriorError(
            f"The posterior is improper: its mass does not decay as {direction.unknown.name!r} "
            f"goes to {towards}.\n  Give {names} proper priors that vanish there, or add "
            "data that rule such values out."
        ) from None
    if table.log_integral == -math.inf:
        raise ModelError(f"Quadrature found no mass for {names}. Pass init=, or use NUTS.")
    return table


def _draw(table: Curve | Surface, density: FreeDensity, settings: Settings) -> Array:
    rng, size = settings.rng("quadrature"), settings.chains * settings.draws
    if isinstance(table, Surface):
        return table.draw(density, rng, size)
    return table.line.quantiles_for_draws(rng.random(size))[:, None]


def _laws(table: Curve | Surface, density: FreeDensity) -> dict[str, Distribution]:
    curves = table.marginals if isinstance(table, Surface) else (table,)
    parts: dict[str, list[Distribution]] = {}
    for direction, curve in zip(density.directions, curves, strict=True):
        if direction.own_scale is not None:
            parts.setdefault(direction.unknown.name, []).append(Tabulated(curve))
    shapes = {u.name: plain(u.shape) for u in density.coordinates.joint.unknowns}
    return {
        name: Stacked(own, shapes[name]) if shapes[name] else own[0] for name, own in parts.items()
    }
