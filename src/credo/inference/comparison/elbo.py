"""The evidence lower bound of an approximation, its parts, and its gap to the evidence."""

from __future__ import annotations

import functools
import math

import numpy as np

from credo.engines.variational.gaussian import Gaussian, matched_draws
from credo.graph import Array, evaluate_batch, total
from credo.inference.fitted import Fit
from credo.inference.routes import quadrature
from credo.inference.routes.approximate.gaussian import draws_of
from credo.inference.routes.exact import closed_form_evidence
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan, apply_rules
from credo.planner.propriety import unnormalised_prior
from credo.results.restore import restore
from credo.results.result import Estimate


class Elbo:
    """`value` = `expected_log_likelihood` - `kl_to_prior`, with the Monte Carlo `error`."""

    def __init__(self, posterior: Fit) -> None:
        self._posterior, self._q = posterior, posterior.approximation
        self.value, self.error = self._q.elbo.value, self._q.elbo.error
        self.trace, self.entropy = self._q.trace, self._q.entropy

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"{self._q.elbo}: a lower bound on the log evidence"

    @functools.cached_property
    def expected_log_likelihood(self) -> float:
        """E log p(y | unknowns) under q."""
        posterior, q = self._posterior, self._q
        if q.expected_log_likelihood is not None:
            return q.expected_log_likelihood
        if posterior.rewrites or q.cholesky is None or not math.isfinite(self.value):
            likelihood, values = total(posterior.joint.likelihood_terms()), posterior.values
            count, plan, settings = posterior.draw_count, posterior.plan, posterior.settings
            if not posterior.result.independent and q.cholesky is not None:  # They are not q's.
                own = draws_of(Gaussian(self._mean, q.cholesky), Coordinates(plan.joint), settings)
                values = restore(plan, own, count, settings.rng("restore"))
            return float(evaluate_batch([likelihood], values, count)[0].mean())
        return self.value - q.entropy - self._expected_log_prior(q.cholesky)

    @property
    def kl_to_prior(self) -> float:
        """KL(q ‖ prior). It is NaN unless the prior is known to be normalised."""
        if unnormalised_prior(self._posterior.joint):
            return math.nan
        return self.expected_log_likelihood - self.value

    @property
    def _mean(self) -> Array:
        return np.concatenate([part.ravel() for part in self._q.means.values()])

    def _expected_log_prior(self, factor: Array) -> float:
        """On the unconstrained scale. These draws make it exact for a Gaussian prior."""
        coordinates, mean = Coordinates(self._posterior.plan.joint), self._mean
        pairs = int(np.clip(2**22 // len(mean), 64, 4096))
        z = matched_draws(self._posterior.settings.rng("elbo"), pairs, len(mean))
        points = coordinates.split(Gaussian(mean, factor).place(z))
        prior = total(coordinates.prior_terms() + coordinates.jacobian_terms)
        return float(evaluate_batch([prior], points, len(z))[0].mean())

    @functools.cached_property
    def gap(self) -> Estimate | None:
        """KL(q ‖ posterior) = log evidence - ELBO; None if the evidence is out of reach."""
        found = _known_log_integral(self._posterior) or self._posterior.result.log_integral
        if found is None:
            return None
        error = math.hypot(found.error, self.error)
        return Estimate(found.value - self.value, error, f"evidence by {found.method}")


def _known_log_integral(posterior: Fit) -> Estimate | None:
    plan = apply_rules(Plan(posterior.joint))
    if not plan.joint.unknowns:
        return closed_form_evidence(plan)
    if quadrature.declines(plan):
        return None
    result = quadrature.solve(plan, Settings(draws=1, chains=1))
    return result.log_integral if result.diagnostics.ok else None
