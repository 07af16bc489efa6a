"""Terms that are smooth functions of numbers: splines and Gaussian processes."""

from credo.formulas.terms.smooths.process import Process
from credo.formulas.terms.smooths.spline import Spline

__all__ = ["Process", "Spline"]
