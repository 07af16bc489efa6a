"""Families of vectors and matrices."""

from credo.distributions.multivariate.elliptical import MvNormal, MvStudentT
from credo.distributions.multivariate.matrices import LKJCholesky, LKJCorr, Wishart
from credo.distributions.multivariate.zero_sum import ZeroSumNormal

__all__ = ["LKJCholesky", "LKJCorr", "MvNormal", "MvStudentT", "Wishart", "ZeroSumNormal"]
