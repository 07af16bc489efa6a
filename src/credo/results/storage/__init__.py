"""The file format of saved fits: plain data in, the same data out, and nothing run on the way."""

from credo.results.storage.archive import opened, write_atomically
from credo.results.storage.reading import Reader
from credo.results.storage.typed import built, expect
from credo.results.storage.writing import CannotSave, Writer, nodes_written

__all__ = [
    "CannotSave",
    "Reader",
    "Writer",
    "built",
    "expect",
    "nodes_written",
    "opened",
    "write_atomically",
]
