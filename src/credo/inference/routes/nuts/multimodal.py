"""Search where there are signs of several modes, and choose between NUTS and tempering."""

from __future__ import annotations

from dataclasses import replace

from credo.inference.routes.nuts.repair import better_form, repair
from credo.inference.routes.nuts.run import Run
from credo.results.result import Result

#: Chains that disagree this much are likelier to be in different modes than to be slow.
_FAR_APART = 1.1


def sample(run: Run, mend: bool) -> Result:
    """With `mend`, a run of NUTS that fails its checks is repaired."""
    route, tempered = run.settings.route, None
    # Uneven weights are a sign of trouble too, and what they leave has few coordinates.
    uneven = any(each.rule == "importance sampling" for each in run.plan.declined)
    if run.chains.kernel.size and (run.signs.nonlinear or uneven or route == "tempering"):
        run.search()
        tempered = None if _may_share_a_ridge(run) else _tempered(run)
        # Modes may be joined by a ridge that NUTS follows better, if each can have a chain.
        if tempered and (tempered.diagnostics.ok or route == "tempering" or run.unvisited()):
            return tempered
    run.first_attempt()
    far_apart = run.verdict.disagree and (run.verdict.diagnostics.max_rhat or 1) > _FAR_APART
    if far_apart and tempered:
        return tempered
    if far_apart and route == "auto":
        again = run.afresh(run.plan)
        again.search()
        if (tempered := _tempered(again)) and tempered.diagnostics.ok:
            return replace(tempered, notes=(*run.notes, *tempered.notes))
    if mend:
        run = better_form(run)
        repair(run)
    result = run.result()
    return replace(result, notes=(*tempered.notes, *result.notes)) if tempered else result


def _may_share_a_ridge(run: Run) -> bool:
    """Whether a mixture would fit the modes so badly that chains should try them first."""
    peaks = run.survey.peaks if run.survey and run.settings.route == "auto" else []
    return bool(peaks) and peaks[0].is_curved and not run.unvisited()


def _tempered(run: Run) -> Result | None:
    from credo.inference.routes.nuts import tempered

    route, survey = run.settings.route, run.survey
    if survey and (route == "tempering" or (route == "auto" and tempered.is_needed(survey))):
        return tempered.solve(run, survey)
    return None
