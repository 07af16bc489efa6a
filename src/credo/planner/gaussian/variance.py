"""The closed form of a scale that multiplies every standard deviation of a system."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.distributions import Distribution, Gamma, HalfFlat, InverseGamma
from credo.distributions.supports import Positive, Real, positive
from credo.errors import ImproperPosteriorError
from credo.graph import Array, Shape, evaluate, variables
from credo.graph.affine import ONE, linear_form
from credo.graph.evaluate import NUMPY
from credo.graph.ops import elementwise as ew
from credo.graph.ops.reduction import sum_over
from credo.math import lgamma
from credo.model import Factor, Joint, Unknown
from credo.model.joint import graphs_of
from credo.planner.details import StudentScale
from credo.planner.domains import ranges_of
from credo.planner.gaussian.terms import Term, scaled_power

#: A smaller sum of squares has lost digits to underflow.
_LEAST_SQUARE = 1e-300


class PowerGamma(Distribution):
    """A Gamma(`alpha`, `beta`) variable raised to `power`, such as a scale from its precision."""

    alpha: Positive
    beta: Positive
    power: Real
    support = positive

    def _gamma(self) -> Gamma:
        return Gamma(self.alpha, self.beta)

    def log_density(self, x: Any) -> Any:
        a, b, root = self.alpha, self.beta, 1 / self.power
        kernel = (a * root - 1) * np.log(x) - b * x**root
        return kernel + a * np.log(b) - lgamma(a) + np.log(np.abs(root))

    def log_cdf(self, x: Any) -> Any:
        gamma, at = self._gamma(), x ** (1 / self.power)
        return np.where(self.power > 0, gamma.log_cdf(at), gamma.log_sf(at))

    def log_sf(self, x: Any) -> Any:
        gamma, at = self._gamma(), x ** (1 / self.power)
        return np.where(self.power > 0, gamma.log_sf(at), gamma.log_cdf(at))

    def quantile(self, q: Any) -> Any:
        if self.power > 0:
            return self._gamma().quantile(q) ** self.power
        return InverseGamma(self.alpha, self.beta).quantile(q) ** -self.power

    def _moment(self, order: int) -> Any:
        shift = order * self.power
        exists = self.alpha + shift > 0
        return np.where(
            exists, NUMPY.special.poch(self.alpha, shift * exists) / self.beta**shift, np.inf
        )[()]

    def mean(self) -> Any:
        return self._moment(1)

    def var(self) -> Any:
        return self._moment(2) - np.nan_to_num(self.mean(), posinf=0.0) ** 2

    def mode(self) -> Any:
        return (np.maximum(self.alpha - self.power, 0.0) / self.beta) ** self.power

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return self._gamma().draw(rng, size) ** self.power


def may_be_conjugate(unknown: Unknown) -> bool:
    simple = unknown.node.ndim <= 1 and not any(node.varies for node in unknown.prior.nodes)
    return simple and type(unknown.prior) in (Gamma, InverseGamma, HalfFlat)


@dataclass(frozen=True, eq=False)
class CommonScale:
    """An unknown, of which `power` is the scale, and the factors of its prior.

    In the precision t = scale⁻², the prior is exp(log_constant) t^(shape - 1) exp(-rate t).
    A vector holds the scales of independent groups.
    """

    unknown: Unknown
    power: float
    factors: tuple[Factor, ...]
    shape: Array
    rate: Array
    log_constant: float

    def integrate(self, freedom: Array, misfit: Array) -> tuple[StudentScale, float]:
        """Its posterior, and the log of its integral, under t^(freedom / 2) exp(-t misfit / 2)."""
        shape, rate, name = self.shape + freedom / 2, self.rate + misfit / 2, self.unknown.name
        faults = {
            "there are too few rows": shape <= 0,
            "the mean fits the data exactly": rate < _LEAST_SQUARE,
        }
        for cause, bad in faults.items():
            if bad.any():
                where = f" in group {bad.argmax()}" if bad.ndim else ""
                raise ImproperPosteriorError(
                    f"The posterior is improper: {name!r} has an improper prior, and {cause}"
                    f"{where}.\n  Give {name!r} a proper prior."
                )
        exponent = -0.5 / self.power
        family = {1.0: Gamma, -1.0: InverseGamma}.get(exponent)
        law = family(shape, rate) if family else PowerGamma(shape, rate, exponent)
        scale = StudentScale(self.unknown.node, self.power, law, 2 * shape, np.sqrt(rate / shape))
        return scale, self.log_constant + _log_gamma_mass(shape, rate)


def _log_gamma_mass(shape: Array, rate: Array) -> float:
    return float(np.sum(lgamma(shape) - shape * np.log(rate)))


def common_scale(joint: Joint, terms: Sequence[Term], keep: frozenset[str]) -> CommonScale | None:
    """The scale of all the terms, if it is conjugate and nothing else depends on it."""
    scales = {(term.scale.base, term.scale.power) for term in terms}
    if len(scales) != 1 or any(term.unknown_chol for term in terms):
        return None
    ((base, power),) = scales
    unknown = next((u for u in joint.unknowns if u.node is base), None)
    if unknown is None or unknown.name in keep or not may_be_conjugate(unknown):
        return None
    done = [unknown, *(term.source for term in terms)]
    others = [each for each in (*joint.unknowns, *joint.outcomes) if each not in done]
    if base in variables(graphs_of(others)):
        return None
    exponent = -0.5 / power  # The unknown is this power of the precision.
    ones = np.ones(unknown.shape)
    shape, rate, log_constant = exponent * ones, 0 * ones, ones.size * math.log(abs(exponent))
    if type(unknown.prior) is not HalfFlat:
        if exponent != (1 if type(unknown.prior) is Gamma else -1):
            return None
        shape, rate = (evaluate(node) * ones for node in unknown.prior.nodes)
        log_constant = -_log_gamma_mass(shape, rate)
    factors = tuple(factor for factor in joint.factors if base in variables([factor.node]))
    for piece in (p for factor in factors for p in linear_form(sum_over(factor.node))):
        atom = piece.atom
        weights = piece.factor * np.bincount(piece.index[:, 0], piece.coef[:, 0], atom.size)
        if atom is ONE:
            log_constant += weights.item()
            continue
        inside = scaled_power(atom.args[0], ranges_of(joint)) if atom.op is ew.log else None
        if inside is None or inside.base is not base or atom.size != ones.size:
            return None
        shape = shape + weights.reshape(ones.shape) * inside.power * exponent
        log_constant += float(np.sum(weights * np.log(evaluate(inside.known)).ravel()))
    return CommonScale(unknown, power, factors, shape, rate, log_constant)
