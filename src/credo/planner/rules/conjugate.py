"""Integrate out an unknown whose prior is conjugate to every outcome that uses it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from credo import distributions as d
from credo.distributions.conjugacy import BETA, DIRICHLET, GAMMA, Arguments, Form, added, has_form
from credo.errors import ImproperPosteriorError, ModelError, quoted
from credo.graph import Expr, Node, constant, evaluate, evaluate_all, take_rows, variables
from credo.graph.ops.elementwise import add, guard, subtract
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast
from credo.model import Factor, Joint, Outcome, Unknown
from credo.model.joint import Declaration
from credo.planner.conjugacy.describe import shares
from credo.planner.conjugacy.updates import (
    ConjugateUpdate,
    NotConjugate,
    SummarisedOutcome,
    conjugate_update,
    power_law,
)
from credo.planner.details import NewPriors
from credo.planner.discrete.states import few_states
from credo.planner.domains import validity
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.repeats import repeated_rows
from credo.planner.usage import discrete_unknowns, users, uses
from credo.planner.wording import listed

CONJUGATE_PRIOR = "conjugate_prior"


def conjugate_prior(plan: Plan) -> Iterator[Rewrite | Declined]:
    """Prior arguments a and a likelihood exp(g · T(u) + base) give a posterior with a + g."""
    joint = plan.joint
    if plan.method not in ("auto", "exact") and discrete_unknowns(joint):
        return  # A forced engine must be left a continuous unknown.
    for unknown in reversed(joint.unknowns):
        if unknown.name in plan.keep or not has_form(unknown.prior):
            continue
        using = users(joint, unknown)
        if not using or any(each not in plan.original.factors for each in _factors(using)):
            continue  # It is a hyperparameter of something that was integrated out.
        try:
            yield _integrated(unknown, plan)
        except NotConjugate as reason:
            yield Declined(CONJUGATE_PRIOR, f"{unknown.name!r} stays, because {reason}.")


def _factors(using: Sequence[Declaration]) -> list[Factor]:
    return [
        each
        for each in using
        if isinstance(each, Factor) and not isinstance(each, SummarisedOutcome)
    ]


def _integrated(unknown: Unknown, plan: Plan) -> Rewrite:
    joint = plan.joint
    using = users(joint, unknown)
    outcomes = [each for each in using if isinstance(each, Outcome)]
    summarised = [each for each in using if isinstance(each, SummarisedOutcome)]
    children: list[Outcome | SummarisedOutcome] = [*outcomes, *summarised]
    if latent := [each for each in using if isinstance(each, Unknown)]:
        raise NotConjugate(f"the prior of {listed(latent)} uses it")
    powers = {each: power_law(each, unknown) for each in _factors(using)}
    if powers and (
        None in powers.values() or type(unknown.prior) is not d.HalfFlat or not children
    ):
        raise NotConjugate(f"the factor {listed(powers)} uses it")
    _require_known_means(outcomes, unknown)
    updates = [conjugate_update(outcome, unknown, joint) for outcome in outcomes]
    updates += [each.update for each in summarised]
    form = updates[0].form
    prior = form.arguments(unknown.prior)
    if prior is None or any(update.form is not form for update in updates):
        raise NotConjugate(f"a {unknown.prior.family} prior is not conjugate to {listed(children)}")
    sign = prior[0]  # HalfFlat's first argument is the sign of log u in its form.
    for power in filter(None, powers.values()):
        prior = (prior[0] + sign * power, prior[1])
    parts = zip(*(update.gains for update in updates), strict=True)
    gains = _computed([functools.reduce(add, part) for part in parts])
    _require_few_states(gains, plan)

    updated = _computed(added(prior, gains))
    if unknown.prior.proper:
        evidence = guard(_log_ratio(form, prior, gains, unknown), validity(unknown.prior, joint))
    else:
        _require_proper(unknown, form, updated)
        evidence = form.log_partition(updated)
    law = form.distribution(updated)
    bases = [Factor(o.name, each.base, ()) for o, each in zip(children, updates, strict=True)]
    rests = [update.rest for update in updates if update.rest is not None]
    left = joint.without([unknown, *using])
    left = left.adding(*rests, *bases, Factor(unknown.name, evidence, ()))
    if not (rests or powers or summarised) and _has_huge_counts(form, gains, law, outcomes):
        left = _at_the_mean(joint, unknown, law) or left
    return Rewrite(
        CONJUGATE_PRIOR,
        _describe(unknown, children, updates, law, prior, gains),
        left,
        (Restore(unknown.node, law),),
        {unknown.name: law},
        NewPriors((replace(unknown, prior=law),)),
    )


def _has_huge_counts(
    form: Form, gains: Arguments, law: d.Distribution, outcomes: Sequence[Outcome]
) -> bool:
    known = form in (BETA, DIRICHLET, GAMMA) and not variables(law.nodes)
    rows = sum(outcome.node.size for outcome in outcomes)
    return known and evaluate(gains[0]).max(initial=0) > 1e4 * rows


def _at_the_mean(joint: Joint, unknown: Unknown, law: d.Distribution) -> Joint | None:
    """The evidence as likelihood × prior / posterior at one point, where no huge terms cancel."""
    mean = Expr(constant(law.mean()))
    posterior = law.log_density(mean).node
    if not np.isfinite(evaluate(posterior)).all():
        return None
    ratio = Factor(unknown.name, unknown.prior.log_density(mean).node - posterior, ())
    return joint.given({unknown.node: mean.node}).adding(ratio)


def _computed(nodes: Sequence[Node]) -> Arguments:
    """With values in place of the nodes that are known, so that rows are read once."""
    known = [node for node in nodes if not node.varies]
    values = dict(zip(known, map(constant, evaluate_all(known)), strict=True))
    return tuple(values.get(node, node) for node in nodes)


def _require_known_means(outcomes: Sequence[Outcome], unknown: Unknown) -> None:
    """Integrating out a scale would hide a Gaussian mean from the rules that do more with it."""
    for outcome in outcomes:
        others = [node for node in uses(outcome) - {unknown.node} if node.kind == "float"]
        mean = outcome.dist.arguments.get("mu")
        is_gaussian = type(outcome.dist) in (d.Normal, d.LogNormal, d.MvNormal)
        if is_gaussian and mean is not None and set(others) & set(variables([mean])):
            raise NotConjugate(f"the mean of {outcome.name!r} is unknown too")


def _require_few_states(gains: Arguments, plan: Plan) -> None:
    used = variables(gains)
    tied = [unknown for unknown in discrete_unknowns(plan.joint) if unknown.node in used]
    if not few_states(tied, plan.joint, plan.method):
        raise NotConjugate(f"without it {listed(tied)} could not be summed out row by row")


def _require_proper(unknown: Unknown, form: Form, updated: Arguments) -> None:
    if any(node.varies for node in updated):
        raise NotConjugate("its prior is improper and its posterior depends on other unknowns")
    try:
        why = None if form.distribution(updated).proper else "its integral is infinite."
    except ModelError as invalid:
        why = str(invalid)
    if why:
        raise ImproperPosteriorError(
            f"The posterior of {unknown.name!r} is improper. Its prior is improper, and the data "
            f"do not make up for it: {why}\n  Give {unknown.name!r} a proper prior."
        )


def _log_ratio(form: Form, prior: Arguments, gains: Arguments, unknown: Unknown) -> Node:
    """The evidence of each group, or their sum if they share their hyperparameters."""
    groups = unknown.shape[: unknown.node.ndim - len(unknown.prior.event_shape)]
    ratio = broadcast(form.log_ratio(prior, gains), groups)
    shared = len(groups) == 1 and not unknown.prior.batch_shape
    return (
        _sum_of_distinct(ratio)
        if shared and ratio.varies and not any(g.varies for g in gains)
        else ratio
    )


def _sum_of_distinct(term: Node) -> Node:
    """The sum of a vector, each of whose addends is computed once for each value it takes."""
    if term.op in (add, subtract):
        return term.op(*(_sum_of_distinct(broadcast(arg, term.shape)) for arg in term.args))
    if repeats := repeated_rows(term.size, [(term, 0)]):
        term = constant(repeats.counts) * take_rows(term, constant(repeats.first))
    return sum_over(term)


def _describe(
    unknown: Unknown,
    children: Sequence[Outcome | SummarisedOutcome],
    updates: Sequence[ConjugateUpdate],
    law: d.Distribution,
    prior: Arguments,
    gains: Arguments,
) -> str:
    start = f"The {unknown.prior.family} prior of {unknown.name!r} is conjugate to "
    families = [
        (t.name, t.family if isinstance(t, SummarisedOutcome) else t.dist.family) for t in children
    ]
    start += ", ".join(f"{name!r} ({family})" for name, family in families)
    if given := variables(law.nodes):
        names = quoted(node.attrs["name"] for node in given)
        return f"{start}, so it was integrated out. Given {names} it is {law.family}."
    counts = any(family == "Poisson" for _, family in families)
    rows = functools.reduce(add, [update.rows for update in updates])
    with np.errstate(all="ignore"):
        more = shares(updates[0].form, prior, gains, rows, counts) if unknown.node.size else []
    return "\n".join([f"{start}, so its posterior is {law!r}.", *more])
