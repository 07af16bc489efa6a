"""Names and numbers as they stand in a sentence."""

from __future__ import annotations

from collections.abc import Iterable

from credo.errors import quoted
from credo.graph import Array
from credo.model.joint import Declaration


def listed(declarations: Iterable[Declaration]) -> str:
    return quoted(dict.fromkeys(each.name for each in declarations))


def span(values: Array) -> str:
    low, high = f"{values.min():.4g}", f"{values.max():.4g}"
    return low if low == high else f"{low} to {high}"
