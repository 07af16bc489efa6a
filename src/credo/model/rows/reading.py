"""Read new values for a joint's inputs and outcomes, and check them as a declaration would."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast

import numpy as np

from credo.columns import listed, locate
from credo.columns.containers import column_keys
from credo.distributions.series.base import Series
from credo.errors import DataError, quoted
from credo.graph import Array, Axis, Node, batch, data, evaluate, plain, walk
from credo.graph.arrays import owned_array
from credo.model import checks
from credo.model.imputation import as_written
from credo.model.joint import Declaration, Input, Joint, Labels, Outcome, Random, Unknown, graphs_of
from credo.model.labelling import indexed
from credo.model.rows.processes import time_labels, with_later_times


@dataclass(frozen=True, eq=False)
class Rows:
    """New values for some of a joint's inputs and outcomes."""

    joint: Joint
    #: By the leaf whose values they are. An index holds positions in `coords`.
    values: Mapping[Node, Array]
    #: The joint's labels, each dimension's followed by those that it did not have.
    coords: Mapping[str, Labels]
    #: The joint is as it was written. These stood for its outcomes' missing values, by leaf.
    imputed: Mapping[Node, Unknown] = field(default_factory=dict)

    @functools.cached_property
    def new_groups(self) -> dict[str, Labels]:
        """By dimension, the labels that the joint did not have."""
        extra = {dim: now[len(self.joint.coords[dim]) :] for dim, now in self.coords.items()}
        return {dim: labels for dim, labels in extra.items() if labels}

    @property
    def notes(self) -> list[str]:
        """What a prediction takes as new."""
        return [
            f"The series along {dim} is forecast for {len(labels)} steps."
            if dim in self.new_times
            else f"The fit has no {dim} {listed(labels)}. Each such group gets a fresh effect."
            for dim, labels in self.new_groups.items()
        ]

    @property
    def new_times(self) -> set[str]:
        """The dimensions whose new labels continue a series."""
        return {dim for dim in self.new_groups if isinstance(self.coords[dim], range)}

    def of(self, leaf: Node) -> Array:
        """The values of a leaf as rows. A single row may have come without its first axis."""
        array, row = self.values[leaf], plain(leaf.shape[1:])
        if array.ndim and array.shape[1:] == row:
            return array
        if array.shape != row:
            raise DataError(
                f"Each row of {leaf.attrs['name']!r} has shape {row}, but the new values have "
                f"shape {array.shape}."
            )
        return array[None]


def read_rows(joint: Joint, table: object, to: Literal["replace", "append", "predict"]) -> Rows:
    """From a dict or a frame. Rows that replace the joint's own can bring no new groups."""
    joint, imputed = as_written(joint)
    outcomes = [o for o in joint.outcomes if o.observed or to == "predict"]
    named = _by_name(table, [each.name for each in (*joint.inputs, *outcomes)])
    if folded := [name for name in joint.folded_inputs if name in named]:
        raise DataError(
            f"This fit was saved with data=False, and holds only sums of {quoted(folded)}, so a "
            "new value would change nothing.\n  Leave it out, or save the fit with its data."
        )
    if to != "replace":
        joint = _with_row_axes(joint, named)
    values = {o.node: owned_array(named[o.name], o.name) for o in joint.outcomes if o.name in named}
    coords = dict(joint.coords)
    # An index that refuses new labels goes first, so that it does not see another's.
    for each in sorted((i for i in joint.inputs if i.name in named), key=lambda i: i.new == "draw"):
        name, column, dim = each.name, named[each.name], each.into
        if dim is None:
            values[each.node] = owned_array(column, name)
            checks.check_finite(name, values[each.node], allow_infinite=True)
        elif to == "replace":
            values[each.node] = indexed(name, column, coords[dim])[0]
        elif each.new == "draw" and (times := time_labels(joint, dim, coords[dim])):
            values[each.node], coords[dim] = with_later_times(name, column, times)
        else:
            values[each.node], coords[dim] = locate(name, column, coords[dim], each.new == "draw")
    return Rows(joint, values, coords, imputed)


def inputs_along_event(joint: Joint, outcome: Outcome) -> list[Input]:
    """The inputs with one value for each entry of a single event, as in a Gaussian process."""
    used = set(walk(outcome.nodes)) if outcome.shape and not outcome.batch_shape else set()
    return [i for i in joint.inputs if i.node in used and i.shape[:1] == outcome.shape[:1]]


def _by_name(table: object, names: Sequence[str]) -> dict[str, object]:
    """A dict as it is, or the columns of a frame that have these names."""
    if not isinstance(table, Mapping):
        keys, frame = column_keys(table), cast(Mapping[str, object], table)
        return {name: frame[name] for name in names if name in keys}
    if strangers := [name for name in table if name not in names]:
        raise DataError(
            f"{strangers[0]!r} is not an input or an outcome. They are {quoted(names)}.\n"
            "  Only what m.data or m.index declares can be replaced; a plain array cannot."
        )
    checks.check_row_orders(table)
    return dict(table)


def _with_row_axes(joint: Joint, named: Mapping[str, object]) -> Joint:
    """A single event that is given rows becomes one row, as do the inputs that go with it."""
    inputs = [i for i in joint.inputs if i.name in named]
    longer = {i.node for i in inputs if np.ndim(cast(Array, named[i.name])) > i.node.ndim}
    single = [
        o
        for o in joint.outcomes
        if not (o.batch_shape or isinstance(o.dist, Series) or inputs_along_event(joint, o))
        if o.name in named or (o.observed and longer.intersection(walk(o.nodes)))
    ]
    if not single:
        return joint
    used, one = set(walk(graphs_of(single))), Axis(1, f"rows of {single[0].name}")
    olds = [i.node for i in inputs if i.node in used and (not i.shape or i.node in longer)]
    olds += [node for o in single for node in (o.node, *o.row_facts.values())]
    leaves = {x: data(x.attrs["name"], evaluate(x)[None], (one, *x.shape)) for x in olds}

    def promoted(each: Declaration) -> Declaration:
        reached = [node for node in each.nodes if not leaves.keys().isdisjoint(walk([node]))]
        if not reached:
            return each
        if isinstance(each, Random) and each not in single:
            raise DataError(
                f"{each.name!r} shares a single value with {single[0].name!r}, so that value "
                "cannot become several rows. Declare it as an array with one row."
            )
        new = dict(zip(reached, batch(reached, leaves, one), strict=True))
        moved = each.with_nodes({node: new.get(node, node) for node in each.nodes})
        if isinstance(moved, Outcome) and each in single and moved.present is not None:
            moved = replace(moved, present=moved.present[None])
        return replace(moved, dims=(None, *each.dims))

    return joint.map_declarations(promoted)
