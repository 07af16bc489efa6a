"""The result of cross-validation, and a table that compares several."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from credo.errors import DataError
from credo.graph import Array
from credo.model import Joint
from credo.results.comparison.same_data import require_same_data
from credo.results.marginals.tables import TextTable

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """How well each observation is predicted by a posterior that has not seen it."""

    #: log p(y_i | the rows that were kept), shaped like the events of a single outcome, and
    #: otherwise one outcome after another. A row that was not scored has NaN.
    pointwise: Array
    #: Likewise. It is 0 where the answer needs no importance sampling.
    pareto_k: Array
    #: How many times each entry counts: 0 if it was not scored.
    weights: Array
    method: str
    #: The model, with the outcomes that were scored.
    joint: Joint
    #: What was left out.
    scheme: str = "each row"
    #: The fold of each entry, unless rows were left out one at a time.
    folds: Array | None = None
    #: The group of each entry, if groups were kept whole.
    groups: Array | None = None
    #: How many times the model was fitted again.
    refits: int = 0
    #: The rows whose figure cannot be trusted, by name.
    bad_rows: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def used(self) -> Array:
        """Which entries were scored."""
        return self.weights > 0

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the rows."""
        return float(self.weights[self.used] @ self.pointwise[self.used])

    @property
    def se(self) -> float:
        """Its standard error, from the variation between rows, or else between whole groups."""
        counts, terms = self.weights[self.used], self.pointwise[self.used]
        with np.errstate(invalid="ignore"):
            gaps = terms - self.elpd / counts.sum()
            if self.groups is None:
                return math.sqrt(counts @ gaps**2)
            return float(np.linalg.norm(np.bincount(self.groups[self.used], counts * gaps)))

    def __repr__(self) -> str:
        left_out = "" if self.folds is None else f", leaving out {self.scheme}"
        head = f"elpd {self.elpd:.2f} ± {self.se:.2f} on {self.used.sum()} rows{left_out}"
        problems = (f"  UNRELIABLE: {problem}" for problem in self.problems)
        return "\n".join([f"{head} ({self.method}).", *problems])

    def _repr_html_(self) -> str:
        row = [self.method, f"{self.elpd:.2f}", f"{self.se:.2f}", str(self.used.sum()), self.scheme]
        problems = [f"UNRELIABLE: {problem}" for problem in self.problems]
        return TextTable(["", "elpd", "se", "rows", "left out"], [row], below=problems).html()

    def in_order(self, names: list[str]) -> CrossValidation:
        """Flat, and with its outcomes in the order of `names` if those are their names."""
        outcomes = self.joint.outcomes
        sizes = [math.prod(each.batch_shape) for each in outcomes]
        parts = np.split(np.arange(self.weights.size), np.cumsum(sizes)[:-1])
        own = [each.name for each in outcomes]
        order = [*map(own.index, names if sorted(names) == sorted(own) else own)]
        at = np.concatenate([parts[each] for each in order])
        return replace(
            self,
            pointwise=self.pointwise.ravel()[at],
            weights=self.weights.ravel()[at],
            joint=replace(self.joint, outcomes=tuple(outcomes[each] for each in order)),
            folds=None if self.folds is None else self.folds.ravel()[at],
            groups=None if self.groups is None else self.groups.ravel()[at],
        )


def comparison_table(results: Mapping[str, CrossValidation]) -> pd.DataFrame:
    import pandas as pd

    order = [outcome.name for outcome in next(iter(results.values())).joint.outcomes]
    results = {name: each.in_order(order) for name, each in results.items()}
    require_same_data({repr(name): each.joint for name, each in results.items()}, in_order=True)
    _require_same_folds(results)
    ranked = sorted(results, key=lambda name: np.nan_to_num(-results[name].elpd, nan=np.inf))
    best, rows = results[ranked[0]], [results[name] for name in ranked]
    terms = np.array([each.pointwise[each.used] for each in rows])
    gaps = np.full((len(rows), best.weights.size), np.nan)
    with np.errstate(invalid="ignore"):
        gaps[:, best.used] = terms - terms[0]
    differences = [replace(best, pointwise=gap) for gap in gaps]
    columns = {
        "elpd": [each.elpd for each in rows],
        "se": [each.se for each in rows],
        "elpd_diff": [each.elpd for each in differences],
        "dse": [each.se for each in differences],
        "weight": stacking_weights(terms, best.weights[best.used]),
        "bad_rows": [len(each.bad_rows) for each in rows],
        "reliable": [not each.problems for each in rows],
    }
    return pd.DataFrame(columns, index=ranked)


def _require_same_folds(results: Mapping[str, CrossValidation]) -> None:
    (name, first), *others = results.items()
    for other, each in others:
        if first.scheme != each.scheme:
            raise DataError(
                f"{name!r} left out {first.scheme}, but {other!r} left out "
                f"{each.scheme}.\n  Validate both in the same way."
            )
        if first.used.sum() != each.used.sum():
            fewer, more = sorted([first.used.sum(), each.used.sum()])
            raise DataError(
                f"The same values make {fewer} rows in one fit and {more} in another, so "
                "different things would be left out.\n  Group them into rows in the same way."
            )
        folds = [x.folds[x.used] for x in (first, each) if x.folds is not None]
        if folds and not np.array_equal(folds[0], folds[1]):
            raise DataError(
                f"{name!r} and {other!r} have different folds.\n  Give both the same by= and "
                "the same seed=, or none."
            )


def stacking_weights(terms: Array, counts: Array) -> Array:
    """The mixture of the models, along axis 0, that predicts best (Yao and others, 2018)."""
    from scipy.optimize import minimize

    terms = np.nan_to_num(terms, nan=-np.inf, neginf=-np.inf)
    possible = np.isfinite(terms.max(axis=0))
    densities = np.exp(terms[:, possible] - terms[:, possible].max(axis=0))
    shares = counts[possible] / counts.sum()

    def loss(weights: Array) -> tuple[float, Array]:
        # The sum stands in for the constraint: at the minimum, the weights add up to 1.
        mixed = weights @ densities + 1e-100
        return weights.sum() - shares @ np.log(mixed), 1 - densities @ (shares / mixed)

    start, bounds = np.full(len(terms), 1 / len(terms)), [(1e-12, 1)] * len(terms)
    options = {"ftol": 0, "gtol": 1e-9}
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return (found / found.sum()).round(9)
