"""A kernel's source, with what must be bound to it before it runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from credo.graph import Node


@dataclass(frozen=True)
class Known:
    """A slot of the table that points to the value of a node that depends on no variable."""

    node: Node
    order: tuple[int, ...]
    as_index: bool


@dataclass
class Program:
    """A kernel's source, and what each slot of its table must hold.

    A slot is a length, a known array, scratch for a node, or (None) the array of `scalars`.
    """

    source: str = ""
    slots: list[int | Known | Node | None] = field(default_factory=list)
    scalars: list[Node] = field(default_factory=list)
