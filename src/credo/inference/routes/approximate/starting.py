"""The search for the modes that a Gaussian approximation starts from, and may leave out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.optimise import Objective
from credo.engines.starts import find_starts
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian
from credo.engines.variational.modes import find_modes, gaussian_at, is_remote, rivals_above
from credo.engines.variational.slabs import slab_widths
from credo.engines.variational.slices import read_slices
from credo.errors import ModelError, quoted
from credo.graph import Array
from credo.inference.routes.approximate.checking import WIDEST
from credo.inference.running.progress import Progress
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.planner.ruggedness import signs_of
from credo.results.weighting.importance import WeightCheck

if TYPE_CHECKING:
    from credo.engines.search import Survey

#: Starts near the priors' centre, and across their width if the density costs little `Kernel.work`.
_NEAR_STARTS, _WIDE_STARTS, _CHEAP_WORK = 4, 4, 5e4
#: The most `Kernel.work` at which a density with no sign of being rugged is searched in full.
_SEARCH_WORK = 1e6
#: The share of the mass that q may leave out.
_LEFT_OUT = 0.002
_RIVAL = "the posterior has another mode, which it leaves out"


@contextlib.contextmanager
def crew_for(settings: Settings) -> Iterator[Crew]:
    with Progress(settings.progress) as progress, one_blas_thread():
        threads = settings.threads or available_cores()
        with Crew(threads, lambda: progress.show("Approximating", 0, None)) as crew:
            yield crew


class Search:
    """The best `mode` of a plan's density. Its curvature is dense up to `dense_limit`."""

    def __init__(
        self,
        plan: Plan,
        coordinates: Coordinates,
        density: Density,
        settings: Settings,
        dense_limit: int,
    ) -> None:
        if not density.size:  # As with a simplex of length 1.
            raise ModelError(
                f"Only one value is possible for {quoted(u.name for u in plan.joint.unknowns)}, so "
                "there is nothing to approximate. Use method='auto'."
            )
        self.plan, self.coordinates, self.density, self.settings = (
            plan,
            coordinates,
            density,
            settings,
        )
        self._init, self._logs = plan.original.point(settings.init), coordinates.logarithmic
        self._survey = self._surveyed()
        self.starts = self._starts()
        self.mode, self._rivals = find_modes(density, self.starts, self._logs, dense_limit)

    def _surveyed(self) -> Survey | None:
        """The sampler's search, if the model calls for one and it would not outweigh the fit."""
        written, density = self.plan.original, self.density
        signs = signs_of(written, self.coordinates.log_density())
        if not signs.nonlinear or density.kernel.work >= _SEARCH_WORK * (
            100 if signs.rugged else 1
        ):
            return None
        from credo.inference.routes.surveying import surveyed

        return surveyed(written, self.coordinates, density, signs, self.settings, self._init)

    def _starts(self) -> Array:
        """Scattered starts, and the first one's mirror image, as modes often differ by a sign."""
        density, survey = self.density, self._survey
        # After the first four, every fourth start ranges over the priors.
        count = _NEAR_STARTS + 4 * _WIDE_STARTS * (density.kernel.work < _CHEAP_WORK)

        def scatter(objective: Objective) -> Array:
            rng = self.settings.rng("starts")
            return find_starts(self.coordinates, lambda x: objective(x)[0], count, rng, self._init)

        sketch = density.sketch()
        starts = scatter(sketch or density.objective)
        if sketch and not np.isfinite(density.objective(starts[0])[0]):  # Another row rules it out.
            starts = scatter(density.objective)
        found = [peak.x for peak in survey.peaks[:1]] if survey else []
        if survey and survey.labelling:  # To a Gaussian, another labelling is another mode.
            symmetry = survey.labelling.symmetry
            found += [
                *symmetry.permuted(found[0][None], np.arange(symmetry.components)[None, ::-1])
            ]
        return np.vstack([*found, starts[:_NEAR_STARTS], -starts[0], starts[_NEAR_STARTS + 3 :: 4]])

    def unseen_faults(self, q: Gaussian, verdict: WeightCheck) -> list[str]:
        """What is wrong with q beyond the reach of its own draws."""
        density, survey, rng = self.density, self._survey, self.settings.rng("outskirts")
        if any(is_remote(q, mode.x) for mode in self._rivals) or (
            survey and _leaves_out(q, survey)
        ):
            return [_RIVAL]
        slices = read_slices(density, q, self._logs, rng)
        if rivals_above(density.objective, q, slices.peaks):
            return [_RIVAL]
        slabs = slab_widths(density, q, verdict.log_mean, self._logs, rng)
        return [
            f"the posterior of {free.attrs['name']!r} has a long tail, which it leaves out"
            for free, widths in self.coordinates.split(np.maximum(slices.widths, slabs)).items()
            if (widths > WIDEST).any()
        ]


def _leaves_out(q: Gaussian, survey: Survey) -> bool:
    """Whether the search knows of mass that is far from q, or far wider or narrower than it."""
    shares = survey.shares()
    missed = sum(
        share
        for peak, share in shares.items()
        if len(shares) > 1 or not peak.endpoints
        if is_remote(q, peak.x)
        or abs(gaussian_at(peak).log_volume - q.log_volume) > 3 + len(peak.x) / 4
    )
    return missed > _LEFT_OUT or not survey.settled
