"""Declarations that a rewrite puts in the place of Gaussian rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TypeVar

from credo.graph import Node
from credo.model import Factor, Joint, Outcome, Unknown
from credo.model.joint import Declaration

Plain = TypeVar("Plain", Outcome, Factor)


@dataclass(frozen=True, eq=False)
class ReducedOutcome(Outcome):
    """Pseudo-observations of zero, with the sum of squares of the outcome that they stand for."""

    stands_for: str = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class ReducedFactor(Factor):
    """The rest of the density of rows that were reduced or integrated over."""


def integrated_out(joint: Joint, used: Sequence[Declaration], log_integral: Node) -> Joint:
    """With one factor in the place of some unknowns and of the terms that were `used` with them."""
    names = ", ".join(each.name for each in used if isinstance(each, Unknown))
    empty = (outcome for outcome in joint.outcomes if not outcome.events_used)
    factor = ReducedFactor(f"integral over {names} (reduced)", log_integral, ())
    return joint.without([*used, *empty]).adding(factor)


def written_name(declaration: Declaration) -> str:
    """The name that the user gave it, or gave the outcome that it stands for."""
    return declaration.stands_for if isinstance(declaration, ReducedOutcome) else declaration.name


def as_declared(joint: Joint) -> Joint:
    """The same density in plain outcomes and factors, which a saved fit can hold."""
    outcomes = tuple(_as(Outcome, each) for each in joint.outcomes)
    return replace(joint, outcomes=outcomes, factors=tuple(_as(Factor, f) for f in joint.factors))


def _as(kind: type[Plain], declaration: Plain) -> Plain:
    return kind(**{each.name: getattr(declaration, each.name) for each in fields(kind)})
