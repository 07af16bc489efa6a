"""`post.log_predictive`: how well a fit predicts outcomes that it has not seen."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from credo.errors import DataError, InferenceWarning, quoted
from credo.graph import Array, constant, data, plain
from credo.inference.comparison.scoring import exact_laws
from credo.inference.fitted import Fit
from credo.inference.predict import simulator_of
from credo.inference.settings import Data
from credo.model import Joint, Outcome, Unknown, checks
from credo.model.imputation import read_by, responses
from credo.model.joint import graphs_of
from credo.model.rows import Predictive, Rows, predictive, read_rows
from credo.model.rows.refitting import with_flags
from credo.results.comparison.held_out import FEWEST_TERMS, from_draws, in_closed_form
from credo.results.comparison.pointwise import Draws


def log_predictive(
    fit: Fit, table: Data, censored: Mapping[str, ArrayLike], of: str | None, steps: int | None
) -> Array:
    checks.check_row_orders(censored, table)
    if fit.recipe is not None:
        table = fit.recipe.scored(table)
    unweighted = tuple(replace(each, weight=None) for each in fit.joint.outcomes)
    rows = read_rows(replace(fit.joint, outcomes=unweighted, derived=()), table, "predict")
    rows = with_flags(rows, censored)
    declared = _chosen(rows, of)
    facts = {x for each in fit.joint.outcomes for x in each.row_facts.values()}
    facts -= read_by(fit.joint.outcomes)
    inputs = {leaf: x for leaf, x in rows.values.items() if leaf not in facts}
    target = predictive(replace(rows, values=inputs), steps=steps)
    if declared.name in target.left_out:
        raise target.left_out[declared.name]
    outcome = _observed(declared, target, rows)
    fresh = [each for each in target.joint.unknowns if each.name != outcome.name]
    events, found = outcome.used_events, np.full(math.prod(outcome.batch_shape), np.nan)
    if len(events):
        found[events] = _scores(fit, outcome, events, fresh, target)
    return found.reshape(plain(outcome.batch_shape))


def _chosen(rows: Rows, of: str | None) -> Outcome:
    given = responses([each for each in rows.joint.outcomes if each.node in rows.values], of)
    if len(given) > 1:
        raise DataError(f"Say which outcome to score with of=: {quoted(o.name for o in given)}.")
    if not given:
        wanted = [of] if of else [each.name for each in rows.joint.outcomes]
        raise DataError(
            f"The new data must hold the outcome that is to be scored: {quoted(wanted)}."
        )
    return given[0]


def _observed(declared: Outcome, target: Predictive, rows: Rows) -> Outcome:
    """The outcome with its new values, and the distribution that predicts them."""
    name, drawn = declared.name, target.joint.unknown_named(declared.name)
    values = rows.values[declared.node]
    if values.size != drawn.node.size:
        raise DataError(f"{name!r} has {values.size} new values, but needs {drawn.node.size}.")
    values = values.reshape(plain(drawn.shape))
    facts = {key: constant(rows.values[leaf]) for key, leaf in declared.row_facts.items()}
    outcome = Outcome(
        name,
        data(name, values, drawn.shape),
        drawn.dims,
        drawn.prior,
        checks.present_events(name, values, drawn.prior),
        censored=facts.get("censored"),
        upper=facts.get("upper"),
    )
    checks.check_declaration(outcome, {})
    return outcome


def _scores(
    fit: Fit, outcome: Outcome, events: Array, fresh: list[Unknown], target: Predictive
) -> Array:
    if (terms := in_closed_form(outcome, events, exact_laws(fit), fresh)) is not None:
        return terms
    given = simulator_of(fit, target).given(graphs_of([outcome, *fresh]))
    draws = Draws({**fit.all_draws("Prediction"), **given}, fit.draw_count)
    unseen = replace(outcome, present=np.zeros(plain(outcome.batch_shape), bool))
    joint, deduction = Joint(tuple(fresh), (unseen,)), None if fresh else fit.deduction
    terms, count = from_draws(joint, outcome, events, draws, deduction)
    if len(rough := events[count < FEWEST_TERMS]):
        message = (
            f"{len(rough)} of the rows (the first is row {rough[0]}) are so far from their "
            "predictions, or have so little noise, that few draws come near them. Their scores "
            "are probably too low."
        )
        warnings.warn(message, InferenceWarning, stacklevel=4)
    return terms
