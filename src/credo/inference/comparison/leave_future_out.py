"""Predict each time of a series from the times before it (Bürkner, Gabry and Vehtari, 2020).

A fit to the past is reweighted by each further time, and made again once the weights fail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from credo.columns import Column
from credo.columns.labels import is_time
from credo.distributions.series.base import Series
from credo.errors import DataError, ModelError
from credo.graph import Array, constant, evaluate, row_sources, substitute, total, walk
from credo.graph.ops.indexing import TAKE
from credo.inference.comparison.folds import Events, Fold, scored_outcomes
from credo.inference.comparison.scoring import WEIGHTS, Refitter, Scores, draws_of
from credo.inference.effects.tables import By, reader_of
from credo.inference.fitted import Fit
from credo.inference.running.progress import Progress
from credo.inference.settings import require_count
from credo.model import Joint, Outcome
from credo.model.joint import graphs_of
from credo.model.rows import Rows, processes, replace_rows
from credo.model.rows.prediction import is_frozen
from credo.results.comparison.held_out import FEW_DRAWS, averaged, log_average
from credo.results.comparison.pointwise import Draws
from credo.results.comparison.validation import CrossValidation
from credo.results.weighting.pareto import pareto_smooth

_SCHEME = "the future"
#: Unless asked for more, the later half of the times is scored, or so many.
_MOST_TIMES = 100
#: One set of weights serves many times, so they must have a variance and keep many draws.
_MOST_K, _FEWEST_DRAWS = 0.5, 300


def leave_future_out(fit: Fit, start: int | None, time: By) -> CrossValidation:
    outcomes = scored_outcomes(fit)
    if not any(isinstance(each.dist, Series) for each in outcomes):
        return _by_rows(Events(fit), start, time)
    if len(outcomes) > 1 or outcomes[0].batch_shape or time is not None:
        raise ModelError("An outcome that is a series must be the only one, and needs no time=.")
    return _one_series(fit, outcomes[0], start)


def _first_scored(start: int | None, times: int) -> int:
    start = max(times // 2, times - _MOST_TIMES, 1) if start is None else start
    require_count("start", start)
    if start >= times:
        raise DataError(f"There are {times} times, so none is left to predict after {start}.")
    return start


def _weights(ratios: Array) -> tuple[Array, float] | None:
    log_weights, k = pareto_smooth(ratios)
    good = k <= _MOST_K and 1 / np.exp(2 * log_weights).sum() >= _FEWEST_DRAWS
    return (log_weights, max(float(k), 0.0)) if good else None


def _by_rows(events: Events, start: int | None, time: By) -> CrossValidation:
    times = events.spread(_ranks(events, time))
    steps, scores = events.whole_folds(times), Scores(events)
    ranks = times[[step.at[0] for step in steps]]  # A time with no outcome counts too.
    first = int(np.searchsorted(ranks, _first_scored(start, int(ranks[-1]) + 1)))
    draws, ratios = None, np.zeros(0)
    with Progress(events.fit.settings.progress) as progress:
        for at, step in enumerate(steps[first:], first):
            progress.show("Forecasting", at - first, len(steps) - first)
            parts = list(events.by_outcome(step.at))
            if draws and (found := _weights(ratios)):
                terms, count = np.hstack([averaged(o, x, draws, found[0]) for o, _, x in parts])
            if draws and found and count.min() >= _FEWEST_DRAWS:
                scores.add(step, terms, found[1])
                scores.methods[WEIGHTS] = None
            else:
                later = np.concatenate([each.at for each in steps[at:]])
                again = scores.refit(events.without(Fold(later, events.counts[later])))
                scores.add_unseen(step, again)
                # In closed form, each time gets a fit of its own.
                exact = again.method == "exact" or events.has_moving_support
                draws = None if exact else draws_of(again)
                ratios = np.zeros(again.draw_count)
            if draws:
                ratios = ratios + sum(draws.total(o, x, step.copies[own]) for o, own, x in parts)
    return replace(scores.result(_SCHEME), folds=events.shaped(times))


def _ranks(events: Events, time: By) -> Array:
    """For each row, the rank of its time."""
    if time is not None:
        return _ranks_of(reader_of(events.fit).single(time, "time=", events.rows("time=")))
    shapes = {each.batch_shape for each in events.outcomes}
    if len(shapes) > 1 or len(shape := shapes.pop()) != 1:
        raise DataError("Without time=, every outcome must have one value for each time.")
    ranks = next(_series_times(events), np.arange(shape[0]))
    if (np.diff(ranks) < 0).any():
        raise DataError(
            "The rows are not in the order of the times of the model's series.\n  Say which come "
            "first with time=: a column's name, or a time for each row."
        )
    return ranks


def _series_times(events: Events) -> Iterator[Array]:
    """The ranks of the times at which the rows look up a latent series."""
    fit, rows = events.fit, events.rows("time=")
    if fit.recipe is not None:
        if name := fit.recipe.roles.time:
            yield _ranks(events, name)
        return
    for node in walk(graphs_of(events.outcomes)):
        if node.op is TAKE and not node.args[1].varies and node.args[1].shape == (rows,):
            for source, axis in row_sources(node.args[0], node.attrs["axis"] % node.args[0].ndim):
                if (own := fit.joint.unknown_of.get(source)) and processes.is_time(own, axis):
                    yield np.unique(evaluate(node.args[1]), return_inverse=True)[1]


def _ranks_of(column: Column) -> Array:
    labels = column.labels
    if column.numbers is not None or all(type(x) in (int, float) for x in labels.levels):
        numbers = labels.values.astype(float) if column.numbers is None else column.numbers
        return np.unique(numbers, return_inverse=True)[1]
    if not (labels.ordered or all(map(is_time, labels.levels))):
        raise DataError(
            f"time= takes numbers, dates or ordered labels, and {column.name!r} is not."
        )
    return labels.codes


def _one_series(fit: Fit, outcome: Outcome, start: int | None) -> CrossValidation:
    """The density of a value given its past is that of the series up to it, over that before it."""
    length, until = int(outcome.shape[0]), _shortened(fit.joint, outcome)
    first, refitter = _first_scored(start, length), Refitter(fit)
    pointwise, k = np.full((2, length), np.nan)
    draws, fitted, before = None, np.zeros(0), np.zeros(0)

    def log_likelihood(steps: int, draws: Draws) -> Array:
        return draws.of([total(until(steps).likelihood_terms())])[0]

    values = np.reshape(evaluate(outcome.node), (length, -1))
    seen = ~np.isnan(1.0 * values).all(axis=1) & (np.arange(length) >= first)
    with Progress(fit.settings.progress) as progress:
        for at in np.flatnonzero(seen).tolist():
            progress.show("Forecasting", at - first, length - first)
            if not (draws and (found := _weights(before - fitted))):
                again = refitter.refit(until(at))
                draws = draws_of(again).thinned(FEW_DRAWS)
                fitted = before = log_likelihood(at, draws)
                found = np.full(draws.size, -np.log(draws.size)), 0.0
            after = log_likelihood(at + 1, draws)
            pointwise[at] = log_average((after - before)[:, None], found[0])[0, 0]
            k[at], before = found[1], after
    refitter.methods[WEIGHTS] = None
    return CrossValidation(
        pointwise,
        k,
        1.0 * seen,
        refitter.method(),
        replace(fit.joint, outcomes=(outcome,)),
        _SCHEME,
        folds=np.arange(length),
        refits=refitter.refits,
        problems=refitter.all_problems(),
    )


def _shortened(joint: Joint, outcome: Outcome) -> Callable[[int], Joint]:
    """The model on its first times. A mean of its data keeps its value, as in a forecast."""
    frozen = [node for node in walk(graphs_of(joint.in_density)) if is_frozen(node)]
    fixed = {node: constant(evaluate(node)) for node in frozen}
    joint = replace(joint, derived=()).map_graph(lambda nodes: substitute(nodes, fixed))
    by_time = [each for each in (*joint.inputs, outcome) if each.shape[:1] == outcome.shape[:1]]

    def until(steps: int) -> Joint:
        values = {each.node: evaluate(each.node)[:steps] for each in by_time}
        shorter = replace_rows(Rows(joint, values, joint.coords))
        if any(a.node is not b.node for a, b in zip(shorter.unknowns, joint.unknowns, strict=True)):
            raise ModelError(f"The series {outcome.name!r} has unknowns for each of its times.")
        return shorter

    return until
