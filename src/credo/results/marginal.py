"""The marginal distribution of one quantity."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.graph import Array


class Marginal:
    """Answers from draws, or from `law` where the route knows the marginal itself."""

    def __init__(
        self,
        name: str,
        labels: Sequence[Sequence[Any]],
        draw: Callable[[], Array],
        independent: bool,
        law: Distribution | None = None,
    ) -> None:
        self.name, self.labels, self.independent, self.law = name, labels, independent, law
        self.shape = tuple(map(len, labels))
        self._draw = draw

    @functools.cached_property
    def draws(self) -> Array:
        """Shaped (chain, draw, ...), and jointly valid with those of every other name."""
        return self._draw()

    @property
    def distribution(self) -> Distribution | None:
        return self.law

    def mean(self) -> Any:
        return self.law.mean() if self.law else self.draws.mean(axis=(0, 1))

    def var(self) -> Any:
        return self.law.var() if self.law else self.draws.var(axis=(0, 1), ddof=1)

    def std(self) -> Any:
        return np.sqrt(self.var())

    def quantile(self, q: Any) -> Any:
        return self.law.quantile(q) if self.law else np.quantile(1.0 * self.draws, q, axis=(0, 1))

    def interval(self, prob: float = 0.95) -> tuple[Any, Any]:
        return self.quantile((1 - prob) / 2), self.quantile((1 + prob) / 2)

    def mcse(self) -> Any:
        """The Monte Carlo standard error of the mean."""
        if self.law:
            return np.zeros(self.shape)[()]
        if self.independent:
            return self.std() / np.sqrt(self.draws.shape[0] * self.draws.shape[1])
        from credo.results.convergence import convergence

        return self.std() / np.sqrt(convergence(self.draws).ess_mean)
