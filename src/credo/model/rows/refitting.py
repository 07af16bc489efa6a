"""A joint as if it had been declared with other rows, or with further ones."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions.arguments import with_arguments
from credo.distributions.series.base import Series, timeline_of
from credo.errors import DataError, ModelError, quoted
from credo.graph import Array, Axis, Level, Node, Shape, data, evaluate, substitute, variable, walk
from credo.graph.arrays import owned_array
from credo.graph.dependence import AxisOf
from credo.graph.node import DATA
from credo.graph.ops.views import common_kind
from credo.model import checks
from credo.model.imputation import impute, is_imputed
from credo.model.joint import Declaration, Joint, Labels, Outcome, Unknown, graphs_of
from credo.model.rows.reading import Rows, inputs_along_event
from credo.model.rows.sources import entry_sources, on_rows, present_among, refuse_source

_R = TypeVar("_R", Unknown, Outcome)


@dataclass(frozen=True, eq=False)
class Appended:
    #: The model as if it had been declared with all the rows.
    joint: Joint
    #: The new rows alone, if they leave the density of everything earlier as it was.
    added: tuple[Outcome, ...] | None


def replace_rows(rows: Rows) -> Joint:
    """Every outcome takes its new values, as does any input that has some."""
    observed = rows.joint.observed
    if omitted := [outcome.name for outcome in observed if outcome.node not in rows.values]:
        raise DataError(f"The data set gives no values for {quoted(omitted)}.")
    new = {}
    for old, array in with_flags(rows, {}).values.items():
        name = old.attrs["name"]
        if array.ndim != old.ndim or array.shape[1:] != old.shape[1:]:
            raise DataError(
                f"{name!r} was declared with shape {tuple(map(int, old.shape))}, and only its "
                f"number of rows may change, but the data set gives shape {array.shape}."
            )
        new[old] = data(name, array, old.shape and _with_length(old.shape, array.shape[0]))
    present = {o.name: present_among(o, new) for o in observed}
    joint = impute(_with_leaves(rows.joint, new, present))
    _check(joint.declarations, joint.declarations)
    return joint


def append_rows(rows: Rows, censored: Mapping[str, ArrayLike]) -> Appended:
    """Put the rows after the joint's own, which are not read until something asks for them."""
    joint, coords = rows.joint, dict(rows.coords)
    outcomes = [outcome for outcome in joint.outcomes if outcome.node in rows.values]
    new = _added_leaves(with_flags(rows, censored), outcomes)
    grown = _grown_variables(rows, new, coords)
    longer = {old: _joined(old, leaf) for old, leaf in new.items()} | grown
    present = {outcome.name: _all_present(outcome, new) for outcome in outcomes}
    written = replace(_with_leaves(joint, longer, present), coords=coords)
    whole = impute(written)
    added = None if grown or whole is not written else _separately(joint, outcomes, new, longer)
    if added is None:
        _check(whole.declarations, whole.declarations)
    else:
        _check(added, joint.declarations)
    return Appended(whole, added)


def _with_leaves(
    joint: Joint, new: Mapping[Node, Node], present: Mapping[str, Array | None]
) -> Joint:
    """Other leaves in place of some. Named axes follow them, and distributions their variables."""
    for old, leaf in new.items():
        if (name := old.attrs["name"]) in joint.fixed_lengths and old.shape != leaf.shape:
            raise DataError(
                f"The model was written with the length of {name!r} as a plain number, through "
                "len, .size, a loop or arithmetic on .shape, so that length cannot change.\n"
                "  Use .mean(), dims=, or cr.constant(x.shape[0]), which follow the rows; or fit "
                "the model again."
            )
    try:
        joint = joint.map_graph(lambda nodes: substitute(nodes, new))
    except ModelError as error:
        raise DataError(
            f"The new rows do not fit the model. {error}\n  Whatever has one value for each row "
            "must be declared with m.data or m.index, and be among the new data."
        ) from None
    outcomes = [replace(o, present=present.get(o.name, o.present)) for o in joint.outcomes]
    unknowns = tuple(map(_resized, joint.unknowns))
    return replace(joint, unknowns=unknowns, outcomes=tuple(map(_resized, outcomes)))


def _resized(declared: _R) -> _R:
    """A single series runs on through the new rows. Any other distribution must fit them."""
    dist = declared.distribution
    if isinstance(dist, Series) and declared.node.ndim == len(dist.event_shape):
        dist = with_arguments(dist, timeline=timeline_of(declared.shape[0]))
    checks.check_shape(declared.name, declared.shape, dist)
    return declared.with_distribution(dist)


