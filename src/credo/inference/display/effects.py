"""Pictures of what a model says: its coefficients, and each predictor's effect over the data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from credo.distributions.supports import real
from credo.errors import ModelError
from credo.graph import evaluate, is_affine, variables
from credo.inference.effects.effect import Effect
from credo.inference.effects.picture import effect_panel
from credo.inference.effects.population import Averaging, quantity_of
from credo.inference.effects.questions import means, probability_or_mean
from credo.inference.effects.tables import By, length_of, reader_of
from credo.inference.fitted import Fit
from credo.model import Unknown
from credo.plots.canvas import Target, grid_of, left_out, percent
from credo.plots.effects import Estimates, intervals
from credo.results.labels import scalar_names
from credo.results.marginals.marginal import Marginal

_MOST_COEFFICIENTS = 60
#: A picture of every predictor averages over at most so many rows.
_MOST_ROWS = 1000


def coefficients_of(fit: Fit) -> list[Marginal]:
    """The printed unknowns that can have either sign, without any intercept or threshold."""
    found = [
        each
        for each in fit.arranged()[0]
        if each.name in fit.marginals and isinstance(own := fit.joint[each.name], Unknown)
        if own.support is real and math.prod(each.shape) <= _MOST_COEFFICIENTS
    ]
    return [each for each in found if each.name.split("_")[-1] != "Intercept"] or found


def coefficient_figure(marginals: Sequence[Marginal], prob: float, ax: Target) -> Figure:
    if not marginals:
        raise ModelError("The model has no coefficients to plot. Name the quantities to show.")
    parts = [each.head(_MOST_COEFFICIENTS) for each in marginals]
    names = [name for each in parts for name in scalar_names(each.name, each.labels)]
    figures = np.hstack([np.reshape([m.mean(), *m.interval(prob)], (3, -1)) for m in parts])
    shown, total = names[:_MOST_COEFFICIENTS], sum(math.prod(each.shape) for each in marginals)
    mean, low, high = figures[:, : len(shown), None]
    title = f"mean and {percent(prob)} interval"
    panel = intervals(shown, Estimates(mean, low, high, null=0), None, title, "")
    return grid_of([panel], left_out(len(shown), total), ax)


def predictors_of(fit: Fit) -> Sequence[str]:
    return fit.recipe.roles.predictors if fit.recipe else reader_of(fit).predictors


def pictured_effects(fit: Fit, names: Sequence[str], by: By = None) -> Iterator[Effect]:
    """Each predictor's means: of a probability where there is one, and over few enough rows."""
    asked = pictured_rows(fit)
    if not isinstance(by, str | None):
        raise ModelError("by= of a plot names one column.")
    for name in names:
        yield means(fit, name, None, asked if by in (None, name) else replace(asked, by=by))


def pictured_rows(fit: Fit) -> Averaging:
    """Of many rows, some at even ranks of their fitted values, which stand well for them all."""
    asked, table = Averaging(of=probability_or_mean(fit)), reader_of(fit).fitted()
    rows, weighted = length_of(table), any(o.weight is not None for o in fit.joint.outcomes)
    if rows <= _MOST_ROWS or weighted or not fit.recipe:
        return asked
    node = quantity_of(fit, probability_or_mean(fit)).node
    if is_affine(node, set(variables([node]))):
        return asked
    fitted = evaluate(node, {leaf: draws[0] for leaf, draws in fit.values.items()})
    ranks = ((np.arange(_MOST_ROWS) + 0.5) * rows / _MOST_ROWS).astype(int)
    some = np.argsort(fitted.reshape(rows, -1)[:, 0], kind="stable")[ranks]
    return replace(asked, over={name: column.take(some) for name, column in table.items()})


def effects_figure(effects: Sequence[Effect], note: str, prob: float, ax: Target) -> Figure:
    if not effects:
        raise ModelError(
            "The model has no predictors. One written by hand declares them by m.data."
        )
    if effects[0].about.population.asked.over is not None:
        note = f"Averaged over {_MOST_ROWS:,} representative rows. {note}".strip()
    return grid_of([effect_panel(each, each.about, prob, True)[0] for each in effects], note, ax)
