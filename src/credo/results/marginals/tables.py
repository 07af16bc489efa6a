"""Summaries of marginals: as a pandas table, and as text or HTML that needs no pandas."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from credo.graph import Array
from credo.model.markup import html_table
from credo.results.labels import printable, shortened

if TYPE_CHECKING:
    import pandas as pd

#: A printed quantity with more entries than the first number shows only the second.
MOST_ROWS, SHOWN_ROWS = 30, 10
_FORMATS = {"mcse": "{:.2g}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}"}


@dataclass(frozen=True)
class SummaryRows:
    """The figures of some scalars. The first columns are the mean, the sd and an interval."""

    names: Sequence[str]
    columns: Mapping[str, Array]
    #: How many further entries of the quantity are left out.
    hidden: int = 0
    #: The name of the quantity, if its draws suggest that it has no variance.
    heavy_tailed: str | None = None


@dataclass(frozen=True)
class TextTable:
    """Rows of cells under their titles, with lines of text above and below."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    above: Sequence[str] = ()
    below: Sequence[str] = ()

    @classmethod
    def of(cls, summaries: Sequence[SummaryRows]) -> TextTable:
        rows: list[dict[str, str]] = []
        for each in summaries:
            columns = {k: x for k, x in each.columns.items() if k != "mcse" or x.any()}
            for at, name in enumerate(each.names):
                rows.append({"": shortened(name), **_cells({k: x[at] for k, x in columns.items()})})
            if each.hidden:
                rows.append({"": f"... {each.hidden:,} more"})
        titles = list(dict.fromkeys(title for row in rows for title in row))
        notes = []
        if heavy := [shortened(each.heavy_tailed) for each in summaries if each.heavy_tailed]:
            notes.append(
                f"Note: the draws of {', '.join(heavy)} have so heavy a tail that the mean or sd "
                "may not exist. Use the median and intervals."
            )
        return cls(titles, [[row.get(title, "") for title in titles] for row in rows], (), notes)

    def __str__(self) -> str:
        lines = [self.titles, *self.rows]
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        return "\n".join([*self.above, *(_aligned(line, widths) for line in lines), *self.below])

    def html(self) -> str:
        above, below = (text_html("\n".join(x)) if x else "" for x in (self.above, self.below))
        return above + html_table(self.titles, self.rows) + below


def text_html(text: str) -> str:
    """Notebooks typeset nothing inside `pre`, whatever dollar signs it holds."""
    lines = "\n".join(map(printable, text.split("\n")))
    return f'<pre style="white-space:pre-wrap">{escape(lines)}</pre>'


def summary_frame(summaries: Sequence[SummaryRows]) -> pd.DataFrame:
    import pandas as pd

    parts = [each.columns for each in summaries]
    titles = list(dict.fromkeys(title for part in parts for title in part)) or ["mean", "sd"]
    blocks = [
        np.column_stack([part.get(title, part["mean"] * np.nan) for title in titles])
        for part in parts
    ]
    names = [name for each in summaries for name in each.names]
    return pd.DataFrame(np.vstack([np.zeros((0, len(titles))), *blocks]), names, titles)


def _cells(row: dict[str, float]) -> dict[str, str]:
    mean, sd, low, high = list(row.values())[:4]
    spread = next(
        (x for x in (min(sd, high - low), sd, high - low, abs(mean)) if 0 < x < np.inf), 1
    )
    return {
        title: _FORMATS[title].format(x) if title in _FORMATS else number(x, spread)
        for title, x in row.items()
    }


def number(x: float, spread: float) -> str:
    """`x`, down to the third significant digit of `spread`, however far from zero it lies."""
    if not math.isfinite(x):
        return str(float(x))
    decimals = 2 - math.floor(math.log10(spread))
    if -6 <= decimals <= 7 and abs(x) < 1e15:
        return f"{x:z.{max(decimals, 0)}f}"
    digits = decimals + math.floor(math.log10(abs(x))) if x else 0
    return f"{x:.{min(max(digits, 0), 15)}e}"


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _aligned(cells: Sequence[str], widths: list[int]) -> str:
    padding = [" " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True)]
    right = [pad + cell for pad, cell in zip(padding[1:], cells[1:], strict=True)]
    return "  ".join([*(cell + padding[0] for cell in cells[:1]), *right]).rstrip()
