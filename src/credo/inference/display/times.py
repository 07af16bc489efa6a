"""Survival curves and forecasts of a fit."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Sequence

import numpy as np

from credo.columns import Column, Label
from credo.columns.calendar import later_dates
from credo.columns.labels import denoted
from credo.distributions import Truncated
from credo.errors import ModelError, quoted
from credo.graph import Array, Expr, Node, batch, constant, evaluate, plain, to_node, variable
from credo.graph.ops.views import broadcast, move_axis
from credo.inference.effects.population import Averaging
from credo.inference.effects.questions import means
from credo.inference.effects.tables import By, reader_of
from credo.inference.fitted import Fit
from credo.inference.predict import predict
from credo.inference.settings import Data
from credo.inference.survival import from_origin
from credo.model import Derived, Joint, Outcome
from credo.model.joint import Declaration
from credo.model.rows import processes
from credo.model.rows.sources import entry_sources
from credo.plots.canvas import Panel
from credo.plots.times import Durations, draw_forecast, draw_survival

_TIMES, _MOST_CURVES = 40, 12


def durations_of(outcome: Outcome) -> Durations:
    """Rows that are cut off from below came under observation there.

    An interval within which no other event ends counts as an event at its upper end.
    """
    ends = evaluate(outcome.node).astype(float).ravel()

    def per_row(node: Node | None, default: float) -> Array:
        values = default if node is None else evaluate(node)
        return np.broadcast_to(values, plain(outcome.shape)).ravel()

    flags, weights = per_row(outcome.censored, 0), per_row(outcome.weight, 1) * ~np.isnan(ends)
    events, begins = np.isin(flags, (0, 2)), ends
    ends = np.where((flags == 2) & (weights > 0), per_row(outcome.upper, np.inf), ends)
    events, ends = events & np.isfinite(ends), np.where(np.isinf(ends), begins, ends)
    times = np.unique(ends[events & (weights > 0)])
    within = np.searchsorted(times, ends) > np.searchsorted(times, begins, "right")
    if (flags == -1).any() or within.any():
        raise ModelError(
            f"{outcome.name!r} is left-censored or interval-censored, so it has no Kaplan–Meier "
            "curve to compare."
        )
    lower = outcome.dist.arguments["lower"] if isinstance(outcome.dist, Truncated) else None
    starts = per_row(None if lower is None or lower.varies else lower, -np.inf)
    return Durations(starts, ends, events, weights)


def survival_curves(fit: Fit, outcome: Outcome, by: By, prob: float) -> Panel:
    """Within each subgroup, the mean of its rows' curves, beside their Kaplan–Meier curve."""
    if len(outcome.shape) != 1 or outcome.dist.event_shape or outcome.dist.support.discrete:
        raise ModelError(
            f"Survival curves need one time for each row, which {outcome.name!r} lacks."
        )
    observed = durations_of(outcome)
    # Closer together at the start, where a hazard can change fastest.
    times = np.linspace(0, 1, _TIMES) ** 1.5 * np.nanmax(observed.ends)
    time = variable("time", ())
    share = broadcast(to_node(np.exp(from_origin(outcome.dist).log_sf(Expr(time)))), outcome.shape)
    rows = move_axis(batch([share], {time: constant(times)}, _TIMES)[0], 0, 1)
    subgroups = np.zeros(len(observed.ends)) if by is None else by
    curves = means(
        fit, None, None, Averaging(subgroups, of=Derived("survival", rows, (None, None)))
    )
    cells = curves.about.population.cells
    if len(cells) > _MOST_CURVES:
        raise ModelError(
            f"by= has {len(cells):,} subgroups, and a plot has room for {_MOST_CURVES}."
        )
    own = [observed.of((cells.codes == at) & (observed.weights > 0)) for at in range(len(cells))]
    title = curves.about.dimensions[0].name or "subgroup" * (by is not None)
    draw = functools.partial(draw_survival, name=outcome.name, times=times, curves=curves)
    return Panel(functools.partial(draw, observed=own, by=title, prob=prob), 3.8)


def row_times(fit: Fit, outcome: Outcome) -> tuple[str, Array] | None:
    """The name and values of its rows' times, if they are those of one series, own or latent."""
    joint = fit.joint
    if fit.recipe is not None:
        name = fit.recipe.roles.time if outcome.name == fit.recipe.predicted[0] else None
        column = None if name is None else reader_of(fit).known(name)
        if column is None or len(column.distinct.levels) < len(column):
            return None
        return column.name, _times_in(column)
    sources = entry_sources(joint, outcome.node) if len(outcome.shape) == 1 else []
    if any(n in joint.random and processes.is_time(joint.random[n], at) for n, at in sources):
        return _labelled_times(joint, outcome, 0)
    return None


def _times_in(column: Column) -> Array:
    if column.numbers is not None:
        return column.numbers
    found = column.distinct
    return _dates([denoted(level) for level in found.levels])[found.codes]


def _dates(labels: Sequence[Label]) -> Array:
    import pandas as pd

    try:
        return np.asarray(pd.DatetimeIndex(labels).tz_localize(None))
    except (TypeError, ValueError):
        raise ModelError(f"Times such as {labels[0]!r} are neither numbers nor dates.") from None


def _labelled_times(joint: Joint, series: Declaration, steps: int) -> tuple[str, Array]:
    """The name of its times, and their values with `steps` more: its labels, if they are even."""
    labels, count = list(joint.labels(series)[0]), int(series.shape[0]) + steps
    name = series.dims[0] or "time"
    if all(isinstance(x, datetime.date) for x in labels):
        if (later := later_dates(labels, steps) if steps else []) is not None:
            return name, _dates([*labels, *later])
    elif len(labels) > 1 and all(type(x) in (int, float) for x in labels):
        known = np.array(labels)
        gap = known[1] - known[0]
        if not steps or np.allclose(np.diff(known), gap, 1e-2, 0):
            return name, np.append(known, known[-1] + gap * np.arange(1, steps + 1))
    return "time", np.arange(count)


def forecasts(
    fit: Fit, names: Sequence[str], steps: int | None, data: Data | None, prob: float
) -> list[Panel]:
    """A regression's later rows come as `data`. Any other series goes on by `steps`."""
    joint, recipe = fit.joint, fit.recipe
    if recipe is not None:
        fitted = row_times(fit, joint[recipe.predicted[0]])
        if fitted is None or data is None:
            raise ModelError(
                "A regression's forecast needs one row at each time of an ar() or rw() term, and "
                "the later rows as data=."
            )
    elif steps is None:
        raise ModelError("A plot of a forecast needs steps=, such as steps=12.")
    prediction = predict(fit, data, steps, None)
    series = [name for name in prediction if len(prediction[name].shape) == 1]
    series = [name for name in series if steps in (None, prediction[name].shape[0])]
    outcomes = [name for name in series if isinstance(joint[name], Outcome)]
    if not series or not set(names) <= set(series):
        own = quoted(series) or "there are none"
        raise ModelError(f"A forecast can show single series: {own}.")
    panels = []
    for name in names or outcomes or series:
        past = evaluate(joint[name].node).astype(float) if name in outcomes else fit[name]
        if recipe is not None and fitted is not None and data is not None:
            time, later = fitted[0], _times_in(reader_of(fit).read(data)[fitted[0]])
            times = np.append(fitted[1], later)
        else:
            time, times = _labelled_times(joint, joint[name], steps or 0)
        draw = functools.partial(draw_forecast, time=time, times=times, past=past)
        panels.append(Panel(functools.partial(draw, future=prediction[name], prob=prob)))
    return panels
