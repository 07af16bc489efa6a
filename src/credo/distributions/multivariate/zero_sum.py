"""Effects that sum to zero."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from credo.distributions.abilities import GaussianStructure, HasMarginals, TakesLength
from credo.distributions.base import Generator
from credo.distributions.families.real import Normal
from credo.distributions.gaussian_form import GaussianForm, normal_form
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Positive, ZeroSum
from credo.errors import ModelError
from credo.graph import Array, Node, Numeric, Operand, Shape, Tensor, constant, to_expression
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import expand

__all__ = ["ZeroSumNormal"]


class ZeroSumNormal(Scaled, GaussianStructure, HasMarginals, TakesLength):
    """Independent `Normal(0, sigma)` values, given that they sum to 0 along each of the last axes.

    Their lengths are the variable's, or `shape`. The density is over the subspace that they lie in.
    """

    sigma: Positive
    n_zerosum_axes: int
    lengths: Shape | None

    def __init__(
        self,
        sigma: Operand = 1.0,
        n_zerosum_axes: int = 1,
        *,
        shape: int | Sequence[int] | None = None,
    ) -> None:
        if not isinstance(n_zerosum_axes, int | np.integer) or n_zerosum_axes < 1:
            raise ModelError(f"n_zerosum_axes must be 1 or more, not {n_zerosum_axes!r}.")
        lengths = shape if shape is None else tuple(np.atleast_1d(shape).tolist())
        if lengths is not None and (len(lengths) != n_zerosum_axes or min(lengths) < 1):
            raise ModelError(f"ZeroSumNormal needs the lengths of {n_zerosum_axes} axes: {shape}.")
        super().__init__(sigma, int(n_zerosum_axes), lengths)

    def sized(self, shape: Shape) -> Self:
        """This family for a variable of `shape`, unless it has its lengths already."""
        if self.lengths is not None:
            return self
        if not shape:
            raise ModelError("ZeroSumNormal needs a length: give its variable shape= or dims=.")
        return type(self)(self.sigma, self.n_zerosum_axes, shape=shape[-self.n_zerosum_axes :])

    @property
    def event_shape(self) -> Shape:
        return self.lengths or (1,) * self.n_zerosum_axes

    @property
    def support(self) -> ZeroSum:
        return ZeroSum(self.n_zerosum_axes)

    def log_density(self, x: Operand) -> Tensor:
        x = to_expression(x)
        axes = tuple(range(-self.n_zerosum_axes, 0))
        squares = ((x / self.sigma[(..., *[None] * len(axes))]) ** 2).sum(axis=axes)
        freedom = math.prod(x.shape[axis] - 1 for axis in axes)
        return -0.5 * squares - freedom * np.log(self.sigma * math.sqrt(math.tau))

    def gaussian_form(self, x: Node) -> GaussianForm | None:
        if self.n_zerosum_axes > 1:
            return None
        form = normal_form(x, constant(0.0), expand(self.arguments["sigma"], -1))
        return GaussianForm(form.quadratics, constraints=sum_over(x, -1))

    def _sigmas(self) -> Tensor:
        """sigma, in the shape of the values."""
        if self.lengths is None:
            raise ModelError("Outside a model, ZeroSumNormal needs shape=.")
        return np.reshape(self.sigma, (*self.batch_shape, *[1] * len(self.lengths))) * np.ones(
            self.lengths
        )

    def mean(self) -> Tensor:
        return 0 * self._sigmas()

    mode = median = mean

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self._sigmas(), math.prod(1 - 1 / n for n in self.event_shape)

    def marginals(self) -> Normal:
        return Normal(0.0, self.std())

    def draw(self, rng: Generator, size: Shape) -> Array:
        x = np.asarray(self._sigmas()) * rng.standard_normal((*size, *self.event_shape))
        for axis in range(-self.n_zerosum_axes, 0):
            x = x - x.mean(axis, keepdims=True)
        return x
