"""The result of maximising: values by name, with standard errors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from credo.errors import ModelError, quoted
from credo.results.labels import Labels, entry_named, located, printable, scalar_name, scalar_names
from credo.results.marginals.tables import TextTable

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 12


class _NoSuchName(ModelError, KeyError):
    __str__ = ModelError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimate(Mapping[str, Any]):
    """Maps each name to its value, on the scale that the model was written in."""

    #: What was maximised, and how.
    method: str
    estimates: Mapping[str, Any]
    #: From the curvature at the maximum. NaN on a boundary, at a kink and for discrete unknowns.
    std_error: Mapping[str, Any]
    #: The maximum reached, with every constant kept.
    log_density: float
    #: The names with an entry at the edge of what the priors or the data allow.
    on_boundary: tuple[str, ...]
    labels: Mapping[str, Labels]
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Any:
        if name in self.estimates:
            return self.estimates[name]
        if not isinstance(name, str) or (found := entry_named(name, self.labels)) is None:
            raise _NoSuchName(f"There is no estimate of {name!r}. The names are {quoted(self)}.")
        whole, labels = found
        return self.estimates[whole][tuple(located(whole, self.labels[whole], labels))]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def summary(self) -> pd.DataFrame:
        """A pandas table with one labelled row for each scalar."""
        import pandas as pd

        columns = {
            title: np.concatenate([np.zeros(0), *(np.ravel(source[name]) for name in self)])
            for title, source in (("estimate", self.estimates), ("std_error", self.std_error))
        }
        rows = [row for name in self for row in scalar_names(name, self.labels[name])]
        return pd.DataFrame(columns, index=rows)

    def _printed(self) -> TextTable:
        rows = []
        for name, value in self.items():
            for at in itertools.islice(np.ndindex(np.shape(value)), _SHOWN):
                x, error = np.asarray(value)[at], np.asarray(self.std_error[name])[at]
                digits = 3 + int(np.clip(np.log10(abs(x) / error), 3, 13)) if x and error > 0 else 6
                label = scalar_name(name, self.labels[name], at)
                rows.append((printable(label), f"{x:.{digits}g}", f"{error:.3g}"))
            if np.size(value) > _SHOWN:
                rows.append((f"... {np.size(value) - _SHOWN:,} more", "", ""))
        lines = [f"{self.method}: log density {self.log_density:.10g}."]
        if self.on_boundary:
            lines.append(f"  On a boundary: {quoted(self.on_boundary)}.")
        lines += [f"  Note: {note}" for note in self.notes]
        return TextTable(("", "estimate", "std error"), rows, [*lines, ""])

    def __repr__(self) -> str:
        return str(self._printed())

    def _repr_html_(self) -> str:
        return self._printed().html()
