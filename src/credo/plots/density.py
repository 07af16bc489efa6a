"""The prior, the likelihood and the posterior of one scalar, on one axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from credo.graph import Array
from credo.plots.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RoomyLocator,
    legend_below,
    percent,
    tidy,
)
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import number

Function = Callable[[Array], Array]
_POINTS = 400


@dataclass(frozen=True)
class Beliefs:
    posterior: Marginal
    #: The marginal prior's density, if it is known.
    prior: Function | None = None
    proper: bool = True
    #: Up to a constant, and NaN wherever it cannot be told.
    log_likelihood: Function | None = None
    #: Whether there are no other unknowns, so that marginal maxima are the joint ones.
    alone: bool = False
    support: tuple[float, float] = (-np.inf, np.inf)
    #: Whether the likelihood is a ratio of estimates, whose bumps may be mere noise.
    rough: bool = False


@np.errstate(all="ignore")
def draw_density(axes: Axes, beliefs: Beliefs, prob: float) -> None:
    posterior = beliefs.posterior
    low, high = map(float, posterior.interval(prob))
    tidy(axes, x=posterior.name, y="probability" if posterior.discrete else "density")
    if not posterior.discrete and not low < high:
        axes.axvline(low, color=BLUE, label=f"fixed at {low:.6g}")
        return legend_below(axes)
    mle = _likelihood_peak(beliefs)
    x = _grid(beliefs, _view(beliefs, mle))
    if not posterior.discrete:
        x = np.union1d(x, np.linspace(low, high, _POINTS // 4))
    dots: dict[str, Any] = (
        {"marker": "o", "markersize": 4} if posterior.discrete and len(x) <= 60 else {}
    )
    density, inside = posterior.pdf(x), (x >= low) & (x <= high)
    curves = [density]
    if beliefs.prior is not None:
        prior = (
            beliefs.prior(x) if beliefs.proper else _unit_area(np.log(beliefs.prior(x)), x, dots)
        )
        label = "prior" if beliefs.proper else "prior (improper)"
        axes.plot(x, prior, color=GREY, linestyle="--", label=label, **dots)
        curves.append(prior)
    if beliefs.log_likelihood is not None:
        curves.append(_unit_area(beliefs.log_likelihood(x), x, dots))
        # Broad, so that it still shows beneath a posterior that it dominates.
        axes.plot(x, curves[-1], color=ORANGE, lw=4, alpha=0.6, label="likelihood (scaled)", **dots)
    axes.plot(x, density, color=BLUE, linewidth=0 if dots else 2, label="posterior", **dots)

    def shown(value: float) -> str:
        whole = posterior.discrete and float(value).is_integer()
        return f"{value:z.0f}" if whole else number(value, (high - low) or 1)

    label = f"{percent(prob)} interval {shown(low)} to {shown(high)}"
    if dots:
        axes.bar(x[inside], density[inside], color=BLUE, alpha=0.2, label=label)
        axes.xaxis.set_major_locator(RoomyLocator(integer=True))
    else:
        axes.fill_between(x[inside], density[inside], color=BLUE, alpha=0.15, lw=0, label=label)
    marginal = "" if beliefs.alone else "marginal "
    marks = [
        (f"{marginal}MAP", float(posterior.mode()), INK, ":"),
        ("mean", float(posterior.mean()), GREEN, "-."),
        (f"{marginal}MLE{' ≈' * beliefs.rough}", mle, ORANGE, "--"),
    ]
    for name, at, colour, style in marks:
        if np.isfinite(at):
            axes.axvline(at, color=colour, linestyle=style, lw=1.3, label=f"{name} {shown(at)}")
    # A density may be infinite at an end of its support, which must not flatten all the rest.
    trim = slice(None) if dots else slice(len(x) // 50, -len(x) // 50)
    heights = [np.max(c[trim], where=np.isfinite(c[trim]), initial=0) for c in curves]
    peak = np.max(density, where=np.isfinite(density), initial=0)
    axes.set_ylim(0, 1.08 * max(min(max(heights), 2 * heights[0]), min(peak, 3 * heights[0])) or 1)
    margin = 0.6 if dots else 0.015 * (x[-1] - x[0])
    axes.set_xlim(x[0] - margin, x[-1] + margin)
    return legend_below(axes)


def _unit_area(logs: Array, x: Array, as_masses: object) -> Array:
    finite = np.isfinite(logs)
    heights = np.exp(logs - np.max(logs, where=finite, initial=-np.inf))
    counted = np.where(finite, heights, 0)
    return heights / (counted.sum() if as_masses else np.trapezoid(counted, x))


def _bulk(posterior: Marginal) -> tuple[float, float]:
    """Nearly all of the posterior, but not so much of a heavy tail that the rest is a spike."""
    far_low, low, high, far_high = posterior.quantile([0.0005, 0.05, 0.95, 0.9995]).astype(float)
    reach = (high - low) or np.inf
    return max(far_low, low - reach), min(far_high, high + reach)


def _grid(beliefs: Beliefs, ends: tuple[float, float], points: int = _POINTS) -> Array:
    low, high = np.clip(ends, *beliefs.support)
    x = np.linspace(low, high, points)
    if not beliefs.posterior.discrete:
        return x
    values = np.unique(beliefs.posterior.draws).astype(float)
    return np.unique(np.round(x)) if np.all(values == np.round(values)) else values


def _view(beliefs: Beliefs, mle: float) -> tuple[float, float]:
    low, high = _bulk(beliefs.posterior)
    width = (high - low) or 1
    if np.isfinite(mle):
        low, high = min(low, mle - width / 2), max(high, mle + width / 2)
    if beliefs.prior is not None and beliefs.proper:
        # Widen the view for a prior that is near, and no more than a few times as broad.
        x = _grid(beliefs, (low - 2 * width, high + 2 * width))
        heights = np.nan_to_num(beliefs.prior(x), posinf=0)
        held = x[heights > 0.1 * heights.max()]
        if held.size and x[0] < held[0] and held[-1] < x[-1]:
            low, high = min(low, held[0]), max(high, held[-1])
    margin = (0.1 if beliefs.prior is None else 0.25) * width
    lower, upper = beliefs.support
    # An end of the support that is near is worth showing.
    return (
        lower if low - lower < width else low - margin,
        upper if upper - high < width else high + margin,
    )


def _likelihood_peak(beliefs: Beliefs) -> float:
    """NaN if it is flat, or still rising where it can no longer be told."""
    if beliefs.log_likelihood is None:
        return np.nan
    low, high = _bulk(beliefs.posterior)
    reach = 20 * ((high - low) or 1)
    x = np.union1d(*(_grid(beliefs, (low - r, high + r)) for r in (0, reach)))
    logs = beliefs.log_likelihood(x)
    told = ~np.isnan(logs) & (logs < np.inf)
    x, logs = x[told], logs[told]
    if not np.isfinite(logs).any() or np.ptp(logs) < 1e-6:
        return np.nan
    if beliefs.rough and max(logs[0], logs[-1]) > logs.max() - 1:
        return np.nan
    at, nearly = int(np.argmax(logs)), np.flatnonzero(logs > logs.max() - 1e-9)
    for end, bound in zip((0, len(x) - 1), beliefs.support, strict=True):
        if end in nearly:
            return bound if abs(x[end] - bound) <= 0.02 * (high - low) else np.nan
    for _ in range(3):
        x = _grid(beliefs, (x[max(at - 1, 0)], x[min(at + 1, len(x) - 1)]), 41)
        at = int(np.argmax(np.fmax(beliefs.log_likelihood(x), -np.inf)))
    return float(x[at])
