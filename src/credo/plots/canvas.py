"""Figures that need no pyplot, and the look that they share."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import offset_copy

from credo.results.labels import shortened

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
CYCLE = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", RED)
GREY, INK = "#8c8c8c", "#222222"
#: For text from the user, in which dollar signs are not mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class Figure(matplotlib.figure.Figure):
    """One that pyplot does not track, but that still shows in a notebook or a window."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        import matplotlib.pyplot as plt

        if self.canvas.manager is None:
            canvas = plt.figure(figsize=(self.get_figwidth(), self.get_figheight())).canvas
            canvas.figure = self
            self.set_canvas(canvas)
        plt.show()


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout=ConstrainedLayoutEngine(h_pad=0.09, w_pad=0.09))


def tidy(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.set_title(title, loc="left", fontsize=10, **LITERAL)
    axes.set_xlabel(shortened(x), **LITERAL)
    axes.set_ylabel(shortened(y), **LITERAL)


def legend_below(axes: Axes, columns: int = 3) -> None:
    """Outside the axes, where it can hide nothing."""
    below = offset_copy(axes.transAxes, axes.figure, y=-32, units="points")  # type: ignore[arg-type]
    legend = axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=columns,
        frameon=False,
        fontsize=8.5,
        columnspacing=1.2,
    )
    for text in legend.get_texts():
        text.set(**LITERAL)


@dataclass(frozen=True)
class Panel:
    draw: Callable[[Axes], None]
    #: In inches.
    height: float = 3.4


def grid_of(panels: Sequence[Panel], note: str = "") -> Figure:
    """Two panels to a row, with a `note` on what was left out."""
    columns = min(len(panels), 2)
    rows = [panels[at : at + columns] for at in range(0, len(panels), columns)]
    heights = [max(panel.height for panel in row) for row in rows]
    figure = new_figure(7.0 if columns == 1 else 11.0, sum(heights) + 0.5 * (columns == 1))
    grid = figure.add_gridspec(len(rows), columns, height_ratios=heights)
    for at, panel in enumerate(panels):
        # Each has margins of its own, so that one's long labels do not squeeze the others.
        panel.draw(figure.add_subfigure(grid[divmod(at, columns)]).add_subplot())
    return with_note(figure, note)


def with_note(figure: Figure, note: str) -> Figure:
    if note:
        figure.supxlabel(note, fontsize=9, color=GREY, **LITERAL)
    return figure
