"""Sets of values: what a family can produce, and what its arguments may be.

A continuous support also maps unconstrained coordinates onto itself, for the engines.
"""

from credo.distributions.supports.base import Support
from credo.distributions.supports.scalars import (
    Count,
    Integer,
    Interval,
    NonNegative,
    Positive,
    Probability,
    Real,
    counts,
    integers,
    non_negative,
    positive,
    real,
    unit_interval,
)
from credo.distributions.supports.vectors import (
    Increasing,
    IncreasingVector,
    PositiveVector,
    Probabilities,
    RealVector,
    Simplex,
    Vectors,
    ZeroSum,
    simplex,
)

__all__ = [
    "Count",
    "Increasing",
    "IncreasingVector",
    "Integer",
    "Interval",
    "NonNegative",
    "Positive",
    "PositiveVector",
    "Probabilities",
    "Probability",
    "Real",
    "RealVector",
    "Simplex",
    "Support",
    "Vectors",
    "ZeroSum",
    "counts",
    "integers",
    "non_negative",
    "positive",
    "real",
    "simplex",
    "unit_interval",
]
