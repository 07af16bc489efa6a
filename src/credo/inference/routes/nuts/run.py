"""The chains of one fit by NUTS."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from credo.engines.centring import Centring
from credo.engines.nuts import Chains, Sampler, Segment, Tuning, start_chains
from credo.engines.nuts.constants import MOST_WARPED
from credo.engines.optimise import kernel_objective
from credo.engines.resources import current_resources
from credo.engines.starts import find_starts
from credo.engines.threads import Crew
from credo.graph import Array
from credo.graph.shipping import Shipped
from credo.inference.routes.nuts.attempts import Attempts
from credo.inference.routes.nuts.store import KeptStore, Store
from credo.inference.running.progress import Progress
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.planner.reparam import scaled_effects
from credo.planner.reparam.exchangeable import exchangeable, with_centred_predictors
from credo.planner.ruggedness import signs_of
from credo.results.result import Result

if TYPE_CHECKING:
    from credo.engines.search import Survey

#: In units of `Kernel.work`: planning and setting up, and redrawing and checking one number.
_SETUP_WORK, _ENTRY_WORK = 8e8, 2000
_MOST_THINNING = 5
_RETUNING_DRAWS = 400
#: The work of fitting a warp and compiling again: fixed, and for each pair of coordinates.
_WARP_WORK, _WARP_PAIR_WORK = 8e9, 3e6
#: It may not help, so it is tried only where the draws to come cost this many times more.
_DEAR = 10
_WARPED = "Skewed coordinates were warped towards a normal shape"


class Run(Attempts):
    chains: Chains

    def __init__(
        self, plan: Plan, settings: Settings, tuning: Tuning, crew: Crew, progress: Progress
    ) -> None:
        given = len(plan.rewrites)
        plan = plan if settings.as_written or settings.init else with_centred_predictors(plan)
        super().__init__(plan, settings, crew, progress)
        self.notes += [each.description for each in plan.rewrites[given:]]
        with self.clock("compile"):
            coordinates = Coordinates(plan.joint)
            is_local = settings.device == "cpu" and current_resources().executor is None
            wide = exchangeable(coordinates) if settings.rewrite and is_local else None
            effects = scaled_effects(plan) if settings.rewrite else []
            self.centring = Centring(coordinates, effects, wide.leaves if wide else ())
            rngs = settings.rng("chains").spawn(settings.chains)
            self.chains = Chains(self.centring.compile(), rngs, crew)
            self.sampler = Sampler(self.chains, tuning)
            if wide:
                from credo.engines.nuts.swaps import Swaps

                self.chains.interleave(swaps := Swaps(wide, coordinates, self.centring.plain))
                self.notes.append(swaps.describe())
        self._ship()
        # Gradients say nothing of jumps and walls, and swaps work in the coordinates as they are.
        is_smooth = not (tuning.has_jumps or tuning.has_boundaries)
        self._may_warp = settings.rewrite and is_smooth and not wide
        self._may_warp &= 0 < coordinates.size <= MOST_WARPED
        self.store = (KeptStore if settings.keep else Store)(plan, settings, self.centring, crew)
        self.signs = signs_of(plan.original, self.centring.log_density)
        self.survey: Survey | None = None

    def afresh(self, plan: Plan) -> Run:
        """Another run of the same fit."""
        return Run(plan, self.settings, self.sampler.tuning, self.crew, self.progress)

    def search(self) -> None:
        """Survey the modes. This must come before warm-up, which changes the coordinates."""
        from credo.engines.variational.density import Density
        from credo.inference.routes.surveying import search_note, surveyed

        self._show("Searching for modes")
        written, coordinates = self.plan.original, self.centring.coordinates
        with self.clock("search"):
            density = Density(coordinates.free, self.centring.log_density, self.crew)
            init = written.point(self.settings.init)
            self.survey = surveyed(written, coordinates, density, self.signs, self.settings, init)
        self.chains.gradient_evaluations += density.gradient_evaluations
        self.store.labelling = self.survey.labelling
        self.notes.append(search_note(self.survey))

    def unvisited(self) -> tuple[str, ...]:
        """Problems, if the search knows of mass that the chains' checks would not see."""
        if self.survey is None:
            return ()
        from credo.inference.routes.surveying import beyond_the_chains

        return beyond_the_chains(self.survey, self.settings.chains)

    def first_attempt(self, name: str = "NUTS") -> None:
        self._show("Warming up")
        with self.clock("warm-up"):
            if self.chains.kernel.size:  # What is left may be fixed, like a simplex of length 1.
                self._start()
                self.sampler.warm_up(self.centring.retune, self.centring.in_doubt)
        self.notes += self.centring.describe()
        work = self.settings.draws * self.settings.chains * self.sampler.transition_work
        if self._repays_a_warp(work) and self._warp(*self.sampler.fitted_to):
            self.notes.append(f"{_WARPED}.")
        self.thin = max(self._best_thinning(), self.settings.thin)
        size, metric = self.chains.kernel.size, self.sampler.metric.describe()
        what = f"{name} on {size} coordinates, {metric} metric{self._thinning}"
        self._check(self._draw(self.settings.draws), what)

    def retune(self, what: str, share: float = 1.0) -> None:
        """Adapt again to the last `share` of the draws, and sample afresh."""
        self._show("Retuning")
        with self.clock("warm-up"):
            self.sampler.refit(self._recent(share), retune=self.centring.retune)
            self.sampler.adapt_steps()
        self._check(self._draw(self.settings.draws), what)

    def rewarp(self, gradients_saved: float) -> bool:
        """Sample afresh in warped coordinates, if the draws show that some are clearly better."""
        if not self._repays_a_warp(gradients_saved * self.sampler.step_work):
            return False
        with self.clock("warm-up"):
            gradients = self.chains.gradients_at(points := self._recent(1.0))
        if warped := self._warp(points, gradients):
            self._check(self._draw(self.settings.draws), _WARPED + self._thinning)
        return warped

    def result(self) -> Result:
        result, labelling = super().result(), self.store.labelling
        diagnostics = replace(
            result.diagnostics,
            problems=result.diagnostics.problems + self.unvisited(),
            cautions=(labelling.description,) if labelling else (),
        )
        return replace(result, diagnostics=diagnostics)

    def _repays_a_warp(self, work: float) -> bool:
        cost = _WARP_WORK + _WARP_PAIR_WORK * self.chains.kernel.size**2
        return self._may_warp and work > _DEAR * cost

    def _warp(self, points: Array, gradients: Array) -> bool:
        with self.clock("warm-up"):
            if (moved := self.centring.bend(points, gradients)) is None:
                return False
        with self.clock("compile"):
            self.chains.change_kernel(self.centring.compile())
        self._ship()
        with self.clock("warm-up"):
            self.sampler.adapt_anew(moved)
        return True

    def _recent(self, share: float) -> Array:
        if self.settings.keep:  # The points are gone.
            return self.sampler.draw(min(self.settings.draws, 100)).points
        length = int(share * self.settings.draws)
        return self.segment.last(length).thinned(-(-length // _RETUNING_DRAWS)).points

    def _ship(self) -> None:
        if (executor := current_resources().executor) is not None:
            free, value = self.centring.coordinates.free, self.centring.log_density
            self.chains.remote = executor, Shipped((free, value), [value])

    def _start(self) -> None:
        init, rng = self.plan.original.point(self.settings.init), self.settings.rng("starts")
        coordinates, objective = self.centring.coordinates, kernel_objective(self.chains.kernel)
        if self.survey:
            from credo.engines.search.chain_starts import chain_starts

            if found := chain_starts(self.survey, len(self.chains), rng):
                self.chains.begin_at(*found)
                return
        runs, passed_over = start_chains(
            self.chains,
            lambda count: find_starts(coordinates, lambda x: objective(x)[0], count, rng, init),
        )
        if passed_over:
            self.notes.append(
                f"{passed_over} of {runs} trial starts ended far below the best, or at modes "
                "of negligible mass, so no chain began there."
            )

    def _best_thinning(self) -> int:
        """Where a draw costs little beside setting up and checking, more transitions pay."""
        sampler, count = self.sampler, self.settings.draws * self.settings.chains
        warm_up = self.chains.gradient_evaluations * sampler.step_work
        fixed = _SETUP_WORK + warm_up + _ENTRY_WORK * count * self.store.width

        def effective_draws_per_work(thin: int) -> float:
            kept = sampler.autocorrelation**thin
            return (1 - kept) / (1 + kept) / (fixed + thin * count * sampler.transition_work)

        return max(range(1, _MOST_THINNING + 1), key=effective_draws_per_work)

    def _advance(self, length: int) -> Segment:
        return self.sampler.draw(length, self.thin)

    def _frozen_since(self, earlier: Array) -> Array:
        return self.chains.frozen_since(earlier)
