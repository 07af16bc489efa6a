"""A differential equation closed over its parameters, and split into independent subjects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from credo.graph.dependence import map_rows, row_sources, variables
from credo.graph.node import Node
from credo.graph.ops import elementwise as ew
from credo.graph.ops import views
from credo.graph.ops.loop import in_place_of, outer_parts, stand_in
from credo.graph.transform import substitute


@dataclass(frozen=True)
class System:
    """`slope` and `jump` use only the time, the stop's position, the state and the parameters."""

    slope: Node
    jump: Node
    time: Node
    stop: Node
    state: Node
    #: The value of each parameter's stand-in. It has one more axis, the first, if subjects differ.
    parameters: Mapping[Node, Node]

    @classmethod
    def closed(cls, slope: Node, jump: Node, time: Node, stop: Node, state: Node) -> System:
        outer = _fewest(outer_parts([slope, jump], [time, stop, state]))
        slots = {node: stand_in(node.shape, node.kind) for node in outer}
        slope, jump = substitute([slope, jump], {n: in_place_of(n, s) for n, s in slots.items()})
        return cls(slope, jump, time, stop, state, {slot: node for node, slot in slots.items()})

    def for_one(self, axis: int) -> System | None:
        """The system of one entry along an axis of the state, unless the entries interact."""
        reached = {key for root in (self.slope, self.jump) for key in row_sources(root, axis)}
        if not all(key == (self.state, axis) or key[0] in self.parameters for key in reached):
            return None
        single = {
            (node, at): stand_in(views.replaced(node.shape, at, (1,)), node.kind)
            for node, at in reached | {(self.state, axis)}
        }
        slope, jump = (
            map_rows(root, lambda node, at: single[node, at], 1, axis)
            for root in (self.slope, self.jump)
        )
        used = variables([slope, jump])
        if self.state in used:
            return None
        values = dict(self.parameters)
        for (node, at), slot in single.items():
            if node is not self.state:
                values[slot] = views.expand(views.move_axis(values[node], at, 0), at + 1)
        kept = {slot: values[slot] for slot in used if slot in values}
        state = single[self.state, axis]
        return replace(self, slope=slope, jump=jump, state=state, parameters=kept)


def _fewest(outer: Sequence[Node]) -> list[Node]:
    """Each parameter costs a sensitivity, so leave inside what follows from others, like -k."""
    kept = dict.fromkeys(outer)
    for node in outer:
        if node.op is ew.negative:
            del kept[node]
            kept[node.args[0]] = None
    for node in list(kept):
        follows = all(arg in kept or not arg.varies for arg in node.args)
        if node.varies and isinstance(node.op, ew.Elementwise) and follows:
            del kept[node]
            kept |= {arg: None for arg in node.args if arg.literal is None}
    return list(kept)
