"""Decide what to do about a run that fails its checks, within a budget of gradients."""

from __future__ import annotations

import math

import numpy as np

from credo.errors import ModelError
from credo.inference.routes.nuts.run import Run
from credo.planner.reparam import as_innovations
from credo.results.chains.verdict import LEAST_DRAWS, LEAST_ESS

#: Repairs may take this many times the first attempt's gradients, or this much work if it is more.
_BUDGET_FACTOR, _BUDGET_WORK = 6, 1e11
#: An extension that is predicted to succeed may take this many times more.
_REACH_FACTOR = 14
#: An estimate from few effective draws is rough, so an extension is capped and then judged again.
_MOST_REPAIRS, _LONGEST_EXTENSION = 6, 8
#: An extension aims this far above the effective draws needed, so that one is usually enough.
_OVERSHOOT = 1.4
#: Beyond this, smaller steps only cost time: divergences that remain are the model's.
_HIGHEST_ACCEPT = 0.995
#: Above this R-hat, an extension that leaves this share of its excess over 1 plainly did not help.
_HIGH_RHAT, _STALLED = 1.1, 0.8


def better_form(run: Run) -> Run:
    """Try a run that mixes badly in the plan's other form, if it has one, and keep the better."""
    if not (_is_failing(run) or _is_slow(run)) or not run.settings.rewrite:
        return run
    if (plan := as_innovations(run.plan)) is None:
        return run
    rival = run.afresh(plan)
    try:
        if run.survey:
            rival.search()
        rival.first_attempt(f"With {plan.rewrites[-1].description}, NUTS")
    except ModelError:  # It has no start.
        return run
    worse, better = sorted([rival, run], key=_merit)
    better.given_up.append(worse)
    better.notes = [*run.notes, *rival.notes] + ["The first form was kept."] * (better is run)
    return better


def repair(run: Run) -> None:
    """Extend a run that mixes slowly, and change one that diverges. No chain is dropped."""
    tuning, first = run.sampler.tuning, run.chains.gradient_evaluations
    budget = first + max(_BUDGET_FACTOR * first, _BUDGET_WORK / run.sampler.step_work)
    extended = retuned = rewarmed = False
    # So few draws fail the checks by chance, however far apart they lie.
    short = run.settings.chains * run.settings.draws <= LEAST_ESS
    for _ in range(_MOST_REPAIRS):
        ess, steps = _ess(run), run.segment.statistics["steps"]
        runs_left = (budget - run.chains.gradient_evaluations) / steps.sum()
        near = ess >= LEAST_ESS / 2
        reach = runs_left + near * _REACH_FACTOR * first / steps.sum()
        if run.verdict.late and not rewarmed:
            rewarmed = True
            run.retune("A chain reached the others late, so that run became warm-up", share=0.25)
        elif _is_failing(run):
            if runs_left < 2 or tuning.target_accept > _HIGHEST_ACCEPT:
                return
            tuning.target_accept = 1 - (1 - tuning.target_accept) / 4
            tuning.tolerance /= 2
            run.retune(f"Smaller steps (target acceptance {tuning.target_accept:.3g})")
        elif not _is_slow(run) or reach < 1 or (short and extended):
            return
        elif extended and not retuned and not near and runs_left > 2:
            retuned, tuning.target_accept = True, max(tuning.target_accept, 0.9)
            run.retune("A new metric, fitted to that run, and smaller steps")
        else:
            extended, rhat = True, _rhat(run)
            shortfall = math.ceil(_OVERSHOOT * LEAST_ESS / max(ess, 1))
            run.extend(int(min(max(shortfall, 2), _LONGEST_EXTENSION, reach + 1)))
            if _rhat(run) > max(_HIGH_RHAT, 1 + _STALLED * (rhat - 1)):
                return


def _ess(run: Run) -> float:
    return float(np.fmax(run.verdict.diagnostics.min_ess or 0, 0))


def _rhat(run: Run) -> float:
    return run.verdict.diagnostics.max_rhat or 1.0


def _is_failing(run: Run) -> bool:
    return bool(run.verdict.diagnostics.divergences or run.verdict.stuck)


def _is_slow(run: Run) -> bool:
    # A short run cannot hold many effective draws, however far it is thinned.
    draws, chains = run.settings.draws, run.settings.chains
    too_few = _ess(run) < min(LEAST_ESS, chains * draws / 2)
    return draws >= LEAST_DRAWS and (run.verdict.disagree or too_few)


def _merit(run: Run) -> tuple[bool, float]:
    return not _is_failing(run), _ess(run) / run.segment.statistics["steps"].sum()
