"""The columns that a regression was fitted to, as a file holds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from credo.columns import Column, Label, Labelled, read_column
from credo.columns.labels import storable
from credo.columns.roles import Roles
from credo.graph import Array

#: By name: numbers, or else levels and each row's position among them.
StoredTable = Mapping[str, Array | tuple[Sequence[Label], Array]]


def stored_table(table: Mapping[str, Column], roles: Roles) -> StoredTable:
    """Numbers that came as text, or in a list, stay numbers unless the fit read them as labels."""
    measured = {*roles.changeable, roles.time} - roles.factors.keys()

    def stored(name: str, column: Column) -> Array | tuple[Sequence[Label], Array]:
        if column.numbers is not None and column.values.dtype.kind in "fiub":
            return column.values
        if column.numbers is not None and name in measured:
            return column.numbers
        return list(map(storable, column.labels.levels)), column.labels.codes

    return {name: stored(name, column) for name, column in table.items()}


def revived_table(stored: StoredTable) -> dict[str, Column]:
    table = {}
    for name, each in stored.items():
        if isinstance(each, tuple):
            levels, codes = each
            if codes.dtype.kind != "i" or not ((codes >= -1) & (codes < len(levels))).all():
                raise ValueError("a column's labels lead nowhere")
            table[name] = Labelled(list(levels), codes).as_column(name)
        else:
            table[name] = read_column(name, each)
    return table
