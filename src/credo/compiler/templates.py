"""Remember the program for a graph's structure, so that other data need not be lowered again."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from credo.compiler.cost import work
from credo.compiler.loops.program import Program
from credo.compiler.loops.source import LITERALS, write_program
from credo.graph import Node, data, gradient, substitute, walk
from credo.graph.node import is_known
from credo.graph.rolling import roll

_LARGE_GRAPH = 400  # Nodes. Smaller graphs compile quickly as they are.
_MOST_TEMPLATES = 64
_MOST_ENTRIES = 2**17  # A template keeps its first data alive, so large ones are not remembered.


@dataclass(frozen=True)
class Template:
    program: Program
    work: int
    #: The program's own leaves that hold values, in the order of `_signature`.
    leaves: Sequence[Node]


_templates: dict[Hashable, Template] = {}


def template_for(
    inputs: Sequence[Node], value: Node, outputs: Sequence[Node] | None
) -> tuple[Template, list[Node]]:
    """The template, and this graph's leaf for each of its own. No `outputs` is the gradient."""
    roots = [value, *(outputs or ())]
    structure, leaves = _signature([*inputs, *roots])
    key = len(inputs), outputs is None, structure
    if (template := _templates.get(key)) is None:
        # Numbers become inputs, or arithmetic on them would be done once and for all.
        own = {n: data("number", n.attrs["value"]) for n in leaves if n.literal is not None}
        value, *rest = substitute(roots, own)
        if outputs is None and len(walk([value], is_known)) > _LARGE_GRAPH:
            inputs, value = roll(inputs, value)
        outputs = gradient(value, inputs) if outputs is None else rest
        program = write_program(inputs, value, outputs)
        template = Template(program, work([value, *outputs]), [own.get(n, n) for n in leaves])
        if sum(leaf.size for leaf in leaves) <= _MOST_ENTRIES:
            _templates[key] = template
            for old in list(_templates)[:-_MOST_TEMPLATES]:
                _templates.pop(old, None)
    return template, leaves


def _signature(roots: Sequence[Node]) -> tuple[Hashable, list[Node]]:
    """All of a graph except the values of its leaves, and the leaves that hold values."""
    number: dict[Node, int] = {}
    parts: list[Hashable] = []
    leaves = []
    for node in walk(roots):
        number[node] = len(number)
        detail: Hashable = None
        if "value" in node.attrs and node.literal in LITERALS:
            detail = node.kind, repr(node.literal)
        elif "value" in node.attrs or "name" in node.attrs:
            detail = node.kind, repr(node.shape)
            leaves += [node] * ("value" in node.attrs)
        elif "slots" in node.attrs:
            attrs = dict(node.attrs)
            bodies = [attrs.pop(key) for key, x in node.attrs.items() if isinstance(x, Node)]
            body, numbers = _signature([*attrs.pop("slots"), *bodies])
            detail = body, repr(attrs), tuple(n.literal if not n.shape else n for n in numbers)
        elif node.attrs:
            detail = repr(node.attrs)
        parts.append((node.op, node.shape, detail, *[number[arg] for arg in node.args]))
    return (*parts, *[number[root] for root in roots]), leaves
