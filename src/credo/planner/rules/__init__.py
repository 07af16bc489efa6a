"""The rewrite rules. A module here registers its own with `@rule`; nothing else lists them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import replace

from credo.planner.discrete.ties import newly_tied
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.usage import listed

#: Yields reasons for what it passes over. The first rewrite that it yields is applied.
Rule = Callable[[Plan], Iterator[Rewrite | Declined]]
#: Rules of an earlier stage are tried first, and again after every rewrite.
STAGES = ("drop", "conjugate", "gaussian", "discrete", "reduce")
_registered: list[tuple[int, str, Rule]] = []


def rule(stage: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _registered.append((STAGES.index(stage), function.__name__, function))
        return function

    return register


@functools.cache
def _rules() -> list[Rule]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return [function for *_, function in sorted(_registered, key=lambda entry: entry[:2])]


def apply_rules(plan: Plan) -> Plan:
    """Rewrite until no rule applies. Only the reasons that still hold at the end are kept."""
    while True:
        declined: list[Declined] = []
        for finding in (found for each in _rules() for found in each(plan)):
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
