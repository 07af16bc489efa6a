"""The entries of an array side by side, and how far each was shrunk."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.axes import Axes

from credo.graph import Array
from credo.plots.canvas import BLUE, GREY, LITERAL, ORANGE, Panel, legend_below, percent, tidy
from credo.results.labels import scalar_names, shortened
from credo.results.marginals.marginal import Marginal

_MOST_LABELLED, _MOST_SHOWN = 40, 400


def forest(
    whole: Marginal,
    prob: float,
    unpooled: Array | None = None,
    centre: float | None = None,
    zero: bool = False,
) -> Panel:
    """`unpooled` has each entry's estimate from its own rows, and `centre` is the prior's.

    With `zero`, entries are effects, to be read against a line there.
    """
    part = whole.head(_MOST_SHOWN)
    if unpooled is not None:
        unpooled = unpooled[tuple(map(slice, part.shape))].ravel()
    size, total = math.prod(part.shape), math.prod(whole.shape)
    labelled = size <= _MOST_LABELLED

    def draw(axes: Axes) -> None:
        levels = [(1 - prob) / 2, 0.25, 0.5, 0.75, (1 + prob) / 2]
        low, lower, median, upper, high = part.quantile(levels).reshape(5, size).astype(float)
        y = np.arange(size) if labelled else np.argsort(np.argsort(-median))
        thin, thick, dot = (1.2, 3.5, 5) if labelled else (0.5, 1.0, 1.5)
        axes.hlines(y, low, high, BLUE, lw=thin, label=f"{percent(prob)} interval")
        axes.hlines(y, lower, upper, BLUE, lw=thick, label="50% interval")
        fill = "white" if labelled else BLUE
        axes.plot(median, y, "o", color=BLUE, markerfacecolor=fill, ms=dot, label="median")
        if unpooled is not None:
            own = y + 0.3 * labelled
            ends = np.stack([median, unpooled]), np.stack([y, own])
            axes.plot(*(ends if labelled else ()), color=ORANGE, lw=0.8, zorder=1)
            axes.plot(unpooled, own, "x", color=ORANGE, ms=dot + 1, label="unpooled")
        if centre is not None:
            axes.axvline(centre, color=GREY, linestyle="--", lw=1, zorder=0, label="prior centre")
        if zero and centre != 0:
            axes.axvline(0, color=GREY, lw=1, zorder=0)
        title = f"The first {size:,} of {total:,} entries" if size < total else ""
        tidy(axes, title, x=whole.name, y="" if labelled else f"{size:,} entries, by median")
        names = [name[1:-1] for name in scalar_names("", part.labels)] if labelled else []
        axes.set_yticks(range(len(names)), [shortened(name) for name in names], **LITERAL)
        axes.set_ylim(size - 0.3, -0.7)
        legend_below(axes, 5)

    return Panel(draw, max(2.4, 1.6 + 0.24 * size) if labelled else 5.0)
