"""What one outcome adds to the arguments of an unknown's prior."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from credo import distributions as d
from credo.distributions import conjugacy
from credo.distributions.arguments import with_arguments
from credo.distributions.conjugacy import LIKELIHOODS, Arguments, Form, Rate, Trials
from credo.distributions.natural import Natural
from credo.graph import (
    Expr,
    Node,
    Shape,
    constant,
    evaluate,
    plain,
    to_node,
    value_range,
    variables,
)
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import TAKE, scatter
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.reduction import all_over, sum_over
from credo.graph.ops.special import lgamma
from credo.graph.ops.views import broadcast, expand, reshape, sum_to
from credo.model import Factor, Joint, Outcome, Unknown
from credo.planner.conjugacy.monomial import Monomial, read_monomial
from credo.planner.domains import ranges_of, validity


class NotConjugate(Exception):
    """Its message says why, in the user's names."""


@dataclass(frozen=True)
class ConjugateUpdate:
    """A log likelihood of gains · T(u) + base, with the rows that do not use u left in `rest`."""

    form: Form
    gains: Arguments
    base: Node
    #: How many observations each entry of u has.
    rows: Node
    rest: Outcome | None = None


@dataclass(frozen=True, eq=False)
class SummarisedOutcome(Factor):
    """The log likelihood of an outcome whose rows are on workers, and their conjugate update."""

    update: ConjugateUpdate = field(kw_only=True)
    family: str = field(kw_only=True)


@dataclass(frozen=True)
class _Rows:
    """How an outcome's events map to the events of an unknown."""

    shape: Shape
    groups: Shape
    entry: Node | None
    weight: Node | None

    def weighted(self, term: Node) -> Node:
        return broadcast(term if self.weight is None else ew.times(self.weight, term), self.shape)

    def gather(self, term: Node, event: Shape = ()) -> Node:
        """Sum a term, whose last axes are `event`, over the rows of each group."""
        if self.weight is not None:
            term = ew.times(reshape(self.weight, self.weight.shape + (1,) * len(event)), term)
        term = broadcast(term, (*self.shape, *event))
        if self.entry is None:
            return sum_to(term, (*self.groups, *event))
        size, index = int(np.prod(self.groups)), broadcast(self.entry, self.shape)
        return reshape(scatter(term, index, size, -1 - len(event)), (*self.groups, *event))


def conjugate_update(outcome: Outcome, unknown: Unknown, joint: Joint) -> ConjugateUpdate:
    outcome = outcome.used()
    dist, arguments = outcome.dist, conjugacy.named_arguments(outcome.dist)
    where = f"{outcome.name!r} is {dist.family}"
    names = [
        name
        for name, value in arguments.items()
        if isinstance(value, Node) and unknown.node in variables([value])
    ]
    if outcome.censored is not None and not _survival(outcome):
        raise NotConjugate(f"{outcome.name!r} is censored")
    if outcome.weight is not None and unknown.node in variables([outcome.weight]):
        raise NotConjugate(f"it decides which rows of {outcome.name!r} count")
    if type(dist) in (d.Categorical, d.Multinomial) and names == ["p"]:
        return _of_categories(outcome, unknown, joint)
    if type(dist) is d.MvNormal and names == ["chol"]:
        return _of_precision(outcome, unknown)
    if isinstance(dist, Natural):
        return _of_natural(outcome, unknown)
    name, read_form = LIKELIHOODS.get(type(dist), ("", None))
    if read_form is None or names != [name]:
        raise NotConjugate(f"{where}, which has no conjugate prior for the way it is used")
    monomial = read_monomial(arguments[names[0]], unknown.node)
    if monomial is None or (monomial.rest and name not in dist.arguments):
        raise NotConjugate(f"{where}, and its {name} is not a multiple of {unknown.name!r}")
    weight = outcome.weight
    if monomial.rest is not None:
        weight = monomial.mask if weight is None else weight * monomial.mask
    rows = _Rows(outcome.batch_shape, unknown.shape, monomial.entry, weight)
    likelihood = read_form(outcome.node, arguments)
    if isinstance(likelihood, Trials):
        update = _of_trials(likelihood, monomial, rows)
    else:
        if outcome.censored is not None:
            likelihood = replace(likelihood, events=ew.equal(outcome.censored, 0))
        may_vanish = dist.domains.get(name) is d.supports.non_negative
        update = _of_rate(likelihood, monomial, rows, joint, may_vanish)
    if update is None:
        raise NotConjugate(f"{where}, and its {name} depends on {unknown.name!r} in another way")
    base = ew.guard(update.base, _possible(outcome, unknown, joint))
    return replace(update, base=base, rest=_other_rows(outcome, names[0], monomial))


