"""Read the rows that are to be appended to a joint, and check that they fit it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from credo.distributions.series.base import Series
from credo.errors import DataError
from credo.graph import Array, Axis, Node, Shape, batch, data, evaluate, walk
from credo.graph.arrays import owned_array
from credo.model import checks, rows
from credo.model.joint import Input, Joint, Outcome, graphs_of


def with_rows(shape: Shape, length: int) -> Shape:
    return Axis(length, shape[0].name) if isinstance(shape[0], Axis) else length, *shape[1:]


def with_row_axes(joint: Joint, given: Mapping[str, Any]) -> Joint:
    """An outcome that was declared as a single event becomes one row, as do its scalar inputs."""
    single = [o for o in joint.outcomes if o.name in given and not o.batch_shape]
    single = [o for o in single if not (isinstance(o.dist, Series) or _along_event(joint, o))]
    if not single:
        return joint
    used = set(walk(graphs_of(single)))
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

    return joint.map_declarations(promoted)


def _along_event(joint: Joint, outcome: Outcome) -> list[Input]:
    """The inputs with one value for each entry of a single event, as in a Gaussian process."""
    used = set(walk(outcome.nodes)) if outcome.shape and not outcome.batch_shape else set()
    return [i for i in joint.inputs if i.node in used and i.shape[:1] == outcome.shape[:1]]


def new_leaves(
    joint: Joint, given: Mapping[str, Any], censored: Mapping[str, Any], coords: dict[str, Any]
) -> dict[Node, Node]:
    """For each leaf that gets rows, a leaf that holds the new ones."""

    def leaf(old: Node, array: Array) -> Node:
        name = old.attrs["name"]
        array = rows.as_rows(name, array, old.shape)
        return data(name, array, (Axis(len(array), f"added {name}"), *old.shape[1:]))

    outcomes = [outcome for outcome in joint.outcomes if outcome.name in given]
    if strangers := set(censored) - {o.name for o in outcomes if o.censored is not None}:
        raise DataError(f"{strangers.pop()!r} is not a censored outcome among the new data.")
    inputs = {i: rows.read_input(i, given[i.name], coords) for i in joint.inputs if i.name in given}
    tables = _tables(joint, outcomes)
    new = {}
    for each, array in inputs.items():
        more_groups = each.shape and each.dims[0] in grown_dims(joint, coords)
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
    roots += [each.node for outcome in outcomes for each in _along_event(joint, outcome)]
    per_row = set(walk([*roots, *flags, *(factor.node for factor in joint.factors)]))
    used = set(walk(graphs_of((*joint.unknowns, *outcomes))))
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


def grown_dims(joint: Joint, coords: Mapping[str, Sequence[Any]]) -> dict[str, int]:
    return {dim: len(now) for dim, now in coords.items() if len(now) > len(joint.coords[dim])}
