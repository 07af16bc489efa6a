"""Decide what to do about a run that fails its checks, within a budget of gradients."""

from __future__ import annotations

import math

import numpy as np

from credo.inference.routes.nuts.run import Run
from credo.results.chains.verdict import LEAST_DRAWS, LEAST_ESS

#: Repairs may take this many times the first attempt's gradients, or this much work if it is more.
_BUDGET_FACTOR, _BUDGET_WORK = 6, 1e11
#: An extension that is predicted to succeed may take this many times more.
_REACH_FACTOR = 14
_MOST_REPAIRS, _LONGEST_EXTENSION = 6, 8


def repair(run: Run) -> None:
    """Extend a run that mixes slowly, and change one that diverges. No chain is dropped."""
    tuning, first = run.sampler.tuning, run.chains.gradient_evaluations
    budget = first + max(_BUDGET_FACTOR * first, _BUDGET_WORK / run.sampler.step_work)
    extended = retuned = False
    for _ in range(_MOST_REPAIRS):
        verdict, steps = run.verdict, run.stretch.statistics["steps"]
        ess = verdict.diagnostics.min_ess or 0
        runs_left = (budget - run.chains.gradient_evaluations) / steps.sum()
        near = ess >= LEAST_ESS / 2
        reach = runs_left + near * _REACH_FACTOR * first / steps.sum()
        # A short run cannot hold many effective draws, however far it is thinned.
        slow = verdict.disagree or ess < min(LEAST_ESS, steps.size / 2)
        if verdict.diagnostics.divergences or verdict.stuck:
            if runs_left < 2 or tuning.target_accept > 0.995:
                return
            tuning.target_accept = 1 - (1 - tuning.target_accept) / 4
            tuning.tolerance /= 2
            run.retune(f"Smaller steps (target acceptance {tuning.target_accept:.3g})")
        elif not slow or reach < 1 or run.settings.draws < LEAST_DRAWS:
            return
        elif extended and not retuned and not near and runs_left > 2:
            retuned, tuning.target_accept = True, max(tuning.target_accept, 0.9)
            run.retune("A new metric, fitted to that run, and smaller steps")
        else:
            extended = True
            shortfall = math.ceil(1.4 * LEAST_ESS / np.fmax(ess, 1))
            run.extend(int(min(max(shortfall, 2), _LONGEST_EXTENSION, reach + 1)))
