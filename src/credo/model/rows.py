"""Other rows for a joint's inputs and outcomes: which leaves have rows, and reading new values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from credo.columns import locate
from credo.distributions.arguments import array_arguments
from credo.errors import DataError, ModelError, quoted
from credo.graph import Array, Node, Shape, map_rows, plain, row_sources
from credo.graph.arrays import owned_array
from credo.graph.node import CONSTANT
from credo.model import checks
from credo.model.joint import Declaration, Input, Joint, Outcome, Unknown


def arguments_along(declaration: Unknown | Outcome, axis: int) -> list[tuple[Node, int]]:
    """The arguments of its distribution that vary along one of its axes, each with its own axis."""
    dist = declaration.distribution
    batch = declaration.shape[: declaration.node.ndim - len(dist.event_shape)]
    aligned = [(n, axis - len(batch) + n.ndim - event) for n, event in array_arguments(dist)]
    return [
        (n, at) for n, at in aligned if axis < len(batch) and at >= 0 and n.shape[at] == batch[axis]
    ]


def per_row_arguments(declaration: Unknown | Outcome) -> list[Node]:
    """The arguments of its distribution whose first axis is its rows."""
    return [node for node, _ in arguments_along(declaration, 0)]


def require_declared(owner: str, source: Node, axis: int) -> None:
    """What has one value for each row must be an input, with its rows first."""
    if source.op is CONSTANT:
        raise DataError(
            f"{owner!r} uses a plain array of shape {source.shape} that has one "
            "value for each row, so it cannot take other rows.\n"
            "  Declare the array with m.data or m.index."
        )
    if axis and not source.args:
        raise DataError(
            f"The rows of {owner!r} run along axis {axis} of "
            f"{source.attrs['name']!r}, but rows must be axis 0."
        )


def row_leaves(joint: Joint, outcome: Outcome) -> list[Node]:
    """What gives each row its own distribution: inputs, unknowns, and operations that mix rows.

    It follows an unknown that has one value per row into its prior.
    """
    unknowns = {unknown.node: unknown for unknown in joint.unknowns}
    found: dict[Node, None] = {}
    waiting: list[Unknown | Outcome] = [outcome]
    while waiting:
        for root in per_row_arguments(waiting.pop()):
            for node, axis in row_sources(root):
                require_declared(outcome.name, node, axis)
                # With a single row, an unknown of length 1 may just as well be shared by all.
                shared = node in unknowns and node.shape[0] == 1
                if node not in found and not shared:
                    found[node] = None
                    waiting += [unknowns[node]] if node in unknowns else []
    return list(found)


def require_given(joint: Joint, outcome: Outcome, names: Collection[str]) -> None:
    """Every input with one value for each row of the outcome must be among `names`."""
    leaves = [node for node in row_leaves(joint, outcome) if not (node.args or node.varies)]
    if omitted := [name for node in leaves if (name := node.attrs["name"]) not in names]:
        raise DataError(
            f"{outcome.name!r} needs one value of {quoted(omitted)} for each row, "
            "and the new data give none."
        )


def require_resizable(joint: Joint, new: Mapping[Node, Node]) -> None:
    """A length that the model holds as a plain number must not change."""
    for old, leaf in new.items():
        if (name := old.attrs["name"]) in joint.fixed_lengths and old.shape != leaf.shape:
            raise DataError(
                f"The model was written with the length of {name!r} as a plain number, through "
                "len, .size, a loop or arithmetic on .shape, so that length cannot change.\n"
                "  Use .mean(), dims=, or cr.constant(x.shape[0]), which follow the rows; or fit "
                "the model again."
            )


def on_rows(outcome: Outcome, leaves: Mapping[Node, Node], length: int) -> Outcome:
    """The outcome with the distribution of `length` other rows, from new per-row `leaves`.

    Whatever is the same for all rows, such as the mean of an input, keeps its fitted value.
    """

    def leaf(node: Node, axis: int) -> Node:
        if node not in leaves:
            raise ModelError(f"Each row of {outcome.name!r} depends on the rows around it.")
        return leaves[node]

    new = {root: map_rows(root, leaf, length) for root in per_row_arguments(outcome)}
    return replace(outcome, dist=outcome.dist.map_arguments(lambda node, _: new.get(node, node)))


def by_name(data: Any, declarations: Iterable[Declaration]) -> dict[str, Any]:
    """A dict as it is, or the columns of a frame that have declared names."""
    names = [each.name for each in declarations]
    if isinstance(data, Mapping):
        if strangers := [name for name in data if name not in names]:
            raise DataError(
                f"{strangers[0]!r} is not an input or an outcome. They are "
                f"{quoted(names)}.\n  Only what m.data or m.index declares can be "
                "replaced; a plain array cannot."
            )
        seen: dict[int, tuple[str, Any]] = {}
        for name, values in data.items():
            checks.check_row_order(name, values, seen)
        return dict(data)
    columns = getattr(data, "column_names", getattr(data, "columns", None))
    if columns is None:
        raise DataError(f"New data must be a dict or a data frame, not {type(data).__name__}.")
    return {name: data[name] for name in names if name in list(columns)}


def read_input(declared: Input, values: Any, coords: dict[str, Sequence[Any]]) -> Array:
    """Checked values for an input. An index that may meet new labels adds them to `coords`."""
    name = declared.name
    if declared.into is None:
        array = owned_array(values, name)
        checks.check_finite(name, array, allow_infinite=True)
        return array
    positions, coords[declared.into] = locate(
        name, values, coords[declared.into], grow=declared.new == "draw"
    )
    return positions


def as_rows(name: str, array: Array, shape: Shape) -> Array:
    """New rows for something of `shape`. A single row may come without its first axis."""
    row = plain(shape[1:])
    if array.shape[1:] != row or not array.ndim:
        if array.shape != row:
            raise DataError(
                f"Each row of {name!r} has shape {row}, but the new values have shape "
                f"{array.shape}."
            )
        return np.asarray(array)[None]
    return array
