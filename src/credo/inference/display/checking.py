"""The predictive check that suits an outcome."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from credo.distributions import Categorical, OrderedLogistic
from credo.distributions.composite.scored import ScoredLogistic
from credo.errors import ModelError, quoted
from credo.graph import Array, evaluate, evaluate_batch, plain
from credo.inference.display.times import durations_of, row_times
from credo.inference.effects.picture import trials_of
from credo.inference.fitted import Fit
from credo.model import Outcome
from credo.plots import checks, times
from credo.plots.canvas import Panel
from credo.results.marginals.marginal import require_probability
from credo.results.predictive.calibration import calibration_curve
from credo.results.restore import simulate

_REPLICATES, _MOST_REPLICATED_ENTRIES = 400, 10**7
#: Weights with a larger sum are scaled down to it.
_MOST_REPEATED = 10**5


def observed_outcomes(fit: Fit, names: Sequence[object]) -> list[Outcome]:
    known = {each.name: each for each in fit.joint.outcomes if each.events_used}
    if not known or any(not isinstance(name, str) or name not in known for name in names):
        raise ModelError(f"This takes observed outcomes. The model has {quoted(known) or 'none'}.")
    return [known[str(name)] for name in names or known]


class Replicates:
    """An outcome simulated from a few hundred draws, so that many rows need little memory."""

    def __init__(self, fit: Fit, outcome: Outcome) -> None:
        self.outcome, self.observed = outcome, evaluate(outcome.node).astype(float).ravel()
        size = int(np.clip(_MOST_REPLICATED_ENTRIES // self.observed.size, 40, _REPLICATES))
        some = np.arange(size) * fit.draw_count // size
        self._values = {node: draws[some] for node, draws in fit.values.items()}
        drawn = simulate(outcome.dist, outcome.node, self._values, size, fit.settings.rng("check"))
        self.simulated = np.reshape(drawn, (size, -1)).astype(float)

    def calibration(self, prob: float) -> dict[str, Array] | None:
        """The calibration curve, if the outcome counts successes."""
        if (trials := trials_of(self.outcome)) is None or self.outcome.censored is not None:
            return None
        mean = self.outcome.dist.symbolic.mean().node
        expected = evaluate_batch([mean], self._values, len(self.simulated))[0].mean(axis=0)
        expected = np.broadcast_to(expected, plain(self.outcome.shape)).ravel()
        predicted = np.round(expected / np.maximum(trials, 1), 12)  # So that equal ones tie.
        return calibration_curve(predicted, trials, self.observed, self.simulated, prob)


def calibration_table(fit: Fit, name: str | None, prob: float) -> dict[str, Array]:
    require_probability(prob)
    outcome = observed_outcomes(fit, [] if name is None else [name])[-1]
    if (curve := Replicates(fit, outcome.repeated(_MOST_REPEATED)).calibration(prob)) is None:
        raise ModelError(f"A calibration curve takes successes, which {outcome.name!r} is not.")
    return curve


def predictive_check(fit: Fit, outcome: Outcome, prob: float) -> Panel:
    in_time = row_times(fit, outcome) if outcome.censored is None else None
    rows = Replicates(fit, outcome if in_time else outcome.repeated(_MOST_REPEATED))
    outcome, observed, replicates = rows.outcome, rows.observed, rows.simulated

    def panel(draw: Callable[..., None], seen: object = observed, **more: object) -> Panel:
        own = {"name": outcome.name, "observed": seen, "replicates": replicates, "prob": prob}
        return Panel(functools.partial(draw, **own, **more))

    if in_time:
        return panel(times.draw_series, time=in_time[0], times=in_time[1])
    if outcome.is_censored:
        return panel(times.draw_kaplan_meier, durations_of(outcome))
    if (curve := rows.calibration(prob)) and len(curve["predicted"]) > 1:
        draw = functools.partial(checks.draw_calibration, name=outcome.name)
        return Panel(functools.partial(draw, curve=curve, prob=prob))
    if type(outcome.dist) in (Categorical, OrderedLogistic):
        count = int(max(observed.max(), replicates.max())) + 1
        levels = fit.joint.coords.get(f"{outcome.name}_dim", range(count))
        return panel(checks.draw_levels, levels=list(map(str, levels)))
    is_count = outcome.dist.symbolic.support.discrete and not outcome.dist.event_shape
    is_count &= curve is None and not isinstance(outcome.dist, OrderedLogistic | ScoredLogistic)
    is_count &= min(observed.min(), replicates.min()) >= 0
    return panel(checks.draw_rootogram if is_count else checks.draw_replicates)
