"""A joint with other data in the place of its own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from credo.errors import DataError, ModelError, quoted
from credo.graph import Array, Node, data, substitute, walk
from credo.graph.arrays import owned_array
from credo.model import checks, rows
from credo.model.joint import Joint, Outcome, graphs_of
from credo.model.labelling import indexed
from credo.model.model import Model
from credo.model.new_rows import with_rows


def with_data(joint: Joint, values: Any) -> Joint:
    """As if the outcomes, and any of the inputs, had been declared with these values."""
    observed = [outcome for outcome in joint.outcomes if outcome.observed]
    given = rows.by_name(values, (*joint.inputs, *observed))
    if omitted := [outcome.name for outcome in observed if outcome.name not in given]:
        raise DataError(f"The data set gives no values for {quoted(omitted)}.")
    arrays = {o.node: owned_array(given[o.name], o.name) for o in observed}
    for each in joint.inputs:
        if each.name in given and each.into:
            arrays[each.node] = indexed(each.name, given[each.name], joint.coords[each.into])[0]
        elif each.name in given:
            closed = replace(each, new="error")
            arrays[each.node] = rows.read_input(closed, given[each.name], dict(joint.coords))
    for outcome in observed:
        if outcome.censored is not None:
            if outcome.censored not in arrays:
                raise DataError(
                    f"{outcome.name!r} is censored, so each data set needs its own flags. Declare "
                    "them with m.data, and give them by that name."
                )
            checks.censoring(outcome.name, arrays[outcome.censored], arrays[outcome.node].shape)
    new = {old: _leaf(old, array) for old, array in arrays.items()}
    rows.require_resizable(joint, new)
    try:
        joint = joint.map_graph(lambda nodes: substitute(nodes, new))
    except ModelError as error:
        raise DataError(f"The data set does not fit the model. {error}") from None
    for unknown in joint.unknowns:
        checks.check_shape(unknown.name, unknown.shape, unknown.prior)
    joint = replace(joint, outcomes=tuple(map(_with_missing, joint.outcomes)))
    earlier: dict[str, Any] = {}
    for declaration in joint.declarations:
        checks.check_declaration(declaration, earlier)
        earlier[declaration.name] = declaration
    return joint


def replace_data(model: Model, values: Any) -> None:
    """Change a model in place, for a front end that has built it on a part of its data."""
    new = {each.name: each for each in with_data(model.joint, values).declarations}
    model._declared = {name: new[name] for name in model._declared}
    model._nodes |= dict.fromkeys(walk(graphs_of(new.values())))


def _leaf(old: Node, array: Array) -> Node:
    name = old.attrs["name"]
    if array.ndim != old.ndim or array.shape[1:] != old.shape[1:]:
        raise DataError(
            f"{name!r} was declared with shape {tuple(map(int, old.shape))}, and only its number "
            f"of rows may change, but the data set gives shape {array.shape}."
        )
    return data(name, array, with_rows(old.shape, array.shape[0]) if old.shape else ())


def _with_missing(outcome: Outcome) -> Outcome:
    if not outcome.observed:
        return outcome
    dist: Any = outcome.dist
    dist = dist.sized(outcome.shape) if hasattr(dist, "sized") else dist
    checks.check_shape(outcome.name, outcome.shape, dist)
    present = checks.present_events(outcome.name, outcome.node.attrs["value"], dist)
    return replace(outcome, dist=dist, present=present)
