"""From a joint to a `PointEstimate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.engines.optimise import DENSE_LIMIT
from credo.errors import quoted
from credo.graph import Array, Node, evaluate, substitute, variables
from credo.inference.estimates.modes.continuous import Maximum, highest_maximum
from credo.inference.estimates.modes.discrete import best_setting
from credo.inference.estimates.modes.problem import Problem
from credo.model import Derived, Joint
from credo.planner.magnitudes import blaming_extreme_numbers
from credo.results.point_estimate import PointEstimate


def find_mode(
    joint: Joint, method: str, init: Mapping[Node, Array], derived: Sequence[Derived] = ()
) -> PointEstimate:
    """Maximise over all the unknowns."""
    labels = {each.name: joint.labels(each) for each in (*joint.unknowns, *derived)}
    values: dict[str, Array] = {}
    notes: list[str] = []
    if any(u.support.discrete for u in joint.unknowns):
        joint, values, notes = best_setting(joint)
    if joint.unknowns:
        problem = Problem(joint)
        with blaming_extreme_numbers(joint):
            found = point_estimate(problem, highest_maximum(problem, init), method, derived)
    else:
        found = PointEstimate(method, {}, {}, float(evaluate(joint.log_density())), (), {})
    errors = {name: np.full(value.shape, np.nan)[()] for name, value in values.items()}
    estimates = {name: value[()] for name, value in values.items()} | dict(found)
    order = [name for name in labels if name in estimates]
    return replace(
        found,
        estimates={name: estimates[name] for name in order},
        std_error={name: (errors | dict(found.std_error))[name] for name in order},
        labels={name: labels[name] for name in order},
        notes=(*notes, *found.notes),
    )


def point_estimate(
    problem: Problem, mode: Maximum, method: str, derived: Sequence[Derived]
) -> PointEstimate:
    """The unknowns that are not latent, and what is derived from those alone."""
    joint, found, latent = problem.joint, mode.found, problem.names(problem.latent)
    wanted = [u for u in joint.unknowns if u.name not in latent]
    known = {u.node for u in wanted}
    shown = [each for each in (*wanted, *derived) if known.issuperset(variables([each.node]))]
    nodes = substitute([each.node for each in shown], problem.values)

    def by_name(arrays: list[Array]) -> dict[str, Array]:
        return {each.name: array[()] for each, array in zip(shown, arrays, strict=True)}

    return PointEstimate(
        method,
        by_name(_snapped(problem.at(nodes, found.x, found.pinned), mode)),
        by_name(_errors(problem, nodes, mode)),
        np.inf if mode.infinite else float(mode.log_density),
        tuple(problem.names(found.pinned | (mode.corner.bounded if mode.corner else False))),
        {each.name: joint.labels(each) for each in shown},
        (*mode.notes, *_notes(problem, mode)),
    )


def _snapped(arrays: list[Array], mode: Maximum) -> list[Array]:
    """At a corner, an estimate within rounding of one of its numbers is that number."""
    if mode.corner is None:
        return arrays
    marks = np.unique(mode.corner.landmarks)
    snapped = []
    for array in arrays:
        above = np.searchsorted(marks, array).clip(0, len(marks) - 1)
        for mark in (marks[above], marks[(above - 1).clip(0)]):
            size = np.where(mark == 0, np.abs(array).max(initial=1e-3), np.abs(mark))
            array = np.where(np.abs(array - mark) <= 1e-13 * size, mark, array)
        snapped.append(array)
    return snapped


def _errors(problem: Problem, nodes: list[Node], mode: Maximum) -> list[Array]:
    found, factor = mode.found, mode.found.optimum.factor
    unknown = [np.full(node.shape, np.nan) for node in nodes]
    if factor is None or not factor.size:
        return unknown
    whole = np.zeros((len(found.x), factor.shape[1] if factor.ndim == 2 else 1))
    whole[found.movable] = factor.reshape(len(factor), -1)
    spreads = problem.spread(nodes, found.x, whole)
    # One column stands for a diagonal matrix only where each entry has a coordinate of its own.
    plain = set(problem.coordinates.values.values()) if factor.ndim == 1 else set(nodes)
    return [
        np.where((spread > 1e-80) & (node in plain), spread, np.nan)
        for node, spread in zip(nodes, spreads, strict=True)
    ]


def _notes(problem: Problem, mode: Maximum) -> list[str]:
    notes, found = [], mode.found
    if mode.corner is not None and mode.corner.kinked.any():
        names = quoted(problem.names(mode.corner.kinked))
        notes.append(f"The density has a kink in {names}, where there is no standard error.")
    if mode.corner is not None and mode.corner.level.any():
        names = quoted(problem.names(mode.corner.level))
        notes.append(f"The maximum is not unique: a range of values of {names} is just as good.")
    if found.idle.any():
        names = quoted(problem.names(found.idle))
        notes.append(f"On this boundary, some or all of {names} has no effect, and is arbitrary.")
    if found.optimum.factor is None:
        notes.append(
            f"With more than {DENSE_LIMIT} dependent unknowns no Hessian is formed, so there are "
            "no standard errors, and the maximum is not known to be unique."
        )
    return notes
