"""Directions in which unknowns with constant priors can run off at no cost in likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.distributions.supports import Interval
from credo.distributions.traits import traits_of
from credo.graph import Array, variables
from credo.graph.flat import spans_of
from credo.model import Joint, Unknown
from credo.planner.propriety.cone import escape_direction
from credo.planner.propriety.design import Design
from credo.planner.tuning import LARGEST_DESIGN, MOST_COLUMNS


def flat_unknowns(joint: Joint) -> list[Unknown]:
    """The continuous unknowns whose prior is constant on an unbounded interval."""
    return [
        u
        for u in joint.unknowns
        if traits_of(u.prior).flat
        and isinstance(support := u.support, Interval)
        and not support.discrete
        and (support.lower is None or support.upper is None)
        and not variables(u.prior.nodes)
        and u.node.size
    ]


def affordable(joint: Joint, unknowns: list[Unknown]) -> bool:
    columns = sum(unknown.node.size for unknown in unknowns)
    rows = sum(outcome.node.size for outcome in joint.outcomes)
    return columns <= MOST_COLUMNS and rows * columns <= LARGEST_DESIGN


@dataclass(frozen=True)
class Escape:
    """A direction in which the likelihood never falls."""

    #: "b goes to +infinity", or the like.
    motion: str
    cause: str
    #: Whether the likelihood keeps rising, rather than staying the same.
    rises: bool


def find_escape(joint: Joint, design: Design) -> Escape | None:
    if not np.isfinite(design.matrix).all() or not np.isfinite(design.opaque_rows).all():
        return None
    equal, rising = split_rows(design)
    sides = np.repeat(
        [(u.support.lower is not None) - (u.support.upper is not None) for u in design.unknowns],
        [u.node.size for u in design.unknowns],
    )
    limits = np.diag(sides)[sides != 0]
    direction = escape_direction(
        np.vstack([equal, design.opaque_rows]), np.vstack([rising, limits])
    )
    if direction is None:
        return None
    motion = describe_motion(joint, list(design.unknowns), direction)
    gaining = design.recession * (design.matrix @ direction)
    rises = gaining > 1e-9 * (np.abs(design.matrix) @ np.abs(direction))
    if rises.any():
        owners = np.repeat(
            [p.outcome.name for p in design.predictors],
            [len(p.recession) for p in design.predictors],
        )
        cause = (
            f"there is separation in {str(owners[rises.argmax()])!r}: "
            f"{rises.sum()} of its rows are fitted ever better, and none worse"
        )
    elif np.count_nonzero(direction) == 1:
        cause = "no observation depends on it"
    else:
        cause = "the data tell only combinations of them (their columns are linearly dependent)"
    return Escape(motion, cause, bool(rises.any()))


def split_rows(design: Design) -> tuple[Array, Array]:
    """The rows whose predictor must stay put, and those (signed) whose predictor may rise."""
    recedes = np.abs(design.recession) == 1
    return design.matrix[design.recession == 0], (design.matrix * design.recession[:, None])[
        recedes
    ]


def describe_motion(joint: Joint, unknowns: list[Unknown], direction: Array) -> str:
    parts, spans = [], spans_of(unknown.node for unknown in unknowns)
    for unknown in unknowns:
        for sign, end in ((1, "+infinity"), (-1, "-infinity")):
            moving = np.flatnonzero(np.sign(direction[spans[unknown.node]]) == sign)
            names = [repr(joint.entry_name(unknown, at)) for at in moving[:4]]
            more = f" and {len(moving) - 4} more" if len(moving) > 4 else ""
            if names:
                verb = "goes" if len(moving) == 1 else "go"
                parts.append(f"{', '.join(names)}{more} {verb} to {end}")
    return " and ".join(parts)
