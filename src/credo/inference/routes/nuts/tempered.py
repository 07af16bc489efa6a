"""Move between the modes that a survey found, and weigh them, by parallel tempering."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from credo.engines.nuts import Segment
from credo.engines.optimise.modes import Mode
from credo.engines.search import Survey
from credo.engines.search.mixture_priors import separated_components
from credo.engines.search.shapes import DENSE_LIMIT
from credo.engines.tempering import Ladders, Reference
from credo.engines.tempering.reference import block_for, joined, mode_numbers
from credo.engines.variational.gaussian import Gaussian
from credo.errors import ModelError
from credo.graph import Array
from credo.inference.routes.nuts.run import Run
from credo.inference.routes.surveying import UNSETTLED, search_note
from credo.results.chains.modes import MODE, describe_modes, membership
from credo.results.chains.verdict import LEAST_ESS, judge
from credo.results.diagnostics import Diagnostics
from credo.results.restore import pooled
from credo.results.result import Estimate, Result

#: A fit may take this many gradients, or this much `Kernel.work` if that is more.
_BUDGET_GRADIENTS, _BUDGET_WORK = 600_000, 3e11
#: One that is within reach of passing may take this many times more.
_REACH = 5
#: Each round trip brings an independent draw of the mode, so weights need this many.
_LEAST_TRIPS = 200
#: The round trips that each kept draw should stand for, where that is cheap, and at least.
_AMPLE_TRIPS, _FEW_TRIPS, _CHEAP_WORK = 0.8, 0.15, 1e10
_MOST_COMPONENTS, _MOST_ATTEMPTS = 256, 5
#: The share of the mass for which another labelling gets a component, or a mode joins blocks.
_LEAST_SHARE = 1e-4
_MISSED = (
    "The search found a mode that holds mass, but tempering did not reach it. Ask for more draws, "
    "or centre the predictors and drop those that repeat others."
)
_ENTRYWISE = "Entries may each have several modes, so a mean may lie between them. Plot the draws."


def is_needed(survey: Survey) -> bool:
    """Whether the posterior has parts that NUTS may not move between, and tempering can."""
    if survey.density.size > DENSE_LIMIT or not (peaks := survey.peaks):
        return False
    return len(peaks) > 1 or bool(separated_components(survey.scatter, peaks[0].x))


def solve(run: Run, survey: Survey) -> Result:
    """`run` lends its kernel, its store and its clock."""
    if survey.density.size > DENSE_LIMIT:
        raise ModelError(
            f"Tempering takes at most {DENSE_LIMIT} coordinates, and this model has "
            f"{survey.density.size:,}.\n  Use method='auto'."
        )
    job = _Tempering(run, survey)
    if run.settings.route == "tempering" or not (survey.settled or job.labelled):
        job.explore_from_the_prior()
    if survey.settled or job.labelled:
        return job.sample(job.reference())
    whole = job.sample(job.reference(), attempts=1)
    # There are too many modes to list. Ladders that treat each coordinate apart need no list, and
    # are believed if they find at least the mass that the list holds.
    apart = job.sample(job.reference(factorised=True))
    assert whole.log_integral and apart.log_integral
    slack = 3 * math.hypot(whole.log_integral.error, apart.log_integral.error)
    if apart.diagnostics.ok and apart.log_integral.value > whole.log_integral.value - slack:
        return apart
    problems = (UNSETTLED, *whole.diagnostics.problems)
    return replace(whole, diagnostics=replace(whole.diagnostics, problems=problems))


class _Tempering:
    def __init__(self, run: Run, survey: Survey) -> None:
        self.run, self.survey, self.settings = run, survey, run.settings
        #: The last attempt's draws, in free coordinates.
        self._points = np.zeros((0, survey.density.size))
        self.notes, self.spent = list[str](), 0
        self._rng, scatter = run.settings.rng("tempering"), survey.scatter
        self._broad = Gaussian(scatter.centre, scatter.width)
        best = survey.peaks[0].x if survey.peaks else scatter.anchor
        self.labelled = separated_components(scatter, best)

    def reference(self, factorised: bool = False) -> Reference:
        """One block of the modes, but for entries of mixture priors that vary apart from it."""
        shares = self.survey.shares()
        if labelling := self.survey.labelling:
            shares = {
                image: share * inside
                for mode, share in shares.items()
                for image in labelling.images(mode)
                if (inside := labelling.share_inside(image)) * share > _LEAST_SHARE or image is mode
            }
        heaviest = sorted(shares.items(), key=lambda pair: -pair[1])[:_MOST_COMPONENTS]
        modes: dict[Mode, float] = dict(heaviest)
        every = np.arange(self.survey.density.size)
        apart = every.tolist() if factorised else list(self.labelled)
        groups = [np.setdiff1d(every, apart), *(every[[i]] for i in apart)]
        if self.labelled and modes and not factorised:
            groups = joined(groups, [m for m, share in heaviest if share > _LEAST_SHARE])
        extras = [self.labelled.get(at[0], ()) if len(at) == 1 else () for at in groups]
        return Reference(
            [block_for(at, modes, self._broad, x) for at, x in zip(groups, extras, strict=True)]
        )

    def explore_from_the_prior(self) -> None:
        """A ladder to a broad reference meets modes that are heavy but have a small basin."""
        every = np.arange(self.survey.density.size)
        ladders = self._ladders(Reference([block_for(every, {}, self._broad)]))
        with self.run.clock("search"):
            points = ladders.warm_up(self._budget(ladders) / 20)
            self.survey.explore(self._rng.permutation(points)[:64])
        self.spent += ladders.gradient_evaluations

    def sample(self, reference: Reference, attempts: int = _MOST_ATTEMPTS) -> Result:
        ladders, settings = self._ladders(reference), self.settings
        budget, count = self._budget(ladders), settings.chains * settings.draws
        with self.run.clock("warm-up"):
            ladders.warm_up(budget / 4)
        cheap = _CHEAP_WORK / ladders.step_work / (count * ladders.scan_gradients)
        rate = max(ladders.trip_rate, 1e-3)
        thin = max(min(_AMPLE_TRIPS / rate, cheap), _FEW_TRIPS / rate)
        reach = 1

        def scans_left() -> float:
            return (reach * budget - ladders.gradient_evaluations) / count / ladders.scan_gradients

        for attempt in range(1, attempts + 1):
            thin = max(min(math.ceil(thin), int(scans_left())), settings.thin)
            result = self._attempt(ladders, thin)
            ess = float(np.fmax(result.diagnostics.min_ess or 0, 1))
            # Ample round trips with few effective draws mean a gap in the reference, which mends.
            trips = result.statistics["round_trips"].sum()
            reach = _REACH if ess > LEAST_ESS / 4 or trips >= _LEAST_TRIPS else 1
            hopeless = scans_left() < thin or count <= LEAST_ESS
            if result.diagnostics.ok or hopeless or attempt == attempts:
                break
            # A better reference is the cheaper cure, so the first repairs are little longer.
            thin *= float(np.clip(1.5 * LEAST_ESS / ess, 1, attempt**2))
            with self.run.clock("warm-up"):
                ladders.mend(self._points)
        self.spent += ladders.gradient_evaluations
        spent = self.spent + self.survey.density.gradient_evaluations
        seconds = dict(self.run.clock.seconds)
        diagnostics = replace(result.diagnostics, gradient_evaluations=spent, seconds=seconds)
        notes = (search_note(self.survey), *self.notes)
        return replace(result, notes=notes, diagnostics=diagnostics)

    def _attempt(self, ladders: Ladders, thin: int) -> Result:
        run, labelling = self.run, self.survey.labelling
        block, seen = ladders.reference.blocks[0], list[Array]()

        def draw(length: int) -> Segment:
            segment = ladders.draw(length, thin)
            seen.append(segment.points)
            return segment

        ladders.forget()
        run.crew.on_tick = lambda: run.progress.show("Tempering", 0, None)
        with run.clock("sample"):
            segment = run.store.collect(draw, self.settings.draws)
        run.crew.on_tick = lambda: None
        with run.clock("restore"):
            draws = run.store.draws(segment)
        with run.clock("check"):
            points, statistics = np.hstack(seen), dict(segment.statistics)
            self._points, modes = pooled(points), np.zeros(points.shape[:2], int)
            if len(ladders.reference.blocks) == 1:
                modes = mode_numbers(block, self._points).reshape(modes.shape)
            found = self._judged(draws, modes, statistics)
        trips = int(statistics["round_trips"].sum())
        value, error = ladders.log_integral()
        problems = found.problems + (_few_trips(trips),) * (trips < _LEAST_TRIPS)
        # A product proposes a mode only if all its blocks happen to agree on it.
        if len(ladders.reference.blocks) > 1 and self.survey.missed_by(self._points, value):
            problems += (_MISSED,)
        cautions = [*describe_modes(draws, run.store.labels, modes)]
        cautions += [_ENTRYWISE] * (len(ladders.reference.blocks) > 1)
        cautions += [labelling.description] if labelling else []
        rungs = len(ladders.betas)
        self.notes.append(
            ("Jumps from" if rungs == 2 else f"Tempering on {rungs} rungs from")
            + f" {_described(ladders.reference)}"
            + f", keeping one draw in {thin}" * (thin > 1)
            + f": {trips:,} round trips, R-hat <= {found.max_rhat:.3f}, ESS >= {found.min_ess:.0f}."
        )
        return Result(
            "tempering",
            diagnostics=replace(found, problems=problems, cautions=tuple(cautions)),
            draws=draws,
            independent=False,
            statistics=statistics,
            log_integral=Estimate(
                value + (labelling.log_copies if labelling else 0.0), error, "tempering"
            ),
        )

    def _judged(
        self, draws: Mapping[str, Array], modes: Array, statistics: Mapping[str, Array]
    ) -> Diagnostics:
        """The usual checks, and the same of being in each mode."""
        inside = membership(modes)
        labels = dict(self.run.store.labels)
        labels[MODE] = [range(1, 1 + inside.shape[-1])]
        frozen = np.zeros(len(modes), bool)
        return judge({**draws, MODE: inside}, labels, statistics, frozen, self.run.crew).diagnostics

    def _ladders(self, reference: Reference) -> Ladders:
        survey, chains = self.survey, self.settings.chains
        starts = np.resize(
            [m.x for m in survey.peaks] or survey.scatter.anchor, (chains, len(self._broad.mean))
        )
        walls = survey.labelling.walls if survey.labelling else starts[:0]
        rngs = self._rng.spawn(chains)
        return Ladders(survey.density.kernel, reference, starts, walls, rngs, self.run.crew)

    def _budget(self, ladders: Ladders) -> float:
        longer = max(self.settings.chains * self.settings.draws * self.settings.thin / 4000, 1)
        return longer * max(_BUDGET_GRADIENTS, _BUDGET_WORK / ladders.step_work)


def _described(reference: Reference) -> str:
    if len(reference.blocks) > 1:
        return f"a product of {len(reference.blocks)} mixtures"
    return f"a mixture of {len(reference.blocks[0].weights)} t distributions"


def _few_trips(trips: int) -> str:
    return (
        f"Tempering made only {trips} round trips ({_LEAST_TRIPS} are needed), so the modes may be "
        "wrongly weighted. Ask for more draws, or constrain the model to one mode."
    )
