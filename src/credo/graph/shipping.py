"""Send values that hold graphs to other processes, and get others back in the same terms."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from credo.graph.node import Node, walk

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Shipped(Generic[T]):
    """A value whose graphs, `roots`, pickle however deep they are."""

    value: T
    roots: Sequence[Node]

    def __reduce__(self) -> tuple[object, ...]:
        # With arguments first, pickle has met all that a node refers to, and never recurses.
        return _arrived, (walk(self.roots), self.value, self.roots)


def _arrived(_: list[Node], value: T, roots: Sequence[Node]) -> Shipped[T]:
    return Shipped(value, roots)


def pack(value: object, shared: Sequence[Node]) -> bytes:
    """Pickle with only the positions of `shared`, of which the receiver has its own copies."""
    positions, stream = {node: at for at, node in enumerate(shared)}, io.BytesIO()

    class Packer(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            return positions.get(part) if type(part) is Node else None

    Packer(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def unpack(packed: bytes, shared: Sequence[Node]) -> Any:
    """Read what `pack` wrote in one of this program's own workers."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, position: int) -> Node:
            return shared[position]

    return Unpacker(io.BytesIO(packed)).load()
