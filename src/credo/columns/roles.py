"""What a front end tells the verbs about the columns of its table."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from credo.columns.labels import Label


@dataclass(frozen=True)
class Roles:
    #: The columns that a row needs, those that can be changed, and those with effects to report.
    inputs: Sequence[str]
    changeable: Sequence[str]
    predictors: Sequence[str]
    #: By column, a factor's levels and the position of its reference.
    factors: Mapping[str, tuple[Sequence[Label], int]]
    #: The columns that name groups and do nothing else.
    only_groups: Sequence[str]
    #: The model's indices whose effects `groups=` replaces.
    group_inputs: Collection[str]
    #: The column that gives the times of a latent series.
    time: str | None