def _check(declarations: Iterable[Declaration], known: Iterable[Declaration]) -> None:
    others = {each.name: each for each in known}
    # The prior of imputed values is some rows of their outcome, which is checked whole.
    for declaration in (each for each in declarations if not is_imputed(each, others)):
        checks.check_declaration(declaration, others)


def _with_length(shape: Shape, length: int) -> Shape:
    return Axis(length, shape[0].name) if isinstance(shape[0], Axis) else length, *shape[1:]


def with_flags(rows: Rows, censored: Mapping[str, ArrayLike]) -> Rows:
    """With the censoring of each new outcome, from `censored` or else from a declared input."""
    values = dict(rows.values)
    leaves = {o.name: (o.node, o.censored) for o in rows.joint.outcomes if o.censored}
    leaves = {name: pair for name, pair in leaves.items() if pair[0] in values}
    if strangers := censored.keys() - leaves:
        raise DataError(f"{strangers.pop()!r} is not a censored outcome among the new data.")
    for name, (node, leaf) in leaves.items():
        if name not in censored and leaf not in values:
            raise DataError(
                f"{name!r} is censored, so say which new rows are. Give the flags by the name of "
                f"their m.data, or call post.update(data, censored={{{name!r}: flags}})."
            )
        given = owned_array(censored[name], "censored") if name in censored else values[leaf]
        shape = rows.of(node).shape if node.shape else ()
        flags = checks.censoring(name, given, shape)
        values[leaf] = np.zeros(shape, np.int64) if flags is None else flags
    for outcome in (o for o in rows.joint.outcomes if o.node in values):
        count = rows.of(outcome.node).shape[:1] if outcome.batch_shape else ()
        for leaf in (x for x in (outcome.weight, outcome.upper) if x and x.op is DATA):
            if leaf not in values or values[leaf].shape[: len(count)] != count:
                raise DataError(
                    f"The new data must give {leaf.attrs['name']!r} for each row of "
                    f"{outcome.name!r}."
                )
    return replace(rows, values=values)


def _row_sources(joint: Joint, outcome: Outcome) -> list[AxisOf]:
    """With a single row, an unknown of length 1 is taken to be shared by all."""
    sources = entry_sources(joint, outcome.node) if outcome.shape else []
    return [(x, at) for x, at in sources if not (x in joint.unknown_of and x.shape[0] == 1)]


def _added_leaves(rows: Rows, outcomes: Sequence[Outcome]) -> dict[Node, Node]:
    """For each leaf that gets rows, a leaf that holds the new ones."""
    joint, growing = rows.joint, dict.fromkeys(rows.values)
    in_factors = walk(factor.node for factor in joint.factors)
    if not outcomes and growing.keys().isdisjoint(in_factors):
        raise DataError("The new data hold no outcome. For inputs alone, use post.predict.")
    per_row = [x for o in outcomes for x, _ in _row_sources(joint, o)]
    per_row += [each.node for o in outcomes for each in inputs_along_event(joint, o)]
    per_row += [*in_factors, *(leaf for o in outcomes for leaf in o.row_facts.values())]
    settings = set(walk(graphs_of((*joint.unknowns, *outcomes)))) - set(walk(per_row))
    for each in (each for each in joint.inputs if each.node in growing):
        if not each.shape or (each.node in settings and each.dims[0] not in rows.new_groups):
            if not np.array_equal(rows.values[each.node], evaluate(each.node)):
                raise DataError(
                    f"{each.name!r} does not have one value for each new row, so it cannot "
                    "change. Leave it out, or declare it with one value for each row."
                )
            del growing[each.node]
    new = {}
    for old in growing:
        name, array = old.attrs["name"], rows.of(old)
        new[old] = data(name, array, (Axis(len(array), f"added {name}"), *old.shape[1:]))
    for outcome in joint.observed:
        _require_same_rows(outcome, _row_sources(joint, outcome), new)
    return new


