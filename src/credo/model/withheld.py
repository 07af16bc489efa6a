"""A joint without its rows: they keep their shapes, and whatever reads them is refused."""

from __future__ import annotations

from collections import UserDict
from dataclasses import dataclass, replace
from typing import Any

from credo.errors import DataError
from credo.graph import Axis, Level, Node, Shape, constant, evaluate, row_sources, substitute, walk
from credo.graph.dependence import dependents
from credo.graph.node import CONSTANT, DATA, Kind
from credo.model.joint import Joint, Outcome, Unknown, graphs_of
from credo.model.rows import per_row_arguments


class _Withheld(UserDict[str, Any]):
    """The attributes of a leaf whose value is not there."""

    def __getitem__(self, key: str) -> Any:
        if key == "value":
            what = repr(self.data["name"]) if "name" in self.data else "an array"
            raise DataError(
                f"This needs the fitted rows of {what}, but the fit was saved with data=False.\n"
                "  Summaries and post.predict(new_rows) work. For more, save it with its data."
            )
        return self.data[key]


def withheld(name: str | None, shape: Shape, kind: Kind) -> Node:
    """A stand-in for an input or outcome, or for a plain array if it has no name."""
    attrs: Any = _Withheld(value=None) if name is None else _Withheld(name=name, value=None)
    return Node(CONSTANT if name is None else DATA, (), attrs, shape, kind, Level.DATA)


def is_withheld(node: Node) -> bool:
    return isinstance(node.attrs, _Withheld)


def needs_withheld(node: Node) -> bool:
    return any(map(is_withheld, walk([node])))


def require_rows(node: Node) -> None:
    """Refuse now what could not be evaluated later."""
    for leaf in filter(is_withheld, walk([node])):
        evaluate(leaf)


@dataclass(frozen=True, eq=False)
class Rows:
    """The leaves that hold a joint's rows, and how many there are. Where in doubt, a leaf does."""

    leaves: frozenset[Node]
    lengths: frozenset[int]

    @classmethod
    def of(cls, joint: Joint) -> Rows:
        outcomes = [outcome for outcome in joint.outcomes if outcome.observed]
        leaves = {node for o in outcomes for node in (o.node, o.censored) if node is not None}
        leaves |= set(_arrays([*_sources(joint, outcomes), *joint.factor_terms("likelihood")]))
        alone = walk(node for o in outcomes if not o.shape for node in o.nodes)
        leaves |= {node for node in alone if node.op is DATA}  # The inputs of a lone value.
        lengths = {int(leaf.shape[0]) for leaf in leaves if leaf.shape} - {1}
        others = _arrays(graphs_of(joint.declarations))
        leaves |= {leaf for leaf in others if not lengths.isdisjoint(leaf.shape)}
        return cls(frozenset(leaves), frozenset(lengths))

    def run_along(self, shape: Shape) -> bool:
        """Whether some axis is the rows, or is derived from a named one, as by slicing."""
        return any(n in self.lengths or (isinstance(n, Axis) and n.name[:1] == "(") for n in shape)

    def are_reduced_by(self, node: Node) -> bool:
        """Whether a node that depends on the rows pools several of them."""
        if node.op.name not in ("sum", "max", "matmul", "scatter"):
            return False
        before = node.args[0]
        if node.size == 1:
            return before.size > 1
        return self.run_along(before.shape) and not self.run_along(node.shape)

    def are_picked_by(self, root: Node) -> bool:
        """Whether it uses chosen rows, such as the first, without pooling them."""
        return any(
            node.op.name in ("slice", "take")
            and self.run_along(node.args[0].shape)
            and dependents([node], self.leaves)
            for node in walk([root], self.are_reduced_by)
        )


def _arrays(roots: list[Node]) -> list[Node]:
    return [node for node in walk(roots) if "value" in node.attrs and node.shape]


def _sources(joint: Joint, outcomes: list[Outcome]) -> list[Node]:
    """What gives each row its own distribution, through any unknown with one value a row."""
    unknowns = {unknown.node: unknown for unknown in joint.unknowns}
    found = [node for o in outcomes if not o.batch_shape for node in o.nodes]
    # The arguments of a single event, such as a series, mix its rows with fixed settings.
    found = [leaf for leaf in _arrays(found) if leaf.op is DATA]
    waiting: list[Unknown | Outcome] = [*outcomes]
    while waiting:
        for root in per_row_arguments(waiting.pop()):
            sources = [node for node, _ in row_sources(root)]
            found += sources
            waiting += [unknowns.pop(node) for node in sources if node in unknowns]
    return found


def without_rows(joint: Joint, rows: Rows) -> Joint:
    """Reductions over the rows become constants. Labels stay only if an unknown has them."""

    def strip(roots: list[Node]) -> list[Node]:
        new = {}
        for node in dependents(roots, rows.leaves):
            if node in rows.leaves or node.op.name == "nonzero":  # Its shape needs its mask.
                new[node] = withheld(node.attrs.get("name"), node.shape, node.kind)
            elif not node.varies and rows.are_reduced_by(node) and not needs_withheld(node):
                value = evaluate(node)
                new[node] = constant(value.astype(int) if node.kind == "int" else value)
        return substitute(roots, new)

    of_rows = {
        d.dims[0] for d in (*joint.inputs, *joint.outcomes) if d.node in rows.leaves and d.dims
    }
    needed = {dim for u in joint.unknowns for dim in u.dims} | {i.into for i in joint.inputs}
    stripped = joint.map_graph(strip)
    return replace(
        stripped,
        outcomes=tuple(replace(outcome, present=None) for outcome in stripped.outcomes),
        coords={dim: x for dim, x in joint.coords.items() if dim in needed or dim not in of_rows},
    )
