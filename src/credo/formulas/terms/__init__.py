"""The kinds of term that add up to a linear predictor, one to a file."""

from credo.formulas.terms.base import Scope, SpecialTerm

#: The terms that are written as calls, by the name of the function.
SPECIAL_TERMS: dict[str, type[SpecialTerm]] = {}

__all__ = ["SPECIAL_TERMS", "Scope", "SpecialTerm"]
