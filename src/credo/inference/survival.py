"""`post.survival`: curves, medians and restricted means of the time to an event."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions import Distribution, Truncated
from credo.errors import DataError, ModelError
from credo.graph import Array, Expr, Node, Tensor, evaluate, to_node
from credo.graph.arrays import owned_array
from credo.graph.ops.views import broadcast, expand
from credo.model import Derived, Joint, Outcome
from credo.model.redacted import needs_redacted
from credo.model.rows import Predictive

#: Between these quantiles a survival curve is smooth, however steep or long-tailed it is.
_PANELS = (1e-3, 0.03, 0.15, 0.4, 0.7, 0.9, 0.98, 0.998, 1 - 1e-4, 1 - 1e-6, 1 - 1e-9)
_POINTS_PER_PANEL, _DEFAULT_TIMES = 5, 50


def summaries(
    target: Predictive, fitted: Joint, times: ArrayLike | None, horizon: float | None
) -> tuple[Predictive, list[str]]:
    """In place of what `target` predicts, summaries of its time to an event; and notes on them."""
    name = _outcome_name(fitted)
    if name in target.left_out:
        raise target.left_out[name]
    drawn, longest = target.joint[name], _longest(fitted[name])
    outcome = target.joint.unknown_of[drawn.node]
    if longest is None and (times is None or horizon is None):
        raise DataError("The fit does not hold its rows, so give both times= and horizon=.")
    grid = _times("times", np.linspace(0, longest or 0, _DEFAULT_TIMES) if times is None else times)
    [end] = _times("horizon", longest if horizon is None else horizon, most=1)
    dist = from_origin(outcome.prior).symbolic
    shape, dims = outcome.shape, outcome.dims
    curve = broadcast(to_node(_curve(dist, grid)), (*shape, len(grid)))
    derived = [Derived("survival", curve, (*dims, "survival time"))]
    left_out = {}
    try:
        figures = {"median": dist.median(), "restricted_mean": _restricted_mean(dist, end)}
        derived += [Derived(k, broadcast(to_node(x), shape), dims) for k, x in figures.items()]
    except ModelError:
        error = ModelError(
            f"Medians and restricted means need a formula for the quantiles, which {dist.family} "
            "lacks.\n  Ask for the curve, or take the median of post.predict."
        )
        left_out = dict.fromkeys(("median", "restricted_mean"), error)
    notes = [f"The restricted mean is of the time up to {end:g}."]
    if longest is not None:
        notes.append(f"Follow-up ends at {longest:g}: anything later rests on the model alone.")
    joint = replace(
        target.joint,
        unknowns=tuple(each for each in target.joint.unknowns if each is not outcome),
        derived=tuple(derived),
        coords={**target.joint.coords, "survival time": tuple(grid.tolist())},
    )
    return replace(target, joint=joint, left_out=left_out), notes


def _outcome_name(joint: Joint) -> str:
    """That of the one outcome that is censored, or else of the one that is a time."""
    times = [o for o in joint.outcomes if not o.dist.event_shape and _is_time(o.dist)]
    chosen = [outcome for outcome in times if outcome.censored is not None] or times
    if len(chosen) != 1:
        raise ModelError(
            "survival needs one outcome that is a time to an event, such as Surv(time, event) with "
            f"the cox or weibull family. The model has {len(chosen)}."
        )
    return chosen[0].name


def _is_time(dist: Distribution) -> bool:
    support = from_origin(dist).symbolic.support
    return not support.discrete and support.plain_ends()[0] == 0


def from_origin(dist: Distribution) -> Distribution:
    """Without the truncation by which a row enters late."""
    while isinstance(dist, Truncated) and dist.arguments["upper"].literal == np.inf:
        dist = dist.dist
    return dist


def _longest(outcome: Outcome) -> float | None:
    nodes = [node for node in (outcome.node, outcome.upper) if node is not None]
    if needs_redacted(*nodes) or any(node.varies or not node.in_memory for node in nodes):
        return None
    times = np.concatenate([np.ravel(evaluate(node)) for node in nodes])
    return float(times[np.isfinite(times)].max(initial=0))


def _times(name: str, given: ArrayLike | None, most: float = np.inf) -> Array:
    times = np.atleast_1d(owned_array(given, name)).astype(float)
    distinct = times.ndim == 1 and 0 < len(np.unique(times)) == len(times) <= most
    if not (distinct and np.isfinite(times).all() and (times >= 0).all()):
        what = "one time" if most == 1 else "a list of different times"
        raise DataError(f"{name} must be {what}, finite and 0 or more, not {given!r}.")
    return times


def _curve(dist: Distribution, times: Tensor) -> Tensor:
    """With the times along a further axis."""

    def widened(node: Node, event_ndim: int) -> Node:
        return expand(node, -1 - event_ndim) if node.ndim > event_ndim else node

    return np.exp(dist.map_arguments(widened).symbolic.log_sf(Expr(to_node(times))))


def _restricted_mean(dist: Distribution, horizon: float) -> Tensor:
    """The area under the curve, by Gauss-Legendre rules."""
    points, weights = np.polynomial.legendre.leggauss(_POINTS_PER_PANEL)
    edges = [np.zeros(()), *(np.minimum(dist.quantile(q), horizon) for q in _PANELS)]

    def area(start: Tensor, stop: Tensor) -> Tensor:
        half = np.expand_dims(stop - start, -1) / 2
        heights = _curve(dist, np.expand_dims(stop, -1) - half * (1 + points))
        return (half * weights * heights).sum(axis=-1)

    return functools.reduce(np.add, map(area, edges, edges[1:]))
