"""A joint with further rows. The earlier rows are not read until something asks for them."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.distributions.arguments import with_arguments
from credo.distributions.series.base import Series, timeline_of
from credo.errors import DataError, ModelError
from credo.graph import Array, Axis, Node, Shape, evaluate, substitute, variable, walk
from credo.graph.node import DATA, Level
from credo.graph.ops.views import common_kind
from credo.model import checks, rows
from credo.model.joint import Declaration, Joint, Outcome, Unknown, graphs_of
from credo.model.new_rows import grown_dims, new_leaves, with_row_axes, with_rows


@dataclass(frozen=True, eq=False)
class Appended:
    #: The model as if it had been declared with all the rows.
    joint: Joint
    #: The new rows alone, if they leave the density of everything earlier as it was.
    added: tuple[Outcome, ...] | None


class _Pieces(UserDict[str, Any]):
    """The attributes of a data leaf whose value is joined from pieces when it is first read."""

    def __getitem__(self, key: str) -> Any:
        if key == "value" and isinstance(self.data[key], tuple):
            whole = np.concatenate(self.data[key])
            whole.flags.writeable = False
            self.data[key] = whole
        return self.data[key]


def _joined(old: Node, new: Node) -> Node:
    held = (old.attrs.data if isinstance(old.attrs, _Pieces) else old.attrs)["value"]
    pieces = (*(held if isinstance(held, tuple) else [held]), new.attrs["value"])
    attrs: Any = _Pieces(name=old.attrs["name"], value=pieces)
    shape = with_rows(old.shape, old.shape[0] + new.shape[0])
    return Node(DATA, (), attrs, shape, common_kind([old, new]), Level.DATA)


def append_rows(joint: Joint, values: Any, censored: Mapping[str, Any]) -> Appended:
    """Check new inputs and outcomes as a declaration would, and put them after the old ones."""
    given = rows.by_name(values, (*joint.inputs, *(o for o in joint.outcomes if o.observed)))
    joint = with_row_axes(joint, given)
    coords = dict(joint.coords)
    new = new_leaves(joint, given, censored, coords)
    outcomes = [outcome for outcome in joint.outcomes if outcome.node in new]
    grown = _grown_variables(joint, outcomes, new, coords)
    longer = {old: _joined(old, leaf) for old, leaf in new.items()} | grown
    try:
        whole = joint.map_graph(lambda nodes: substitute(nodes, longer))
    except ModelError as error:
        raise DataError(
            f"The new rows do not fit the model. {error}\n  Whatever has one value for each row "
            "must be declared with m.data or m.index, and be among the new data."
        ) from None
    present = {
        o.name: checks.present_events(o.name, evaluate(new[o.node]), o.dist) for o in outcomes
    }
    whole = replace(
        whole,
        unknowns=tuple(map(_with_timeline, whole.unknowns)),
        outcomes=tuple(
            replace(
                _with_timeline(each), present=_all_present(old, new[old.node], present[old.name])
            )
            if old in outcomes
            else each
            for old, each in zip(joint.outcomes, whole.outcomes, strict=True)
        ),
        coords=coords,
    )
    independent = not grown and all(outcome.batch_shape for outcome in outcomes)
    added = _separately(joint, outcomes, new, longer, present) if independent else None
    for outcome in whole.outcomes:
        checks.check_shape(outcome.name, outcome.shape, outcome.dist)
    for unknown in whole.unknowns:
        checks.check_shape(unknown.name, unknown.shape, unknown.prior)
    if added is None:
        checked: Sequence[Declaration] = whole.declarations
        declared = {each.name: each for each in checked}
    else:
        checked = added
        declared = {d.name: replace(d, node=new[d.node]) for d in joint.inputs if d.node in new}
    for declaration in checked:
        others = {name: each for name, each in declared.items() if each is not declaration}
        checks.check_declaration(declaration, others)
    rows.require_resizable(joint, longer)
    return Appended(whole, added)


def _with_timeline(declaration: Any) -> Any:
    """A single series runs on through the new rows."""
    field = "prior" if isinstance(declaration, Unknown) else "dist"
    dist = getattr(declaration, field)
    if not isinstance(dist, Series) or declaration.node.ndim > len(dist.event_shape):
        return declaration
    return replace(
        declaration, **{field: with_arguments(dist, timeline=timeline_of(declaration.shape[0]))}
    )


def _grown_variables(
    joint: Joint, outcomes: Sequence[Outcome], new: Mapping[Node, Node], coords: dict[str, Any]
) -> dict[Node, Node]:
    """Longer variables for the unknowns that have one value for each row or each new label."""
    lengths = grown_dims(joint, coords)
    for dim, length in lengths.items():
        for each in joint.inputs:
            extra = new[each.node].shape[0] if each.node in new else 0
            if dim in each.dims and (each.dims[0] != dim or each.shape[0] + extra != length):
                raise DataError(
                    f"The new labels {list(coords[dim][len(joint.coords[dim]) :])} of {dim!r} "
                    f"each need one new row of {each.name!r}, in that order."
                )
    shapes: dict[Node, Shape] = {}
    for outcome in outcomes:
        length = outcome.shape[0] + new[outcome.node].shape[0]
        per_row = [n for n in rows.row_leaves(joint, outcome) if n.varies and not n.args]
        shapes |= {node: with_rows(node.shape, length) for node in per_row}
        if (rows_dim := outcome.dims[0]) is not None:
            lengths[rows_dim] = length
            if rows_dim in coords:
                coords[rows_dim] = _with_positions(joint.coords[rows_dim], length)
    for outcome in joint.outcomes:
        reached = not outcome.observed and not new.keys().isdisjoint(walk(outcome.nodes))
        if reached and (hit := new.keys() & set(rows.row_leaves(joint, outcome))):
            length = outcome.shape[0] + new[hit.pop()].shape[0]
            shapes[outcome.node] = with_rows(outcome.shape, length)
    for node in (each.node for each in (*joint.unknowns, *joint.outcomes)):
        named = [isinstance(n, Axis) and n.name in lengths for n in node.shape]
        if node.varies and any(named):
            shapes[node] = tuple(
                Axis(lengths[n.name], n.name) if grows else n  # type: ignore[attr-defined]
                for n, grows in zip(shapes.get(node, node.shape), named, strict=True)
            )
    return {node: variable(node.attrs["name"], shape, node.kind) for node, shape in shapes.items()}


def _with_positions(labels: Sequence[Any], length: int) -> Sequence[Any]:
    """New rows come without labels, so their positions stand in, unless that would repeat one."""
    if isinstance(labels, range):
        return range(labels.start, labels.start + length * labels.step, labels.step)
    more = range(len(labels), length)
    return (*labels, *more) if set(more).isdisjoint(labels) else range(length)


def _all_present(old: Outcome, leaf: Node, present: Array | None) -> Array | None:
    if old.present is None and present is None:
        return None
    if not old.batch_shape:
        raise DataError(f"{old.name!r} is {old.dist.family}, so it cannot be partly missing.")
    shapes = old.batch_shape, leaf.shape[: len(old.batch_shape)]
    parts = zip((old.present, present), shapes, strict=True)
    return np.concatenate([np.ones(shape, bool) if p is None else p for p, shape in parts])


def _separately(
    joint: Joint,
    outcomes: Sequence[Outcome],
    new: Mapping[Node, Node],
    longer: Mapping[Node, Node],
    present: Mapping[str, Array | None],
) -> tuple[Outcome, ...] | None:
    """The new rows as outcomes, unless something mixes rows, reduces over them or counts them."""
    added = []
    for outcome in outcomes:
        leaf, flags = new[outcome.node], outcome.censored and new[outcome.censored]
        try:
            alone = rows.on_rows(outcome, new, leaf.shape[0])
        except ModelError:
            return None
        added.append(replace(alone, node=leaf, present=present[outcome.name], censored=flags))
    others = [o for o in joint.outcomes if o.observed and o not in outcomes]
    roots = graphs_of((*added, *others, *joint.unknowns, *joint.factors))
    return tuple(added) if substitute(roots, longer) == roots else None