def _survival(outcome: Outcome) -> bool:
    """An exponential time that is censored on the right is an exposure without its event."""
    if type(outcome.dist) is not d.Exponential or outcome.censored is None:
        return False
    return bool((np.isin(evaluate(outcome.censored), (0, 1)) & ~(evaluate(outcome.node) < 0)).all())


def _possible(outcome: Outcome, unknown: Unknown, joint: Joint) -> Node:
    """Whether the other arguments are valid and can produce the data, where they are unknown."""
    dist = outcome.dist.map_arguments(
        lambda node, _: broadcast(0.5, node.shape) if unknown.node in variables([node]) else node
    )
    valid = validity(dist, joint)
    for condition, _ in dist.symbolic.support.rules(Expr(outcome.node)):
        if to_node(condition).varies:
            valid = ew.logical_and(valid, all_over(to_node(condition)))
    return valid


def _other_rows(outcome: Outcome, name: str, monomial: Monomial) -> Outcome | None:
    if monomial.rest is None:
        return None
    others = ew.logical_not(monomial.mask)
    rest = replace(outcome, dist=with_arguments(outcome.dist, **{name: monomial.rest}))
    if others.varies:
        return replace(rest, weight=others if outcome.weight is None else outcome.weight * others)
    events = np.flatnonzero(np.broadcast_to(evaluate(others), plain(outcome.batch_shape)))
    return rest.select(events) if events.size else None


def _of_trials(likelihood: Trials, monomial: Monomial, rows: _Rows) -> ConjugateUpdate | None:
    if monomial.power != 1 or monomial.scale.literal != 1:
        return None
    successes, trials = rows.gather(likelihood.successes), rows.gather(likelihood.trials)
    gains = (successes, trials - successes)[:: -1 if monomial.complement else 1]
    return ConjugateUpdate(conjugacy.BETA, gains, rows.weighted(likelihood.base), trials)


def _of_rate(
    likelihood: Rate, monomial: Monomial, rows: _Rows, joint: Joint, may_vanish: bool
) -> ConjugateUpdate | None:
    """With v = c u ** k, the terms in v become terms in t = u ** (k · power), which is u or 1/u."""
    sign, scale = monomial.power * likelihood.power, monomial.scale
    if monomial.complement or sign not in (1, -1):
        return None
    base = likelihood.base + ew.times(likelihood.events, ew.log(scale))
    if scale.varies:
        found = value_range(scale, ranges_of(joint))
        if not (found.non_negative if may_vanish else found.positive):
            return None
    elif (evaluate(scale) <= 0).any():
        # No exposure is fine where nothing happened. Anything else has probability zero.
        if (evaluate(scale) < 0).any() or likelihood.events.varies:
            return None
        if (evaluate(ew.not_equal(likelihood.events, 0) * ew.equal(scale, 0))).any():
            return None
    exposure = likelihood.exposure * ew.power(scale, likelihood.power)
    gains = likelihood.power**-1 * rows.gather(likelihood.events), rows.gather(exposure)
    form = conjugacy.GAMMA if sign == 1 else conjugacy.INVERSE_GAMMA
    return ConjugateUpdate(form, gains, rows.weighted(base), rows.gather(constant(1.0)))


