"""Atoms that are a linear map of one unknown, such as `tau * z`, group by group."""

from __future__ import annotations

import numpy as np

from credo.graph import Node, constant, dependents, map_rows, plain, row_sources, substitute
from credo.graph.ops.views import broadcast, replaced, stack
from credo.planner.gaussian.design import Layout


def layout_of(atom: Node, source: Layout) -> Layout | None:
    """The atom's groups, if each comes from the same group of the unknown alone."""
    if atom is source.atom:
        return source
    if source.axis is None:
        return None
    axes = {source.atom: source.axis}
    for node in dependents([atom], [source.atom])[1:]:
        for axis in range(node.ndim):
            found = node.op.sources(node, axis)
            pairs = zip(node.args, found or (), strict=False)
            if found and all(axes.get(arg, at) == at for arg, at in pairs):
                axes[node] = axis
                break
        else:
            return None
    return Layout(atom, axes[atom]) if atom.shape[axes[atom]] == source.count else None


def block_matrix(layout: Layout, source: Layout) -> Node:
    """The (groups, atom's width, unknown's width) matrices; just one if all are the same."""
    atom, unknown = layout.atom, source.atom
    if atom is unknown:
        return constant(np.eye(source.width)[None])
    assert layout.axis is not None and source.axis is not None
    shape = replaced(plain(unknown.shape), source.axis, (1,))
    alike = row_sources(atom, layout.axis) == [(unknown, source.axis)]

    def image(unit: Node) -> Node:
        if alike:
            return map_rows(atom, lambda *_: unit, 1, layout.axis or 0)
        return substitute([atom], {unknown: broadcast(unit, unknown.shape)})[0]

    units = [constant(unit.reshape(shape)) for unit in np.eye(source.width)]
    return stack([layout.blocks(image(unit)) for unit in units], -1)
