"""NumPy's functions for expressions, in terms of the table of operations."""

from credo.graph.functions import (  # noqa: F401  (They fill the table.)
    contractions,
    matrices,
    reductions,
    sequences,
    shapes,
)
from credo.graph.functions.entrywise import UFUNCS, as_type, from_ufunc
from credo.graph.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS", "UFUNCS", "as_type", "from_ufunc"]
