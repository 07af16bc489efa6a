"""The warm-up that whitened chains share, and their draws after it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from credo.engines.nuts import Segment, Tuning
from credo.engines.nuts.constants import QUARTER_PERIOD, THREAD_WORK
from credo.engines.threads import Crew
from credo.engines.variational.gaussian import spanning
from credo.engines.variational.modes import gaussian_at
from credo.engines.whitening import chain
from credo.engines.whitening.density import Memory, Z
from credo.engines.whitening.field import Field, Unsuitable
from credo.engines.whitening.proposal import fitted_proposal, gaussian_proposal, whitened
from credo.engines.whitening.starting import first_point, laplace_modes
from credo.engines.whitening.transport import Transport, improve
from credo.graph import Array

# Lengths are in draws of all chains together, but each chain makes at least the last.
#: Short windows are repeated while θ drifts, and long ones while it is seldom drawn afresh.
_SHORT, _LONG, _TERMINAL, _LEAST = 64, 480, 64, 12
_MOST_SHORT, _MOST_LONG = 20, 3
#: The share of transitions in which θ should move.
_OFTEN = 0.55
#: θ drifts if its mean moves by so many standard deviations from one window to the next.
_DRIFT = 0.7
#: The stand-in is averaged over so many draws after a short window, and after a long one.
_EXPANSIONS = 16, 48
#: The stand-in is poor if a trajectory needs three steps, and not merely for the dimension: a fair
#: one allows steps of 3 to 4 times d^(-1/4).
_SHORT_STEP, _REGULAR = QUARTER_PERIOD / 3, 2.75
#: A mode of θ is left out if its log mass is lower by this much.
_LIGHT = 7.0
#: θ is proposed once in a transition for each so many of its coordinates.
_COORDINATES_PER_MOVE = 3
#: Kicks at Lobatto's nodes integrate a small remainder far better than even ones (the SBAB methods
#: of Laskar and Robutel, 2001).
_RULES = np.array(
    [
        [[0, 1, 0, 0], [1, 1, 0, 0]],
        [[0, 0.5, 1, 0], [1, 4, 1, 0]],
        [[0, 0.5 - 0.05**0.5, 0.5 + 0.05**0.5, 1], [1, 5, 5, 1]],
    ]
)


def moves_for(hyper_size: int) -> int:
    """How often θ is proposed in a transition."""
    return -(-hyper_size // _COORDINATES_PER_MOVE)


@dataclass
class _Chain:
    rng: np.random.Generator
    memory: Memory
    state: chain.State
    transport: Transport


class WhitenedSampler:
    """Each chain has its own generator, so threads change nothing."""

    def __init__(
        self, field: Field, rngs: Sequence[np.random.Generator], crew: Crew, tuning: Tuning
    ) -> None:
        self.field, self.crew, self.tuning, self.gradient_evaluations = field, crew, tuning, 0
        d = field.hyper_size
        self._moves = moves_for(d)
        #: Whether there is a draw after the move of θ too, which halves the work and the ESS.
        self.by_turns = False
        self._chains = [
            _Chain(
                rng,
                field.memory(),
                chain.State(
                    np.zeros((2, d)),
                    np.zeros((2, d)),
                    np.array([0.5, 1.5 if d else np.pi]),
                    np.zeros(16, np.int64),
                ),
                Transport.none(d, field.size),
            )
            for rng in rngs
        ]

    @property
    def transitions(self) -> int:
        """How many the chains have made in all. It can be read while they run."""
        return sum(int(one.state.done[0]) for one in self._chains)

    @property
    def transition_work(self) -> float:
        steps = QUARTER_PERIOD / self._step
        work = self._moves * self.field.factor_work + (self._moves + steps) * self.field.step_work
        return work / (1 + self.by_turns)

    @property
    def _step(self) -> float:
        return float(self._chains[0].state.step_params[chain.STEP_SIZE])

    @property
    def angle(self) -> float:
        """How far θ turns in a move. At a quarter turn or more it is drawn afresh."""
        return float(self._chains[0].state.step_params[chain.ANGLE])

    @property
    def positions(self) -> Array:
        return np.array(
            [np.append(one.state.y[0], one.memory.vectors[Z, :-1]) for one in self._chains]
        )

    def warm_up(self, init: Mapping[str, Array]) -> None:
        """Start from Laplace's approximation. `init` starts the search for that."""
        found = laplace_modes(self.field, first_point(self.field, init))
        self.modes = [mode for mode in found if mode.log_mass > found[0].log_mass - _LIGHT]
        #: NUTS would not move between the modes of θ, and might begin in one of no mass.
        self.is_indispensable = len(found) > 1
        whole = spanning([gaussian_at(mode) for mode in self.modes])
        mean, covariance = whole.mean, whole.factor @ whole.factor.T
        self._proposal = gaussian_proposal(mean, covariance)
        for one, mode in zip(self._chains, itertools.cycle(self.modes)):
            theta = gaussian_at(mode).place(one.rng.uniform(-1, 1, self.field.hyper_size))
            [one.state.y[0]] = whitened(self._proposal, theta[None])
            one.memory.vectors[Z, :-1] = one.rng.standard_normal(self.field.size)
        self._improve_transport()
        for at in range(_MOST_SHORT):
            points = self._window(_SHORT)
            hyper = points[..., : len(mean)]
            self._fit_stand_in(points[:, points.shape[1] // 2 :], _EXPANSIONS[0])
            # Laplace's covariance is better than that of so few draws, unless it is too small.
            spread = np.maximum(hyper.std(axis=(0, 1)), np.sqrt(np.diag(covariance)))
            drift, mean = np.abs(hyper.mean(axis=(0, 1)) - mean) / spread, hyper.mean(axis=(0, 1))
            ratio = spread / np.sqrt(np.diag(covariance))
            self._adopt(gaussian_proposal(mean, covariance * ratio * ratio[:, None]), hyper)
            if at and drift.max(initial=0) < _DRIFT:
                break
        if self._step < min(_SHORT_STEP, _REGULAR * self.field.size**-0.25):
            self._leave_to_nuts_if_diagonal()
        self.adapt(hyper)

    def _leave_to_nuts_if_diagonal(self) -> None:
        """NUTS moves θ and z together, which pays if the stand-in is poor and adds little."""
        if not self.is_indispensable and self.field.is_nearly_diagonal(self._proposal.centre):
            raise Unsuitable("its effects are far from Gaussian, and hardly correlated")

    def adapt(self, earlier: Array | None = None) -> None:
        """Fit everything to long windows, and tune the steps. Nothing adapts after this."""
        is_warm_up = earlier is not None
        for at in range(_MOST_LONG):
            points = self._window(_LONG * (1 + at))
            hyper = points[..., : self.field.hyper_size]
            pooled, earlier = hyper if earlier is None else np.hstack([earlier, hyper]), hyper
            if at < _MOST_LONG - 1:  # The transport needs a window under the final stand-in.
                self._fit_stand_in(points, _EXPANSIONS[1])
            moved = _moved(pooled, hyper.shape[-1]).sum()
            if hyper.size and moved > 10 + 3 * hyper.shape[-1]:
                self._adopt(fitted_proposal(np.concatenate(pooled), moved / 2), hyper)
            #: The share of the latest transitions in which θ moved.
            self.mobility = _moved(self._window(_TERMINAL), self.field.hyper_size).mean()
            if self.mobility > _OFTEN and self.angle > QUARTER_PERIOD:
                break
            if is_warm_up:
                self._leave_to_nuts_if_diagonal()
        self._improve_transport()

    def draw(self, length: int, thin: int = 1) -> Segment:
        """`length` more draws of each chain, keeping one transition in `thin`."""
        return self._run(length, thin, adapt=False)

    def _window(self, total: int) -> Array:
        points = self._run(max(total // len(self._chains), _LEAST), 1, adapt=True).points
        # The chains estimate the same numbers.
        typical = np.exp(np.log([one.state.step_params for one in self._chains]).mean(axis=0))
        if len(self.modes) > 1:  # Short turns are accepted more often, and cross no valley.
            typical[chain.ANGLE] = np.pi
        for one in self._chains:
            one.state.step_params[:] = typical
        return points

    def _fit_stand_in(self, points: Array, count: int) -> None:
        """The chains keep their z, and so move to like places under the new stand-in."""
        rows = np.concatenate(points)
        chosen = np.ascontiguousarray(rows[:: -(-len(rows) // count)])
        self.field.fit(chosen)
        self.gradient_evaluations += len(chosen) * (2 + self.field.curvature.probes)

    def _adopt(self, proposal: chain.Proposal, hyper: Array) -> None:
        if len(self.modes) == 1:  # Otherwise it must go on spanning them, wherever the chains are.
            self._proposal = proposal
            for one, y in zip(self._chains, whitened(proposal, hyper[:, -1]), strict=True):
                one.state.y[0] = y
        self._improve_transport()

    def _improve_transport(self) -> None:
        spread = np.linalg.norm(self._proposal.root, axis=1)
        improve([one.transport for one in self._chains], spread)

    def _run(self, length: int, thin: int, adapt: bool) -> Segment:
        field, count = self.field, len(self._chains)
        points = np.empty((count, length, field.hyper_size + field.size))
        statistics = np.zeros((count, length, len(chain.STATISTICS)))
        target, by_turns = self.tuning.target_accept, self.by_turns and not adapt
        stage = chain.Stage(target, self._moves, thin, adapt, by_turns, _RULES)

        def advance(at: int, length: int = length) -> int:
            one = self._chains[at]
            return chain.run(
                field.system, one.memory, one.state, self._proposal, one.transport, stage,
                points[at, :length], statistics[at], self.crew.stop, one.rng,
            )  # fmt: skip

        if not self.transitions:  # If it must be compiled, let that be where Ctrl-C can reach.
            advance(0, 0)
        jobs = [functools.partial(advance, at) for at in range(count)]
        threads = length * thin * self.transition_work > THREAD_WORK
        self.gradient_evaluations += sum(
            self.crew.run(jobs) if threads else [job() for job in jobs]
        )
        columns = dict(zip(chain.STATISTICS, statistics.transpose(2, 0, 1), strict=True))
        return Segment(points, points[:, :0], columns)


def _moved(points: Array, hyper_size: int) -> Array:
    """Whether θ moved in each transition of each chain."""
    return np.all(np.diff(points[..., :hyper_size], axis=1) != 0, axis=2)
