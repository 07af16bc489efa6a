"""Say why a density has no maximum: from its structure if possible, else from the search."""

from __future__ import annotations

import numpy as np

from credo.distributions.traits import traits_of
from credo.engines.optimise import Objective
from credo.errors import NoOptimumError, quoted, quoted_with_and
from credo.graph import Array, Node, constant, evaluate_batch, variables
from credo.graph.ops.views import broadcast
from credo.inference.estimates.modes.boundaries import BoundedOptimum
from credo.inference.estimates.modes.problem import Problem
from credo.model import Joint, Unknown
from credo.planner.propriety.design import design_of, observed_part
from credo.planner.propriety.locations import affordable, find_escape, flat_unknowns
from credo.planner.propriety.tails import FAR, Probe

_USE_A_PRIOR = "Give it a proper prior, and use cr.map_estimate or cr.fit."


def check_coefficients(joint: Joint) -> None:
    """Raise on separation, or on coefficients that the data cannot tell apart."""
    if not flat_unknowns(joint):
        return
    joint = observed_part(joint)
    flat = flat_unknowns(joint)
    if affordable(joint, flat) and (escape := find_escape(joint, design_of(joint, flat))):
        verdict = (
            "No finite maximum exists: the likelihood keeps rising"
            if escape.rises
            else "The maximum is not unique, so the model is not identified: nothing changes"
        )
        raise NoOptimumError(
            f"{verdict} as {escape.motion}, because {escape.cause}.\n  {_USE_A_PRIOR}"
        )


def _centre(unknown: Unknown) -> Node | None:
    """Where a prior's density grows without bound as its scale shrinks."""
    peak = traits_of(unknown.prior).peak
    if peak is None:
        return None
    return unknown.prior.arguments[peak] if isinstance(peak, str) else constant(peak)


def _centres(joint: Joint) -> dict[Unknown, Node]:
    """The `_centre` of each unknown whose prior has unknown arguments."""
    return {u: c for u in joint.unknowns if variables(u.prior.nodes) and (c := _centre(u))}


def check_funnels(joint: Joint) -> None:
    """Raise if the density is unbounded where effects sit at their mean and their scale is zero.

    A search could end at a local maximum elsewhere, and never see this.
    """
    if not _centres(joint):
        return
    probe = Probe(joint)
    children = _centres(probe.joint)
    density = probe.joint.log_density()
    for scale in probe.joint.unknowns:
        below = [
            u
            for u, centre in children.items()
            if scale.node in variables(node for node in u.prior.nodes if node is not centre)
        ]
        for sign in (-1, 1) if below else ():
            values = probe.coordinates.constrain(probe.points([scale.name], sign * FAR / 2))
            for child in below:
                centre = broadcast(children[child], child.shape)
                values[child.node] = evaluate_batch([centre], values, len(FAR))[0]
            logs = evaluate_batch([density], values, len(FAR))[0]
            if np.isfinite(logs).all() and (np.diff(logs) > 1).all():
                effects = quoted(child.name for child in below)
                raise NoOptimumError(
                    f"No maximum exists: the joint density is unbounded as {scale.name!r} goes to "
                    f"{probe.limit(scale, sign)} and {effects} collapses onto its mean.\n"
                    f"  Integrate {effects} out, with cr.fit or cr.empirical_bayes."
                )


def unbounded(problem: Problem, rising: Array) -> NoOptimumError:
    names = quoted_with_and(problem.names(rising))
    return NoOptimumError(
        f"No maximum exists: the density is unbounded as {names} goes to "
        "the edge of its support (for a scale, to 0), where the model is not defined.\n"
        "  Use a prior that keeps it away from there, or more data."
    )


def irregular(
    problem: Problem, objective: Objective, start: Array, found: BoundedOptimum
) -> NoOptimumError:
    """The error for a search that ended where the density does not fall away on all sides."""
    optimum, x = found.optimum, found.x
    involved = np.zeros(len(x), bool)
    if optimum.irregular is None:  # It ran off.
        involved[:] = found.movable & (np.abs(x) >= np.where(problem.logarithmic, 200, 1e99))
    else:
        reach = np.linalg.norm(optimum.irregular, axis=1)
        widths = 0 if optimum.factor is None else np.linalg.norm(optimum.factor, axis=1)
        involved[found.movable] = reach > 0.3 * widths * min(
            1, np.max(reach / np.fmax(widths, 1e-300))
        )
    involved = involved if involved.any() else found.movable
    far = involved & (np.abs(x - start) > np.where(problem.logarithmic, 8, 5 + 2 * np.abs(start)))
    logarithms = far & problem.logarithmic
    # Logarithms that ran off together keep their differences; other coordinates, their ratios.
    travel = np.abs(x - start)[logarithms].min(initial=np.inf)
    away = np.where(logarithms, np.sign(x - start) * travel, (x - start) * far)
    onward = x + np.where(logarithms, np.sign(away), away)
    back, ahead = objective(x - 0.95 * away)[0], objective(onward)[0]
    if far.any() and back < found.value - 1e-4 and not -np.inf < ahead < found.value - 0.01:
        bounded = far & np.where(x < start, problem.limits[-1], problem.limits[1])
        motions = [
            f"{quoted_with_and(names)} {'go' if len(names) > 1 else 'goes'} to {end}"
            for marked, end in ((far & ~bounded, "infinity"), (bounded, "a bound, such as 0"))
            if (names := problem.names(marked))
        ]
        return NoOptimumError(
            f"No finite maximum exists: the density keeps rising as {' and '.join(motions)}.\n"
            f"  {_USE_A_PRIOR}"
        )
    return NoOptimumError(
        f"No unique maximum was found: the density is flat, or not smooth, along "
        f"{quoted_with_and(problem.names(involved))}. The model may not be identified, or its "
        f"best fit may lie at infinity.\n  {_USE_A_PRIOR}"
    )
