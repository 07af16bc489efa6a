"""What gives each row, or each group, of a declaration its own distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from credo.distributions.arguments import array_arguments
from credo.distributions.series.base import Series
from credo.errors import DataError, ModelError
from credo.graph import Array, Node, map_rows, row_sources
from credo.graph.dependence import AxisOf
from credo.graph.node import CONSTANT
from credo.model import checks
from credo.model.joint import Joint, Outcome, Random
from credo.model.rows import processes


def arguments_along(declared: Random, axis: int) -> list[AxisOf]:
    """The arguments of its distribution that vary along one of its axes, each with its own axis."""
    dist = declared.distribution
    batch = declared.shape[: declared.node.ndim - len(dist.event_shape)]
    aligned = [(n, axis - len(batch) + n.ndim - event) for n, event in array_arguments(dist)]
    return [
        (n, at) for n, at in aligned if axis < len(batch) and at >= 0 and n.shape[at] == batch[axis]
    ]


def per_row_arguments(declared: Random) -> list[Node]:
    """The arguments of its distribution whose first axis is its rows."""
    return [node for node, _ in arguments_along(declared, 0)]


def entry_sources(joint: Joint, root: Node, axis: int = 0) -> list[AxisOf]:
    """The `row_sources` of a node, and in turn those of the unknowns and outcomes among them."""
    found: dict[AxisOf, None] = {}
    waiting = [(root, axis)]
    while waiting:
        for node, at in (key for key in row_sources(*waiting.pop()) if key not in found):
            found[node, at] = None
            if (declared := joint.random.get(node)) and processes.is_gaussian_process(declared):
                waiting += [(moment, 0) for moment in processes.mean_and_covariance(declared)]
            elif (
                declared
                and isinstance(dist := declared.distribution, Series)
                and processes.is_time(declared, at)
            ):
                waiting += [(x, dist.time_axis % x.ndim) for x in dist.varying_in_time.values()]
            elif declared:
                waiting += arguments_along(declared, at)
    return list(found)


def refuse_source(owner: str, leaf: Node, axis: int, each: str = "each row") -> DataError:
    """Why `owner` cannot have other entries, when one of its sources was given no new values."""
    if leaf.op is CONSTANT:
        return DataError(
            f"{owner!r} uses a plain array of shape {leaf.shape} that has one value for each row, "
            "so it cannot take other rows.\n  Declare the array with m.data or m.index."
        )
    name = leaf.attrs["name"]
    return DataError(
        f"The rows of {owner!r} run along axis {axis} of {name!r}, but rows must be axis 0."
        if axis
        else f"{owner!r} needs one value of {name!r} for {each}, and the new data give none."
    )


def on_rows(outcome: Outcome, leaves: Mapping[Node, Node]) -> Outcome:
    """The outcome on other rows, from new per-row `leaves`, its own among them.

    Whatever is the same for all rows, such as the mean of an input, keeps its fitted value.
    """

    def leaf(node: Node, axis: int) -> Node:
        if node not in leaves:
            raise ModelError(f"Each row of {outcome.name!r} depends on the rows around it.")
        return leaves[node]

    node, facts = leaves[outcome.node], {k: leaf(x, 0) for k, x in outcome.row_facts.items()}
    new = {root: map_rows(root, leaf, node.shape[0]) for root in per_row_arguments(outcome)}
    dist = outcome.dist.map_arguments(lambda argument, _: new.get(argument, argument))
    present = present_among(outcome, leaves)
    return replace(
        outcome,
        node=node,
        dist=dist,
        present=present,
        censored=facts.get("censored"),
        weight=facts.get("weight"),
        upper=facts.get("upper"),
    )


def present_among(outcome: Outcome, leaves: Mapping[Node, Node]) -> Array | None:
    """Which of its other rows are used, from the `leaves` that hold them."""
    weight = outcome.weight and leaves.get(outcome.weight)
    values, weights = (
        leaves[outcome.node].attrs["value"],
        None if weight is None else weight.attrs["value"],
    )
    return checks.present_events(outcome.name, values, outcome.dist, weights)
