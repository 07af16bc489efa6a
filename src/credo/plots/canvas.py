"""Figures that need no pyplot, and the look that they share."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import AutoLocator, MaxNLocator
from matplotlib.transforms import offset_copy

from credo.errors import ModelError
from credo.results.labels import printable, shortened

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
CYCLE = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", RED)
GREY, INK = "#8c8c8c", "#222222"
#: For text from the user, in which dollar signs are not mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_TICK_SIZE = 9


class UntrackedFigure(Figure):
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


#: Where to draw: one of the user's axes, one for each panel, or None for a new figure.
Target = Axes | Sequence[Axes] | None


def sheet(
    ax: Target,
    size: tuple[float, float],
    rows: int,
    columns: int,
    apart: bool = False,
    **ratios: Sequence[float],
) -> tuple[Figure, Callable[[int, int], Axes]]:
    """A figure, and a function that gives the axes at a row and a column of a grid on it.

    A single one of the user's axes makes way for the whole grid. On a new figure, axes that are
    `apart` have margins of their own, so that one's long labels do not squeeze the others.
    """
    if ax is None:
        layout = ConstrainedLayoutEngine(h_pad=0.09, w_pad=0.09)
        figure = UntrackedFigure(figsize=size, layout=layout)
        whole = figure.add_gridspec(rows, columns, **ratios)
        if apart:
            return figure, lambda *at: figure.add_subfigure(whole[at]).add_subplot()
        return figure, lambda *at: figure.add_subplot(whole[at])
    given = _axes_in(ax)

    def chosen(row: int, column: int) -> Axes:
        if (at := row * columns + column) >= len(given):
            raise ModelError(f"This plot has more panels than the {len(given)} axes in ax=.")
        return given[at]

    parent, root = given[0].figure, _root(given[0])
    if len(given) > 1 or rows * columns == 1:
        return root, chosen
    if (place := given[0].get_subplotspec()) is None:
        raise ModelError(f"This plot has {rows * columns} panels. Give ax= that many axes.")
    grid = place.subgridspec(rows, columns, **ratios)
    given[0].remove()
    return root, lambda *at: parent.add_subplot(grid[at])


def _axes_in(ax: Target) -> list[Axes]:
    given = list(np.ravel(np.array(ax, object)))
    if not (given and all(isinstance(each, Axes) for each in given)):
        raise ModelError(f"ax= takes matplotlib axes, not {type(ax).__name__}.")
    return given


def _root(axes: Axes) -> Figure:
    return axes.figure.figure


class RoomyLocator(MaxNLocator):
    """Round ticks along a horizontal axis, and only as many as their labels have room for."""

    def __init__(self, integer: bool = False) -> None:
        super().__init__(steps=[1, 2, 2.5, 5, 10], integer=integer, min_n_ticks=1 if integer else 2)

    def __call__(self) -> Sequence[float]:
        axis = cast(Axis, self.axis)
        low, high = sorted(axis.get_view_interval())
        points = axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        for bins in (9, 7, 5, 4, 3, 2, 1):
            self.set_params(nbins=bins)
            ticks = self.tick_values(low, high)
            longest = max(map(len, axis.get_major_formatter().format_ticks(list(ticks))))
            if (ticks[1] - ticks[0]) * points > (high - low) * _TICK_SIZE * (0.64 * longest + 1.5):
                break
        return ticks


def tidy(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=_TICK_SIZE)
    if type(axes.xaxis.get_major_locator()) is AutoLocator:
        axes.xaxis.set_major_locator(RoomyLocator())
    if title:
        axes.set_title(printable(title), loc="left", fontsize=10, **LITERAL)
    axes.set_xlabel(shortened(x), **LITERAL)
    axes.set_ylabel(shortened(y), **LITERAL)


def legend_below(
    axes: Axes,
    columns: int = 3,
    title: str = "",
    entries: Mapping[str, Artist] | None = None,
    drop: float = 0,
) -> None:
    """Outside the axes, where it hides nothing, in as many `columns` as fit.

    It lies `drop` points lower than ticks of one line need.
    A figure of the user's that does not arrange itself would cut that off, so there it goes inside.
    """
    if entries is None:
        handles, labels = axes.get_legend_handles_labels()
    else:
        handles, labels = list(entries.values()), list(entries)
    if not handles:
        return
    below = offset_copy(axes.transAxes, _root(axes), y=-32 - drop, units="points")
    outside = _root(axes).get_layout_engine() is not None
    place: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "bbox_transform": below,
    }
    for count in range(min(columns, len(handles)) if outside else 1, 0, -1):
        # The labels come later, since matplotlib would drop one that starts with an underscore.
        legend = axes.legend(
            handles, ["."] * len(handles), ncols=count, frameon=False, fontsize=8.5,
            title_fontsize=8.5, columnspacing=1.2, **(place if outside else {}),
        )  # fmt: skip
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=shortened(label), **LITERAL)
        legend.set_title(shortened(title))
        legend.get_title().set(**LITERAL)
        if count == 1 or legend.get_window_extent().width <= _room(axes):
            break


def _room(axes: Axes) -> float:
    """About how wide the axes will be once their labels have their margins."""
    place = axes.get_subplotspec()
    share = 1 if place is None else len(place.colspan) / place.get_gridspec().ncols
    labels = axes.yaxis.get_tightbbox()
    return float(
        share * axes.figure.bbox.width - (labels.width if labels else 0) - 0.3 * axes.figure.dpi
    )


@dataclass(frozen=True)
class Panel:
    draw: Callable[[Axes], None]
    #: In inches.
    height: float = 3.4


def grid_of(panels: Sequence[Panel], note: str = "", ax: Target = None) -> Figure:
    """Two panels to a row, with a `note` on what was left out."""
    columns = min(len(panels), 2)
    rows = [panels[at : at + columns] for at in range(0, len(panels), columns)]
    heights = [max(panel.height for panel in row) for row in rows]
    size = 7.0 if columns == 1 else 11.0, sum(heights) + 0.5 * (columns == 1)
    figure, axes_at = sheet(ax, size, len(rows), columns, apart=True, height_ratios=heights)
    with quiet_glyphs():
        for at, panel in enumerate(panels):
            panel.draw(axes_at(*divmod(at, columns)))
    return with_note(figure, note)


def with_note(figure: Figure, note: str) -> Figure:
    if note:
        figure.supxlabel(printable(note), fontsize=9, color=GREY, **LITERAL)
    return figure


@contextlib.contextmanager
def quiet_glyphs() -> Iterator[None]:
    """Text that is only measured, or that a browser will set, needs no glyphs of matplotlib's."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def left_out(room: int, count: int, what: str = "") -> str:
    """A note, if there was no room for everything."""
    return f"The first {room} of {count:,}{what}. Name others to see them." * (count > room)


def percent(prob: float) -> str:
    return f"{100 * prob:.6g}%"


def central(prob: float) -> list[float]:
    """The levels of an interval's lower end, of the median, and of the upper end."""
    return [(1 - prob) / 2, 0.5, (1 + prob) / 2]