def _require_same_rows(
    outcome: Outcome, sources: Iterable[AxisOf], new: Mapping[Node, Node]
) -> None:
    name, own = outcome.name, new.get(outcome.node)
    for leaf, axis in ((x, axis) for x, axis in sources if not x.args):
        if own and ((axis and leaf in new) or not (leaf.varies or leaf in new)):
            raise refuse_source(name, leaf, axis)
        if leaf in new and not own:
            raise DataError(
                f"{leaf.attrs['name']!r} has new rows, so {name!r} needs them too. "
                "Give NaN where it was not observed."
            )
        if own and leaf in new and (have := new[leaf].shape[0]) != own.shape[0]:
            raise DataError(
                f"{name!r} has {own.shape[0]} new rows, but {leaf.attrs['name']!r} has {have}."
            )


def _grown_variables(
    rows: Rows, new: Mapping[Node, Node], coords: dict[str, Labels]
) -> dict[Node, Node]:
    """Longer variables for those that have one value for each row or each new label."""
    joint, lengths = rows.joint, {dim: len(rows.coords[dim]) for dim in rows.new_groups}
    for each in joint.inputs:
        extra = new[each.node].shape[0] if each.node in new else 0
        for dim in (dim for dim in each.dims if dim in lengths):
            if each.dims[0] != dim or each.shape[0] + extra != lengths[dim]:
                raise DataError(
                    f"The new labels {list(rows.new_groups[dim])} of {dim!r} each need one new "
                    f"row of {each.name!r}, in that order."
                )
    shapes: dict[Node, Shape] = {}
    for outcome in joint.outcomes:
        sources = _row_sources(joint, outcome)
        if added := [new[x].shape[0] for x, _ in sources if x in new]:
            length = outcome.shape[0] + added[0]
            for x, axis in sources:
                shapes[x] = (*x.shape[:axis], *_with_length(x.shape[axis:], length))
            if (along := outcome.dims[0]) is not None:
                lengths[along] = length
                if along in coords:
                    coords[along] = _with_positions(joint.coords[along], length)

    def resized(n: int) -> int:
        return Axis(lengths[n.name], n.name) if isinstance(n, Axis) and n.name in lengths else n

    shapes = {x: tuple(map(resized, shapes.get(x, x.shape))) for x in joint.random if x.varies}
    return {x: variable(x.attrs["name"], s, x.kind) for x, s in shapes.items() if s != x.shape}


def _with_positions(labels: Labels, length: int) -> Labels:
    """New rows come without labels, so their positions stand in, unless that would repeat one."""
    if isinstance(labels, range):
        return range(labels.start, labels.start + length * labels.step, labels.step)
    more = range(len(labels), length)
    return (*labels, *more) if set(more).isdisjoint(labels) else range(length)


class _Pieces(UserDict[str, object]):
    """The attributes of a data leaf whose value is joined from pieces when it is first read."""

    def __getitem__(self, key: str) -> object:
        if isinstance(pieces := self.data[key], tuple):
            self.data[key] = whole = np.concatenate(pieces)
            whole.flags.writeable = False
        return self.data[key]


def _joined(old: Node, new: Node) -> Node:
    held = (old.attrs.data if isinstance(old.attrs, _Pieces) else old.attrs)["value"]
    pieces = (*(held if isinstance(held, tuple) else [held]), new.attrs["value"])
    attrs = cast(dict[str, object], _Pieces(name=old.attrs["name"], value=pieces))
    shape = _with_length(old.shape, old.shape[0] + new.shape[0])
    return Node(DATA, (), attrs, shape, common_kind([old, new]), Level.DATA)


def _all_present(old: Outcome, new: Mapping[Node, Node]) -> Array | None:
    leaf, present = new[old.node], present_among(old, new)
    if old.present is None and present is None:
        return None
    if not old.batch_shape:
        raise DataError(f"{old.name!r} is {old.dist.family}, so it cannot be partly missing.")
    parts = (old.present, old.batch_shape), (present, leaf.shape[: len(old.batch_shape)])
    return np.concatenate([np.ones(shape, bool) if p is None else p for p, shape in parts])


def _separately(
    joint: Joint, outcomes: Sequence[Outcome], new: Mapping[Node, Node], longer: Mapping[Node, Node]
) -> tuple[Outcome, ...] | None:
    """The new rows as outcomes, unless something mixes rows, reduces over them or counts them."""
    if not all(outcome.batch_shape for outcome in outcomes):
        return None
    try:
        added = tuple(on_rows(outcome, new) for outcome in outcomes)
    except ModelError:
        return None
    others = [o for o in joint.observed if o not in outcomes]
    roots = graphs_of((*added, *others, *joint.unknowns, *joint.factors))
    return added if substitute(roots, longer) == roots else None
