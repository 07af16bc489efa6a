"""Decide what to do about a run that fails its checks, within a budget of gradients."""

from __future__ import annotations

import math

from credo.engines.nuts import Tuning
from credo.errors import ModelError
from credo.inference.routes.nuts.attempts import Attempts
from credo.inference.routes.nuts.run import Run
from credo.planner.reparam import as_innovations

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
    if not (run.is_failing or run.is_slow) or not run.settings.rewrite:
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
    extended = retuned = rewarmed = warped = False
    # So few draws fail the checks by chance, however far apart they lie.
    short = run.settings.chains * run.settings.draws <= run.least_ess
    for _ in range(_MOST_REPAIRS):
        ess, steps = run.ess, run.segment.statistics["steps"]
        runs_left = (budget - run.chains.gradient_evaluations) / steps.sum()
        near = ess >= run.least_ess / 2
        reach = runs_left + near * _REACH_FACTOR * first / steps.sum()
        if run.verdict.late and not rewarmed:
            rewarmed = True
            run.retune("A chain reached the others late, so that run became warm-up", share=0.25)
        elif run.is_failing:
            if runs_left < 2 or not (what := smaller_steps(tuning)):
                return
            run.retune(what)
        elif not run.is_slow or reach < 1 or (short and extended):
            return
        elif not (warped or short) and run.rewarp((extension(run) - 1) * steps.sum()):
            warped = True
        elif extended and not retuned and not near and runs_left > 2:
            retuned, tuning.target_accept = True, max(tuning.target_accept, 0.9)
            run.retune("A new metric, fitted to that run, and smaller steps")
        else:
            extended, rhat = True, _rhat(run)
            run.extend(int(min(extension(run), reach + 1)))
            if _rhat(run) > max(_HIGH_RHAT, 1 + _STALLED * (rhat - 1)):
                return


def extension(run: Attempts) -> int:
    """How many times as long a slow run should be."""
    shortfall = math.ceil(_OVERSHOOT * run.least_ess / max(run.ess, 1))
    return min(max(shortfall, 2), _LONGEST_EXTENSION)


def smaller_steps(tuning: Tuning) -> str | None:
    """Ask for smaller steps, and describe that, unless they are as small as is of use."""
    if tuning.target_accept > _HIGHEST_ACCEPT:
        return None
    tuning.target_accept = 1 - (1 - tuning.target_accept) / 4
    tuning.tolerance /= 2
    return f"Smaller steps (target acceptance {tuning.target_accept:.3g})"


def _rhat(run: Run) -> float:
    return run.verdict.diagnostics.max_rhat or 1.0


def _merit(run: Run) -> tuple[bool, float]:
    return not run.is_failing, run.ess / run.segment.statistics["steps"].sum()