def _event_rows(outcome: Outcome, name: str, unknown: Unknown, event_ndim: int) -> _Rows:
    """For an argument that must be whole events of the unknown, as they are or by an index."""
    node = getattr(outcome.dist.symbolic, name).node
    groups = unknown.shape[: unknown.node.ndim - event_ndim]
    indexed = node.op is TAKE and len(groups) == 1 and node.attrs["axis"] == -1 - event_ndim
    if (node.args[0] if indexed else node) is not unknown.node or (
        indexed and unknown.node in variables(node.args[1:])
    ):
        raise NotConjugate(f"{name} of {outcome.name!r} is not {unknown.name!r} itself")
    return _Rows(outcome.batch_shape, groups, node.args[1] if indexed else None, outcome.weight)


def _of_categories(outcome: Outcome, unknown: Unknown, joint: Joint) -> ConjugateUpdate:
    rows, x, size = _event_rows(outcome, "p", unknown, 1), outcome.node, unknown.shape[-1]
    if type(outcome.dist) is d.Multinomial:
        counts = rows.gather(x, (size,))
        base = rows.weighted(lgamma(sum_over(x, -1) + 1) - sum_over(lgamma(x + 1), -1))
    else:
        groups = int(np.prod(rows.groups))
        group = rows.entry or constant(np.arange(groups).reshape(plain(rows.groups)))
        cells = replace(rows, groups=unknown.shape, entry=group * int(size) + x)
        counts, base = cells.gather(constant(1.0)), constant(0.0)
    base = ew.guard(base, _possible(outcome, unknown, joint))
    return ConjugateUpdate(conjugacy.DIRICHLET, (counts,), base, sum_over(counts, -1))


def _of_precision(outcome: Outcome, unknown: Unknown) -> ConjugateUpdate:
    rows, size = _event_rows(outcome, "tau", unknown, 2), unknown.shape[-1]
    residual = outcome.node - outcome.dist.arguments["mu"]
    if rows.groups or rows.weight is not None:
        squares = rows.gather(expand(residual, -1) * expand(residual, -2), (size, size))
    else:
        residual = reshape(residual, (math.prod(rows.shape), size))
        squares = matmul(swap(residual), residual)
    count, base = rows.gather(constant(1.0)), constant(-0.5 * int(size) * math.log(math.tau))
    return ConjugateUpdate(conjugacy.WISHART, (count, squares), rows.weighted(base), count)


def _of_natural(outcome: Outcome, unknown: Unknown) -> ConjugateUpdate:
    family = outcome.dist.arguments["definition"]
    rows = _event_rows(outcome, "eta", unknown, len(family.shape))
    if any(node is not None and node.varies for node in (rows.entry, rows.weight)):
        raise NotConjugate(f"which rows of {outcome.name!r} use it is unknown")
    count = rows.gather(constant(1.0))
    gains = rows.gather(family.statistic(outcome.node).node, family.shape), count
    base = rows.weighted(family.log_base(outcome.node).node)
    return ConjugateUpdate(conjugacy.NaturalForm(family), gains, base, count)


def power_law(factor: Factor, unknown: Unknown) -> Node | None:
    """The k of a factor k log u, as in the improper prior 1 / u."""
    node, power = factor.node, 1.0
    while node.op is not ew.log:
        if node.op is ew.negative:
            node, power = node.args[0], -power
        elif node.op is ew.multiply and (times := node.args[0].literal) is not None:
            node, power = node.args[1], power * times
        else:
            return None
    monomial = read_monomial(node.args[0], unknown.node) if node.shape == unknown.shape else None
    if monomial is None or monomial.scale.literal != 1:
        return None
    plain_power = not (monomial.entry or monomial.rest or monomial.complement)
    return constant(power * monomial.power) if plain_power else None
