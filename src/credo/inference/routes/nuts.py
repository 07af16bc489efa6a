"""Sample what a plan leaves with NUTS, and check the draws."""

from __future__ import annotations

import numpy as np

from credo.compiler import compile_density
from credo.engines.nuts import Sampler
from credo.engines.starts import find_starts, kernel_score
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.inference.settings import NUTS, Settings
from credo.planner import Coordinates, Plan
from credo.results.convergence import convergence
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain, pooled, restore
from credo.results.result import Result


def solve(plan: Plan, settings: Settings) -> Result:
    options = settings.method if isinstance(settings.method, NUTS) else NUTS()
    coordinates = Coordinates(plan.joint)
    kernel = compile_density(coordinates.free, coordinates.log_density())
    init = plan.original.point(settings.init)
    starts = find_starts(
        coordinates, kernel_score(kernel), settings.chains, settings.rng("starts"), init
    )
    with (
        Crew(min(settings.threads or available_cores(), settings.chains)) as crew,
        one_blas_thread(),
    ):
        rngs = settings.rng("chains").spawn(settings.chains)
        sampler = Sampler(kernel, starts, rngs, crew, options.target_accept, options.max_depth)
        sampler.warm_up()
        stretch = sampler.draw(settings.draws)
        points = pooled(stretch.points)
        values = restore(plan, coordinates.constrain(points), len(points), settings.rng("restore"))
        draws = {u.name: by_chain(values[u.node], settings.chains) for u in plan.original.unknowns}
        checks = [convergence(each, crew) for each in draws.values()]
    diagnostics = Diagnostics(
        divergences=int(stretch.statistics["diverged"].sum()),
        max_rhat=max(np.nanmax(c.rhat, initial=0) for c in checks),
        min_ess=min(np.nanmin(np.minimum(c.ess_bulk, c.ess_tail), initial=np.inf) for c in checks),
        gradient_evaluations=sampler.gradient_evaluations,
    )
    return Result("nuts", (), diagnostics, draws, independent=False, statistics=stretch.statistics)
