"""A rough fit of a regression under a log or logit link, to find how large its effects are.

Under the identity link the outcome's spread bounds every effect. Under the others nothing does.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from credo.graph import Array

#: Each round at least doubles a width, and no effect on a log scale is beyond the range of floats.
_MOST_ROUNDS = 12
_MOST_NEWTON_STEPS = 50
#: In standard errors, how far a prior may move an estimate that the data determine.
_MOST_SHIFT = 0.3
#: The logarithm of the ratio of the largest outcome to the smallest is below this.
_LARGEST_EFFECT = 512.0


@dataclass(frozen=True)
class Pilot:
    """A logistic likelihood that stands in for the family's, with a row for each observation.

    Its gradient is bounded, so it needs no dispersion, and no row can overflow or dominate it.
    """

    successes: Array
    failures: Array
    offset: Array

    @classmethod
    def of_trials(cls, successes: Array, trials: Array | float) -> Pilot:
        # Invalid outcomes are reported later, when they are declared.
        failures = np.maximum(trials - successes, 0)
        return cls(np.maximum(successes, 0), failures, np.zeros(len(successes)))

    @classmethod
    def of_counts(cls, counts: Array, shape: float) -> Pilot:
        """A negative binomial count is the successes before `shape` failures."""
        return cls.of_trials(counts, counts + shape).shifted(-np.log(shape))

    @classmethod
    def of_measurements(cls, linked: Array) -> Pilot:
        """It peaks at each of these values of the linear predictor, with a curvature of 1."""
        valid = np.isfinite(linked)
        return cls(2.0 * valid, 2.0 * valid, np.where(valid, -linked, 0))

    def shifted(self, by: Array | float) -> Pilot:
        return replace(self, offset=self.offset + by)

    def weighted(self, weights: Array) -> Pilot:
        return replace(self, successes=weights * self.successes, failures=weights * self.failures)

    def censored(self, flags: Array) -> Pilot:
        """A row that is censored on one side pushes only the other way."""
        successes, failures = (flags != -1) * self.successes, (flags != 1) * self.failures
        return replace(self, successes=successes, failures=failures)

    def linearised(self) -> tuple[Array, Array]:
        """Each row's own estimate of the linear predictor, and its precision."""
        successes, failures = self.successes + 0.5, self.failures + 0.5
        informed = self.successes + self.failures > 0
        precisions = informed / (1 / successes + 1 / failures)
        return np.log(successes / failures) - self.offset, precisions

    def widened(self, x: Array, centres: Array, widths: Array) -> tuple[Array, Array]:
        """Widths for Normal priors on the coefficients that leave them to the data, and their mode.

        Like a heavy tail, it yields as far as the data push.
        """
        mode, usual = centres, widths
        for _ in range(_MOST_ROUNDS):
            mode, covariance = self._mode(x, centres, widths, mode)
            distances, errors = abs(mode - centres), np.sqrt(abs(np.diag(covariance)))
            # Many mild priors can add up, as those of all the levels do on a factor's reference.
            shifts = abs(covariance @ ((mode - centres) / widths**2))
            moved = (shifts > _MOST_SHIFT * errors) & (errors < widths / 2)
            if not (narrow := moved | (distances > widths)).any():
                break
            widths = np.where(narrow, 2 * np.maximum(widths, distances), widths)
        # With under a unit of information for each coefficient, the rows are all but separated.
        if widths is not usual and self._derivatives(x @ mode)[1].sum() < len(widths):
            return self._widened_by_evidence(x, centres, usual)
        return widths, mode

    def _widened_by_evidence(self, x: Array, centres: Array, widths: Array) -> tuple[Array, Array]:
        """Separated rows push any width out, so double them all only while that clearly pays."""
        best, mode, reached = (widths, centres), centres, -np.inf
        for _ in range(_MOST_ROUNDS):
            mode, covariance = self._mode(x, centres, widths, mode)
            log_volume = np.linalg.slogdet(covariance / np.outer(widths, widths))[1] / 2
            log_prior = -np.sum(((mode - centres) / widths) ** 2) / 2
            log_evidence = self._log_likelihood(x @ mode) + log_prior + log_volume
            if not log_evidence > reached + 1:
                break
            best, reached, widths = (widths, mode), log_evidence, 2 * widths
        return best

    def group_effects(self, groups: Array, column: Array, width: float) -> Array:
        """The mode of each group's coefficient of `column`, under a Normal prior. By bisection."""
        effects, step = np.zeros(groups.max() + 1), _LARGEST_EFFECT
        while (step := step / 2) > 0.1:
            gradient = self._derivatives(effects[groups] * column)[0] * column
            effects += step * np.sign(np.bincount(groups, gradient) - effects / width**2)
        return effects

    def _log_likelihood(self, eta: Array) -> float:
        eta = eta + self.offset
        return -float(self.successes @ np.logaddexp(0, -eta) + self.failures @ np.logaddexp(0, eta))

    def _derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Of each row's log likelihood: the gradient, and minus the curvature."""
        odds = np.exp(np.clip(eta + self.offset, -_LARGEST_EFFECT, _LARGEST_EFFECT))
        q = 1 / (1 + odds)
        p = odds * q
        return self.successes * q - self.failures * p, (self.successes + self.failures) * p * q

    def _mode(self, x: Array, centres: Array, widths: Array, mode: Array) -> tuple[Array, Array]:
        """Newton's method from `mode`, and the covariance of Laplace's approximation."""

        def derivatives(at: Array) -> tuple[Array, Array]:
            by_row, weights = self._derivatives(x @ at)
            return by_row @ x - (at - centres) / widths**2, weights

        gradient, weights = derivatives(mode)
        for _ in range(_MOST_NEWTON_STEPS):
            rows, scaling = x * np.sqrt(weights)[:, None], np.outer(widths, widths)
            information = rows.T @ rows * scaling
            # The prior's share must outlast rounding, or collinear columns would be singular.
            prior = np.diag(1 + 1e-13 * np.diag(information))
            covariance = np.linalg.inv(information + prior) * scaling
            step = covariance @ gradient
            if not (rise := step @ gradient) > 0.01:
                break
            gradient, weights = derivatives(mode + step)
            while step @ gradient < -0.1 * rise:  # It went well past the highest point on its line.
                step, rise = step / 2, rise / 2
                gradient, weights = derivatives(mode + step)
            mode = mode + step
        return mode, covariance
