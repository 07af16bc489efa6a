"""The conjugate prior of a user's exponential family, normalised by quadrature."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions.abilities import HasMarginals
from credo.distributions.base import Distribution, Generator
from credo.distributions.natural.definition import Definition
from credo.distributions.numerical.tabulated import Stacked, Tabulated
from credo.distributions.supports import Real, RealVector, Support
from credo.errors import ModelError
from credo.graph import Array, Numeric, Operand, Shape, Tensor, evaluate, plain
from credo.numerics import Diverges, tabulate, tabulate_pair


@functools.lru_cache(maxsize=256)
def _tabulated(family: Definition, nu: tuple[float, ...], kappa: float) -> Any:
    """The quadrature of a conjugate density, or None if it is improper."""

    def log_f(*entries: Array) -> Array:
        eta = np.stack(entries, -1) if family.shape else entries[0]
        return evaluate(family.exponent(eta, np.reshape(nu, family.shape), kappa).node)

    try:
        if len(family.sides) == 1:
            return tabulate(log_f, *family.sides[0].ends())
        return tabulate_pair(log_f, [side.ends() for side in family.sides])
    except Diverges:
        return None


class ConjugatePrior(Distribution, HasMarginals):
    """The conjugate prior of a user's exponential family, normalised by quadrature."""

    nu: Real
    kappa: Real
    definition: Definition

    @property
    def support(self) -> Support:
        return self.definition.natural_support

    @property
    def event_shape(self) -> Shape:
        return self.definition.shape

    def _tables(self) -> list[Any]:
        """One for each member of the batch."""
        nu, kappa = (evaluate(self.arguments[name]) for name in ("nu", "kappa"))
        nus = np.broadcast_to(nu, plain(self.shape)).reshape(-1, len(self.definition.sides))
        pairs = zip(nus.tolist(), np.broadcast_to(kappa, plain(self.batch_shape)).flat, strict=True)
        return [_tabulated(self.definition, tuple(each), float(k)) for each, k in pairs]

    @property
    def proper(self) -> bool:
        return all(table is not None for table in self._tables())

    def log_normaliser(self) -> Array:
        """0 for an improper member."""
        logs = [0.0 if table is None else table.log_integral for table in self._tables()]
        return np.reshape(logs, plain(self.batch_shape))

    def log_density(self, x: Numeric) -> Tensor:
        return self.definition.exponent(x, self.nu, self.kappa) - self.log_normaliser()

    def _proper_tables(self) -> list[Any]:
        if not self.proper:
            raise ModelError(f"{self!r} is improper.")
        return self._tables()

    def marginals(self) -> Distribution:
        """The distribution of each entry by itself."""
        curves = [
            c for table in self._proper_tables() for c in getattr(table, "marginals", [table])
        ]
        return Stacked(tuple(map(Tabulated, curves)), plain(self.shape))

    def mean(self) -> Tensor:
        return self.marginals().mean()

    def var(self) -> Tensor:
        return self.marginals().var()

    def std(self) -> Tensor:
        return self.marginals().std()

    def _entries(self, what: str) -> Distribution:
        return self._lacks(what) if self.event_shape else self.marginals()

    def mode(self) -> Tensor:
        return self._entries("formula for its mode").mode()

    def cdf(self, x: ArrayLike) -> Tensor:
        return self._entries("CDF").cdf(x)[()]

    def quantile(self, q: Numeric) -> Tensor:
        return self._entries("quantile function").quantile(q)

    def draw(self, rng: Generator, size: Shape) -> Array:
        if len(self.definition.sides) == 1:
            return self.marginals().quantile(rng.random((*size, *self.event_shape)))
        tables, out = self._proper_tables(), np.empty((*size, 2))
        which = np.broadcast_to(np.arange(len(tables)).reshape(plain(self.batch_shape)), size)
        for at, table in enumerate(tables):
            out[which == at] = table.draw(rng, int((which == at).sum()))
        return out


class VectorConjugatePrior(ConjugatePrior):
    nu: RealVector


def conjugate_prior(family: Definition, nu: Operand, kappa: Operand) -> ConjugatePrior:
    return (VectorConjugatePrior if family.shape else ConjugatePrior)(nu, kappa, family)
