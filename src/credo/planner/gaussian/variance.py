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
from credo.graph import Array, Node, Shape, evaluate, variables
from credo.graph.ops import elementwise as ew
from credo.graph.ops.reduction import sum_over
from credo.math import lgamma
from credo.model import Factor, Joint, Unknown
from credo.planner.gaussian.linear import ONE, linear_form
from credo.planner.gaussian.terms import Term, monomial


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
        from scipy.special import poch

        shift = order * self.power
        return poch(self.alpha, shift) / self.beta**shift if self.alpha + shift > 0 else math.inf

    def mean(self) -> Any:
        return self._moment(1)

    def var(self) -> Any:
        return self._moment(2) - self.mean() ** 2 if self._moment(2) < math.inf else math.inf

    def mode(self) -> Any:
        return (max(self.alpha - self.power, 0.0) / self.beta) ** self.power

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return self._gamma().draw(rng, size) ** self.power


def may_be_conjugate(unknown: Unknown) -> bool:
    simple = not unknown.shape and not any(node.varies for node in unknown.prior.nodes)
    return simple and type(unknown.prior) in (Gamma, InverseGamma, HalfFlat)


@dataclass(frozen=True, eq=False)
class CommonScale:
    """An unknown, of which `power` is the scale, and the factors of its prior.

    In the precision t = scale⁻², the prior is exp(log_constant) t^(shape - 1) exp(-rate t).
    """

    unknown: Unknown
    power: float
    factors: tuple[Factor, ...]
    shape: float
    rate: float
    log_constant: float

    @property
    def node(self) -> Node:
        return ew.power(self.unknown.node, self.power)

    def update(self, freedom: float, misfit: float) -> tuple[float, float, float]:
        """The precision's posterior shape and rate, and the log of the integral over it."""
        shape, rate, name = self.shape + freedom / 2, self.rate + misfit / 2, self.unknown.name
        if shape <= 0 or rate <= 0:
            cause = "there are too few rows" if shape <= 0 else "the mean fits the data exactly"
            raise ImproperPosteriorError(
                f"The posterior is improper: {name!r} has an improper prior, and {cause}.\n"
                f"  Give {name!r} a proper prior."
            )
        return shape, rate, self.log_constant + math.lgamma(shape) - shape * math.log(rate)

    def law(self, shape: float, rate: float) -> Distribution:
        power = -0.5 / self.power
        family = {1.0: Gamma, -1.0: InverseGamma}.get(power)
        return family(shape, rate) if family else PowerGamma(shape, rate, power)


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
    if base in variables(node for each in others for node in each.nodes):
        return None
    exponent = -0.5 / power  # The unknown is this power of the precision.
    shape, rate, log_constant = exponent, 0.0, math.log(abs(exponent))
    if type(unknown.prior) is not HalfFlat:
        if exponent != (1 if type(unknown.prior) is Gamma else -1):
            return None
        shape, rate = (float(evaluate(node)) for node in unknown.prior.nodes)
        log_constant = shape * math.log(rate) - math.lgamma(shape)
    factors = tuple(factor for factor in joint.factors if base in variables([factor.node]))
    for piece in (p for factor in factors for p in linear_form(sum_over(factor.node))):
        weight = piece.factor * float(piece.coef.sum())
        if piece.atom is ONE:
            log_constant += weight
            continue
        if piece.atom.op is not ew.log or piece.atom.size > 1:
            return None
        inside = monomial(piece.atom.args[0], [unknown.node])
        if inside.base is not base:
            return None
        shape += weight * inside.power * exponent
        log_constant += weight * math.log(evaluate(inside.known).item())
    return CommonScale(unknown, power, factors, shape, rate, log_constant)
