"""A declaration over all the rows of a table, as one over the rows of a partition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from credo.errors import DataError
from credo.graph import Array, Axis, Node, data, evaluate_all, map_rows, row_sources, walk
from credo.graph.node import is_known
from credo.graph.ops.indexing import POSITION
from credo.inference.partitions.table import is_partitioned, partitioned_leaves
from credo.model import Factor, Outcome, checks
from credo.model.joint import Declaration
from credo.model.rows.sources import on_rows, per_row_arguments

Long = Outcome | Factor


def row_roots(declaration: Long) -> list[Node]:
    """Its graphs that have one entry for each row."""
    if isinstance(declaration, Factor):
        return [declaration.node] if declaration.shape else []
    own = [declaration.node, *declaration.row_facts.values()] if declaration.batch_shape else []
    return own + per_row_arguments(declaration)


def require_row_by_row(declaration: Declaration) -> None:
    """A partition must hold all that its own rows need."""
    name = declaration.name
    roots = row_roots(declaration) if isinstance(declaration, Long) else []
    for source, axis in (found for root in roots for found in row_sources(root)):
        if is_partitioned(source) and not axis:
            continue
        if source.args or axis:
            cause = f"each of its rows depends on others, through {source.op.name}"
        else:
            what = repr(source.attrs["name"]) if "name" in source.attrs else "a plain array"
            cause = f"{what} has one value for each row, but is not in Dask"
        _refuse(name, cause)
    spare = {leaf: data("rows", leaf.attrs["value"]) for leaf in partitioned_leaves(roots)}
    cut = [map_rows(root, lambda leaf, _: spare[leaf], root.shape[0]) for root in roots]
    others = [node for node in declaration.nodes if node not in roots]
    if set(partitioned_leaves([*cut, *others])) - set(spare.values()):
        _refuse(name, "it is not a sum of one term for each row")


def _refuse(name: str, cause: str) -> None:
    raise DataError(
        f"Fitting {name!r} would gather the whole table from Dask, since {cause}.\n"
        "  If the data fit in memory, call .compute() on them first."
    )


def leaves_of(leaves: Sequence[Node], arrays: Sequence[Array]) -> dict[Node, Node]:
    """For each leaf, one that holds a partition's rows."""
    length = Axis(len(arrays[0]), "partition")
    return {
        leaf: data(leaf.attrs["name"], array, (length, *leaf.shape[1:]))
        for leaf, array in zip(leaves, arrays, strict=True)
    }


def on_partition(declaration: Long, new: Mapping[Node, Node]) -> Any:
    length = next(iter(new.values())).shape[0]
    if isinstance(declaration, Factor):
        return replace(declaration, node=map_rows(declaration.node, lambda x, _: new[x], length))
    return on_rows(declaration, new)


@dataclass(frozen=True, eq=False)
class Reading:
    """What a worker needs to rebuild the declarations of one table."""

    leaves: Sequence[Node]
    declarations: Sequence[Long]
    #: Every declaration of the model, by name.
    declared: Mapping[str, Declaration]

    def pieces(self, arrays: Sequence[Array]) -> list[Any]:
        new = leaves_of(self.leaves, arrays)
        return [on_partition(each, new) for each in self.declarations]

    def check(self, piece: Long) -> None:
        """What declaring these rows in memory would have checked."""
        if isinstance(piece, Outcome) and piece.censored:
            checks.censoring(piece.name, piece.censored.attrs["value"], piece.shape)
        checks.check_declaration(piece, self.declared)
        evaluate_all([n for n in walk(piece.nodes, is_known) if n.op is POSITION and not n.varies])
