"""`gp(x, z)`: a Gaussian process in a Hilbert-space basis, with a length-scale for each."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from credo.distributions import LogNormal
from credo.errors import ModelError
from credo.formulas.bases import KERNELS, Cells, FourierBasis, Smoothed
from credo.formulas.terms.base import Fitted, Scope
from credo.formulas.terms.smooths.base import LARGEST_BASIS, Smooth, State
from credo.graph import Array, Expr

#: By the number of predictors, in length-scales: the room between the data and the box's edge, and
#: the highest frequency. Several predictors cannot afford as much, since their counts multiply.
_ROOM = {1: 5.0, 2: 2.5, 3: 2.0}
_REACH = {1: 8.0, 2: 4.5, 3: 3.5}
#: The default prior's median, as a share of half a predictor's range.
_USUAL_LENGTH = 0.5
#: A basis must hold this share of the process's variance, at the length-scales that a fit finds.
_LEAST_SHARE = 0.85


class Process(Smooth[FourierBasis]):
    form, own_options = "gp(x), gp(x, z) or gp(x, z, w)", ("c", "cov")

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        self.c = self.per_predictor("c", whole=False, least=1, most=100)
        self.kernel = str(self.option("cov") or "exp_quad")
        if self.kernel not in KERNELS:
            raise ModelError(f"cov= in {self.written} must be one of {', '.join(KERNELS)}.")

    def choose(self, x: Array, cells: Cells, state: State, scope: Scope) -> Smoothed[FourierBasis]:
        """That of the most probable length-scales: first all alike, then each by itself."""
        half = np.ceil(8 * abs(x).max(axis=0)) / 8
        state["halves"], usual = half.tolist(), _USUAL_LENGTH * half
        tried: dict[tuple[float, ...], tuple[float, Smoothed[FourierBasis]]] = {}

        def best_after(trials: list[Array]) -> Array:
            for steps in (each for each in trials if tuple(each) not in tried):
                basis = self._basis(half, usual * 2.0**steps)
                if not tried or self.k or _affordable(basis):
                    fit = cells.fit(basis)
                    log_prior = -((steps * math.log(2)) ** 2).sum() / 2
                    tried[tuple(steps)] = fit.log_evidence + log_prior, fit
            return np.array(max(tried, key=lambda steps: tried[steps][0]))

        best = best_after([np.full(len(half), n) for n in np.arange(2.0, -7, -1)])
        last = best + 1
        while not np.array_equal(best, last):
            moves = np.vstack([np.eye(len(half)), -np.eye(len(half))]) / 2
            best, last = best_after([each for each in best + moves if each.max() <= 3]), best
        return tried[tuple(best)][1]

    def _basis(self, half: Array, lengths: Array) -> FourierBasis:
        count = len(half)
        bounds = half * self.c if self.c else half + _ROOM[count] * lengths
        # A Matérn spectrum falls slowly.
        reach = _REACH[count] * (1 if self.kernel == "exp_quad" else 1 + 1 / count**2)
        harmonics = np.array(self.k) // 2 if self.k else np.ceil(reach * bounds / np.pi / lengths)
        sides = (bounds.tolist(), map(int, harmonics), lengths.tolist())
        return FourierBasis(self.kernel, *map(tuple, sides))

    def finer(
        self, basis: FourierBasis, x: Array, factor: float
    ) -> Iterator[tuple[list[int], FourierBasis]]:
        harmonics = tuple(round(factor * each) for each in basis.harmonics)
        for shorter in (0.5, 1, 2):
            lengths = tuple(length / factor / shorter for length in basis.lengths)
            larger = replace(basis, harmonics=harmonics, lengths=lengths)
            yield [2 * each + 1 for each in harmonics], larger

    def remember(self, basis: FourierBasis, state: State, scope: Scope) -> None:
        state["bounds"], state["lengths"] = list(basis.bounds), list(basis.lengths)
        state["harmonics"] = list(basis.harmonics)

    def basis(self, state: State) -> FourierBasis:
        bounds, harmonics = tuple(state["bounds"]), tuple(state["harmonics"])
        return FourierBasis(self.kernel, bounds, harmonics, tuple(state["lengths"]))

    def coefficients(self, scope: Scope, state: State, dims: tuple[str, ...]) -> list[Expr]:
        parameters, basis = scope.parameters, self.basis(state)
        sigma = parameters.bounded(f"{self.name}_sigma", self.scale_prior(scope, state), dims)
        usual, units = _USUAL_LENGTH * np.array(state["halves"]), np.array(state["scales"])
        centres = np.log(usual * units).round(2)
        widths = np.maximum(1, abs(np.log(basis.lengths / usual)) / 1.5).round(1)
        default = LogNormal(centres.squeeze()[()], widths.squeeze()[()])
        lengths = self.for_each_predictor(f"{self.name}_length", default, scope, dims)
        return [self.weights(sigma[..., None] * basis.spreads(lengths / units), scope, dims)]

    def cautions(self, fitted: Fitted) -> Iterator[str]:
        yield from super().cautions(fitted)
        state, name = self.state(fitted.memory), f"{self.key}_length"
        found = [fitted.point[u.node] for u in fitted.joint.unknowns if u.name == name]
        basis = self.basis(state)
        for lengths in np.reshape(found, (-1, len(self.variables))) / state["scales"]:
            room = np.subtract(basis.bounds, state["halves"])
            if (lengths > room).any():
                c = np.max(1 + 2.5 * lengths / state["halves"])
                yield (
                    f"The box of {self.key} is too small for its length-scale, so the function is "
                    f"made to bend at the ends of the data. Give it c={c:.1f}."
                )
                return
            if (basis.spreads(lengths) ** 2).sum() < _LEAST_SHARE:
                k = np.ceil(2 * _REACH[len(room)] * np.array(basis.bounds) / np.pi / lengths)
                yield (
                    f"The basis of {self.key} is too coarse for its length-scale, which may be "
                    f"shorter still. Give it k={int(k.max())}."
                )
                return


def _affordable(basis: FourierBasis) -> bool:
    """The first test spares listing the frequencies of one that is far too large."""
    return math.prod(basis.harmonics) <= LARGEST_BASIS and basis.size <= LARGEST_BASIS
