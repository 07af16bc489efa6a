"""The rewrite rules, the order in which they are tried, and the loop that applies them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from credo.distributions import Flat, MvNormal, Normal
from credo.planner.discrete.ties import newly_tied
from credo.planner.parts import Part, after, joined, split
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.tuning import MOST_UNKNOWNS_AT_ONCE
from credo.planner.usage import discrete_unknowns
from credo.planner.wording import listed

#: Yields reasons for what it passes over. The first rewrite that it yields is applied.
Rule = Callable[[Plan], Iterator[Rewrite | Declined]]


@functools.cache
def _rules(gaussian: bool = True) -> list[Rule]:
    """The rules in order. The first that applies wins, and then all are tried again."""
    from credo.planner.rules import conjugate, discrete, drop, markov_chain, merge
    from credo.planner.rules import gaussian as normal
    from credo.planner.rules.components import split_into_parts

    # These remove unknowns at no cost for each evaluation.
    closed_forms: list[Rule] = [drop.draw_from_prior, conjugate.conjugate_prior]
    # Special structure goes first, since dense algebra would hide it.
    integrals: list[Rule] = [
        normal.gaussian_process,
        normal.kalman_filter,
        split_into_parts,
        normal.linear_gaussian,
    ]
    # A sum multiplies the cost of all that is inside it, so it waits for the integrals.
    sums: list[Rule] = [
        normal.gaussian_rows_first,
        discrete.sum_discrete,
        markov_chain.sum_markov_chain,
    ]
    # These remove no unknown, and the rules above need the rows as they were written.
    reductions: list[Rule] = [normal.gaussian_rows, merge.merge_rows]
    return closed_forms + integrals + sums + reductions if gaussian else closed_forms + sums


def apply_rules(plan: Plan) -> Plan:
    """Rewrite until no rule applies. Only the reasons that still hold at the end are kept."""
    many = len(plan.joint.unknowns) > MOST_UNKNOWNS_AT_ONCE
    return _exhaust(_by_parts(plan) if many else plan, _rules())


def _by_parts(plan: Plan) -> Plan:
    """The rewrites of each part alone, restated as rewrites of the whole."""
    done, parts = split(plan.joint)
    if len(parts) < 2:
        return plan
    # A forced engine takes back the last rewrite, which must give it a continuous unknown.
    parts.sort(key=lambda part: len(discrete_unknowns(part.own)) < len(part.own.unknowns))
    waiting, rewrites = joined(*(part.own for part in parts)), []
    for part in parts:
        waiting, left = after(waiting, part.own), part.own
        keep = plan.keep | {unknown.name for unknown in part.shared}
        alone = replace(plan, keep=keep, rewrites=(Rewrite("part", "", part.joint),), sparse=False)
        for rewrite in _exhaust(alone, _rules_for(part)).rewrites[1:]:
            left = rewrite.joint.without(part.shared)
            rewrites.append(replace(rewrite, joint=joined(done, left, waiting)))
        done = joined(done, left)
    return replace(plan, rewrites=(*plan.rewrites, *rewrites))


def _rules_for(part: Part) -> list[Rule]:
    """Gaussian unknowns are left to go in one step if they share a mean, or are all scalars."""
    shares_a_mean = any(type(u.prior) in (Normal, MvNormal, Flat) for u in part.shared)
    together = shares_a_mean or (part.shared and not any(u.shape for u in part.own.unknowns))
    return _rules(gaussian=not together)


def _exhaust(plan: Plan, rules: list[Rule]) -> Plan:
    while True:
        declined: list[Declined] = []
        for finding in (found for each in rules for found in each(plan)):
            if isinstance(finding, Declined):
                declined.append(finding)
            elif tied := newly_tied(plan, finding):
                reason = f"after it, {listed(tied)} could not be summed out entry by entry"
                declined.append(Declined(finding.rule, reason))
            else:
                plan = plan.then(finding)
                break
        else:
            return replace(plan, declined=tuple(dict.fromkeys(declined)))
