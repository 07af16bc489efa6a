"""Whether a fit did its job: data beside replicates of them, and the trace of the ELBO."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from credo.graph import Array
from credo.plots.canvas import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    RoomyLocator,
    central,
    legend_below,
    percent,
    tidy,
)
from credo.results.labels import shortened
from credo.results.result import Estimate

_MOST_BINS = 30
#: A rootogram has a bar for each count up to this one, if that covers such a share of the data.
_LARGEST_COUNT, _COVERED = 40, 0.85


def draw_replicates(axes: Axes, name: str, observed: Array, replicates: Array, prob: float) -> None:
    """A histogram of the data, and the range of each bin's count over the rows of `replicates`."""
    edges, whole = _edges(observed, replicates)
    counts = _draw_counts(axes, edges, observed, replicates, prob)
    axes.xaxis.set_major_locator(RoomyLocator(integer=whole))
    outside = 1 - counts / replicates.size
    title = f"{outside:.0%} of the replicated values lie outside this range" * int(outside > 0.02)
    tidy(axes, title, name, "count")
    legend_below(axes)


def draw_rootogram(axes: Axes, name: str, observed: Array, replicates: Array, prob: float) -> None:
    """For counts. On a square-root scale, a misfit in the tail shows as well as one at zero."""
    last = max(observed.max(), np.quantile(replicates, 0.99))
    if last <= _LARGEST_COUNT or np.mean(observed < _LARGEST_COUNT) < _COVERED:
        draw_replicates(axes, name, observed, replicates, prob)
    else:
        edges = np.arange(_LARGEST_COUNT + 2) - 0.5
        capped = [np.minimum(each, _LARGEST_COUNT) for each in (observed, replicates)]
        _draw_counts(axes, edges, capped[0], capped[1], prob)
        ticks = range(0, _LARGEST_COUNT + 1, 10)
        axes.set_xticks(ticks, [f"{'≥' * (at == ticks[-1])}{at}" for at in ticks])
        tidy(axes, x=name)
        legend_below(axes)
    top = axes.get_ylim()[1]
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    heights = (np.linspace(0, 1, 7)[:-1] * np.sqrt(top) * 1.1) ** 2
    axes.set_yticks(sorted({round(float(f"{height:.1g}")) for height in heights}))
    axes.set_ylim(0, 1.05 * top)
    axes.set_ylabel("count (square-root scale)")


def draw_levels(
    axes: Axes,
    name: str,
    observed: Array,
    replicates: Array,
    prob: float,
    levels: Sequence[str],
) -> None:
    """For an outcome whose values are positions among `levels`."""
    _draw_counts(axes, np.arange(len(levels) + 1) - 0.5, observed, replicates, prob)
    names = [textwrap.fill(shortened(level), max(60 // len(levels), 4)) for level in levels]
    every = -(-len(levels) // 15)
    axes.set_xticks(range(0, len(levels), every), names[::every], **LITERAL)
    tidy(axes, x=name, y="count")
    legend_below(axes, drop=11 * max(name.count("\n") for name in names))


def _draw_counts(
    axes: Axes, edges: Array, observed: Array, replicates: Array, prob: float
) -> float:
    """It returns how many replicated values fell within the edges."""
    centres = (edges[:-1] + edges[1:]) / 2
    counts = np.array([np.histogram(row, edges)[0] for row in replicates])
    low, median, high = np.quantile(counts, central(prob), axis=0)
    heights = np.histogram(observed, edges)[0]
    axes.bar(centres, heights, 0.92 * np.diff(edges), color=GREY, alpha=0.5, label="observed")
    label = f"replicated: median and {percent(prob)} interval"
    axes.errorbar(
        centres, median, [median - low, high - median], fmt="o", ms=4, color=BLUE, label=label
    )
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    return float(counts.sum())


def draw_calibration(axes: Axes, name: str, curve: Mapping[str, Array], prob: float) -> None:
    """The share of successes against their predicted probability."""
    x = curve["predicted"]
    shown = [x, curve["observed"], curve["lower"], curve["upper"]]
    ends = [np.min(shown), np.max(shown)]
    axes.plot(ends, ends, color=GREY, linestyle="--", lw=1)
    label = f"replicated: {percent(prob)} interval"
    axes.vlines(x, curve["lower"], curve["upper"], BLUE, alpha=0.35, lw=6, label=label)
    axes.plot(x, curve["observed"], "o-", color=INK, ms=4, lw=1, label="observed")
    tidy(axes, x=f"predicted probability of {name}", y="observed share")
    legend_below(axes)


def _edges(observed: Array, replicates: Array) -> tuple[Array, bool]:
    """They cover the data, and the replicates as far as that leaves the data room."""
    low, high = observed.min(), observed.max()
    reach = (high - low) if high > low else np.inf
    least, most = np.quantile(replicates[np.isfinite(replicates)], [0.005, 0.995], method="nearest")
    low, high = min(low, max(least, low - reach)), max(high, min(most, high + reach))
    bins = int(np.clip(2 * np.sqrt(observed.size), 8, _MOST_BINS))
    if all(np.array_equal(x, np.round(x)) for x in (observed, replicates)):
        step = max(1, round((high - low + 1) / max(bins, 20)))
        return np.arange(low - 0.5, high + step, step), True
    return np.histogram_bin_edges([low, high], bins), False


def draw_elbo(axes: Axes, trace: Array, final: Estimate) -> None:
    steps = np.arange(1, len(trace) + 1)
    axes.plot(steps, trace, color=BLUE, marker="." * (len(trace) < 60), label="during the fit")
    axes.axhline(final.value, color=INK, linestyle="--", lw=1, label=f"final: {final.value:.2f}")
    # The first steps can be lower by many orders of magnitude than the ones that matter.
    late = np.append(trace[len(trace) // 5 :], final.value)
    late = late[np.isfinite(late)]
    if late.size and np.min(trace) < (floor := late.min() - 5 * np.ptp(late) - 10):
        axes.set_ylim(floor, late.max() + 0.08 * (late.max() - floor))
    axes.xaxis.set_major_locator(RoomyLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    tidy(axes, x="step", y="ELBO")
    legend_below(axes)
