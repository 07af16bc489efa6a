"""`s(x)` and `te(x, z)`: penalised splines, whose penalties are priors with unknown scales."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence

import numpy as np

from credo.distributions import Normal
from credo.errors import ModelError
from credo.formulas.bases import Cells, Cyclic, Margin, Natural, Smoothed, SplineBasis
from credo.formulas.reading.values import LARGEST_VALUE
from credo.formulas.terms.base import Scope
from credo.formulas.terms.smooths.base import FINER, Smooth, State
from credo.graph import Array, Expr

#: By the number of predictors, the sizes of a margin that are tried, and how many always are.
_SIZES, _ALWAYS = {1: (20, 40, 80, 160, 320, 640), 2: (6, 9, 13, 19, 26), 3: (4, 6, 8)}, 4
#: The smallest basis is taken whose log evidence is this near the best.
_NEGLIGIBLE_GAIN = 1.5
#: mgcv's names. For one predictor, its thin-plate and cubic splines have the same penalty.
_CYCLIC = {"cr": False, "tp": False, "cc": True}
#: Quarters, weekdays, months, hours, weeks, minutes, degrees and days.
_CYCLES = (4, 7, 12, 24, 52, 53, 60, 360, 365, 366)


class Spline(Smooth[SplineBasis]):
    form, own_options = "s(x), te(x, z) or te(x, z, w)", ("bs", "period")

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        count = len(self.variables)
        if self.function == "s" and count > 1:
            raise ModelError(
                f"{self.written} has several predictors. For a surface, write te(x, z) or gp(x, z)."
            )
        kinds = self.option("bs") or "cr"
        kinds = kinds if isinstance(kinds, list) else [kinds] * count
        if len(kinds) != count or not all(isinstance(x, str) and x in _CYCLIC for x in kinds):
            raise ModelError(
                f"bs= in {self.written} must be 'cr', 'tp' or 'cc' (cyclic), or a list with one "
                "for each predictor.\n  For effects of groups, write (1 | g)."
            )
        self.cyclic = [_CYCLIC[str(kind)] for kind in kinds]
        self.period = self.per_predictor("period", False, 1 / LARGEST_VALUE, LARGEST_VALUE)
        if self.period and not any(self.cyclic):
            raise ModelError(f"{self.written} has a period, so it needs bs='cc'.")

    def choose(self, x: Array, cells: Cells, state: State, scope: Scope) -> Smoothed[SplineBasis]:
        distinct = [np.unique(column) for column in x.T]
        periods = [self._period(at, each, state) for at, each in enumerate(distinct)]
        state["periods"] = periods
        scaled = [p and p / scale for p, scale in zip(periods, state["scales"], strict=True)]
        sizes = [self.k] if self.k else [[k] * len(periods) for k in _SIZES[len(periods)]]
        bases = [*dict.fromkeys(_basis(distinct, scaled, each) for each in sizes)]
        fits = [cells.fit(basis) for basis in bases[:_ALWAYS]]
        # Larger ones take long. They are tried if the check after the fit would, or on a sign.
        reach = FINER[len(periods) > 1][-1] ** len(periods)
        for basis in bases[_ALWAYS:]:
            chosen = _smallest_good(fits)
            if basis.size <= reach * chosen.basis.size or cells.leaves_pattern(chosen):
                fits.append(cells.fit(basis))
        chosen = _smallest_good(fits)
        if scope.scale.pilot is None or chosen is fits[0]:
            return chosen
        # Under a link the noise varies with the mean, and least squares follows the loudest.
        steady, fits = cells.steadied(chosen), fits[: bases.index(chosen.basis) + 1]
        wanted = _smallest_good([steady.fit(each.basis) for each in fits]).basis
        return fits[bases.index(wanted)]

    def _period(self, at: int, distinct: Array, state: State) -> float:
        """As in mgcv the ends of the range meet, unless they are those of a calendar's cycle."""
        if not self.cyclic[at] or self.period:
            return self.period[at] if self.period and self.cyclic[at] else 0.0
        values = distinct * state["scales"][at] + state["centres"][at]
        span = float(f"{np.ptp(values):.12g}")
        counted = np.allclose(values, values.round(), 0, 1e-9) and round(values[0]) in (0, 1)
        return span + 1 if counted and span + 1 in _CYCLES and span not in _CYCLES else span

    def finer(
        self, basis: SplineBasis, x: Array, factor: float
    ) -> Iterator[tuple[list[int], SplineBasis]]:
        sizes = [round(factor * margin.size) for margin in basis.margins]
        periods = [each.period if isinstance(each, Cyclic) else 0.0 for each in basis.margins]
        larger = basis if factor == 1 else _basis([*map(np.unique, x.T)], periods, sizes)
        yield [margin.size for margin in larger.margins], larger

    def remember(self, basis: SplineBasis, state: State, scope: Scope) -> None:
        state["knots_of_margins"] = [list(getattr(each, "knots", ())) for each in basis.margins]
        state["harmonics"] = [getattr(each, "harmonics", 0) for each in basis.margins]
        evaluator = scope.evaluator
        # A function that multiplies a number keeps its level. Others leave it to the intercept.
        multiplies = self.by is not None and not self.levels(evaluator.memory)
        state["first"] = int(not multiplies or (self.by,) in scope.terms)
        x = (self._predictors(evaluator) - state["centres"]) / state["scales"]
        means = np.average(basis.columns(x), axis=0, weights=evaluator.weights)
        state["means"] = (means * state["first"]).tolist()
        if len(x) < 2 * max(margin.size for margin in basis.margins):
            state["discloses"] = "has so few rows for its knots that they lie near the rows' values"
        for each, period in zip(self.variables, state["periods"], strict=True):
            if period and not self.period:
                scope.parameters.notes.append(
                    f"{self.key} repeats every {period:g} of {each.name}. If not, give period=."
                )
                if float(f"{period:.4g}") != period:
                    state["discloses"] = "takes its period from two rows, unless it has period="

    def basis(self, state: State) -> SplineBasis:
        periods = np.divide(state["periods"], state["scales"]).tolist()
        margins = zip(state["knots_of_margins"], periods, state["harmonics"], strict=True)
        return SplineBasis(
            tuple(Cyclic(period, n) if period else Natural(tuple(x)) for x, period, n in margins)
        )

    def columns(self, x: Array, state: State) -> list[Array]:
        basis = self.basis(state)
        columns = basis.columns(x)
        columns -= state["means"]
        return [columns[:, state["first"] : basis.free], columns[:, basis.free :]]

    def coefficients(self, scope: Scope, state: State, dims: tuple[str, ...]) -> list[Expr]:
        basis = self.basis(state)
        lines = (
            [self._lines(scope, basis, state["first"], dims)] if basis.free > state["first"] else []
        )
        default = self.scale_prior(scope, state)
        scales = self.for_each_predictor(f"{self.name}_sigma", default, scope, dims)
        return [*lines, self.weights(basis.spreads(scales), scope, dims)]

    def _lines(self, scope: Scope, basis: SplineBasis, first: int, dims: tuple[str, ...]) -> Expr:
        """The coefficients of the functions that have no curvature, and so no penalty."""
        parameters, name = scope.parameters, f"{self.name}_linear"
        labels = [
            ":".join(each.name for each, at in zip(self.variables, product, strict=True) if at)
            or "1"
            for product in basis.members.T[first : basis.free]
        ]
        dims = (*dims, parameters.dimension(f"{name}_dim", labels)) if len(labels) > 1 else dims
        shape = [len(parameters.model.coords[dim]) for dim in dims]
        columns = scope.inputs.numbers[f"basis of {self.key}"][:, : math.prod(shape)]
        return parameters.declare(name, Normal(0, scope.widths(columns).reshape(shape)[()]), dims)


def _smallest_good(fits: Sequence[Smoothed[SplineBasis]]) -> Smoothed[SplineBasis]:
    best = max(fit.log_evidence for fit in fits)
    return next(fit for fit in fits if fit.log_evidence >= best - _NEGLIGIBLE_GAIN)


def _basis(
    distinct: Sequence[Array], periods: Sequence[float], sizes: Sequence[int]
) -> SplineBasis:
    """No margin has more functions than its predictor has values."""
    margins: list[Margin] = []
    for values, period, size in zip(distinct, periods, sizes, strict=True):
        size = min(size, len(values))
        margins.append(
            Cyclic(period, (size - 1) // 2) if period else Natural.at_quantiles(values, size)
        )
    return SplineBasis(tuple(margins))
