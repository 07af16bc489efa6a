"""Values are matched by position, so pandas objects must not disagree about their order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from credo.errors import DataError
from credo.graph import Node
from credo.graph.expression import ROW_LABELS, pandas_index
from credo.model.joint import Dims, Joint, Labels

if TYPE_CHECKING:
    import pandas as pd

#: For each length, what first came with a pandas index of that length, and the index.
RowLabels = dict[int, tuple[str, "pd.Index"]]


def check_row_order(name: str, values: object, seen: RowLabels) -> None:
    if isinstance(values, Node):
        index, what = ROW_LABELS.get(values), f"a plain series or frame in {name!r}"
    else:
        index, what = pandas_index(values), repr(name)
    if index is None:
        return
    first, expected = seen.setdefault(len(index), (what, index))
    if _is_reordered(index, expected):
        raise DataError(
            f"The same pandas index is in different orders in {what} and in {first}, and rows "
            "are matched by position.\n  Align them, or pass .to_numpy() if that is intended."
        )


def check_row_orders(columns: Mapping[str, object], frame: object = None) -> None:
    """Among some columns, and those of a frame or a dict that they go with."""
    seen: RowLabels = {}
    own = frame.items() if isinstance(frame, Mapping) else [("the rows", frame)]
    for name, values in (*own, *columns.items()):
        check_row_order(name, values, seen)


def check_fitted_order(name: str, values: object, joint: Joint) -> None:
    """A series that goes with the fitted rows must be in their order, or sorted if that is lost."""
    if (index := pandas_index(values)) is None:
        return
    known = (ROW_LABELS.get(each.node) for each in (*joint.outcomes, *joint.inputs))
    fitted = next((each for each in known if each is not None and len(each) == len(index)), None)
    if fitted is not None:
        check_row_order(name, values, {len(index): ("the fitted rows", fitted)})
    elif not index.is_monotonic_increasing:
        raise DataError(
            f"{name!r} has an unsorted pandas index, which this fit cannot compare with its own "
            "rows.\n  Pass .to_numpy() if they are in the same order."
        )


def check_label_order(name: str, values: object, dims: Dims, coords: Mapping[str, Labels]) -> None:
    """A pandas object that carries the labels of a dimension must have them in its order."""
    axes = () if pandas_index(values) is None else getattr(values, "axes", ())
    for dim, index in zip(dims, axes, strict=False):
        # Row numbers that a sort left behind are not labels.
        labels = coords.get(dim or "", ())
        if labels != range(len(index)) and len(labels) == len(index):
            expected = index.reindex(list(labels))[0] if index.is_unique else index
            if _is_reordered(index, expected):
                raise DataError(
                    f"{name!r} has the labels of {dim!r} in another order, and values are matched "
                    f"by position.\n  Use .reindex(m.coords[{dim!r}]), or pass .to_numpy()."
                )


def _is_reordered(index: pd.Index, expected: pd.Index) -> bool:
    return not index.equals(expected) and index.isin(expected).all() and expected.isin(index).all()
