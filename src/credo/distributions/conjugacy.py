"""Exponential-family forms: the one template behind every conjugate pair.

A prior has density h(θ) exp(a · T(θ) − A(a)). A likelihood that reads exp(g · T(θ) + base) turns
a into a + g, and leaves the evidence A(a + g) − A(a) + base. Each form chooses T so that a holds
the family's own arguments. The gradient of A is the mean of T.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo import distributions as d
from credo.distributions import natural
from credo.distributions.base import Distribution
from credo.graph import Node, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops.linalg_solve import inverse_positive, log_det_positive
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.special import lgamma, log_rising
from credo.graph.ops.views import expand

Arguments = tuple[Node, ...]


class Form:
    """A family of priors, by the statistics T in which its log density is linear."""

    def arguments(self, prior: Distribution) -> Arguments | None:
        """The a of a prior, which may be an improper limit, or None if it has another form."""
        raise NotImplementedError

    def distribution(self, a: Arguments) -> Distribution:
        raise NotImplementedError

    def log_partition(self, a: Arguments) -> Node:
        raise NotImplementedError

    def log_ratio(self, a: Arguments, gains: Arguments) -> Node:
        """A(a + gains) − A(a). Forms override it where the two terms would cancel."""
        return self.log_partition(added(a, gains)) - self.log_partition(a)

    def size(self, a: Arguments) -> Node | None:
        """The denominator of the mean, by which prior and data share the posterior mean."""
        return None


def added(a: Arguments, gains: Arguments) -> Arguments:
    return tuple(x + gain for x, gain in zip(a, gains, strict=True))


class _Beta(Form):
    """T = (log θ, log(1 − θ))."""

    def arguments(self, prior: Distribution) -> Arguments | None:
        given = tuple(prior.arguments.values())
        if type(prior) is d.Uniform and [bound.literal for bound in given] == [0, 1]:
            return constant(1.0), constant(1.0)
        return given if type(prior) is d.Beta else None

    def distribution(self, a: Arguments) -> Distribution:
        return d.Beta(*a)

    def log_partition(self, a: Arguments) -> Node:
        return lgamma(a[0]) + lgamma(a[1]) - lgamma(a[0] + a[1])

    def log_ratio(self, a: Arguments, gains: Arguments) -> Node:
        both = log_rising(a[0] + a[1], gains[0] + gains[1])
        return log_rising(a[0], gains[0]) + log_rising(a[1], gains[1]) - both

    def size(self, a: Arguments) -> Node:
        return a[0] + a[1]


class _Dirichlet(Form):
    """T = log θ."""

    def arguments(self, prior: Distribution) -> Arguments | None:
        return (prior.arguments["a"],) if type(prior) is d.Dirichlet else None

    def distribution(self, a: Arguments) -> Distribution:
        return d.Dirichlet(*a)

    def log_partition(self, a: Arguments) -> Node:
        return sum_over(lgamma(a[0]), -1) - lgamma(self.size(a))

    def log_ratio(self, a: Arguments, gains: Arguments) -> Node:
        each = sum_over(log_rising(a[0], gains[0]), -1)
        return each - log_rising(self.size(a), self.size(gains))

    def size(self, a: Arguments) -> Node:
        return sum_over(a[0], -1)


@dataclass(frozen=True)
class _Gamma(Form):
    """T = (log t, −t), where t is θ (a gamma) or 1 / θ (an inverse gamma)."""

    power: int

    def arguments(self, prior: Distribution) -> Arguments | None:
        given = tuple(prior.arguments.values())
        if type(prior) is d.HalfFlat:
            return constant(float(self.power)), constant(0.0)
        if self.power == -1:
            return given if type(prior) is d.InverseGamma else None
        if type(prior) is d.Exponential:
            return constant(1.0), given[0]
        if type(prior) is d.ChiSquared:
            return given[0] / 2, constant(0.5)
        return given if type(prior) is d.Gamma else None

    def distribution(self, a: Arguments) -> Distribution:
        return (d.Gamma if self.power == 1 else d.InverseGamma)(*a)

    def log_partition(self, a: Arguments) -> Node:
        return lgamma(a[0]) - a[0] * ew.log(a[1])

    def log_ratio(self, a: Arguments, gains: Arguments) -> Node:
        rates = a[0] * ew.log1p(gains[1] / a[1]) + gains[0] * ew.log(a[1] + gains[1])
        return log_rising(a[0], gains[0]) - rates

    def size(self, a: Arguments) -> Node:
        return a[1] if self.power == 1 else a[0] - 1


class _Wishart(Form):
    """T = (log det θ / 2, −θ / 2), so that the second argument is the inverse of V."""

    def arguments(self, prior: Distribution) -> Arguments | None:
        if type(prior) is not d.Wishart:
            return None
        return prior.arguments["nu"], inverse_positive(prior.arguments["V"])

    def distribution(self, a: Arguments) -> Distribution:
        return d.Wishart(a[0], inverse_positive(a[1]))

    def log_partition(self, a: Arguments) -> Node:
        n = int(a[1].shape[-1])
        gammas = sum_over(lgamma((expand(a[0], -1) - constant(np.arange(n))) / 2), -1)
        scale = a[0] / 2 * (n * math.log(2) - log_det_positive(a[1]))
        return gammas + scale + n * (n - 1) / 4 * math.log(math.pi)


@dataclass(frozen=True)
class NaturalForm(Form):
    """T = (η, −A(η)), for a user's exponential family."""

    definition: natural.Definition

    def arguments(self, prior: Distribution) -> Arguments | None:
        ours = isinstance(prior, natural.ConjugatePrior) and prior.definition is self.definition
        return (prior.arguments["nu"], prior.arguments["kappa"]) if ours else None

    def distribution(self, a: Arguments) -> natural.ConjugatePrior:
        return natural.conjugate_prior(self.definition, *a)

    def log_partition(self, a: Arguments) -> Node:
        return constant(self.distribution(a).log_normaliser())

    def size(self, a: Arguments) -> Node:
        return a[1]


