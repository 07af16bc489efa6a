"""Declarations that a rewrite puts in the place of Gaussian rows."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import TypeVar

from credo.model import Factor, Joint, Outcome
from credo.model.joint import Declaration

Plain = TypeVar("Plain", Outcome, Factor)


@dataclass(frozen=True, eq=False)
class ReducedOutcome(Outcome):
    """Pseudo-observations of zero, with the sum of squares of the outcome that they stand for."""

    stands_for: str = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class ReducedFactor(Factor):
    """The rest of the density of rows that were reduced or integrated over."""


def written_name(declaration: Declaration) -> str:
    """The name that the user gave it, or gave the outcome that it stands for."""
    return declaration.stands_for if isinstance(declaration, ReducedOutcome) else declaration.name


def as_declared(joint: Joint) -> Joint:
    """The same density in plain outcomes and factors, which a saved fit can hold."""
    outcomes = tuple(_as(Outcome, each) for each in joint.outcomes)
    return replace(joint, outcomes=outcomes, factors=tuple(_as(Factor, f) for f in joint.factors))


def _as(kind: type[Plain], declaration: Plain) -> Plain:
    return kind(**{each.name: getattr(declaration, each.name) for each in fields(kind)})
