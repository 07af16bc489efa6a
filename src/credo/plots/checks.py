"""Whether a fit did its job: data beside replicates of them, and the trace of the ELBO."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from credo.graph import Array
from credo.plots.canvas import BLUE, GREY, INK, legend_below, tidy
from credo.results.result import Estimate

_MOST_BINS = 30


def draw_replicates(axes: Axes, name: str, observed: Array, replicates: Array, prob: float) -> None:
    """A histogram of the data, and the range of each bin's count over the rows of `replicates`."""
    edges, whole = _edges(observed, replicates)
    centres = (edges[:-1] + edges[1:]) / 2
    counts = np.array([np.histogram(row, edges)[0] for row in replicates])
    low, median, high = np.quantile(counts, [(1 - prob) / 2, 0.5, (1 + prob) / 2], axis=0)
    heights = np.histogram(observed, edges)[0]
    axes.bar(centres, heights, 0.92 * np.diff(edges), color=GREY, alpha=0.5, label="observed")
    label = f"replicated: median and {100 * prob:.6g}% interval"
    axes.errorbar(
        centres, median, [median - low, high - median], fmt="o", ms=4, color=BLUE, label=label
    )
    if whole:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    outside = 1 - counts.sum() / replicates.size
    title = f"{outside:.0%} of the replicated values lie outside this range" * int(outside > 0.02)
    tidy(axes, title, name, "count")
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


def draw_survival(
    axes: Axes, name: str, times: Array, censored: Array, replicates: Array, prob: float
) -> None:
    """For right-censored data: the Kaplan–Meier curve among those of uncensored replicates."""
    order = np.lexsort([censored, times])
    times, ended = times[order], ~censored[order]
    survival = np.cumprod(1 - ended / np.arange(len(times), 0, -1))
    x = np.linspace(min(times[0], np.quantile(replicates, 0.005)), times[-1], 200)
    shares = [1 - np.searchsorted(np.sort(row), x, "right") / len(row) for row in replicates]
    low, high = np.quantile(shares, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    label = f"replicated: {100 * prob:.6g}% interval"
    axes.fill_between(x, low, high, color=BLUE, alpha=0.25, linewidth=0, label=label)
    steps = [x[0], *times], [1, *survival]
    axes.step(*steps, where="post", color=INK, label="observed (Kaplan–Meier)")
    axes.set_ylim(0, 1.02)
    tidy(axes, x=name, y="share above")
    legend_below(axes)


def draw_elbo(axes: Axes, trace: Array, final: Estimate) -> None:
    steps = np.arange(1, len(trace) + 1)
    axes.plot(steps, trace, color=BLUE, marker="." * (len(trace) < 60), label="during the fit")
    axes.axhline(final.value, color=INK, linestyle="--", lw=1, label=f"final: {final.value:.2f}")
    # The first steps can be lower by many orders of magnitude than the ones that matter.
    late = np.append(trace[len(trace) // 5 :], final.value)
    late = late[np.isfinite(late)]
    if late.size and np.min(trace) < (floor := late.min() - 5 * np.ptp(late) - 10):
        axes.set_ylim(floor, late.max() + 0.08 * (late.max() - floor))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False)
    tidy(axes, x="step", y="ELBO")
    legend_below(axes)
