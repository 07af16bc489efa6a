"""The kinds of term that add up to a linear predictor, one to a file."""

from credo.formulas.terms.areas import Areas
from credo.formulas.terms.base import Fitted, Scope, SpecialTerm
from credo.formulas.terms.missing import Missing
from credo.formulas.terms.monotonic import Monotonic
from credo.formulas.terms.smooths import Process, Spline
from credo.formulas.terms.times import Autoregression, Walk

#: The terms that are written as calls, by the name of the function.
SPECIAL_TERMS: dict[str, type[SpecialTerm]] = {
    "s": Spline,
    "te": Spline,
    "gp": Process,
    "mo": Monotonic,
    "mi": Missing,
    "ar": Autoregression,
    "rw": Walk,
    "car": Areas,
}

__all__ = ["SPECIAL_TERMS", "Fitted", "Scope", "SpecialTerm"]