BETA, DIRICHLET, WISHART = _Beta(), _Dirichlet(), _Wishart()
GAMMA, INVERSE_GAMMA = _Gamma(1), _Gamma(-1)


def has_form(prior: Distribution) -> bool:
    forms = BETA, DIRICHLET, WISHART, GAMMA, INVERSE_GAMMA
    return isinstance(prior, natural.ConjugatePrior) or any(f.arguments(prior) for f in forms)


@dataclass(frozen=True)
class Trials:
    """A log likelihood of successes · log p + (trials − successes) · log(1 − p) + base."""

    successes: Node
    trials: Node
    base: Node


@dataclass(frozen=True)
class Rate:
    """A log likelihood of events · log v − exposure · v ** power + base, in an argument v."""

    events: Node
    exposure: Node
    base: Node
    power: int = 1


def log_choose(n: Node, k: Node) -> Node:
    return log_rising(n - k + 1, k) - lgamma(k + 1)


def _normal(deviation: Node, base: Node | float = 0.0) -> Rate:
    base = constant(-0.5 * math.log(math.tau)) + base
    return Rate(constant(-1.0), 0.5 * ew.square(deviation), base, -2)


def _negative_binomial(x: Node, a: dict[str, Node]) -> Trials:
    return Trials(a["n"], a["n"] + x, log_rising(a["n"], x) - lgamma(x + 1))


def named_arguments(dist: Distribution) -> dict[str, Node]:
    """Its arguments, in the form that has a conjugate prior if it was written in that form."""
    if type(dist) is d.NegativeBinomial:
        mu, n = dist.arguments["mu"], dist.arguments["alpha"]
        if mu.op is ew.divide and mu is n * (1 - mu.args[1]) / mu.args[1]:
            return {"n": n, "p": mu.args[1]}
    return dist.arguments


_ZERO, _ONE = constant(0.0), constant(1.0)

#: By family: the argument in which it is conjugate, and its form from values and all arguments.
LIKELIHOODS: dict[type, tuple[str, Callable[[Node, dict[str, Any]], Trials | Rate]]] = {
    d.Bernoulli: ("p", lambda x, a: Trials(x, _ONE, _ZERO)),
    d.Binomial: ("p", lambda x, a: Trials(x, a["n"], log_choose(a["n"], x))),
    d.Geometric: ("p", lambda x, a: Trials(_ONE, x, _ZERO)),
    d.NegativeBinomial: ("p", _negative_binomial),
    d.Poisson: ("mu", lambda x, a: Rate(x, _ONE, -lgamma(x + 1))),
    d.Exponential: ("lam", lambda x, a: Rate(_ONE, x, _ZERO)),
    d.Gamma: (
        "beta",
        lambda x, a: Rate(a["alpha"], x, ew.times(a["alpha"] - 1, ew.log(x)) - lgamma(a["alpha"])),
    ),
    d.InverseGamma: (
        "beta",
        lambda x, a: Rate(a["alpha"], 1 / x, -(a["alpha"] + 1) * ew.log(x) - lgamma(a["alpha"])),
    ),
    d.Pareto: ("alpha", lambda x, a: Rate(_ONE, ew.log(x / a["m"]), -ew.log(x))),
    d.Normal: ("sigma", lambda x, a: _normal(x - a["mu"])),
    d.HalfNormal: ("sigma", lambda x, a: _normal(x, math.log(2))),
    d.LogNormal: ("sigma", lambda x, a: _normal(ew.log(x) - a["mu"], -ew.log(x))),
    d.Laplace: (
        "b",
        lambda x, a: Rate(-_ONE, ew.absolute(x - a["mu"]), constant(-math.log(2)), -1),
    ),
}
