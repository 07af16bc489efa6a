"""The warm-up that the chains share, and their draws after it.

As in Stan, warm-up has an initial phase that finds the bulk, windows that fit the metric, and a
terminal phase for the step size. `constants` has their lengths.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.engines.kernels import AnyKernel
from credo.engines.nuts import constants
from credo.engines.nuts.chain import LEAPFROG, SPLIT, Stage
from credo.engines.nuts.chains import Chains
from credo.engines.nuts.metric import Metric, fit_metric
from credo.engines.nuts.segment import Segment
from credo.engines.nuts.tree import MAX_DEPTH
from credo.graph import Array
from credo.numerics.hessian import Gradients

#: It may change the density's coordinates to suit some draws, and return the draws in the new ones.
#: It also gets the density's gradients and, to choose between coordinates, a predicted cost.
Retune = Callable[[Array, Gradients, Callable[[Array], float] | None], Array | None]


@dataclass
class Tuning:
    target_accept: float
    max_depth: int
    #: These two are as in `StepControl`.
    tolerance: float = constants.ENERGY_TOLERANCE
    has_boundaries: bool = False
    #: Whether the density may be discontinuous, so that shorter steps would not conserve energy.
    has_jumps: bool = False


class Sampler:
    def __init__(self, chains: Chains, tuning: Tuning) -> None:
        self.chains, self.tuning = chains, tuning
        self.metric = Metric.diagonal(np.ones(self.kernel.size))
        #: The rough cost of a step and of a transition, in the units of `Kernel.work`.
        self.step_work, self.transition_work = self.kernel.work + constants.STEP_WORK, math.inf
        #: A guess at that of the slowest quantity, from one transition to the next.
        self.autocorrelation = 1.0
        self._sampling = self._stage(1, LEAPFROG, LEAPFROG)._replace(adapt=False)

    @property
    def kernel(self) -> AnyKernel:
        return self.chains.kernel

    def warm_up(self, retune: Retune | None = None, in_doubt: Callable[[], bool] = bool) -> None:
        """Find the bulk, the metric and the step sizes. Nothing adapts after this.

        While the coordinates are `in_doubt`, they are chosen again on the draws of the last window.
        """
        initial = self._find_bulk().last((constants.INITIAL_DRAWS + 1) // 2)
        self.metric = Metric.diagonal(np.sort(self.chains.scales, axis=0)[len(self.chains) // 2])
        self.refit(initial.points, initial.gradients, retune)
        repeats, at, earlier = 0, 0, None
        while at < len(constants.WINDOWS):
            length, depth = constants.WINDOWS[at]
            cycle = self._cycle(self._split_step_size, constants.WARM_UP_CYCLE if at else 1)
            window = self.chains.run(self._stage(cycle, SPLIT, SPLIT, depth + repeats // 2), length)
            rising = window.is_rising() and repeats < constants.MAX_REPEATS
            pooled = window if earlier is None or rising else earlier.then(window)
            again = rising or at == 1 or (at == len(constants.WINDOWS) - 1 and in_doubt())
            moved = self.refit(pooled.points, pooled.gradients, retune if again else None)
            if at and not rising and self._is_well_fitted(window):
                break
            earlier = window if at and not (rising or moved) else None
            repeats, at = repeats + rising, at + (not rising)
        self.adapt_steps()

    def refit(
        self, points: Array, gradients: Array | None = None, retune: Retune | None = None
    ) -> bool:
        """Fit the metric to draws that end where the chains are. True if `retune` moved them."""
        moved = None
        if retune is not None:
            enough = points.shape[1] >= constants.COMPARISON_DRAWS
            compare = enough and self._split_step_size < constants.COMPARISON_STEP
            moved = retune(points, self.chains.gradients_at, self._cost if compare else None)
        if moved is not None:
            points, gradients = moved, None
        if gradients is None:
            gradients = self.chains.gradients_at(points)
        if self.kernel.size <= constants.MOST_WARPED:
            #: The draws and gradients that the metric was last fitted to, which a warp can use.
            self.fitted_to = points, gradients
        metric = self.metric = fit_metric(points, gradients, self.metric.scale, self.kernel.work)
        # Split HMC needs the Gaussian's mean. Chains share one, unless they are in different modes.
        centres = points.mean(axis=1) + metric.covariance_times(gradients.mean(axis=1))
        shared = centres.mean(axis=0)
        if (metric.whiten(centres - shared) ** 2).sum(axis=1).max() < 9 + 4 * self.kernel.size:
            centres[:] = shared
        self.chains.adopt(metric, centres, points[:, -1])
        return moved is not None

    def adapt_anew(self, points: Array) -> None:
        """Adapt to new coordinates, from earlier draws in those that end where chains go on."""
        self.refit(points)
        window = self.chains.run(self._stage(1, SPLIT, SPLIT), constants.WINDOWS[-2][0])
        gradients = np.hstack([self.fitted_to[1], window.gradients])
        self.refit(np.hstack([points, window.points]), gradients)
        self.adapt_steps()

    def adapt_steps(self) -> None:
        """The terminal phase: tune the step sizes and integration time, and choose the integrator.

        NUTS always uses the leapfrog from here on, since split HMC is inaccurate in heavy tails.
        """
        chains, params = self.chains, self.chains.step_params
        params[:, LEAPFROG] = params[:, SPLIT]
        chains.step_params = params
        chains.run(self._stage(constants.WARM_UP_CYCLE, LEAPFROG, SPLIT), constants.TERMINAL_DRAWS)
        params = chains.step_params
        typical = np.exp(np.log(params).mean(axis=0))
        leapfrog, split, time = typical.tolist()
        # The chains estimate the same numbers, unless they are in different modes.
        chains.step_params = np.where(params.max(axis=0) < 3 * params.min(axis=0), typical, params)

        integrator = SPLIT if split > constants.SPLIT_GAIN * leapfrog else LEAPFROG
        stage = self._stage(self._cycle(leapfrog, constants.SAMPLING_CYCLE), LEAPFROG, integrator)
        # Where the curvature varies, some far shorter steps let a chain in and out of narrow parts.
        shortest = min(max(self._regularity(leapfrog), 0.1), stage.shortest_step)
        self._sampling = stage._replace(adapt=False, shortest_step=shortest)
        nuts_steps = time / constants.STATIC_SHARE / leapfrog
        static_steps = max(time / typical[integrator], 1)
        mean_steps = static_steps + (nuts_steps - static_steps) / stage.cycle
        self.transition_work = self.step_work * mean_steps
        self.autocorrelation = min(0.15 * static_steps**2, 0.35)

    def draw(self, length: int, thin: int = 1) -> Segment:
        """`length` more draws of each chain, keeping one transition in `thin`."""
        return self.chains.run(self._sampling._replace(thin=thin), length)

    def _find_bulk(self) -> Segment:
        """The initial phase: each chain adapts its own scales, until no log density is rising."""
        for rounds in range(constants.MAX_INITIAL_ROUNDS):
            # There is no Gaussian to split off yet, and a step that is too long is cheaper to
            # reject than to refine.
            stage = self._stage(1, LEAPFROG, LEAPFROG, min(4 + rounds // 2, 7))
            stage = stage._replace(tolerance=math.inf, initial=True)
            if not (segment := self.chains.run(stage, constants.INITIAL_DRAWS)).is_rising():
                break
        return segment

    def _cost(self, points: Array) -> float:
        gradients = self.chains.gradients_at(points)
        return fit_metric(points, gradients, self.metric.scale, self.kernel.work).cost

    @property
    def _split_step_size(self) -> float:
        return float(self.chains.step_params[:, SPLIT].min())

    def _regularity(self, step_size: float) -> float:
        """The step size over d^(-1/4), a normal's. Far below 1 means that the curvature varies."""
        return float(step_size * self.kernel.size**0.25)

    def _cycle(self, step_size: float, longest: int) -> int:
        """How rare NUTS may be. Where the curvature varies, no one integration time fits."""
        cycle = constants.SAMPLING_CYCLE * self._regularity(step_size) ** 4
        return min(max(int(cycle), 1), longest)

    def _is_well_fitted(self, window: Segment) -> bool:
        """Whether the posterior is nearly normal, or regular and small beside this window."""
        step_size, acceptance = self._split_step_size, window.statistics["acceptance"]
        normal = step_size > 0.85 * constants.QUARTER_PERIOD and acceptance.mean() > 0.85
        plenty = acceptance.size > 100 + 6 * self.kernel.size
        return bool(normal or (plenty and self._regularity(step_size) > constants.REGULAR))

    def _stage(self, cycle: int, nuts: int, static: int, depth: int = MAX_DEPTH) -> Stage:
        """A stage that adapts, with these integrators for NUTS and for static HMC."""
        tuning = self.tuning
        # Refining a step never helps across a discontinuity, and seldom in the first window.
        refines = depth > constants.WINDOWS[0][1] and not tuning.has_jumps
        return Stage(
            cycle=cycle,
            nuts_integrator=nuts,
            static_integrator=static,
            target_accept=float(tuning.target_accept),
            shortest_step=1 - constants.STEP_JITTER,
            max_depth=min(depth, tuning.max_depth),
            thin=1,
            tolerance=tuning.tolerance if refines else math.inf,
            has_boundaries=tuning.has_boundaries,
            adapt=True,
            initial=False,
        )
