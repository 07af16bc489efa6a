"""Regression formulas: a front end that builds an ordinary `Model` from a table."""

from credo.formulas.building import regression
from credo.formulas.recipe import Recipe

__all__ = ["Recipe", "regression"]
