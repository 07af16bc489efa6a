"""Estimates as papers show them: curves with bands over the data, and points with intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from credo.graph import Array
from credo.plots.canvas import CYCLE, GREY, INK, LITERAL, Panel, RoomyLocator, legend_below, tidy
from credo.results.labels import shortened
from credo.results.marginals.tables import number
from credo.results.predictive.calibration import equal_bins

_MOST_POINTS, _MOST_NUMBERED, _MOST_LABELLED = 3000, 30, 60
_MARKERS, _LINES = "osD^vP", ("-", "--", ":", "-.")


@dataclass(frozen=True)
class Estimates:
    """Means and intervals, each shaped (position, series). Each series has a colour."""

    means: Array
    lows: Array
    highs: Array
    series: Sequence[str] = ("",)
    #: What tells the series apart.
    legend: str = ""
    #: The value that means no effect.
    null: float | None = None


@dataclass(frozen=True)
class Points:
    """For each row of the data: its place along the axis, its outcome, and its series or -1."""

    x: Array
    y: Array
    series: Array
    #: Whether each outcome is 0 or 1.
    binary: bool = False
    #: Once rows are pooled, how many each point stands for.
    sizes: Array | None = None

    def shown(self, along_a_curve: bool) -> Points:
        """Zeros and ones say little until they are pooled, and many points hide each other."""
        if not self.binary:
            some = np.unique(np.linspace(0, len(self.x) - 1, _MOST_POINTS).astype(int))
            return Points(self.x[some], self.y[some], self.series[some])
        parts = []
        for series in np.unique(self.series):
            x, y = self.x[self.series == series], self.y[self.series == series]
            bins = equal_bins(x, int(np.clip(len(x) // 20, 2, 15)) if along_a_curve else len(x))
            sizes = np.bincount(bins)
            means = [np.bincount(bins, each) / sizes for each in (x, y)]
            parts.append([*means, np.full(len(sizes), series), sizes])
        x, y, series, sizes = np.concatenate(parts, axis=1)
        return Points(x, y, series.astype(int), sizes=sizes)


def curves(
    x: Array, estimates: Estimates, points: Points | None, x_name: str, y_name: str
) -> Panel:
    def draw(axes: Axes) -> None:
        order, entries = np.argsort(x), dict[str, Artist]()
        for at, label in enumerate(estimates.series):
            colour, style = _colour(at), _LINES[at % len(_LINES)]
            low, high = estimates.lows[order, at], estimates.highs[order, at]
            alpha = 0.2 if len(estimates.series) < 5 else 0.1
            axes.fill_between(x[order], low, high, color=colour, alpha=alpha, lw=0, zorder=2)
            [entries[label]] = axes.plot(
                x[order], estimates.means[order, at], style, color=colour, lw=2, zorder=3
            )
        if estimates.null is not None:
            axes.axhline(estimates.null, color=GREY, lw=1, zorder=0)
        if points is not None:
            shown = points.shown(along_a_curve=True)
            count = len(estimates.series)
            # Where the rows share a few values, each series gets a column of its own.
            gap = 0.04 * np.ptp(x) / count * (len(np.unique(points.x)) <= len(x))
            beside = gap * (shown.series - (count - 1) / 2) * (shown.series >= 0)
            _scatter(axes, shown.x + beside, shown.y, shown, count)
        axes.xaxis.set_major_locator(RoomyLocator(integer=bool((x == np.round(x)).all())))
        tidy(axes, x=x_name, y=y_name)
        if len(entries) > 1:
            legend_below(axes, 6, estimates.legend, entries)

    return Panel(draw, 3.4 + 0.18 * (len(estimates.series) // 2))


def intervals(
    labels: Sequence[str], estimates: Estimates, points: Points | None, x_name: str, y_name: str
) -> Panel:
    """A row for each label, in which the series lie side by side."""
    rows, count = estimates.means.shape
    offsets = (np.arange(count) - (count - 1) / 2) * min(0.25, 0.7 / count)
    labelled = rows <= _MOST_LABELLED
    y = np.arange(rows) if labelled else np.argsort(np.argsort(-estimates.means[:, 0]))

    def draw(axes: Axes) -> None:
        entries: dict[str, Artist] = {}
        for at, label in enumerate(estimates.series):
            colour, own, size = _colour(at), y + offsets[at], 1 if labelled else 0.3
            axes.hlines(own, estimates.lows[:, at], estimates.highs[:, at], colour, lw=2 * size)
            marker = _MARKERS[(at + at // len(CYCLE)) % len(_MARKERS)]
            [entries[label]] = axes.plot(
                estimates.means[:, at], own, marker, color=colour, ms=6 * size
            )
        if estimates.null is not None:
            axes.axvline(estimates.null, color=GREY, lw=1, zorder=0)
        if estimates.null == 1 and (estimates.lows > 0).all():
            _ratio_scale(axes)
        if points is not None:
            shown = points.shown(along_a_curve=False)
            spread = np.random.default_rng(0).uniform(-1, 1, len(shown.x)) * (shown.sizes is None)
            beside = np.append(offsets, 0)[shown.series] + spread * 0.25 / count**1.5
            _scatter(axes, shown.y, y[shown.x.astype(int)] + beside, shown, count)
        tidy(axes, x=x_name, y=y_name if labelled else f"{y_name}: {rows:,}, by mean")
        names = [shortened(label) for label in labels] if labelled else []
        axes.set_yticks(range(len(names)), names, **LITERAL)
        axes.set_ylim(rows - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        if count > 1:
            legend_below(axes, 6, estimates.legend, entries)
        elif points is None and rows <= _MOST_NUMBERED:
            _write_numbers(axes, estimates)

    each = 0.3 if points is None and count == 1 else max(0.45, 0.16 * count + 0.15)
    return Panel(draw, min(0.8 + each * rows + 0.7 * (count > 1), 14) if labelled else 5.0)


def _colour(series: int) -> str:
    return CYCLE[series % len(CYCLE)]


def _scatter(axes: Axes, x: Array, y: Array, points: Points, series: int) -> None:
    """Pooled rows are rings, whose areas grow with their numbers."""
    colours = [_colour(at) if series > 1 and at >= 0 else "0.35" for at in points.series]
    if points.sizes is None:
        size, alpha = (14, 0.45) if len(x) < 400 else (6, 0.25)
        axes.scatter(x, y, size, colours, alpha=alpha, lw=0, zorder=1, rasterized=len(x) > 1000)
    else:
        sizes = 15 + 45 * points.sizes / points.sizes.max()
        axes.scatter(x, y, sizes, "none", edgecolors=colours, lw=0.9, zorder=4)


def _ratio_scale(axes: Axes) -> None:
    """Halving and doubling are equally far from 1."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high < 4 * low:
        axes.xaxis.set_major_locator(RoomyLocator())
    else:
        even = np.geomspace(low, high, 6)[1:-1]
        axes.set_xticks(
            [1, *(float(f"{x:.1g}") for x in even if abs(np.log(x)) > np.log(high / low) / 8)]
        )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="x", which="minor", length=0)


def _write_numbers(axes: Axes, estimates: Estimates) -> None:
    columns = estimates.means[:, 0], estimates.lows[:, 0], estimates.highs[:, 0]
    for row, (mean, low, high) in enumerate(zip(*columns, strict=True)):
        spread = high - low if 0 < high - low < np.inf else 1
        text = "{} [{}, {}]".format(*(number(x, spread) for x in (mean, low, high)))
        axes.annotate(
            text.replace("-", "−"), (1, row), (8, 0), xycoords=("axes fraction", "data"),
            textcoords="offset points", va="center", fontsize=8.5, color=INK,
        )  # fmt: skip
