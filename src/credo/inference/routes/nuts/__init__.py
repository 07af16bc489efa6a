"""Sample what a plan leaves with NUTS, check the draws, and mend a run that fails its checks."""

from __future__ import annotations

from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.inference.routes.nuts.repair import repair
from credo.inference.routes.nuts.run import Run
from credo.inference.running.progress import Progress
from credo.inference.settings import NUTS, Settings
from credo.planner import Plan
from credo.results.result import Result


def solve(plan: Plan, settings: Settings) -> Result:
    options = settings.method if isinstance(settings.method, NUTS) else NUTS()
    # Chains that wait for a device share its calls, so each needs a thread but not a core.
    cores = available_cores() if settings.device == "cpu" else settings.chains
    threads = min(settings.threads or cores, settings.chains)
    with Progress(settings.progress) as progress, Crew(threads) as crew:
        run = Run(plan, settings, options, crew, progress)
        with one_blas_thread():
            run.first_attempt()
            if options.repair:
                repair(run)
    return run.result()
