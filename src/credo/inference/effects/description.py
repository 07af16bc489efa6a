"""What the numbers of an effect are, as its picture and its tables need to know."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from credo.columns import Label
from credo.inference.effects.population import Population


@dataclass(frozen=True)
class Dimension:
    """One axis of an answer: a predictor's values, the subgroups, or an outcome's levels."""

    name: str
    labels: Sequence[Label]
    #: Whether the labels are measurements, through which a curve can be drawn.
    is_number: bool = False


@dataclass(frozen=True)
class Description:
    #: Such as "mean yield", and "difference in mean yield".
    subject: str
    title: str
    dimensions: Sequence[Dimension]
    #: The value that means no effect. None for a mean.
    null: float | None
    population: Population
