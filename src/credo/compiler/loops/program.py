"""A kernel's source, with what must be bound to it before it runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from credo.graph import Node
from credo.graph.node import Op


@dataclass(frozen=True)
class Known:
    """A slot of the table that points to the value of a node that depends on no variable."""

    node: Node
    order: tuple[int, ...]
    as_index: bool


@dataclass(frozen=True)
class Callback:
    """A kernel that a routine calls. It takes two slots: its address, and then its own table."""

    inputs: tuple[Node, ...]
    value: Node
    output: Node


class Failures:
    """A slot that points to a counter from `compiler/failures.py`."""


#: A node stands for scratch of its size.
Extra: TypeAlias = Node | Failures | Callback


class WithExtras(Op):
    """An operation whose routine takes more, between its arguments and its sizes."""

    def extras(self, node: Node) -> list[Extra]:
        raise NotImplementedError


@dataclass
class Program:
    """A kernel's source, and what each slot of its table must hold.

    A slot is a length, a known array, an `Extra`, or (None) the array of `scalars`.
    """

    source: str = ""
    slots: list[int | Known | Extra | None] = field(default_factory=list)
    scalars: list[Node] = field(default_factory=list)
