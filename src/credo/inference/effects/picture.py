"""The picture of an effect, over the rows that were fitted."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from credo.columns import Column
from credo.distributions.traits import traits_of
from credo.errors import CredoError
from credo.graph import Array, evaluate, plain
from credo.inference.effects.description import Description, Dimension
from credo.inference.effects.population import quantity_of
from credo.inference.effects.tables import numbers_of
from credo.model import Outcome
from credo.plots.canvas import Panel, left_out
from credo.plots.effects import Estimates, Points, curves, intervals
from credo.results.marginals.marginal import Marginal

_MOST_SERIES = 12


def effect_panel(
    effect: Marginal, about: Description, prob: float, data: bool
) -> tuple[Panel, str]:
    """The first axis with several entries runs along the plot. The others tell series apart."""
    dimensions = list(about.dimensions) or [Dimension("", [""])]
    main = next((at for at, each in enumerate(dimensions) if len(each.labels) > 1), 0)
    along, others = dimensions[main], dimensions[main + 1 :]
    figures = np.reshape([effect.mean(), *effect.interval(prob)], (3, len(along.labels), -1))
    cells = itertools.product(*(each.labels for each in others))
    series = [", ".join(map(_short, cell)) for cell in itertools.islice(cells, _MOST_SERIES)]
    mean, low, high = figures[:, :, : len(series)]
    estimates = Estimates(mean, low, high, series, ", ".join(x.name for x in others), about.null)
    points = _points(about, along, others) if data and about.null is None else None
    lone = "".join(f", {each.labels[0]}" for each in dimensions[:main])
    title = about.title + lone
    if along.is_number and len(along.labels) > 2:
        panel = curves(np.array(along.labels, float), estimates, points, along.name, title)
    else:
        panel = intervals([*map(_short, along.labels)], estimates, points, title, along.name)
    return panel, left_out(len(series), figures.shape[2], " series")


def _short(label: object) -> str:
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def _points(about: Description, along: Dimension, others: Sequence[Dimension]) -> Points | None:
    """The fitted rows, if the effect is on the scale of their outcome."""
    population = about.population
    fit, quantity = population.fit, population.quantity
    outcomes = [
        each for each in fit.joint.outcomes if each.shape == quantity.shape and each.observed
    ]
    column = population.reader.known(along.name)
    if not outcomes or column is None or column.values.shape != plain(quantity.shape):
        return None
    outcome = outcomes[-1]
    trials = trials_of(outcome)
    try:
        is_mean = quantity.name == quantity_of(fit, None).name and (
            fit.recipe or len(outcomes) == 1
        )
    except CredoError:
        is_mean = False
    is_share = quantity.name == "p" and trials is not None
    if outcome.censored is not None or not (is_mean or is_share or outcome.name in quantity.name):
        return None
    y = evaluate(outcome.node).astype(float)
    with np.errstate(invalid="ignore"):
        y = y / trials if is_share else y
    x = numbers_of(column) if along.is_number and len(along.labels) > 2 else _places(column, along)
    series = np.zeros(len(y)) - bool(others)
    if len(others) == 1 and (by := population.reader.known(others[0].name)) is not None:
        series = _places(by, others[0])
    kept = np.isfinite(x) & np.isfinite(y) & ~(series >= _MOST_SERIES)
    if along.is_number and len(grid := np.array(along.labels, float)) > 2:
        kept &= abs(x - np.clip(x, grid.min(), grid.max())) <= 0.02 * np.ptp(grid)
    if not kept.any():
        return None
    pooled = trials is not None and bool((trials <= 1).all())
    return Points(x[kept], y[kept], np.nan_to_num(series[kept], nan=-1).astype(int), pooled)


def _places(column: Column, dimension: Dimension) -> Array:
    """Each row's position among the labels, or NaN."""
    codes = column.distinct.among(column.name, dimension.labels).codes
    return np.where(codes < 0, np.nan, codes)


def trials_of(outcome: Outcome) -> Array | None:
    """For an outcome that counts successes, each event's known number of trials."""
    trials = outcome.dist.arguments.get("n")
    if not traits_of(outcome.dist).success_probability or (trials is not None and trials.varies):
        return None
    return np.broadcast_to(1 if trials is None else evaluate(trials), plain(outcome.shape)).ravel()
