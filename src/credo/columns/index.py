"""Labels as positions in a dimension, for `m.index` and for every way to give it other rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.columns.column import Column, Labelled
from credo.columns.containers import read_column
from credo.columns.labels import NUMERAL, Label, in_type_of, listed
from credo.columns.matching import GroupLabel, match, ungrouped
from credo.errors import DataError, first_offender
from credo.graph import Array


def locate(
    name: str, labels: object, levels: Sequence[Label], grow: bool = False
) -> tuple[Array, Sequence[Label]]:
    """Each row's position, and the levels. With `grow`, unseen labels are appended, sorted."""
    rows = labels if isinstance(labels, Labelled) else read_column(name, labels).distinct
    if (missing := rows.codes < 0).any():
        where = first_offender(name, rows.values, missing)
        raise DataError(f"The index {name!r} has a missing label: {where}.")
    grouped = [label for label in rows.levels if isinstance(label, GroupLabel)]
    asked = ungrouped(name, grouped, levels) if grouped else rows.levels
    found = match(name, asked, levels)
    by_position = not grouped and _are_positions(name, asked, found, levels, grow)
    if by_position:
        found = match(name, asked, range(len(levels)))
    elif grow and not isinstance(levels, range) and (found < 0).any():
        new = _new_levels(name, [x for x, at in zip(asked, found, strict=True) if at < 0], levels)
        found[found < 0] = len(levels) + new.codes
        levels = (*levels, *new.levels)
    positions = np.asarray(found[rows.codes])
    if (found < 0).any():
        where = first_offender(name, rows.values, positions < 0)
        if by_position or levels == range(len(levels)):
            raise DataError(
                f"The index {name!r} is out of range: {where} is outside 0..{len(levels) - 1}."
            )
        raise DataError(
            f"The index {name!r} has an unknown label: {where}. The known levels are "
            f"{listed(levels)}."
        )
    positions.flags.writeable = False
    return positions, levels


def is_sorted(levels: Sequence[Label]) -> bool:
    """By Credo's order or by the alphabet, so that nobody need have chosen it."""
    own = read_column("levels", np.fromiter(levels, object)).labels.levels
    return list(levels) in (own, sorted(levels, key=str))


def _are_positions(
    name: str, asked: Sequence[Label], found: Array, levels: Sequence[Label], grow: bool
) -> bool:
    """Whole numbers are positions among levels that are text, unless the text spells them."""
    texts = [level for level in levels if isinstance(level, str)]
    whole = [label for label in asked if type(label) is int]
    if len(texts) < len(levels) or len(whole) < len(asked) or whole == found.tolist():
        return False
    if not any(map(NUMERAL.fullmatch, texts)):
        return True
    if not all(0 <= label < len(levels) for label in whole):
        return False
    if grow or (found >= 0).all():
        raise DataError(
            f"The numbers in {name!r} may be positions, or labels such as {listed(texts[:3])}.\n"
            "  Give the labels as text."
        )
    return True


def _new_levels(name: str, unseen: list[Label], levels: Sequence[Label]) -> Labelled:
    if len(kinds := set(map(type, levels))) == 1:
        kind = kinds.pop()
        unseen = [in_type_of(kind, label) for label in unseen]
    return Column(name, np.fromiter(unseen, object), np.zeros(len(unseen), bool)).labels
