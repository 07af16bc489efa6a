"""Bases for smooth functions, as plain numerics, and a pilot fit that chooses their size."""

from credo.formulas.bases.base import Basis
from credo.formulas.bases.fourier import KERNELS, FourierBasis
from credo.formulas.bases.pilot import Cells, Smoothed
from credo.formulas.bases.splines import Cyclic, Margin, Natural, SplineBasis

__all__ = [
    "KERNELS",
    "Basis",
    "Cells",
    "Cyclic",
    "FourierBasis",
    "Margin",
    "Natural",
    "Smoothed",
    "SplineBasis",
]
