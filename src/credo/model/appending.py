"""A joint with further rows. The earlier rows are not read until something asks for them."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.errors import DataError, ModelError
from credo.graph import Array, Axis, Node, Shape, batch, data, evaluate, substitute, variable, walk
from credo.graph.arrays import owned_array
from credo.graph.node import DATA, Level
from credo.graph.ops.views import common_kind
from credo.model import checks, rows
from credo.model.joint import Declaration, Input, Joint, Outcome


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
    shape = _with_rows(old.shape, old.shape[0] + new.shape[0])
    return Node(DATA, (), attrs, shape, common_kind([old, new]), Level.DATA)


def _with_rows(shape: Shape, length: int) -> Shape:
    return Axis(length, shape[0].name) if isinstance(shape[0], Axis) else length, *shape[1:]


def append_rows(joint: Joint, values: Any, censored: Mapping[str, Any]) -> Appended:
    """Check new inputs and outcomes as a declaration would, and put them after the old ones."""
    given = rows.by_name(values, (*joint.inputs, *(o for o in joint.outcomes if o.observed)))
    joint = _with_row_axes(joint, given)
    coords = dict(joint.coords)
    new = _new_leaves(joint, given, censored, coords)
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
        outcomes=tuple(
            replace(each, present=_all_present(old, new[old.node], present[old.name]))
            if old in outcomes
            else each
            for old, each in zip(joint.outcomes, whole.outcomes, strict=True)
        ),
        coords=coords,
    )
    added = None if grown else _separately(joint, outcomes, new, present)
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
    return Appended(whole, added)


def _with_row_axes(joint: Joint, given: Mapping[str, Any]) -> Joint:
    """An outcome that was declared as a single event becomes one row, as do its scalar inputs."""
    single = [o for o in joint.outcomes if o.name in given and not o.batch_shape]
    if not single:
        return joint
    used = set(walk(node for outcome in single for node in outcome.nodes))
    inputs = [i for i in joint.inputs if i.name in given and i.node in used]
    inputs = [i for i in inputs if not i.shape or np.ndim(given[i.name]) > i.node.ndim]
    one = Axis(1, f"rows of {single[0].name}")
    olds = [each.node for each in (*inputs, *single)] + [o.censored for o in single if o.censored]
    leaves = {x: data(x.attrs["name"], evaluate(x)[None], (one, *x.shape)) for x in olds}

    def promoted(each: Any) -> Any:
        reached = [node for node in each.nodes if not leaves.keys().isdisjoint(walk([node]))]
        if not reached:
            return each
        if each in joint.unknowns or (isinstance(each, Outcome) and each not in single):
            raise DataError(
                f"{each.name!r} shares a single value with {single[0].name!r}, so that value "
                "cannot become several rows. Declare it as an array with one row."
            )
        new = dict(zip(reached, batch(reached, leaves, one), strict=True))
        each = replace(
            each.with_nodes({n: new.get(n, n) for n in each.nodes}), dims=(None, *each.dims)
        )
        missing = isinstance(each, Outcome) and each.present is not None
        return replace(each, present=np.asarray(each.present)[None]) if missing else each

    groups = ("unknowns", "outcomes", "factors", "inputs", "derived")
    changes: dict[str, Any] = {g: tuple(map(promoted, getattr(joint, g))) for g in groups}
    return replace(joint, **changes)


def _new_leaves(
    joint: Joint, given: Mapping[str, Any], censored: Mapping[str, Any], coords: dict[str, Any]
) -> dict[Node, Node]:
    """For each leaf that gets rows, a leaf that holds the new ones."""

    def leaf(old: Node, array: Array) -> Node:
        array = rows.as_rows(old.attrs["name"], array, old.shape)
        return data(old.attrs["name"], array, _with_rows(old.shape, len(array)))

    outcomes = [outcome for outcome in joint.outcomes if outcome.name in given]
    if strangers := set(censored) - {o.name for o in outcomes if o.censored is not None}:
        raise DataError(f"{strangers.pop()!r} is not a censored outcome among the new data.")
    inputs = {i: rows.read_input(i, given[i.name], coords) for i in joint.inputs if i.name in given}
    tables = _tables(joint, outcomes)
    new = {}
    for each, array in inputs.items():
        more_groups = each.shape and each.dims[0] in _grown_dims(joint, coords)
        if each not in tables or more_groups:
            new[each.node] = leaf(each.node, array)
        elif not np.array_equal(array, evaluate(each.node)):
            raise DataError(
                f"{each.name!r} does not have one value for each new row, so it cannot change. "
                "Leave it out, or declare it with one value for each row."
            )
    for outcome in outcomes:
        new[outcome.node] = leaf(outcome.node, owned_array(given[outcome.name], outcome.name))
        if outcome.censored is not None:
            new[outcome.censored] = leaf(outcome.censored, _flags(outcome, censored, new))
        rows.require_given(joint, outcome, given)
    _require_same_rows(joint, new)
    return new


def _flags(outcome: Outcome, censored: Mapping[str, Any], new: Mapping[Node, Node]) -> Array:
    name, shape = outcome.name, new[outcome.node].shape
    if name not in censored and outcome.censored not in new:
        raise DataError(
            f"{name!r} is censored, so say which new rows are: "
            f"post.update(data, censored={{{name!r}: flags}})."
        )
    given = censored[name] if name in censored else evaluate(new[outcome.censored])  # type: ignore[index]
    flags = checks.censoring(name, owned_array(given, "censored"), shape)
    return np.zeros(shape, np.int64) if flags is None else flags


def _tables(joint: Joint, outcomes: Sequence[Outcome]) -> list[Input]:
    """The inputs that do not have one value for each row: settings, and values for each group."""
    sources = [node for outcome in outcomes for node in rows.row_leaves(joint, outcome)]
    flags = [outcome.censored for outcome in outcomes if outcome.censored is not None]
    roots = [node for node in sources if not node.varies or node.args]
    per_row = set(walk([*roots, *flags, *(factor.node for factor in joint.factors)]))
    used = set(walk(node for each in (*joint.unknowns, *outcomes) for node in each.nodes))
    return [i for i in joint.inputs if not i.shape or i.node in used - per_row]


def _require_same_rows(joint: Joint, new: Mapping[Node, Node]) -> None:
    in_factors = set(walk(factor.node for factor in joint.factors))
    if in_factors.isdisjoint(new) and not any(o.node in new for o in joint.outcomes):
        raise DataError("The new data hold no outcome. For inputs alone, use post.predict.")
    for outcome in joint.outcomes:
        reached = outcome.observed and not new.keys().isdisjoint(walk(outcome.nodes))
        for node in rows.row_leaves(joint, outcome) if reached else ():
            if node in new and outcome.node not in new:
                raise DataError(
                    f"{node.attrs['name']!r} has new rows, so {outcome.name!r} needs them too. "
                    "Give NaN where it was not observed."
                )
            if node in new and (have := new[node].shape[0]) != new[outcome.node].shape[0]:
                raise DataError(
                    f"{outcome.name!r} has {new[outcome.node].shape[0]} new rows, but "
                    f"{node.attrs['name']!r} has {have}."
                )


def _grown_dims(joint: Joint, coords: Mapping[str, Sequence[Any]]) -> dict[str, int]:
    return {dim: len(now) for dim, now in coords.items() if len(now) > len(joint.coords[dim])}


def _grown_variables(
    joint: Joint, outcomes: Sequence[Outcome], new: Mapping[Node, Node], coords: dict[str, Any]
) -> dict[Node, Node]:
    """Longer variables for the unknowns that have one value for each row or each new label."""
    lengths = _grown_dims(joint, coords)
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
        shapes |= {node: _with_rows(node.shape, length) for node in per_row}
        if (rows_dim := outcome.dims[0]) is not None:
            lengths[rows_dim] = length
            if rows_dim in coords:
                coords[rows_dim] = _with_positions(joint.coords[rows_dim], length)
    for outcome in joint.outcomes:
        reached = not outcome.observed and not new.keys().isdisjoint(walk(outcome.nodes))
        if reached and (hit := new.keys() & set(rows.row_leaves(joint, outcome))):
            length = outcome.shape[0] + new[hit.pop()].shape[0]
            shapes[outcome.node] = _with_rows(outcome.shape, length)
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
    shapes = old.batch_shape, leaf.shape[: len(old.batch_shape)]
    parts = zip((old.present, present), shapes, strict=True)
    return np.concatenate([np.ones(shape, bool) if p is None else p for p, shape in parts])


def _separately(
    joint: Joint,
    outcomes: Sequence[Outcome],
    new: Mapping[Node, Node],
    present: Mapping[str, Array | None],
) -> tuple[Outcome, ...] | None:
    """The new rows as outcomes, unless something mixes rows or reduces over them."""
    added = []
    for outcome in outcomes:
        leaf, flags = new[outcome.node], outcome.censored and new[outcome.censored]
        try:
            alone = rows.on_rows(outcome, new, leaf.shape[0])
        except ModelError:
            return None
        added.append(replace(alone, node=leaf, present=present[outcome.name], censored=flags))
    others = [o for o in joint.outcomes if o.observed and o not in outcomes]
    roots = [
        node for each in (*added, *others, *joint.unknowns, *joint.factors) for node in each.nodes
    ]
    return tuple(added) if new.keys().isdisjoint(walk(roots)) else None
