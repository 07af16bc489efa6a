"""Increasing vectors, and the ordinal outcomes that they cut."""

import math
from typing import Annotated, Any, Self

import numpy as np

from credo.distributions.abilities import HasStart, TakesLength
from credo.distributions.arguments import array_arguments
from credo.distributions.base import Distribution, Generator
from credo.distributions.composite.base import Composite, with_batch_axis
from credo.distributions.supports import Increasing, Interval, Real, Support, real
from credo.distributions.supports.base import Rule
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Numeric,
    Operand,
    Shape,
    Tensor,
    evaluate,
    to_expression,
    to_node,
)
from credo.graph.ops.views import BROADCAST, broadcast, replaced
from credo.math import log1mexp, logit, softplus

__all__ = ["Ordered", "OrderedLogistic"]

_ATTEMPTS = 2000


class Ordered(Composite, HasStart, TakesLength):
    """Increasing vectors, with the density of `dist`'s entries multiplied together.

    The length is `dist`'s last, or else the variable's. If the entries are alike, this is the law
    of a sorted sample. If not, the density is left unnormalised, and gives no evidence.
    """

    dist: Distribution
    exchangeable: bool
    _takes_an_axis = True

    def __init__(self, dist: Distribution) -> None:
        self._require_distribution(dist)
        if dist.support.discrete:
            raise ModelError(f"Ordered needs a continuous family, not {dist.family}.")
        dist = with_batch_axis(dist)
        support = dist.symbolic.support
        if not all(
            _is_uniform(to_node(b), -1) for b in (support.lower, support.upper) if b is not None
        ):
            raise ModelError(f"The entries of Ordered({dist.family}) must share their bounds.")
        alike = [_is_uniform(node, -1 - event) for node, event in array_arguments(dist)]
        super().__init__(dist, all(alike))

    def __repr__(self) -> str:
        return f"Ordered({self.dist!r})"

    @property
    def event_shape(self) -> Shape:
        return self.dist.batch_shape[-1:] or (1,)

    def sized(self, shape: Shape) -> Self:
        """This family for a variable of `shape`, if its own arguments leave the length open."""
        if self.event_shape != (1,):
            return self
        if not shape:
            raise ModelError(f"{self!r} needs a length: give its variable shape= or dims=.")
        if not self.nodes:
            return type(self)(_Repeated(self.dist, np.zeros(shape[-1])))
        return self.map_arguments(
            lambda node, event: broadcast(node, replaced(node.shape, -event, shape[-1:]))
        )

    @property
    def support(self) -> Increasing:
        return Increasing(self.dist.symbolic.support)

    @property
    def normalised(self) -> bool:
        return self.exchangeable and super().normalised

    def log_density(self, x: Operand) -> Tensor:
        x = to_expression(x)
        if not x.shape:
            raise ModelError("Ordered describes vectors, not single numbers.")
        orders = math.lgamma(x.shape[-1] + 1) if self.exchangeable and self.proper else 0.0
        return self.dist.log_density(x).sum(axis=-1) + orders

    def start(self) -> Array:
        n = self.event_shape[0]
        return np.sort(self.dist.quantile(np.arange(1, n + 1) / (n + 1)))

    def draw(self, rng: Generator, size: Shape) -> Array:
        shape = (*size, *self.event_shape)
        x = self.dist.draw(rng, shape)
        if self.exchangeable:
            return np.sort(x, -1)
        for _ in range(_ATTEMPTS):
            if not (rejected := (np.diff(x) <= 0).any(-1, keepdims=True)).any():
                return x
            x = np.where(rejected, self.dist.draw(rng, shape), x)
        raise ModelError(f"The entries of {self!r} too seldom fall in order to be drawn.")


class _Repeated(Composite):
    """A family without arguments, such as `Flat`, given a shape by `zeros`."""

    dist: Distribution
    zeros: Real

    def __repr__(self) -> str:
        return repr(self.dist)

    @property
    def support(self) -> Support:
        return self.dist.support

    def log_density(self, x: Numeric) -> Tensor:
        return self.dist.log_density(x)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self.dist.draw(rng, size)


def _is_uniform(node: Node, axis: int) -> bool:
    """Whether all entries along an axis are surely equal."""
    node = node.args[0] if node.op is BROADCAST else node
    if node.ndim < -axis or node.shape[axis] == 1:
        return True
    if node.level is not Level.CONSTANT:
        return False
    values = evaluate(node)
    return bool((values == np.take(values, [0], axis)).all())


class _Padded(Increasing):
    """Increasing vectors that may start with -inf and end with inf, any number of times."""

    def rules(self, x: Expr) -> list[Rule]:
        before, after = x[..., :-1], x[..., 1:]
        rising = (before < after) | (np.isinf(before) & (before == after))
        return [(np.all(rising, axis=-1) & ~np.isnan(x[..., 0]), "is not increasing")]


class OrderedLogistic(Distribution):
    """Which of the intervals between `cutpoints` holds `eta` plus logistic noise, from 0.

    Infinite cutpoints pad the rows of items that have fewer categories than others.
    """

    eta: Real
    cutpoints: Annotated[Any, _Padded(real)]
    may_be_infinite = ("cutpoints",)

    @property
    def support(self) -> Interval:
        top = int(self.arguments["cutpoints"].shape[-1])
        return Interval(0, top, discrete=True, upper_name="its number of cutpoints")

    def _padded(self) -> Tensor:
        """Entries k and k + 1 are the edges of category k."""
        edge = np.full_like(self.cutpoints[..., :1], np.inf)
        return np.concatenate([-edge, self.cutpoints, edge], -1)

    def _of_category(self, table: Tensor, x: Numeric) -> Tensor:
        top = self.support.upper
        k = np.where(x > 0, np.minimum(np.floor(x), top), 0)
        if table.ndim == 1:
            return table[k]
        return np.where(k[..., None] == np.arange(top + 1), table, 0.0).sum(axis=-1)

    def log_density(self, x: Numeric) -> Tensor:
        # A difference of two logistic CDFs is a product, whose logarithm does not cancel.
        below, above = self._padded()[..., :-1], self._padded()[..., 1:]
        return (
            self._of_category(log1mexp(np.where(below < above, below - above, 0.0)), x)
            - softplus(self._of_category(below, x) - self.eta)
            - softplus(self.eta - self._of_category(above, x))
        )

    def log_cdf(self, x: Numeric) -> Tensor:
        return -softplus(self.eta - self._of_category(self._padded()[..., 1:], x))

    def log_sf(self, x: Numeric) -> Tensor:
        return -softplus(self._of_category(self._padded()[..., 1:], x) - self.eta)

    @property
    def p(self) -> Tensor:
        """The probability of each category, along the last axis."""
        return np.stack([self.pdf(float(k)) for k in range(self.support.upper + 1)], -1)

    def quantile(self, q: Numeric) -> Tensor:
        return (np.expand_dims(self.eta + logit(q), -1) > self.cutpoints).sum(axis=-1)

    def mean(self) -> Tensor:
        return self.p @ np.arange(self.support.upper + 1.0)

    def var(self) -> Tensor:
        offsets = np.arange(self.support.upper + 1.0) - np.expand_dims(self.mean(), -1)
        return (self.p * offsets**2).sum(axis=-1)

    def mode(self) -> Tensor:
        return np.argmax(self.p, -1)
