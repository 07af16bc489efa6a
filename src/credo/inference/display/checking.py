"""The predictive check that suits an outcome."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from credo.distributions import Categorical, OrderedLogistic
from credo.graph import Array, evaluate, evaluate_batch, plain
from credo.inference.display.times import durations_of, is_series, times_of
from credo.inference.effects.picture import trials_of
from credo.inference.fitted import Fit
from credo.model import Outcome
from credo.plots import checks, times
from credo.plots.canvas import Panel
from credo.results.restore import simulate

_REPLICATES, _MOST_REPLICATED_ENTRIES = 400, 10**7
#: Weights with a larger sum are scaled down to it.
_MOST_REPEATED = 10**5


def predictive_check(fit: Fit, outcome: Outcome, prob: float) -> Panel:
    """Replicates from a few hundred draws, so that many rows need little memory."""
    in_time = is_series(fit.joint, outcome) and outcome.censored is None
    outcome = outcome if in_time else outcome.repeated(_MOST_REPEATED)
    observed = evaluate(outcome.node).astype(float).ravel()
    size = int(np.clip(_MOST_REPLICATED_ENTRIES // observed.size, 40, _REPLICATES))
    some = np.linspace(0, fit.draw_count - 1, size).astype(int)
    values = {node: draws[some] for node, draws in fit.values.items()}
    drawn = simulate(outcome.dist, outcome.node, values, size, fit.settings.rng("check"))
    replicates = np.reshape(drawn, (size, -1)).astype(float)

    def panel(draw: Callable[..., None], seen: object = observed, **more: object) -> Panel:
        own = {"name": outcome.name, "observed": seen, "replicates": replicates, "prob": prob}
        return Panel(functools.partial(draw, **own, **more))

    if in_time:
        time, at = times_of(fit.joint, outcome)
        return panel(times.draw_series, time=time, times=at)
    if outcome.censored is not None and evaluate(outcome.censored).any():
        return panel(times.draw_kaplan_meier, durations_of(outcome))
    if (trials := trials_of(outcome)) is not None:
        argument = outcome.dist.symbolic.mean().node
        expected = evaluate_batch([argument], values, size)[0].mean(axis=0)
        predicted = np.broadcast_to(expected, plain(outcome.shape)).ravel() / np.maximum(trials, 1)
        if np.ptp(predicted) > 1e-9:
            return panel(checks.draw_calibration, predicted=predicted, trials=trials)
    if (levels := _levels(fit, outcome, observed, replicates)) is not None:
        return panel(checks.draw_levels, levels=levels)
    support = outcome.dist.symbolic.support
    is_count = support.discrete and min(observed.min(), replicates.min()) >= 0
    is_count &= trials is None and not outcome.dist.event_shape
    return panel(checks.draw_rootogram if is_count else checks.draw_replicates)


def _levels(fit: Fit, outcome: Outcome, observed: Array, replicates: Array) -> list[str] | None:
    """The names of an outcome's levels, if its values are their positions."""
    if type(outcome.dist) not in (Categorical, OrderedLogistic):
        return None
    count = int(max(observed.max(), replicates.max())) + 1
    return list(map(str, fit.joint.coords.get(f"{outcome.name}_dim", range(count))))
