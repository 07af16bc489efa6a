"""What gives each row, or each group, of a declaration its own distribution."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from credo.distributions import Distribution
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
    dist, batch = declared.distribution, declared.batch_shape
    aligned = [(n, axis - len(batch) + n.ndim - event) for n, event in array_arguments(dist)]
    return [
        (n, at) for n, at in aligned if axis < len(batch) and at >= 0 and n.shape[at] == batch[axis]
    ]


def distribution_along(
    declared: Random, axis: int, change: Callable[[Node, int], Node]
) -> Distribution:
    """Its distribution, with `change` of each of its `arguments_along` the axis."""
    new = {root: change(root, at) for root, at in arguments_along(declared, axis)}
    return declared.distribution.map_arguments(lambda node, _: new.get(node, node))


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
            if (declared := joint.random.get(node)) is None:
                continue
            dist = declared.distribution
            if processes.is_gaussian_process(declared):
                waiting += [(moment, 0) for moment in processes.mean_and_covariance(declared)]
            elif isinstance(dist, Series) and processes.is_time(declared, at):
                waiting += [(x, dist.time_axis % x.ndim) for x in dist.varying_in_time.values()]
            else:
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

    node = leaves[outcome.node]
    return replace(
        outcome,
        node=node,
        dist=distribution_along(outcome, 0, lambda root, _: map_rows(root, leaf, node.shape[0])),
        present=present_among(outcome, leaves),
        censored=outcome.censored and leaf(outcome.censored, 0),
        weight=outcome.weight and leaf(outcome.weight, 0),
        upper=outcome.upper and leaf(outcome.upper, 0),
    )


def present_among(outcome: Outcome, leaves: Mapping[Node, Node]) -> Array | None:
    """Which of its other rows are used, from the `leaves` that hold them."""
    values, weight = leaves[outcome.node], outcome.weight and leaves.get(outcome.weight)
    return checks.present_events(outcome.name, values.attrs["value"], outcome.dist, weight)
