"""Sample what a plan leaves with NUTS, check the draws, and mend a run that fails its checks."""

from __future__ import annotations

from credo.engines.nuts import Tuning
from credo.engines.nuts.constants import MAX_BASIS
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.inference.routes.nuts.multimodal import sample
from credo.inference.routes.nuts.run import Run
from credo.inference.running.memory import require_room
from credo.inference.running.progress import Progress
from credo.inference.settings import NUTS, Settings
from credo.planner import Plan
from credo.planner.discontinuities import has_boundaries, has_jumps
from credo.planner.latent import find_block
from credo.planner.latent.separation import Separation, scales_of, separate
from credo.planner.reparam import in_polar_form
from credo.planner.ruggedness import has_curves, signs_of
from credo.results.result import Result

#: Metropolis moves more hyperparameters than this too slowly. It counts a matrix's entries.
_MOST_SCALES = 40


def solve(plan: Plan, settings: Settings) -> Result:
    options = settings.method if isinstance(settings.method, NUTS) else NUTS()
    tuning = Tuning(
        options.target_accept,
        options.max_depth,
        has_boundaries=has_boundaries(plan.joint) or has_boundaries(plan.original),
        has_jumps=has_jumps(plan.original),
    )
    # Chains that wait for a device share its calls, so each needs a thread but not a core.
    cores = available_cores() if settings.device == "cpu" else settings.chains
    threads = min(settings.threads or cores, settings.chains)
    with Progress(settings.progress) as progress, Crew(threads) as crew:

        def nuts() -> Result:
            require_room(plan, settings, "nuts")
            form = plan if settings.as_written or settings.init else in_polar_form(plan)
            run = Run(form, settings, tuning, crew, progress)
            run.notes += [each.description for each in form.rewrites[len(plan.rewrites) :]]
            with one_blas_thread():
                return sample(run, options.repair)

        if (model := _to_whiten(plan, settings, tuning)) is None:
            return nuts()
        from credo.inference.routes.nuts.whitened import race

        with one_blas_thread():
            return race(plan, model, settings, tuning, crew, progress, nuts)


def _to_whiten(plan: Plan, settings: Settings, tuning: Tuning) -> Separation | None:
    """The plan as a latent Gaussian model, if it is a smooth one that needs no search for modes."""
    if settings.route != "auto" or settings.as_written or settings.device != "cpu":
        return None
    if tuning.has_boundaries or tuning.has_jumps or not (block := find_block(plan, True)):
        return None
    scales = scales_of(block)
    # Without scales, NUTS's metric whitens as well, if it can be dense.
    if scales is None or (not scales and block.size <= MAX_BASIS):
        return None
    if sum(node.size for node in scales) > _MOST_SCALES:
        return None
    model = separate(block, scales)
    signs = signs_of(plan.original, block.joint.log_density())
    if signs.rugged or not model.predictors:
        return None
    if signs.nonlinear and (
        has_curves(plan.original, block.values) or not model.is_generalised_linear
    ):
        return None
    return model
