"""A model on other rows.

`read_rows` checks a user's new data against a joint, and gives `Rows`. Those serve in two ways:

- To fit again (`replace_rows`, `append_rows`). The result is the model as if it had been declared
  with those rows, so a reduction such as `x.mean()` follows them.
- To predict (`predictive`). Whatever the rows share keeps its fitted value, and whatever belongs to
  a new row, group or time is drawn afresh.
"""

from credo.model.rows.prediction import Predictive, predictive
from credo.model.rows.reading import Rows, read_rows
from credo.model.rows.refitting import append_rows, replace_rows

__all__ = ["Predictive", "Rows", "append_rows", "predictive", "read_rows", "replace_rows"]
