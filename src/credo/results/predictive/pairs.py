"""An outcome together with the law of what a rewrite integrated out of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from credo import distributions as d
from credo.distributions import Distribution, conjugacy, natural
from credo.graph import Expr, Node, constant, evaluate, variables
from credo.graph.ops.indexing import TAKE, take
from credo.graph.ops.views import broadcast, reshape
from credo.planner import Plan
from credo.planner.conjugacy.monomial import Monomial, read_monomial

_FORMS = (conjugacy.BETA, conjugacy.DIRICHLET, conjugacy.GAMMA, conjugacy.INVERSE_GAMMA)


@dataclass(frozen=True, eq=False)
class Pair:
    """The argument `name` of `dist` is a `monomial` in an unknown with a conjugate law."""

    dist: Distribution
    name: str
    monomial: Monomial
    form: conjugacy.Form
    #: The unknown's law for each event of `dist`, and its arguments in that form.
    law: Distribution
    arguments: conjugacy.Arguments

    def predictive(self) -> Distribution | None:
        """The law of `dist`'s entries with the unknown integrated out, if it is a named family."""
        dist = self.dist.symbolic
        kind, form, power = type(dist), self.form, self.monomial.power
        scale, (a, *rest) = Expr(self.monomial.scale), map(Expr, self.arguments)
        if form is conjugacy.DIRICHLET:
            total = a.sum(axis=-1, keepdims=True)
            if type(dist) is d.Multinomial and a.shape[-1] > 1:
                return d.BetaBinomial(a, total - a, dist.n[..., None])
            return d.Categorical(a / total) if kind is d.Categorical else None
        b = rest[0]
        if form is conjugacy.BETA and self.name == "p" and (power, scale.node.literal) == (1, 1):
            a, b = (b, a) if self.monomial.complement else (a, b)
            if type(dist) is d.Binomial:
                return d.BetaBinomial(a, b, dist.n)
            return d.Bernoulli(a / (a + b)) if kind is d.Bernoulli else None
        if self.monomial.complement:
            return None
        if (kind, form, power) == (d.Poisson, conjugacy.GAMMA, 1):
            return d.NegativeBinomial(scale * a / b, a)
        of_variance = ((conjugacy.GAMMA, -0.5), (conjugacy.INVERSE_GAMMA, 0.5))
        if type(dist) is d.Normal and self.name == "sigma" and (form, power) in of_variance:
            return d.StudentT(2 * a, mu=dist.mu, sigma=scale * np.sqrt(b / a))
        return None


def pair_of(dist: Distribution, unknown: Node, law: Distribution) -> Pair | None:
    """None unless just one argument uses the unknown, and each event just one event of it."""
    using = [node for node in dist.nodes if unknown in variables([node])]
    names = [name for name, value in dist.arguments.items() if any(value is n for n in using)]
    if len(using) != 1 or len(names) != 1:
        return None
    argument, event_ndim = using[0], len(law.event_shape)
    groups = unknown.shape[: unknown.ndim - event_ndim]
    if not event_ndim:
        monomial = read_monomial(argument, unknown)
    elif argument.op is TAKE and argument.args[0] is unknown and len(groups) == 1:
        along_groups = argument.attrs["axis"] == -unknown.ndim
        monomial = Monomial(argument.args[1]) if along_groups else None
    else:
        monomial = Monomial() if argument is unknown else None
    if monomial is None or monomial.rest is not None:
        return None

    def for_each_event(node: Node, event_ndim: int) -> Node:
        event = node.shape[node.ndim - event_ndim :]
        flat = reshape(broadcast(node, (*groups, *event)), (int(np.prod(groups)), *event))
        return flat if monomial.entry is None else take(flat, monomial.entry)

    own = law if monomial.entry is None else law.map_arguments(for_each_event)
    forms: Sequence[conjugacy.Form] = _FORMS
    if isinstance(law, natural.ConjugatePrior):
        forms = [conjugacy.NaturalForm(law.definition)]
    for form in forms:
        if (arguments := form.arguments(own)) is not None:
            return Pair(dist, names[0], monomial, form, own, arguments)
    return None


def fitted_pairs(plan: Plan, dist: Distribution) -> Iterator[Pair]:
    """Pairs with the law of a removed unknown, given everything else that `dist` uses."""
    used = set(variables(dist.nodes))
    for rewrite in plan.rewrites:
        others = list(used - {unknown.node for unknown in rewrite.joint.unknowns})
        if len(others) == 1 and others[0] in {step.node for step in rewrite.restores}:
            law = rewrite.laws.get(others[0].attrs["name"])
            if law is not None and (pair := pair_of(dist, others[0], law)):
                yield pair


def gaussian_predictive(plan: Plan, mean: Node, noise: Node) -> tuple[Distribution, Node] | None:
    """The law of Normal(mean, noise) without the Gaussian unknowns that a rewrite removed.

    With it comes the part of its `sigma` that is due to the noise.
    """
    mean = plan.in_parts(mean)
    for rewrite in plan.rewrites:
        if (gaussian := rewrite.gaussian_for(mean, noise)) is None:
            continue
        own = noise
        if scale := gaussian.scale:
            if scale.unknown.shape or variables([noise]) != [scale.unknown]:
                return None
            # A sum of variances hides that it is a multiple of the common scale.
            known, *others = (
                evaluate(noise, {scale.unknown: np.array(x)}) / x**scale.power
                for x in (1.0, 1e-9, 1e9)
            )
            if not all(np.allclose(known, other, rtol=1e-12, atol=0) for other in others):
                return None
            noise = (known * Expr(scale.unknown) ** scale.power).node
            own = constant(known * scale.spread)
        law = gaussian.law_of(mean, noise)
        return None if law is None else (law, own)
    return None
