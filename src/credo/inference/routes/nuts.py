"""Sample what a plan leaves with NUTS, check the draws, and mend a run that fails its checks."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from credo.engines.centring import Centring
from credo.engines.nuts import Chains, Sampler, Stretch, Tuning, start_chains
from credo.engines.resources import current_resources
from credo.engines.starts import find_starts, kernel_score
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.graph import Array, evaluate_batch
from credo.graph.shipping import Shipped
from credo.inference.progress import Progress
from credo.inference.settings import NUTS, Settings, Stopwatch
from credo.planner import Coordinates, Plan
from credo.planner.discontinuities import has_jumps, has_walls
from credo.planner.effects import scaled_effects
from credo.results.chain_checks import LEAST_ESS, judge
from credo.results.restore import by_chain, pooled, restore
from credo.results.result import Result

#: Repairs may take this many times the first attempt's gradients, or this much work if it is more.
_BUDGET_FACTOR, _BUDGET_WORK = 6, 1e11
#: The work of planning and setting up, and of redrawing and checking each stored number.
_SETUP_WORK, _ENTRY_WORK, _MOST_THINNING = 8e8, 2000, 5
_MOST_ATTEMPTS, _REACH_FACTOR = 7, 14
#: If only some quantities are kept, this many numbers of the others are held at a time.
_PIECE_ENTRIES = 2**22
_WORTH_THREADS = 300_000  # Numbers to redraw.


def solve(plan: Plan, settings: Settings) -> Result:
    options = settings.method if isinstance(settings.method, NUTS) else NUTS()
    # Chains that wait for a device share its calls, so each needs a thread but not a core.
    cores = available_cores() if settings.device == "cpu" else settings.chains
    threads = min(settings.threads or cores, settings.chains)
    with Progress(settings.progress) as progress, Crew(threads) as crew:
        run = _Run(plan, settings, options, crew, progress)
        with one_blas_thread():
            run.first_attempt()
            if options.repair:
                run.repair()
    return run.result()


def _restored_at_once(plan: Plan) -> Plan:
    """Labels and hidden states, if nothing else was removed, can wait until they are asked for."""
    kept, declared = ({u.node for u in joint.unknowns} for joint in (plan.joint, plan.original))
    only_discrete = kept <= declared and all(node.kind == "int" for node in declared - kept)
    unknowns = tuple(u for u in plan.original.unknowns if u.node in kept)
    return Plan(replace(plan.original, unknowns=unknowns)) if only_discrete else plan


class _Run:
    def __init__(
        self, plan: Plan, settings: Settings, options: NUTS, crew: Crew, progress: Progress
    ) -> None:
        self.plan, self.settings, self.crew, self.progress = plan, settings, crew, progress
        self.clock, self.thin = Stopwatch(), 1
        self.notes: list[str] = []
        with self.clock("compile"):
            coordinates = Coordinates(plan.joint)
            self.centring = Centring(coordinates, scaled_effects(plan) if settings.rewrite else [])
            tuning = Tuning(
                options.target_accept,
                options.max_depth,
                has_walls=has_walls(plan.joint) or has_walls(plan.original),
                has_jumps=has_jumps(plan.original),
            )
            rngs = settings.rng("chains").spawn(settings.chains)
            self.chains = Chains(self.centring.compile(), rngs, crew)
            self.sampler = Sampler(self.chains, tuning)
        if (executor := current_resources().executor) is not None:
            free, value = coordinates.free, self.centring.log_density
            self.chains.elsewhere = executor, Shipped((free, value), [value])
        self.restored = plan if settings.keep else _restored_at_once(plan)
        original = self.restored.original
        self.stored = [original[name] for name in settings.keep or ()] or list(original.unknowns)
        self._restoring = settings.rng("restore")

    def first_attempt(self) -> None:
        sampler, settings = self.sampler, self.settings
        self._show("Warming up")
        with self.clock("warm-up"):
            init = self.plan.original.point(settings.init)
            score, rng = kernel_score(sampler.kernel), settings.rng("starts")
            climbs, passed_over = start_chains(
                self.chains,
                lambda count: find_starts(self.centring.coordinates, score, count, rng, init)
            )
            if passed_over:
                self.notes.append(
                    f"{passed_over} of {climbs} trial starts ended far below the best, or at modes "
                    "of negligible mass, so no chain began there."
                )
            sampler.warm_up(self.centring.retune)
        self.notes += self.centring.describe()
        self.thin = max(self._best_thinning(), settings.thin)
        metric = sampler.metric.describe()
        thinned = f", keeping one draw in {self.thin}" if self.thin > 1 else ""
        self._check(
            self._draw(settings.draws),
            f"NUTS on {sampler.kernel.size} coordinates, {metric} metric{thinned}",
        )

    def _best_thinning(self) -> int:
        """Where a draw costs little beside setting up and checking, more transitions pay."""
        sampler, count = self.sampler, self.settings.draws * self.settings.chains
        entries = count * sum(each.node.size for each in self.stored)
        warm_up = self.chains.gradient_evaluations * sampler.step_work
        fixed = _SETUP_WORK + warm_up + _ENTRY_WORK * entries

        def worth(thin: int) -> float:
            kept = sampler.autocorrelation**thin
            return (1 - kept) / (1 + kept) / (fixed + thin * count * sampler.transition_work)

        return max(range(1, _MOST_THINNING + 1), key=worth)

    def repair(self) -> None:
        """Extend a run that mixes slowly, and change one that diverges. No chain is dropped."""
        sampler, tuning = self.sampler, self.sampler.tuning
        first = self.chains.gradient_evaluations
        budget = first + max(_BUDGET_FACTOR * first, _BUDGET_WORK / sampler.step_work)
        extended = retuned = False
        for _ in range(_MOST_ATTEMPTS - 1):
            found = self.verdict.diagnostics
            run = self.stretch.statistics["steps"].sum()
            runs_left = (budget - self.chains.gradient_evaluations) / run
            # An extension that is predicted to succeed may go beyond the budget.
            near = (found.min_ess or 0) >= LEAST_ESS / 2
            reach = runs_left + near * _REACH_FACTOR * first / run
            # A short run cannot hold many effective draws, however far it is thinned.
            wanted = min(LEAST_ESS, self.stretch.statistics["steps"].size / 2)
            slow = self.verdict.disagree or (found.min_ess or 0) < wanted
            if found.divergences or self.verdict.stuck:
                if runs_left < 2 or tuning.target_accept > 0.995:
                    return
                tuning.target_accept, tuning.tolerance = (
                    1 - (1 - tuning.target_accept) / 4,
                    tuning.tolerance / 2,
                )
                self._retune(f"Smaller steps (target acceptance {tuning.target_accept:.3g})")
            elif not slow or reach < 1 or self.settings.draws < 20:
                return
            elif extended and not retuned and not near and runs_left > 2:
                retuned, tuning.target_accept = True, max(tuning.target_accept, 0.9)
                self._retune("A new metric, fitted to that run, and smaller steps")
            else:
                extended = True
                shortfall = math.ceil(1.4 * LEAST_ESS / np.fmax(found.min_ess or 0, 1))
                self._extend(int(min(max(shortfall, 2), 8, reach + 1)))

    def _retune(self, what: str) -> None:
        self._show("Retuning")
        with self.clock("warm-up"):
            every = -(-self.settings.draws // 400)
            points = self.stretch.points[:, ::-every][:, ::-1]
            if self.settings.keep:
                points = self.sampler.draw(min(self.settings.draws, 100)).points
            self.sampler.refit(points, retune=self.centring.retune)
            self.sampler.settle()
        self._check(self._draw(self.settings.draws), what)

    def _extend(self, factor: int) -> None:
        """Go on until the run is `factor` times as long, and keep as many draws as before."""
        earlier = self.stretch.thinned(factor)
        self.thin *= factor
        more = self._draw(self.settings.draws - earlier.points.shape[1])
        self._check(
            earlier.then(more),
            f"Extended to {factor} times the length, keeping one draw in {self.thin}",
        )

    def _draw(self, length: int) -> Stretch:
        self._show("Sampling", length * self.thin * self.settings.chains)
        with self.clock("sample"):
            if not self.settings.keep:
                return self.sampler.draw(length, self.thin)
            width = self.settings.chains * sum(u.node.size for u in self.plan.original.unknowns)
            step = max(_PIECE_ENTRIES // width, 1)
            pieces = (min(step, length - at) for at in range(0, max(length, 1), step))
            kept = (self._kept(self.sampler.draw(n, self.thin)) for n in pieces)
            return functools.reduce(Stretch.then, kept)

    def _values(self, points: Array, rng: np.random.Generator) -> list[Array]:
        """What is to be stored, at (chain, draw, coordinate) points."""

        def values(flat: Array, rng: np.random.Generator) -> list[Array]:
            found = restore(self.restored, self.centring.constrain(flat), len(flat), rng)
            return evaluate_batch([each.node for each in self.stored], found, len(flat))

        entries = points.shape[0] * points.shape[1] * sum(each.node.size for each in self.stored)
        if entries < _WORTH_THREADS:
            return [by_chain(each, len(points)) for each in values(pooled(points), rng)]
        arrays = [np.empty((*points.shape[:2], *e.shape), e.node.kind) for e in self.stored]

        def fill(chain: int, rng: np.random.Generator) -> None:
            for array, part in zip(arrays, values(points[chain], rng), strict=True):
                array[chain] = part

        self.crew.run(
            [functools.partial(fill, *each) for each in enumerate(rng.spawn(len(points)))]
        )
        return [by_chain(pooled(array), len(points)) for array in arrays]

    def _kept(self, stretch: Stretch) -> Stretch:
        """The stretch with the kept quantities, side by side, in the place of its points."""
        parts = zip(self._values(stretch.points, self._restoring), self.stored, strict=True)
        columns = [x.reshape(*x.shape[:2], each.node.size) for x, each in parts]
        points = np.concatenate(columns, axis=2, dtype=float)
        return Stretch(points, points[:, :0], stretch.statistics)

    def _stored_values(self, points: Array) -> list[Array]:
        if not self.settings.keep:
            return self._values(points, self.settings.rng("restore"))
        nodes, flat = [each.node for each in self.stored], pooled(points)
        parts = np.split(flat, np.cumsum([node.size for node in nodes])[:-1], axis=1)
        return [
            by_chain(x.reshape(len(x), *node.shape).astype(node.kind), len(points))
            for x, node in zip(parts, nodes, strict=True)
        ]

    def _check(self, stretch: Stretch, what: str) -> None:
        self.crew.on_tick = lambda: None
        labels = {each.name: self.plan.original.labels(each) for each in self.stored}
        with self.clock("restore"):
            self.draws = dict(zip(labels, self._stored_values(stretch.points), strict=True))
        with self.clock("check"):
            self.stretch, self.verdict = (
                stretch,
                judge(self.draws, labels, stretch.statistics, self.crew),
            )
        found = self.verdict.diagnostics
        self.notes.append(
            f"{what}: {found.divergences} divergences, R-hat <= {found.max_rhat:.3f}, "
            f"ESS >= {found.min_ess:.0f}."
        )

    def _show(self, stage: str, total: int | None = None) -> None:
        start = self.chains.transitions
        self.crew.on_tick = lambda: self.progress.show(
            stage, self.chains.transitions - start, total
        )

    def result(self) -> Result:
        diagnostics = replace(
            self.verdict.diagnostics,
            gradient_evaluations=self.chains.gradient_evaluations,
            seconds=self.clock.seconds,
        )
        statistics = self.stretch.statistics
        return Result(
            "nuts",
            tuple(self.notes),
            diagnostics,
            self.draws,
            independent=False,
            statistics=statistics,
        )
