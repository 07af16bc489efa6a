"""Summaries of marginals: as a pandas table, and as text that needs no pandas."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from credo.graph import Array
from credo.results.labels import printable, scalar_names

Columns = dict[str, Array]
#: By name, the columns of marginals that have been summarised already.
Known = Mapping[str, Columns] | None
_MOST_ROWS, _SHOWN_ROWS, _WIDEST_NAME = 30, 10, 48
_FORMATS = {"mcse": "{:.2g}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}"}


def summary_columns(marginal: Any, prob: float = 0.95) -> Columns:
    """Flat columns for the scalars of one marginal. Only sampled ones have Monte Carlo figures."""
    low, high = marginal.interval(prob)
    columns = {"mean": marginal.mean(), "sd": marginal.std()}
    columns |= {f"{50 * (1 - prob):.6g}%": low, f"{50 * (1 + prob):.6g}%": high}
    columns["mcse"] = marginal.mcse()
    if not (marginal.exact or marginal.independent):
        checks = marginal.convergence
        columns |= {"ess_bulk": checks.ess_bulk, "ess_tail": checks.ess_tail, "r_hat": checks.rhat}
    return {title: np.ravel(column) for title, column in columns.items()}


def summary_frame(marginals: Sequence[Any], prob: float, known: Known = None) -> Any:
    import pandas as pd

    parts = [(known or {}).get(each.name) or summary_columns(each, prob) for each in marginals]
    titles = list(dict.fromkeys(title for part in parts for title in part)) or ["mean", "sd"]
    blocks = [
        np.column_stack([part.get(title, part["mean"] * np.nan) for title in titles])
        for part in parts
    ]
    names = [name for each in marginals for name in scalar_names(each.name, each.labels)]
    return pd.DataFrame(np.vstack([np.zeros((0, len(titles))), *blocks]), names, titles)


def text_table(marginals: Sequence[Any], known: Known = None) -> str:
    parts = [_shown(each, _MOST_ROWS) for each in marginals]
    lines = _cells_of(marginals, parts, known)
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    text = [_aligned(line, widths) for line in lines]
    others = [part for part in parts if part.name not in (known or {})]
    if heavy := [shortened(part.name) for part in others if part.has_doubtful_moments()]:
        text.append(
            f"Note: the draws of {', '.join(heavy)} have so heavy a tail that the mean or sd may "
            "not exist. Use the median and intervals."
        )
    return "\n".join(text)


def table_cells(marginals: Sequence[Any], most_rows: int, known: Known) -> list[list[str]]:
    """Titles, then rows."""
    return _cells_of(marginals, [_shown(each, most_rows) for each in marginals], known)


def _shown(marginal: Any, most_rows: int) -> Any:
    """Of a large quantity only the first entries are shown, or computed."""
    large = math.prod(marginal.shape) > most_rows
    return first_entries(marginal, _SHOWN_ROWS) if large else marginal


def _cells_of(
    marginals: Sequence[Any], parts: Sequence[Any], known: Known = None
) -> list[list[str]]:
    rows: list[dict[str, str]] = []
    for whole, part in zip(marginals, parts, strict=True):
        names = scalar_names(whole.name, part.labels)
        columns = ((known or {}).get(whole.name) or summary_columns(part)) if names else {}
        if not np.any(columns.get("mcse", 0)):
            columns.pop("mcse", None)
        for at, name in enumerate(names):
            rows.append({"": shortened(name), **_cells({k: v[at] for k, v in columns.items()})})
        if hidden := math.prod(whole.shape) - len(names):
            rows.append({"": f"... {hidden:,} more"})
    titles = list(dict.fromkeys(title for row in rows for title in row))
    return [titles, *([row.get(title, "") for title in titles] for row in rows)]


def first_entries(marginal: Any, room: int) -> Any:
    key = []
    for length in reversed(marginal.shape):
        key.append(slice(min(length, room)))
        room = max(room // length, 1)
    return marginal[tuple(reversed(key))]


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


def shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 13]}...{name[-10:]}"


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


def _aligned(cells: list[str], widths: list[int]) -> str:
    padding = [" " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True)]
    right = [pad + cell for pad, cell in zip(padding[1:], cells[1:], strict=True)]
    return "  ".join([*(cell + padding[0] for cell in cells[:1]), *right]).rstrip()
