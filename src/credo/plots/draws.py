"""Plots of the draws themselves: traces, ranks and pairs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from credo.graph import Array
from credo.plots.canvas import BLUE, CYCLE, GREY, RED, Target, sheet, tidy
from credo.results.labels import shortened
from credo.results.marginals.marginal import Marginal

_RANK_BINS, _MOST_POINTS = 20, 4000


def trace_figure(scalars: Sequence[Marginal], diverged: Array | None, ax: Target) -> Figure:
    """For each scalar, its chains in order, and how each chain's draws rank among all."""
    count = len(scalars)
    figure, axes_at = sheet(ax, (11, 0.6 + 1.6 * count), count, 2, width_ratios=[2, 1])
    grid = np.array([[axes_at(row, 0), axes_at(row, 1)] for row in range(count)])
    for axes in grid[:-1].flat:
        axes.tick_params(labelbottom=False)
    for (left, right), scalar in zip(grid, scalars, strict=True):
        draws = scalar.draws.astype(float)
        for chain, colour in zip(draws, itertools.cycle(CYCLE)):
            left.plot(chain, color=colour, linewidth=0.5, alpha=0.7)
        if diverged is not None and diverged.any():
            at = np.nonzero(diverged)[1]
            left.plot(at, draws[diverged], "x", color="black", ms=4, label=f"{len(at)} divergences")
        left.margins(x=0.005)
        checks = "" if scalar.independent else _checks(scalar)
        tidy(left, shortened(scalar.name) + checks)
        _draw_ranks(right, draws)
    if diverged is not None and diverged.any():
        grid[0, 0].legend(loc="lower right", bbox_to_anchor=(1, 0.95), frameon=False, fontsize=9)
    grid[-1, 0].set_xlabel("draw")
    grid[-1, 1].set_xlabel("rank among all chains (level if they mix)")
    return figure


def _checks(scalar: Marginal) -> str:
    found = scalar.convergence
    return f" (R-hat {float(found.rhat):.3f}, ESS {float(found.ess_bulk):.0f})"


def _draw_ranks(axes: Axes, draws: Array) -> None:
    # Ties are broken at random, or else a discrete quantity would show its values, not its mixing.
    order = np.lexsort([np.random.default_rng(0).random(draws.size), draws.ravel()])
    ranks = (np.argsort(order).reshape(draws.shape) + 0.5) / draws.size
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    counts = np.array([np.histogram(chain, edges)[0] for chain in ranks])
    scale = 0.9 / counts.max()
    for at, (own, colour) in enumerate(zip(counts, itertools.cycle(CYCLE)), 1):
        axes.stairs(at + own * scale, edges, baseline=at, fill=True, color=colour, alpha=0.8)
        axes.hlines(at + own.mean() * scale, 0, 1, "black", "--", linewidth=0.6)
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set(xlim=(0, 1), ylim=(0.9, len(draws) + 0.99))
    tidy(axes, y="chain")


def pairs_figure(scalars: Sequence[Marginal], diverged: Array | None, ax: Target) -> Figure:
    """Each scalar against each other. Divergences that cluster show where the sampler fails."""
    count = len(scalars)
    side = max(5.5, 1.9 * count)
    figure, axes_at = sheet(ax, (side, side), count, count)
    columns = [scalar.draws.astype(float).ravel() for scalar in scalars]
    some = slice(None, None, -(-len(columns[0]) // _MOST_POINTS))
    bad = np.flatnonzero([] if diverged is None else diverged)
    views = [_view(column, bad) for column in columns]
    for column, row in itertools.combinations_with_replacement(range(count), 2):
        axes, x, y = axes_at(row, column), columns[column], columns[row]
        if row == column:
            axes.hist(x, 30, range=views[column], color=GREY)
            axes.set_yticks([])
        else:
            axes.plot(x[some], y[some], ".", color=BLUE, ms=2, alpha=0.25, rasterized=True)
            axes.plot(x[bad], y[bad], ".", color=RED, ms=5, label=f"{len(bad)} divergences")
            axes.set_ylim(views[row])
        axes.set_xlim(views[column])
        axes.tick_params(labelbottom=row == count - 1, labelleft=not column)
        below, beside = scalars[column].name, scalars[row].name
        tidy(axes, x=below * (row == count - 1), y=beside * (row > 0 == column))
        if (row, column) == (1, 0) and diverged is not None:
            figure.legend(*axes.get_legend_handles_labels(), loc="upper right", frameon=False)
    figure.align_labels()
    return figure


def _view(column: Array, kept: Array) -> tuple[float, float]:
    """All but the most extreme draws, and all that are to be `kept`."""
    ends = np.append(np.quantile(column[np.isfinite(column)], [0.001, 0.999]), column[kept])
    margin = 0.05 * np.ptp(ends) or 0.5
    return ends.min() - margin, ends.max() + margin
