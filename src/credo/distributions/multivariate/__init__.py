"""Families of vectors and matrices."""

from credo.distributions.multivariate.elliptical import MvNormal, MvStudentT

__all__ = ["MvNormal", "MvStudentT"]
