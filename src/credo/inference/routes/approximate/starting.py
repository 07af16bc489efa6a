"""The threads and the starting points of a Gaussian approximation."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.starts import find_starts
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.errors import ModelError, quoted
from credo.graph import Array
from credo.inference.running.progress import Progress
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.planner.ruggedness import signs_of

if TYPE_CHECKING:
    from credo.engines.optimise import Objective
    from credo.engines.search import Survey
    from credo.engines.variational.density import Density

#: Starts near the priors' centre, and across their width if the density costs little `Kernel.work`.
_NEAR_STARTS, _WIDE_STARTS, _CHEAP_WORK = 4, 4, 5e4
#: The most `Kernel.work` at which a density with no sign of being rugged is searched in full.
_SEARCH_WORK = 1e6


@contextlib.contextmanager
def crew_for(settings: Settings) -> Iterator[Crew]:
    with Progress(settings.progress) as progress, one_blas_thread():
        threads = settings.threads or available_cores()
        with Crew(threads, lambda: progress.show("Approximating", 0, None)) as crew:
            yield crew


def survey_for(
    plan: Plan, coordinates: Coordinates, density: Density, settings: Settings
) -> Survey | None:
    """The sampler's search, if the model calls for one and it would not outweigh the fit."""
    from credo.inference.routes.surveying import surveyed

    signs = signs_of(plan.original, coordinates.log_density())
    affordable = density.kernel.work < _SEARCH_WORK * (100 if signs.rugged else 1)
    if not (signs.nonlinear and affordable and density.size):
        return None
    init = plan.original.point(settings.init)
    return surveyed(plan.original, coordinates, density, signs, settings, init)


def starts_for(
    plan: Plan,
    coordinates: Coordinates,
    density: Density,
    settings: Settings,
    survey: Survey | None,
) -> Array:
    """Scattered starts, and the first one's mirror image, since modes often differ by a sign."""
    if not density.size:  # As with a simplex of length 1.
        raise ModelError(
            f"Only one value is possible for {quoted(u.name for u in plan.joint.unknowns)}, so "
            "there is nothing to approximate. Use method='auto'."
        )
    init = plan.original.point(settings.init)

    # After the first four, every fourth start ranges over the priors.
    count = _NEAR_STARTS + 4 * _WIDE_STARTS * (density.kernel.work < _CHEAP_WORK)

    def scatter(objective: Objective) -> Array:
        rng = settings.rng("starts")
        return find_starts(coordinates, lambda x: objective(x)[0], count, rng, init)

    sketch = density.sketch()
    starts = scatter(sketch or density.objective)
    if sketch and not np.isfinite(density.objective(starts[0])[0]):  # Another row rules it out.
        starts = scatter(density.objective)
    found = [peak.x for peak in survey.peaks[:1]] if survey else []
    if survey and survey.labelling:  # To a Gaussian, another labelling is another mode.
        symmetry = survey.labelling.symmetry
        found += [*symmetry.permuted(found[0][None], np.arange(symmetry.components)[None, ::-1])]
    return np.vstack([*found, starts[:_NEAR_STARTS], -starts[0], starts[_NEAR_STARTS + 3 :: 4]])
