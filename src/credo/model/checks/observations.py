"""What an outcome's values must satisfy: which are missing or censored, and where they lie."""

from __future__ import annotations

import numpy as np

from credo.distributions import Distribution
from credo.distributions.series.base import Series
from credo.distributions.supports import Interval, Simplex
from credo.errors import DataError, first_offender
from credo.graph import Array, Expr, Node, Shape, constant, evaluate, plain, to_node
from credo.graph.arrays import surely_finite
from credo.graph.node import OutOfMemory
from credo.model.joint import CENSORING, Outcome

_PIECE = 2**15


def refuse_infinite(name: str, array: Array) -> None:
    if (infinite := np.isinf(array)).any():
        raise DataError(f"{name!r} must be finite: {first_offender(name, array, infinite)} is not.")


def present_events(
    name: str, values: Array, dist: Distribution, weight: Node | None = None
) -> Array | None:
    """Which events were observed and have some weight, or None if all."""
    present = _not_missing(name, values, dist)
    if weight is None or not weight.in_memory or (weights := evaluate(weight)).all():
        return present
    return np.asarray((weights != 0) & (True if present is None else present))


def _not_missing(name: str, values: Array, dist: Distribution) -> Array | None:
    if values.dtype.kind != "f" or surely_finite(values):
        return None
    refuse_infinite(name, values)
    missing, event_axes = np.isnan(values), tuple(range(-len(dist.event_shape), 0))
    absent = missing.all(axis=event_axes)
    partial = missing.any(axis=event_axes) & ~absent
    if partial.any() and not (isinstance(dist, Series) and dist.takes_gaps):
        raise DataError(
            f"{name!r} is {dist.family}, whose observations cannot be partly missing: "
            f"{first_offender(name, values, partial)} is."
        )
    return np.asarray(~absent) if absent.any() else None


def censoring(name: str, flags: Array, shape: Shape) -> Array | None:
    """The censoring flags of an outcome, or None if every row is exact."""
    if flags.shape not in (shape, ()):
        raise DataError(
            f"{name!r} has shape {plain(shape)}, but `censored` has shape {flags.shape}."
        )
    if isinstance(flags, OutOfMemory):
        return flags
    if (bad := ~np.isin(flags, list(CENSORING.values()))).any():
        raise DataError(
            f"`censored` of {name!r} must be 0 (exact), 1 (right), -1 (left) or 2 (interval): "
            f"{first_offender('censored', flags, bad)} is not."
        )
    return np.broadcast_to(flags, plain(shape)).astype(np.int64) if flags.any() else None


def check_row_facts(outcome: Outcome) -> None:
    """Weights must be counts of a kind, and each interval needs its upper end."""
    name, counts = outcome.name, outcome.counts
    if outcome.weight is not None and (bad := ~(np.isfinite(counts) & (counts >= 0))).any():
        raise DataError(
            f"The weights of {name!r} must be finite, and 0 or more: "
            f"{first_offender('weights', counts, bad)} is not."
        )
    if outcome.censored is None:
        return
    values, flags = evaluate(outcome.node), evaluate(outcome.censored)
    upper = np.nan if outcome.upper is None else evaluate(outcome.upper)
    if (bad := (flags == CENSORING["interval"]) & ~np.isnan(values) & ~(upper > values)).any():
        raise DataError(
            f"An interval of {name!r} runs from its value to `upper`, which must be larger. "
            f"For {first_offender(name, values, bad)} it is not."
        )


def _surely_within(values: Array, support: object) -> bool:
    """A quick look at the data, in pieces that stay in the cache. False says nothing."""
    if not isinstance(support, Interval) or not isinstance(values, np.ndarray):
        return False
    lower, upper = support.plain_ends()
    if lower is None or upper is None:
        return False
    # NumPy's own floats, so that single-precision data are compared in double.
    lower = np.nextafter(lower, np.inf) if support.open_lower else np.float64(lower)
    upper = np.nextafter(upper, -np.inf) if support.open_upper else np.float64(upper)
    flat, may_be_fractional = values.reshape(-1), support.discrete and values.dtype.kind == "f"
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        if lower > -np.inf and not lower <= piece.min():
            return False
        if upper < np.inf and not piece.max() <= upper:
            return False
        if may_be_fractional and (np.floor(piece) != piece).any():
            return False
    return True


def check_support(outcome: Outcome) -> None:
    """The observations must be ones that the family can produce."""
    support, values = outcome.dist.symbolic.support, evaluate(outcome.node)
    if _surely_within(values, support):
        return
    exempt = False if outcome.present is None else ~outcome.present
    if outcome.censored is not None and not support.discrete:
        exempt = exempt | (evaluate(outcome.censored) != 0)
    for condition, why in support.rules(Expr(outcome.node)):
        node = to_node(condition)
        if not node.varies and not (ok := evaluate(node)).all() and (bad := ~(ok | exempt)).any():
            raise DataError(
                f"{outcome.name!r} is {outcome.dist.family}, so its observations must be "
                f"{support.describe()}: {first_offender(outcome.name, values, bad)} {why}."
            )


def check_edges(outcome: Outcome) -> None:
    """Refuse a value on the edge of the support if the density is 0 or infinite there.

    A Gamma's at 0 is finite only for a shape of exactly 1, which would pin an unknown shape to it.
    """
    support, values = outcome.dist.symbolic.support, evaluate(outcome.node)
    if isinstance(support, Simplex):
        on_edge, middle = (values == 0).any(axis=-1), 1 / values.shape[-1]
    elif isinstance(support, Interval) and not support.discrete:
        lower, upper = support.plain_ends()
        if lower is None or lower == -np.inf:
            return
        if upper is None or upper == np.inf:
            on_edge, middle = values == lower, lower + 1
        else:
            on_edge, middle = (values == lower) | (values == upper), (lower + upper) / 2
    else:
        return
    if outcome.censored is not None:
        on_edge = on_edge & (evaluate(outcome.censored) == 0)
    if not on_edge.any():
        return

    def stand_in(node: Node, _: int) -> Node:
        return constant(np.full(node.shape, 0.5)) if node.varies else node

    dist = outcome.dist.map_arguments(stand_in)
    # Where the stand-ins are not valid arguments, the density is not finite inside either.
    at_edge, inside = (
        np.isfinite(evaluate(to_node(dist.log_density(Expr(constant(x))))))
        for x in (values, np.full(values.shape, middle))
    )
    if (bad := on_edge & inside & ~at_edge).any():
        raise DataError(
            f"{outcome.name!r} is {dist.family}, whose density is 0 or infinite at the edge of its "
            f"support: {first_offender(outcome.name, values, bad)} lies there.\n"
            "  Declare rounded values as censored, or give exact zeros a probability (cr.Hurdle)."
        )
