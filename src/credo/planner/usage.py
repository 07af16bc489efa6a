"""Which declarations of a joint use which unknowns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from credo.distributions import Distribution
from credo.graph import Node, substitute, variables
from credo.model import Joint, Outcome, Unknown
from credo.model.joint import Declaration

# Most declarations outlive a rewrite, and every rule asks again after each.
_used: WeakKeyDictionary[Declaration, frozenset[Node]] = WeakKeyDictionary()


def uses(declaration: Declaration) -> frozenset[Node]:
    """The variables in a declaration's graphs, other than the unknown that it declares."""
    if declaration not in _used:
        nodes = declaration.prior.nodes if isinstance(declaration, Unknown) else declaration.nodes
        _used[declaration] = frozenset(variables(nodes))
    return _used[declaration]


def users(joint: Joint, unknown: Unknown) -> list[Declaration]:
    """The priors, outcomes and factors that depend on `unknown`."""
    return [each for each in joint.in_density if unknown.node in uses(each)]


def given_values(unknown: Unknown, values: Mapping[Node, Node]) -> Unknown:
    """The unknown, with expressions in place of some of the variables in its prior."""
    if not (own := {node: values[node] for node in uses(unknown) if node in values}):
        return unknown
    return replace(unknown, prior=unknown.prior.map_graph(lambda nodes: substitute(nodes, own)))


def discrete_unknowns(joint: Joint) -> list[Unknown]:
    return [unknown for unknown in joint.unknowns if unknown.node.kind != "float"]


def is_normalised(prior: Distribution) -> bool:
    return bool(prior.proper and prior.normalised)


def flat_rows(outcome: Outcome) -> Outcome:
    """Its observed events, along one axis."""
    if len(outcome.batch_shape) == 1:
        return outcome.used()
    return outcome.select(outcome.used_events)
