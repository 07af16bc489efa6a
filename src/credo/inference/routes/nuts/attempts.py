"""What NUTS and whitening share: attempts, each of which is a set of draws with its verdict."""

from __future__ import annotations

import abc
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.nuts import Segment
from credo.engines.threads import Crew
from credo.graph import Array
from credo.inference.routes.nuts.store import Store
from credo.inference.running.progress import Progress
from credo.inference.settings import Settings, Stopwatch
from credo.planner import Plan
from credo.results.chains.verdict import LEAST_DRAWS, LEAST_ESS, ROUGH_ESS, judge
from credo.results.result import Result

if TYPE_CHECKING:
    from credo.engines.nuts import Chains
    from credo.engines.whitening import WhitenedSampler


class Attempts(abc.ABC):
    chains: Chains | WhitenedSampler
    store: Store

    def __init__(self, plan: Plan, settings: Settings, crew: Crew, progress: Progress) -> None:
        self.plan, self.settings, self.crew, self.progress = plan, settings, crew, progress
        self.clock, self.thin = Stopwatch(), 1
        self.least_ess = ROUGH_ESS if settings.rough else LEAST_ESS
        self.notes: list[str] = []
        #: Runs of the same fit in other forms, whose cost counts too.
        self.given_up: list[Attempts] = []

    @abc.abstractmethod
    def _advance(self, length: int) -> Segment:
        """`length` more draws of each chain, keeping one transition in `thin`."""

    def _frozen_since(self, earlier: Array) -> Array:
        """Whether each chain has a coordinate that has not moved."""
        return np.any(self.chains.positions == earlier, axis=1)

    @property
    def ess(self) -> float:
        return float(np.fmax(self.verdict.diagnostics.min_ess or 0, 0))

    @property
    def is_failing(self) -> bool:
        return bool(self.verdict.diagnostics.divergences or self.verdict.stuck)

    @property
    def is_slow(self) -> bool:
        # A short run cannot hold many effective draws, however far it is thinned.
        draws, chains = self.settings.draws, self.settings.chains
        too_few = self.ess < min(self.least_ess, chains * draws / 2)
        return draws >= LEAST_DRAWS and (self.verdict.disagree or too_few)

    def extend(self, factor: int) -> None:
        """Go on until the run is `factor` times as long, and keep as many draws as before."""
        earlier = self.segment.thinned(factor)
        self.thin *= factor
        more = self._draw(self.settings.draws - earlier.points.shape[1])
        what = f"Extended to {factor} times the length, keeping one draw in {self.thin}"
        self._check(earlier.then(more), what)

    def result(self) -> Result:
        runs = [self, *self.given_up]
        diagnostics = replace(
            self.verdict.diagnostics,
            gradient_evaluations=sum(run.chains.gradient_evaluations for run in runs),
            seconds={
                stage: sum(run.clock.seconds.get(stage, 0.0) for run in runs)
                for stage in self.clock.seconds
            },
        )
        notes, statistics = tuple(self.notes), self.segment.statistics
        return Result(
            "nuts", notes, diagnostics, self.draws, independent=False, statistics=statistics
        )

    @property
    def _thinning(self) -> str:
        return f", keeping one draw in {self.thin}" if self.thin > 1 else ""

    def _draw(self, length: int) -> Segment:
        self._show("Sampling", length * self.thin * self.settings.chains)
        self._began_at = self.chains.positions
        with self.clock("sample"):
            return self.store.collect(self._advance, length)

    def _check(self, segment: Segment, what: str) -> None:
        self.segment, self.crew.on_tick = segment, lambda: None
        with self.clock("restore"):
            self.draws = self.store.draws(segment)
        with self.clock("check"):
            frozen = self._frozen_since(self._began_at)
            self.verdict = judge(
                self.draws, self.store.labels, segment.statistics, frozen, self.crew, self.least_ess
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
