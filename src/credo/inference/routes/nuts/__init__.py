"""Sample what a plan leaves with NUTS, check the draws, and mend a run that fails its checks."""

from __future__ import annotations

from credo.engines.nuts import Tuning
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.inference.routes.nuts.multimodal import sample
from credo.inference.routes.nuts.run import Run
from credo.inference.running.progress import Progress
from credo.inference.settings import NUTS, Settings
from credo.planner import Plan
from credo.planner.discontinuities import has_boundaries, has_jumps
from credo.results.result import Result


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
        run = Run(plan, settings, tuning, crew, progress)
        with one_blas_thread():
            return sample(run, options.repair)
