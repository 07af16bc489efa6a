"""Stand-ins for the arrays that a saved fit leaves out. They have shapes, but refuse reads."""

from __future__ import annotations

from collections import UserDict
from typing import cast

from credo.errors import DataError
from credo.graph import Level, Node, Shape, evaluate, walk
from credo.graph.node import CONSTANT, DATA, Kind


class _Redacted(UserDict[str, object]):
    """The attributes of a leaf whose value is not there."""

    def __getitem__(self, key: str) -> object:
        if key == "value":
            what = repr(self["name"]) if "name" in self else "an array"
            raise DataError(
                f"This needs the fitted rows of {what}, but the fit was saved with data=False.\n"
                "  Summaries and post.predict(new_rows) work. For more, save it with its data."
            )
        return super().__getitem__(key)


def redacted(name: str | None, shape: Shape, kind: Kind) -> Node:
    """A stand-in for an input or outcome, or for a plain array if it has no name."""
    attrs = _Redacted(value=None) if name is None else _Redacted(name=name, value=None)
    op = CONSTANT if name is None else DATA
    return Node(op, (), cast(dict[str, object], attrs), shape, kind, Level.DATA)


def is_redacted(node: Node) -> bool:
    return isinstance(node.attrs, _Redacted)


def needs_redacted(*nodes: Node) -> bool:
    return any(map(is_redacted, walk(nodes)))


def require_unredacted(node: Node) -> None:
    """Refuse now what could not be evaluated later."""
    for leaf in filter(is_redacted, walk([node])):
        evaluate(leaf)
