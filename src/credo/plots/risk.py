"""`plot_risk`: the curves of a table from `risk`."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from credo.errors import ModelError
from credo.plots.canvas import CYCLE, Panel, Target, grid_of, legend_below, tidy

if TYPE_CHECKING:
    import pandas as pd

_MEASURES = {"mse": "mean squared error", "bias": "bias", "variance": "variance"}
_MOST_PANELS = 12


def plot_risk(table: pd.DataFrame, measure: str = "mse", *, ax: Target = None) -> Figure:
    """One curve for each estimator against the truth, and one panel for each parameter.

    `measure` is "mse", "bias" or "variance". A simulated "mse" gets two standard errors each way.
    """
    if measure not in _MEASURES:
        raise ModelError(f"measure must be one of {', '.join(_MEASURES)}, not {measure!r}.")
    needed = {"parameter", "truth", "estimator", "error", measure}
    if not needed <= set(getattr(table, "columns", ())) or not len(table):
        raise ModelError("plot_risk takes a table from cr.risk, with at least one row.")
    groups = list(table.groupby("parameter", sort=False))
    panels = [Panel(functools.partial(_draw, k, v, measure)) for k, v in groups[:_MOST_PANELS]]
    return grid_of(
        panels, f"{len(panels)} of {len(groups)} parameters" * (len(groups) > len(panels)), ax
    )


def _draw(name: str, rows: pd.DataFrame, measure: str, axes: Axes) -> None:
    styles = zip(CYCLE, itertools.cycle(["-", "--", "-.", ":"]))
    curves: dict[str, Artist] = {}
    for (estimator, own), (colour, style) in zip(
        rows.groupby("estimator", sort=False), itertools.cycle(styles)
    ):
        own = own.sort_values("truth")
        x, y = own["truth"].to_numpy(float), own[measure].to_numpy(float)
        # A truth that repeats comes with different values of other parameters: it is no curve.
        curve = own["truth"].is_unique and len(own) > 1
        marker = "" if curve and len(own) > 12 else "o"
        [curves[str(estimator)]] = axes.plot(
            x, y, color=colour, ls=style * curve, marker=marker, ms=4, label=str(estimator)
        )
        if measure == "mse" and (error := 2 * own["error"].to_numpy(float)).any():
            axes.vlines(x, y - error, y + error, colour, alpha=0.4)
    if measure != "bias":
        axes.set_ylim(bottom=0)
    tidy(axes, x=f"true {name}", y=_MEASURES[measure])
    legend_below(axes, 5, entries=curves)
