"""Numerical methods on plain vectorised functions: roots, peaks and integrals in log space."""

from credo.numerics.curve import Curve, Diverges, expectation, tabulate, tabulate_free
from credo.numerics.grid import Grid
from credo.numerics.scale import Scale
from credo.numerics.smooth import tabulate_smooth_pair
from credo.numerics.surface import Surface, tabulate_free_pair, tabulate_pair

__all__ = [
    "Curve",
    "Diverges",
    "Grid",
    "Scale",
    "Surface",
    "expectation",
    "tabulate",
    "tabulate_free",
    "tabulate_free_pair",
    "tabulate_pair",
    "tabulate_smooth_pair",
]
