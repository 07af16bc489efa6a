"""The columns of R's `bs` and `ns`, which have no penalty.

They are called as formulaic's transforms are, and keep their knots in the state. Formulaic's own
`bs` and SciPy's splines take longer to import than a small model takes to fit.
"""

from __future__ import annotations

import numpy as np

from credo.graph import Array

_EXTRAPOLATIONS = ("raise", "clip", "na", "zero", "extend")


def basis_spline(
    x: Array,
    df: int | None = None,
    knots: list[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
    *,
    _state: dict[str, Array],
) -> dict[int, Array]:
    """B-splines, numbered from 1, or from 0 if together they span the intercept."""
    if extrapolation not in _EXTRAPOLATIONS:
        raise ValueError(f"extrapolation= must be one of {', '.join(_EXTRAPOLATIONS)}")
    if "knots" not in _state:
        inner = None if df is None else df - degree - include_intercept
        found = _knots(x, inner, knots, lower_bound, upper_bound, extrapolation == "extend")
        _state["knots"] = np.pad(found, degree, "edge")
    every = _state["knots"]
    inside = np.clip(x, every[0], every[-1])
    if extrapolation in ("raise", "na") and (inside != x).any():
        raise ValueError(
            f"{x[inside != x][0]:g} is beyond its bounds. To go on, give extrapolation='extend'"
        )
    columns = _b_splines(every, degree, x if extrapolation == "extend" else inside)
    if extrapolation == "zero":
        columns[inside != x] = 0
    return {at: column for at, column in enumerate(columns.T) if at or include_intercept}


def natural_spline(
    x: Array,
    df: int | None = None,
    knots: list[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    _state: dict[str, Array],
) -> dict[int, Array]:
    """Cubic B-splines, combined so that they have no curvature at the bounds."""
    if "knots" not in _state:
        if df is None and knots is None:
            raise ValueError("give either df= or knots=")
        _state["knots"] = _knots(x, None if df is None else df - 1, knots, lower_bound, upper_bound)
        if not (np.diff(_state["knots"]) > 0).all():
            raise ValueError("its knots must differ")
    every = np.pad(_state["knots"], 3, "edge")
    inside = np.clip(x, every[0], every[-1])
    lines = _b_splines(every, 3, inside) + (x - inside)[:, None] * _b_splines(every, 3, inside, 1)
    rotation = np.linalg.qr(_b_splines(every, 3, every[[0, -1]], 2).T[1:], "complete")[0][:, 2:]
    return dict(enumerate((lines[:, 1:] @ rotation).T, 1))


def _knots(
    x: Array,
    count: int | None,
    given: list[float] | None,
    lower: float | None,
    upper: float | None,
    from_all_rows: bool = False,
) -> Array:
    """The bounds, and between them the `given` knots, or `count` of them at quantiles."""
    lower, upper = x.min() if lower is None else lower, x.max() if upper is None else upper
    inner = np.sort(np.ravel([] if given is None else given))
    if count is not None:
        if given is not None or count < 0:
            raise ValueError("give either df=, no less than it has with no knots, or knots=")
        used = x if from_all_rows else x[(x >= lower) & (x <= upper)]
        inner = np.quantile(used, np.linspace(0, 1, count + 2)[1:-1])
    if (np.diff(knots := np.r_[lower, inner, upper]) < 0).any():
        raise ValueError("its knots must lie between its bounds")
    return np.asarray(knots, float)


def _b_splines(knots: Array, degree: int, x: Array, derivative: int = 0) -> Array:
    """By Cox and de Boor's recurrence. The first and last polynomials go on beyond the knots."""
    piece = np.clip(np.searchsorted(knots, x, "right") - 1, degree, len(knots) - degree - 2)
    columns = 1.0 * (piece[:, None] == np.arange(len(knots) - 1))
    for order in range(1, degree + 1):
        gaps = knots[order:] - knots[:-order]
        shares = columns / np.where(gaps > 0, gaps, np.inf)
        if order > degree - derivative:
            columns = order * (shares[:, :-1] - shares[:, 1:])
        else:
            columns = columns[:, 1:] - np.diff(shares * (x[:, None] - knots[:-order]))
    return columns
