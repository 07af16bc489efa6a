"""Deduce the exact laws of expressions from what a fit knows. What is not sure is left to draws."""

from credo.results.deduction.covariance import Deduction

__all__ = ["Deduction"]
