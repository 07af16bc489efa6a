"""The rewrite rules. A module here registers its own with `@rule`; nothing else lists them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import replace

from credo.distributions import Flat, MvNormal, Normal
from credo.planner.discrete.ties import newly_tied
from credo.planner.parts import Part, after, joined, split
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.usage import discrete_unknowns
from credo.planner.wording import listed

#: Yields reasons for what it passes over. The first rewrite that it yields is applied.
Rule = Callable[[Plan], Iterator[Rewrite | Declined]]
#: Rules of an earlier stage are tried first, and again after every rewrite.
STAGES = ("drop", "conjugate", "gaussian", "discrete", "reduce")
#: Each rewrite has every rule read the joint again, so more unknowns than this go by parts first.
_MOST_AT_ONCE = 64
_registered: list[tuple[int, str, Rule]] = []


def rule(stage: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _registered.append((STAGES.index(stage), function.__name__, function))
        return function

    return register


@functools.cache
def _rules(stages: tuple[str, ...] = STAGES) -> list[Rule]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    ordered = sorted(_registered, key=lambda entry: entry[:2])
    return [function for stage, _, function in ordered if STAGES[stage] in stages]


def apply_rules(plan: Plan) -> Plan:
    """Rewrite until no rule applies. Only the reasons that still hold at the end are kept."""
    return _exhaust(_by_parts(plan) if len(plan.joint.unknowns) > _MOST_AT_ONCE else plan, STAGES)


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
        alone = Plan(plan.original, plan.method, keep, (Rewrite("part", "", part.joint),))
        for rewrite in _exhaust(alone, _stages_for(part)).rewrites[1:]:
            left = part.without_shared(rewrite.joint)
            rewrites.append(replace(rewrite, joint=joined(done, left, waiting)))
        done = joined(done, left)
    return replace(plan, rewrites=(*plan.rewrites, *rewrites))


def _stages_for(part: Part) -> tuple[str, ...]:
    """Gaussian unknowns are left to go in one step if they share a mean, or are all scalars."""
    shares_a_mean = any(type(u.prior) in (Normal, MvNormal, Flat) for u in part.shared)
    together = shares_a_mean or (part.shared and not any(u.shape for u in part.own.unknowns))
    return ("drop", "conjugate", "discrete") if together else STAGES


def _exhaust(plan: Plan, stages: tuple[str, ...]) -> Plan:
    while True:
        declined: list[Declined] = []
        for finding in (found for each in _rules(stages) for found in each(plan)):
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
