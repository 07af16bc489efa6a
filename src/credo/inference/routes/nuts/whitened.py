"""Sample a latent Gaussian model whitened, unless NUTS with re-centring would take less work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credo.engines.nuts import Segment, Tuning
from credo.engines.threads import Crew
from credo.engines.whitening import Field, Unsuitable, WhitenedSampler
from credo.engines.whitening.sampler import moves_for
from credo.errors import quoted
from credo.inference.routes.nuts.attempts import Attempts
from credo.inference.routes.nuts.repair import extension, smaller_steps
from credo.inference.routes.nuts.store import KeptStore
from credo.inference.running.memory import require_room
from credo.inference.running.progress import Progress
from credo.inference.settings import Settings
from credo.planner import Plan
from credo.planner.latent.separation import Separation
from credo.planner.ruggedness import shaped_by_power_tails
from credo.results.chains.modes import MODE, describe_modes
from credo.results.result import Result

#: In units of `Kernel.work`: compiling the whole density, which NUTS would have to do.
_COMPILE_WORK = 1e10
#: Transitions are thinned while they take less than this in all, which setting up dwarfs.
_NEGLIGIBLE_WORK, _MOST_THINNING = 8e8, 3
#: Beyond this work, some seconds, a transition gives two draws. That is if θ moves so often, and
#: so many times more draws are asked for than must be effective, that the checks should still pass.
_LONG_WAIT, _MOBILE, _AMPLE = 1e11, 0.7, 10
#: If θ can turn no further than this in a move, it needs hundreds of them for an effective draw.
_LEAST_ANGLE = 0.4
_MOST_REPAIRS = 4
#: The draws are mapped and checked in place, so little more than they is held.
_COPIES = 1.5
#: With several modes of θ, mending may take this many times the work that NUTS would.
_PATIENCE = 20
#: A mode that should hold so many draws, by Laplace's method, must hold some.
_SURELY_SEEN = 100
_UNVISITED = (
    "The scales have another mode, which the chains never reached. Check whether a prior "
    "contradicts the data."
)


class WhitenedRun(Attempts):
    def __init__(
        self,
        plan: Plan,
        model: Separation,
        settings: Settings,
        tuning: Tuning,
        crew: Crew,
        progress: Progress,
    ) -> None:
        super().__init__(plan, settings, crew, progress)
        with self.clock("compile"):
            self.field = Field(model)
            rngs = settings.rng("whitened chains").spawn(settings.chains)
            self.chains = self.sampler = WhitenedSampler(self.field, rngs, crew, replace(tuning))
        self.store = KeptStore(plan, settings, self.field, crew)

    @property
    def rival_work(self) -> float:
        """What NUTS is expected to take."""
        steps = self.settings.chains * (self.settings.draws + 250) * _nuts_steps(self.field.size)
        return _COMPILE_WORK + steps * self.field.step_work

    def first_attempt(self) -> None:
        self._show("Warming up")
        with self.clock("warm-up"), np.errstate(all="ignore"):
            self.sampler.warm_up(self.settings.init)
        if self.sampler.angle < _LEAST_ANGLE:
            raise Unsuitable("its hyperparameters could hardly move")
        thin = round(min(_NEGLIGIBLE_WORK / self._work, _MOST_THINNING))
        self.thin = max(thin, self.settings.thin)
        draws = self.settings.chains * self.settings.draws
        spare = self.sampler.mobility > _MOBILE and draws >= _AMPLE * self.least_ess
        if spare and self.field.hyper_size and self.thin == 1 and self._work > _LONG_WAIT:
            self.sampler.by_turns = True
        self._check(self._draw(self.settings.draws), self._description)

    def repair(self, budget: float) -> None:
        """Mend a run that fails its checks, if that seems to take less work than the `budget`."""
        for _ in range(_MOST_REPAIRS):
            if self.is_failing or self.verdict.late:
                if (budget := budget - 2 * self._work) < 0 or not (
                    what := smaller_steps(self.sampler.tuning)
                ):
                    return
                self._show("Retuning")
                with self.clock("warm-up"), np.errstate(all="ignore"):
                    self.sampler.adapt()
                self._check(self._draw(self.settings.draws), what)
            elif self.is_slow and (budget := budget - (extension(self) - 1) * self._work) >= 0:
                self.extend(extension(self))
            else:
                return

    def result(self) -> Result:
        result = super().result()
        statistics = dict(result.statistics)
        if (modes := statistics.pop(MODE, None)) is None:
            return result
        masses = np.exp([m.log_mass - self.sampler.modes[0].log_mass for m in self.sampler.modes])
        expected = modes.size * masses / masses.sum()
        missed = (expected > _SURELY_SEEN) & (np.bincount(modes.ravel(), None, len(masses)) == 0)
        diagnostics = replace(
            result.diagnostics,
            problems=result.diagnostics.problems + (_UNVISITED,) * bool(missed.any()),
            cautions=tuple(describe_modes(self.draws, self.store.labels, modes)),
        )
        return replace(result, diagnostics=diagnostics, statistics=statistics)

    @property
    def passes(self) -> bool:
        return not (self.is_failing or self.is_slow or self.verdict.late)

    @property
    def _work(self) -> float:
        """Of one set of draws."""
        return self.settings.chains * self.settings.draws * self.thin * self.sampler.transition_work

    @property
    def _description(self) -> str:
        field = self.field
        names = quoted(leaf.attrs["name"] for leaf in field.model.hyper)
        parts = f", in {field.parts.count} parts" * (field.parts.count > 1)
        given = f" at each Metropolis draw of {names}" * bool(field.hyper_size)
        return (
            f"Split HMC on {field.leaf_size:,} coordinates, whitened by a sparse Cholesky factor"
            f"{parts}{given}{', by turns' * self.sampler.by_turns}{self._thinning}"
        )

    def _advance(self, length: int) -> Segment:
        segment, modes = self.sampler.draw(length, self.thin), self.sampler.modes
        if len(modes) == 1:
            return segment
        theta = segment.points[..., : self.field.hyper_size]
        squares = [mode.squared_distances(theta) for mode in modes]
        return replace(segment, statistics={**segment.statistics, MODE: np.argmin(squares, 0)})


def _nuts_steps(size: int) -> float:
    """In a transition. They grow with the fourth root of the dimension."""
    return 2 + 3 * size**0.25


def race(
    plan: Plan,
    model: Separation,
    settings: Settings,
    tuning: Tuning,
    crew: Crew,
    progress: Progress,
    nuts: Callable[[], Result],
) -> Result:
    """Whitening goes on until mending it would cost more than `nuts`, which then has its turn."""
    try:
        # Each move of θ costs at least two steps: one for the factor, and one for the density.
        if 2 * moves_for(sum(leaf.size for leaf in model.hyper)) > _nuts_steps(model.block.size):
            raise Unsuitable("moving so many hyperparameters would cost more than NUTS")
        require_room(plan, settings, "nuts", _COPIES)
        run = WhitenedRun(plan, model, settings, tuning, crew, progress)
        run.first_attempt()
        name = shaped_by_power_tails(plan.original, run.draws)
        if name and not run.sampler.is_indispensable:
            raise Unsuitable(f"the heavy-tailed prior of {name!r} may give it another mode")
    except Unsuitable as reason:
        found = nuts()
        return replace(found, notes=(f"Whitening was given up, since {reason}.", *found.notes))
    several = run.sampler.is_indispensable
    run.repair(run.rival_work * (_PATIENCE if several else 1))
    if run.passes or several:
        return run.result()
    run.notes.append("Mending that would take more work than NUTS was expected to.")
    rival = nuts()
    spent = rival.diagnostics.gradient_evaluations
    if rival.diagnostics.ok:
        own = run.result()
    else:
        run.notes += rival.notes
        run.repair(spent * run.field.step_work)
        own = run.result()
        rival = replace(rival, notes=())
    better = own if _merit(own) > _merit(rival) else rival
    notes = (*own.notes, *rival.notes, *["The whitened draws were kept."] * (better is own))
    diagnostics = replace(
        better.diagnostics, gradient_evaluations=spent + run.chains.gradient_evaluations
    )
    return replace(better, notes=notes, diagnostics=diagnostics)


def _merit(result: Result) -> tuple[bool, bool, float]:
    found = result.diagnostics
    return found.ok, not found.divergences, np.nan_to_num(found.min_ess or 0)
