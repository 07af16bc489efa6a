"""What a declaration must satisfy, checked from its data alone."""

from credo.model.checks.alignment import (
    RowLabels,
    check_fitted_order,
    check_label_order,
    check_row_order,
    check_row_orders,
)
from credo.model.checks.declarations import (
    Cleared,
    check_declaration,
    check_finite,
    check_plain_arrays,
    check_shape,
)
from credo.model.checks.observations import censoring, present_events

__all__ = [
    "Cleared",
    "RowLabels",
    "censoring",
    "check_declaration",
    "check_finite",
    "check_fitted_order",
    "check_label_order",
    "check_plain_arrays",
    "check_row_order",
    "check_row_orders",
    "check_shape",
    "present_events",
]
