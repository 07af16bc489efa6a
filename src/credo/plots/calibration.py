"""The ranks of a calibration, as their distribution function minus the uniform one."""

from __future__ import annotations

import functools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from credo.graph import Array
from credo.plots.canvas import BLUE, RED, Panel, Target, grid_of, tidy
from credo.results.chains.calibration import FALSE_ALARMS, Ranks

_MOST_PANELS = 9


def plot_ranks(found: Ranks, ax: Target = None) -> Figure:
    """A panel for each of the quantities with the least uniform ranks."""
    p_values = found.p_values
    worst = sorted(p_values, key=p_values.__getitem__)[:_MOST_PANELS]
    limit = FALSE_ALARMS / len(p_values)
    panels = [
        Panel(functools.partial(_draw, name, found.ranks[name], p_values[name] < limit))
        for name in worst
    ]
    shown = f"The worst {len(worst)} of {len(p_values)}. " * (len(worst) < len(p_values))
    return grid_of(panels, shown + "The band is three standard errors each way.", ax)


def _draw(name: str, ranks: Array, failed: bool, axes: Axes) -> None:
    share = np.linspace(0, 1, 101)
    band = 3 * np.sqrt(share * (1 - share) / len(ranks))
    axes.fill_between(share, -band, band, color="0.9")
    axes.plot(share, (ranks <= share[:, None]).mean(axis=1) - share, color=RED if failed else BLUE)
    tidy(axes, name, "rank of the true value", "ECDF - uniform")
