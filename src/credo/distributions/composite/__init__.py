"""Families built from other families."""

from credo.distributions.composite.mixture import Mixture
from credo.distributions.composite.ordered import Ordered, OrderedLogistic
from credo.distributions.composite.truncated import Truncated
from credo.distributions.composite.zeros import (
    Hurdle,
    HurdleGamma,
    HurdleLogNormal,
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflated,
    ZeroInflatedBinomial,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

__all__ = [
    "Hurdle",
    "HurdleGamma",
    "HurdleLogNormal",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "Mixture",
    "Ordered",
    "OrderedLogistic",
    "Truncated",
    "ZeroInflated",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
