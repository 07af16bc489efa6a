"""From a joint to a `PointEstimate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.engines.optimise import DENSE_LIMIT
from credo.errors import quoted
from credo.graph import Array, Node, evaluate, substitute, variables
from credo.inference.estimates.modes.continuous import Mode, highest_mode
from credo.inference.estimates.modes.discrete import best_setting
from credo.inference.estimates.modes.surface import Surface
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
        surface = Surface(joint)
        with blaming_extreme_numbers(joint):
            found = point_estimate(surface, highest_mode(surface, init), method, derived)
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
    surface: Surface, mode: Mode, method: str, derived: Sequence[Derived]
) -> PointEstimate:
    """The unknowns that are not latent, and what is derived from those alone."""
    joint, peak, latent = surface.joint, mode.peak, surface.names(surface.latent)
    wanted = [u for u in joint.unknowns if u.name not in latent]
    known = {u.node for u in wanted}
    shown = [each for each in (*wanted, *derived) if known.issuperset(variables([each.node]))]
    nodes = substitute([each.node for each in shown], surface.values)

    def by_name(arrays: list[Array]) -> dict[str, Array]:
        return {each.name: array[()] for each, array in zip(shown, arrays, strict=True)}

    return PointEstimate(
        method,
        by_name(_snapped(surface.at(nodes, peak.x, peak.pinned), mode)),
        by_name(_errors(surface, nodes, mode)),
        float(mode.log_density),
        tuple(surface.names(peak.pinned | (mode.corner.bounded if mode.corner else False))),
        {each.name: joint.labels(each) for each in shown},
        (*mode.notes, *_notes(surface, mode)),
    )


def _snapped(arrays: list[Array], mode: Mode) -> list[Array]:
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


def _errors(surface: Surface, nodes: list[Node], mode: Mode) -> list[Array]:
    peak, factor = mode.peak, mode.peak.optimum.factor
    unknown = [np.full(node.shape, np.nan) for node in nodes]
    if factor is None or not factor.size:
        return unknown
    whole = np.zeros((len(peak.x), factor.shape[1] if factor.ndim == 2 else 1))
    whole[peak.movable] = factor.reshape(len(factor), -1)
    spreads = surface.spread(nodes, peak.x, whole)
    # One column stands for a diagonal matrix only where each entry has a coordinate of its own.
    plain = set(surface.coordinates.values.values()) if factor.ndim == 1 else set(nodes)
    return [
        np.where((spread > 1e-80) & (node in plain), spread, np.nan)
        for node, spread in zip(nodes, spreads, strict=True)
    ]


def _notes(surface: Surface, mode: Mode) -> list[str]:
    notes, peak = [], mode.peak
    if mode.corner is not None and mode.corner.kinked.any():
        names = quoted(surface.names(mode.corner.kinked))
        notes.append(f"The density has a kink in {names}, where there is no standard error.")
    if mode.corner is not None and mode.corner.level.any():
        names = quoted(surface.names(mode.corner.level))
        notes.append(f"The maximum is not unique: a range of values of {names} is just as good.")
    if peak.idle.any():
        names = quoted(surface.names(peak.idle))
        notes.append(f"On this boundary, some or all of {names} has no effect, and is arbitrary.")
    if peak.optimum.factor is None:
        notes.append(
            f"With more than {DENSE_LIMIT} dependent unknowns no Hessian is formed, so there are "
            "no standard errors, and the maximum is not known to be unique."
        )
    return notes
