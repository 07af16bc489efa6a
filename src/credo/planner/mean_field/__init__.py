"""Read a joint as a conditionally conjugate model, for coordinate ascent."""

from credo.planner.mean_field.reading import read_conjugate
from credo.planner.mean_field.structure import (
    ConjugateBlock,
    Label,
    Obstacle,
    RowTerms,
    Statistic,
    Structure,
)
