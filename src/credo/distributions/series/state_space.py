"""A vector of states that moves by a linear map and Gaussian noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from credo.distributions.arguments import ArgumentMap, with_arguments
from credo.distributions.base import Distribution
from credo.distributions.families.real import Flat, Normal
from credo.distributions.gaussian_form import GaussianForm
from credo.distributions.multivariate.elliptical import MvNormal
from credo.distributions.series.base import Sequences, timeline_of
from credo.distributions.series.conditioning import from_noise
from credo.distributions.series.linear import LinearSeries, Steps
from credo.distributions.series.state_noise import in_sequence, read_noise
from credo.distributions.supports import PositiveVector, RealVector, Simplex, Support, real
from credo.distributions.supports.base import Rule
from credo.errors import ModelError, counted
from credo.graph import (
    Array,
    Expr,
    Node,
    Numeric,
    Operand,
    Shape,
    Tensor,
    constant,
    evaluate,
    plain,
    substitute,
    to_node,
    variable,
)
from credo.graph.kalman import Recursion
from credo.graph.ops.indexing import scatter
from credo.graph.ops.views import expand

RealMatrix = Annotated[Any, Sequences(real, 2)]


class StateSpace(LinearSeries):
    """States of shape (time, state), with `x[t] = transition @ x[t - 1] + noise`.

    `noise` is a covariance matrix, a vector of standard deviations, or a Normal or MvNormal. It
    may be zero for some states. `init` is the prior of the first states: Normal, MvNormal or Flat.
    Its default is a walk's.
    """

    transition: RealMatrix
    mu: RealVector
    #: The states that have noise of their own, and its sd given the noise of those before them.
    noisy: tuple[int, ...]
    sigma: PositiveVector
    #: The regression of each state's noise on that of those before it.
    coupling: RealMatrix
    init_dist: Distribution
    starts = 1

    def __init__(
        self,
        transition: Operand,
        noise: Operand | Distribution,
        init: Distribution | None = None,
        *,
        steps: int | None = None,
    ) -> None:
        matrix = to_node(transition, "transition")
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
            raise ModelError(
                f"transition of StateSpace must be a square matrix, not of shape "
                f"{plain(matrix.shape)}."
            )
        states, init = int(matrix.shape[-1]), self._start(None) if init is None else init
        if type(init) not in (Normal, MvNormal, Flat) or init.shape[-1:] not in (
            (),
            (1,),
            (states,),
        ):
            raise ModelError(
                f"init of StateSpace must be a Normal, MvNormal or Flat of its "
                f"{counted(states, 'state')}, not {init!r}."
            )
        super().__init__(timeline_of(steps), matrix, *read_noise(noise, states), init)

    def __repr__(self) -> str:
        return f"StateSpace({counted(self.step_shape[0], 'state')}, init={self.init_dist!r})"

    def map_arguments(self, change: ArgumentMap) -> Self:
        """The entries of a Normal start belong to one event."""
        init = self.init_dist.map_arguments(lambda x, event: change(x, event or min(x.ndim, 1)))
        rest = super(StateSpace, with_arguments(self, init_dist=None)).map_arguments(change)
        return with_arguments(rest, init_dist=init)

    step_shape = property(lambda self: plain(self.arguments["transition"].shape[-1:]))
    takes_gaps = property(lambda self: len(self.noisy) == self.step_shape[0])
    _has_gaussian_start = property(lambda self: True)

    @property
    def support(self) -> Support:
        return super().support if self.takes_gaps else _Paths(self.symbolic)

    def _each_start(self) -> Distribution:
        return self._init.map_arguments(
            lambda x, event: expand(x, -1 - (event or 1)) if x.shape else x
        )

    def _normal_starts(self, first: Expr) -> tuple[Node, Node] | None:
        if type(init := self._each_start()) is not MvNormal:
            return super()._normal_starts(first)
        (sigma, coupling), mu = in_sequence(init.symbolic.chol), init.symbolic.mu
        return to_node(mu + _coupled(coupling, first - mu)), sigma.node

    def _log_density_of_starts(self, first: Expr) -> Expr:
        terms = self._each_start().log_density(first)
        return terms.sum(axis=-1 if self._init.event_shape else (-2, -1))

    def _steps(self, x: Expr) -> Steps:
        moved = x[..., :-1, :] @ np.swapaxes(self.transition, -1, -2) + self.mu[..., None, :]
        mean = moved + _coupled(self.coupling[..., None, :, :], x[..., 1:, :] - moved)
        sd = scatter(self.sigma.node, np.array(self.noisy, int), self.step_shape[0])
        return Steps(mean, Expr(sd)[..., None, :])

    def _log_density_of_steps(self, rest: Expr, steps: Steps) -> Expr:
        rest, mean, sd = (each[..., np.array(self.noisy, int)] for each in (rest, *steps[:2]))
        return super()._log_density_of_steps(rest, Steps(mean, sd))

    def gaussian_form(self, x: Node) -> GaussianForm | None:
        return super().gaussian_form(x) if self.takes_gaps else None


def _coupled(coupling: Expr, noise: Expr) -> Expr:
    """The product with the strict lower triangle, in which no state seems to use a later one."""
    states = noise.shape[-1]
    rows, columns = np.tril_indices(states, -1)
    if not coupling.node.varies:
        used = (evaluate(coupling.node)[..., rows, columns] != 0).reshape(-1, len(rows) or 1)
        rows, columns = (each[used.any(axis=0)[: len(each)]] for each in (rows, columns))
    return Expr(scatter(to_node(coupling[..., rows, columns] * noise[..., columns]), rows, states))


@dataclass(frozen=True, eq=False)
class _Paths(Support):
    """Those that states without noise allow. The first states and the noisy ones are free."""

    series: StateSpace
    event_ndim = 2

    def _free(self) -> Array:
        free = np.zeros(plain(self.series.event_shape), bool)
        free[:1] = free[:, list(self.series.noisy)] = True
        return free

    def rules(self, x: Expr) -> list[Rule]:
        misses = np.where(self._free()[1:], 0.0, x[..., 1:, :] - self.series._steps(x).mean)
        limit = Simplex.tolerance * abs(x).max(axis=(-2, -1), keepdims=True)
        return [(np.all(abs(misses) <= limit, axis=(-2, -1)), "moves a state that has no noise")]

    def describe(self) -> str:
        return "paths that follow the transition"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], int(self._free().sum()))

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        mask = self._free()
        x = variable("states", (*free.shape[:-1], *self.series.event_shape))
        placed = Expr(scatter(free.node, np.flatnonzero(mask), mask.size)).reshape(x.shape)
        mean = constant(1.0 - mask) * self.series.as_recursions(x)[-1].mean
        value, noise = from_noise([Recursion(x, mean, constant(1.0))])
        return Expr(substitute([value], {noise: placed.ravel().node})[0]), 0.0

    def unconstrain(self, x: Expr) -> Tensor:
        return x[(..., *np.nonzero(self._free()))]
