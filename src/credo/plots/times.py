"""Pictures along time: survival curves, a series among its replicates, and forecasts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from credo.graph import Array
from credo.plots.canvas import (
    BLUE,
    CYCLE,
    GREY,
    INK,
    RoomyLocator,
    central,
    legend_below,
    percent,
    tidy,
)
from credo.results.marginals.marginal import Marginal


@dataclass(frozen=True)
class Durations:
    """For each row: when it came under observation, when it left, and whether by the event."""

    starts: Array
    ends: Array
    events: Array
    weights: Array

    def of(self, rows: Array) -> Durations:
        return Durations(self.starts[rows], self.ends[rows], self.events[rows], self.weights[rows])

    def kaplan_meier(self) -> tuple[Array, Array]:
        """The times at which rows left, and the estimated share that survives each."""
        times, at = np.unique(self.ends, return_inverse=True)
        leaving = np.bincount(at, self.weights)
        entering = np.bincount(
            np.searchsorted(times, self.starts, "right"), self.weights, len(times)
        )
        at_risk = np.cumsum(entering[: len(times)]) - np.cumsum(leaving) + leaving
        ended = np.bincount(at, self.weights * self.events)
        return times, np.cumprod(1 - np.divide(ended, at_risk, out=0 * ended, where=ended > 0))


def draw_kaplan_meier(
    axes: Axes, name: str, observed: Durations, replicates: Array, prob: float
) -> None:
    """The data's curve among those of uncensored replicates."""
    x = np.linspace(
        min(observed.ends.min(), np.quantile(replicates, 0.005)), observed.ends.max(), 200
    )
    shares = []
    for row in replicates:
        times, survival = Durations(
            observed.starts, row, row < np.inf, observed.weights
        ).kaplan_meier()
        shares.append(np.append(1, survival)[np.searchsorted(times, x, "right")])
    low, _, high = np.quantile(shares, central(prob), axis=0)
    label = f"replicated: {percent(prob)} interval"
    axes.fill_between(x, low, high, color=BLUE, alpha=0.25, linewidth=0, label=label)
    _draw_steps(axes, observed, x[0], INK, 1.5).set_label("observed (Kaplan–Meier)")
    axes.set_ylim(0, 1.02)
    tidy(axes, x=name, y="share above")
    legend_below(axes)


def _draw_steps(axes: Axes, observed: Durations, start: float, colour: str, width: float) -> Artist:
    times, survival = observed.kaplan_meier()
    return axes.step([start, *times], [1, *survival], where="post", color=colour, lw=width)[0]


def draw_survival(
    axes: Axes,
    name: str,
    times: Array,
    curves: Marginal,
    observed: Sequence[Durations],
    by: str,
    prob: float,
) -> None:
    """`curves` has a row for each subgroup, and a column for each of the `times`."""
    bands = np.moveaxis(curves.quantile(central(prob)), 0, 1)
    entries: dict[str, Artist] = {}
    for label, (low, median, high), own, colour in zip(
        curves.labels[0], bands, observed, itertools.cycle(CYCLE)
    ):
        axes.fill_between(times, low, high, color=colour, alpha=0.18, lw=0)
        [entries[str(label) if by else "fitted"]] = axes.plot(times, median, color=colour, lw=2)
        _draw_steps(axes, own, times[0], colour, 0.8)
    axes.set(ylim=(0, 1.02), xlim=(times[0], times[-1]))
    tidy(axes, x=name, y="probability of survival")
    key = f"{percent(prob)} bands; steps are Kaplan–Meier"
    legend_below(axes, 6, f"{by} ({key})" if by and len(by) < 10 else by or key, entries)


def draw_series(
    axes: Axes, name: str, time: str, times: Array, observed: Array, replicates: Array, prob: float
) -> None:
    order = np.argsort(times)
    times, observed, replicates = times[order], observed[order], replicates[:, order]
    low, _, high = np.quantile(replicates, central(prob), axis=0)
    label = f"replicated: {percent(prob)} interval"
    axes.fill_between(times, low, high, color=BLUE, alpha=0.2, lw=0, label=label)
    axes.plot(times, replicates[0], color=BLUE, lw=0.7, label="one replicate")
    _draw_history(axes, times, observed)
    _along_time(axes, times, time, name)


def draw_forecast(
    axes: Axes, time: str, times: Array, past: Array | Marginal, future: Marginal, prob: float
) -> None:
    """The `past` is observed, or else it is estimated too. `times` cover both."""
    count = past.shape[0]
    before, after = np.argsort(times[:count]), np.argsort(times[count:])
    known, ahead, lone = times[before], times[count + after], len(after) == 1
    if isinstance(past, Marginal):
        low, median, high = past.quantile(central(prob))[:, before]
        axes.fill_between(known, low, high, color=GREY, alpha=0.3, lw=0)
        axes.plot(known, median, color=INK, lw=1, label="estimated")
    else:
        _draw_history(axes, known, past[before])
    for level, alpha in ((prob, 0.2), (0.5, 0.35)):
        low, median, high = future.quantile(central(level)).astype(float)[:, after]
        label = f"{percent(level)} interval"
        axes.fill_between(ahead, low, high, color=BLUE, alpha=alpha, lw=5 * lone, label=label)
    axes.plot(ahead, median, color=BLUE, lw=1.5, marker="o" * lone, label="forecast")
    _along_time(axes, times, time, future.name)


def _draw_history(axes: Axes, times: Array, values: Array) -> None:
    dots = len(times) <= 120 or np.isnan(values).any()
    axes.plot(times, values, color=INK, lw=1, marker="." * bool(dots), ms=4, label="observed")


def _along_time(axes: Axes, times: Array, time: str, name: str) -> None:
    if times.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=8)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(RoomyLocator(integer=times.dtype.kind == "i"))
    axes.margins(x=0.01)
    tidy(axes, x=time, y=name)
    legend_below(axes, 4)
