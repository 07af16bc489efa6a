"""Links between a linear predictor and the parameter that it describes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.graph import Expr
from credo.math import expit, log1mexp, ndtr

_Function = Callable[[Expr], Expr]


def _log_odds_of_cloglog(eta: Expr) -> Expr:
    """Through them, both the probability and its complement keep their digits."""
    return log1mexp(-np.exp(eta)) + np.exp(eta)


INVERSE_LINKS: dict[str, _Function] = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": expit,
    "probit": ndtr,
    "cloglog": lambda eta: expit(_log_odds_of_cloglog(eta)),
}
#: Those that map a probability to the whole line.
SIGMOID = ("logit", "probit", "cloglog")


@dataclass(frozen=True, eq=False)
class Linked:
    """A parameter, in the forms that a likelihood can use without losing digits."""

    eta: Expr
    link: str

    @property
    def value(self) -> Expr:
        return INVERSE_LINKS[self.link](self.eta)

    @property
    def complement(self) -> Expr:
        return ndtr(-self.eta) if self.link == "probit" else 1 - self.value

    @property
    def reciprocal(self) -> Expr:
        return Linked(-self.eta, "log").value if self.link == "log" else 1 / self.value
