"""A fitted approximation and its ELBO, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from credo.distributions import Distribution
from credo.graph import Array
from credo.results.result import Estimate


@dataclass(frozen=True, eq=False)
class Approximation:
    """The distribution q that stands in for the posterior of the unknowns that the plan left."""

    #: "mean_field", "full_rank", "laplace" or "conjugate".
    family: str
    #: By name. Those of a Gaussian family are on the unconstrained scale.
    means: Mapping[str, Array]
    scales: Mapping[str, Array]
    #: By name, each unknown's distribution under q, where that is a standard one.
    factors: Mapping[str, Distribution]
    #: On the same scale as `means`.
    entropy: float
    elbo: Estimate
    #: The ELBO as the fit went on.
    trace: Array
    #: The covariance's Cholesky factor, over the unknowns in order; a vector if it is diagonal.
    cholesky: Array | None = field(default=None, repr=False)
    #: E log p(y | unknowns) under q, if it has a closed form.
    expected_log_likelihood: float | None = None

    def __repr__(self) -> str:
        return f"Approximation({self.family!r}, over {', '.join(self.means)}; {self.elbo})"
