"""The one reading of a column, as numbers or labels, and the matching of labels to levels."""

from credo.columns.column import Column, Labelled
from credo.columns.containers import read_column
from credo.columns.index import locate
from credo.columns.labels import Label, listed
from credo.columns.matching import GroupLabel, match, position

__all__ = [
    "Column",
    "GroupLabel",
    "Label",
    "Labelled",
    "listed",
    "locate",
    "match",
    "position",
    "read_column",
]
