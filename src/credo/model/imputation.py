"""The missing values of an outcome that something else reads are unknowns.

Otherwise they integrate to 1. A joint that is to take other rows goes back to how it was written,
and is imputed again afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.errors import ModelError
from credo.graph import Node, plain, substitute, variables, walk
from credo.graph.node import DATA
from credo.graph.ops.elementwise import maximum, not_equal, where
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import cumsum
from credo.graph.ops.views import item, reshape
from credo.model.joint import Declaration, Joint, Labels, Outcome, Unknown, variable_for


def imputed_name(outcome: str) -> str:
    return f"{outcome}_missing"


def is_imputed(declared: Declaration, others: Mapping[str, Declaration]) -> bool:
    """Whether it is the unknown for the missing values of one of the others."""
    name = declared.name.removesuffix(imputed_name(""))
    is_own = isinstance(declared, Unknown) and declared.name in declared.dims
    return is_own and isinstance(others.get(name), Outcome)


def is_missing(values: Node) -> Node:
    return not_equal(values, values)


def filled(values: Node, others: Node) -> Node:
    """`values`, with the entries of `others` where they are missing."""
    missing = is_missing(values)
    return where(missing, others, where(missing, 0.0, values))


def is_filled(node: Node) -> bool:
    """Whether it reads a leaf only where that is not missing."""
    leaf = node.args[0].args[0] if node.op is where and node.args[0].op is not_equal else None
    return leaf is not None and leaf.op is DATA and node is filled(leaf, node.args[1])


def imputed_entries(values: Node, unknown: Node) -> Node:
    """In the shape of `values`, each missing event's own part of the unknown."""
    event = plain(unknown.shape[1:])
    batch = values.shape[: values.ndim - len(event)]
    missing = reshape(is_missing(values), (-1, int(np.prod(event))))
    rank = cumsum(item(missing, 1, 0), 0)
    return take(unknown, reshape(maximum(rank - 1, 0), batch))


def read_by(declarations: Iterable[Declaration]) -> set[Node]:
    """Every node that they use. An outcome does not use its own values."""
    graphs = (each.dist.nodes if isinstance(each, Outcome) else each.nodes for each in declarations)
    return set(walk(node for nodes in graphs for node in nodes))


def responses(outcomes: Sequence[Outcome], name: str | None = None) -> list[Outcome]:
    """The outcome of that name, or else those that are not predictors of the others."""
    read = read_by(outcomes)
    return [each for each in outcomes if (each.name == name if name else each.node not in read)]


def impute(joint: Joint, known: dict[Node, Node] | None = None) -> Joint:
    """With an unknown for the missing values of each outcome that is read.

    `known` keeps their variables by the outcomes' nodes, so that a second call has the same.
    """
    incomplete = [outcome for outcome in joint.outcomes if outcome.present is not None]
    if not incomplete:
        return joint
    known = {} if known is None else known
    read = read_by((*joint.in_density, *joint.derived))
    for name in (outcome.name for outcome in incomplete if outcome.node in read):
        outcome, own = joint[name], imputed_name(name)
        _require_imputable(outcome, joint, read)
        events = np.flatnonzero(~outcome.present)
        part = outcome.select(events)
        node = known.setdefault(outcome.node, variable_for(own, plain(part.shape), part.dist))
        unknown = Unknown(own, node, (own, *part.dims[1:]), part.dist)
        coords = {**joint.coords, own: _labels(outcome, events, joint)}
        joint = with_imputed(replace(joint, coords=coords), {outcome.node: unknown}, declare=True)
    return joint


def with_imputed(joint: Joint, imputed: Mapping[Node, Unknown], declare: bool) -> Joint:
    """Whatever reads these outcomes' values gets the unknowns' where they are missing."""
    if not imputed:
        return joint
    new = {x: filled(x, imputed_entries(x, unknown.node)) for x, unknown in imputed.items()}
    new |= {is_missing(x): is_missing(x) for x in imputed}
    whole = joint.map_graph(lambda nodes: substitute(nodes, new))
    pairs = zip(joint.outcomes, whole.outcomes, strict=True)
    whole = replace(whole, outcomes=tuple(replace(now, node=was.node) for was, now in pairs))
    if not declare:
        return whole
    return replace(whole, unknowns=_parents_first([*whole.unknowns, *imputed.values()]))


def as_written(joint: Joint) -> tuple[Joint, dict[Node, Unknown]]:
    """Undo `impute`. Also gives the unknowns that this removes, by their outcomes' nodes."""
    outcomes = {imputed_name(outcome.name): outcome.node for outcome in joint.outcomes}
    imputed = {
        outcomes[u.name]: u for u in joint.unknowns if u.name in outcomes and u.name in u.dims
    }
    if not imputed:
        return joint, {}
    old = {filled(x, imputed_entries(x, unknown.node)): x for x, unknown in imputed.items()}
    names = {unknown.name for unknown in imputed.values()}
    kept = replace(
        joint,
        unknowns=tuple(unknown for unknown in joint.unknowns if unknown.name not in names),
        coords={dim: labels for dim, labels in joint.coords.items() if dim not in names},
    )
    return kept.map_graph(lambda nodes: substitute(nodes, old)), imputed


def _require_imputable(outcome: Outcome, joint: Joint, read: set[Node]) -> None:
    name, own = outcome.name, imputed_name(outcome.name)
    if outcome.weight is not None:
        raise ModelError(
            f"{name!r} has weights, so its missing values cannot be imputed: each copy of a row "
            "would need its own.\n  Repeat the rows instead."
        )
    if own in joint.coords or any(each.name == own for each in joint.declarations):
        raise ModelError(
            f"The missing values of {name!r} become the unknown {own!r}, but that name is taken."
        )
    if is_missing(outcome.node) in read:
        raise ModelError(
            f"The missing values of {name!r} are imputed, so np.isnan would find none.\n"
            "  To use which rows are missing, declare that with m.data."
        )


def _labels(outcome: Outcome, events: Iterable[int], joint: Joint) -> Labels:
    """Each event goes by its row, or by all its labels if there are several axes."""
    shape = plain(outcome.batch_shape) or (1,)
    axes = joint.labels(outcome)[: len(shape)] if outcome.batch_shape else [range(1)]
    places = zip(*(at.tolist() for at in np.unravel_index(list(events), shape)), strict=True)
    labels = [[axis[at] for axis, at in zip(axes, place, strict=True)] for place in places]
    return tuple(each[0] if len(each) == 1 else ", ".join(map(str, each)) for each in labels)


def _parents_first(unknowns: Sequence[Unknown]) -> tuple[Unknown, ...]:
    """In their own order, apart from those that an earlier one's prior uses."""
    waiting = {unknown.node: unknown for unknown in unknowns}
    ordered: list[Unknown] = []

    def place(node: Node) -> None:
        if (unknown := waiting.pop(node, None)) is not None:
            for parent in variables(unknown.prior.nodes):
                place(parent)
            ordered.append(unknown)

    for unknown in unknowns:
        place(unknown.node)
    return tuple(ordered)
