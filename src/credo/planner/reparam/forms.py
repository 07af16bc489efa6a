"""The non-centred form of each family: its value as a function of a standard variable z."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from credo.distributions import (
    Distribution,
    LogNormal,
    MvNormal,
    Normal,
    Recurrent,
    Truncated,
    ZeroSumNormal,
)
from credo.distributions.abilities import structure_of
from credo.distributions.arguments import with_arguments
from credo.distributions.custom.subclassing import is_foreign
from credo.distributions.series.conditioning import Drawn, from_noise
from credo.distributions.series.continuation import Continuation
from credo.distributions.series.linear import LinearSeries
from credo.distributions.traits import traits_of
from credo.graph import (
    Array,
    Expr,
    Node,
    Shape,
    constant,
    evaluate,
    plain,
    substitute,
    to_node,
    variable,
)
from credo.graph.batching import for_each_event
from credo.graph.kalman import Recursion
from credo.graph.ops import elementwise as ew
from credo.graph.ops.loop import stand_in
from credo.graph.ops.reduction import sum_over
from credo.graph.scan import run
from credo.math import softplus


class Noncentred(NamedTuple):
    value: Expr | Array
    #: The prior of z. Without one, z has the density of `value` times the Jacobian.
    prior: Distribution | None = None
    #: Terms that add up to the log of that Jacobian.
    log_jacobian: Expr | Array | float = 0.0


def location_and_scale(dist: Distribution) -> tuple[Expr, Expr] | None:
    names = traits_of(dist).location_scale
    return names and (Expr(dist.arguments[names[0]]), Expr(dist.arguments[names[1]]))


def scale_of(dist: Distribution) -> Node | None:
    """The scale or Cholesky factor that `noncentred` takes out of the prior, if it takes one."""
    if type(dist) in (MvNormal, LogNormal, ZeroSumNormal):
        return to_node(dist.arguments["chol" if type(dist) is MvNormal else "sigma"])
    parts = location_and_scale(dist)
    return parts[1].node if parts else None


def noncentred(dist: Distribution, z: Expr, rescale: bool = True) -> Noncentred:
    """location + scale z, for a family that has a `scale_of`. Without `rescale`, location + z."""
    given = {name: Expr(x) for name, x in dist.arguments.items() if isinstance(x, Node)}
    if type(dist) is MvNormal:
        chol = given["chol"]
        spread = z @ chol.T if chol.ndim == 2 else (chol @ z[..., None])[..., 0]
        return Noncentred(given["mu"] + spread, Normal(0, 1))
    if type(dist) is LogNormal:
        return Noncentred(np.exp(given["mu"] + given["sigma"] * z), Normal(0, 1))
    if type(dist) is ZeroSumNormal:
        return Noncentred(given["sigma"] * z, with_arguments(dist, sigma=constant(1.0)))
    names = traits_of(dist).location_scale
    assert names is not None
    location, scale = names
    standard = {location: constant(0.0)} | ({scale: constant(1.0)} if rescale else {})
    spread = given[scale] * z if rescale else z
    return Noncentred(given[location] + spread, with_arguments(dist, **standard))


def from_standard_normal(dist: Distribution, shape: Shape) -> Drawn | None:
    """A Gaussian variable of this shape, as an affine function of independent standard normals."""
    z = variable("noise", shape)
    if type(dist) in (Normal, MvNormal):
        return Drawn(to_node(noncentred(dist, Expr(z)).value), z)
    if type(dist) is Continuation:
        return dist.drawn(shape)
    recursions = structure_of(dist).recursions(z) if dist.proper else None
    return from_noise(recursions) if recursions else None


def innovations(dist: Distribution, z: Expr) -> Noncentred | None:
    """A series or a truncated effect in terms of its noise, if that could remove a funnel."""
    if isinstance(dist, LinearSeries) and not is_foreign(type(dist)):
        return _linear_series(dist, z)
    if type(dist) is Recurrent:
        return _recurrence(dist.symbolic, z)
    return _truncated(dist.symbolic, z) if type(dist) is Truncated else None


def _linear_series(dist: LinearSeries, z: Expr) -> Noncentred | None:
    """The starts stay as they are. A state without noise leaves its z to a standard normal."""
    if dist.memory is None or not (own := dist.as_recursions(variable("x", z.shape))[-1]).sd.varies:
        return None
    kept = np.broadcast_to(own.starts, plain(z.shape))
    if not dist.takes_gaps and own.flat:
        return None
    scale = ew.where(kept, 1.0, own.sd)
    steps = Recursion(own.node, constant(1.0 - kept) * own.mean, scale) if dist.takes_gaps else own
    path, noise = from_noise([steps])
    value = Expr(substitute([path], {noise: z.ravel().node})[0])
    if not dist.takes_gaps:
        return Noncentred(value, Normal(0, 1))
    return Noncentred(value, log_jacobian=Expr(ew.log(scale)))


def _recurrence(dist: Recurrent, z: Expr) -> Noncentred | None:
    step = dist.recurrence
    if (parts := location_and_scale(step.emit)) is None:
        return None
    location, scale = parts
    shock = stand_in(step.value.shape)
    shocks = stand_in(z.shape[z.ndim - 1 - shock.ndim :])
    value = to_node(location + scale * Expr(shock))
    log_scale = to_node(np.broadcast_to(np.log(scale), shock.shape))
    following = substitute(step.following, {step.value: value})
    inits = step.slots[: len(step.carries)]
    _, (values, log_scales) = run(
        step.carries, following, inits, {shock: shocks}, shocks.shape[0], [value, log_scale]
    )
    arrays = {shocks: z.node, **dict(zip(step.slots, dist.given, strict=True))}
    series, log_jacobian = for_each_event([values, sum_over(log_scales)], arrays)
    return Noncentred(Expr(series), log_jacobian=Expr(log_jacobian))


def _truncated(dist: Truncated, z: Expr) -> Noncentred | None:
    """location + scale z far from the bounds, and bent by a softplus to stay inside them."""
    parts = location_and_scale(dist.dist)
    if parts is None or not parts[1].node.varies:
        return None
    (location, scale), lower, upper = parts, dist.support.lower, dist.support.upper
    bounds = [to_node(bound) for bound in (lower, upper) if bound is not None]
    if not bounds or any(b.varies or not np.isfinite(evaluate(b)).all() for b in bounds):
        return None
    if lower is None:
        below = (upper - location) / scale - z
        return Noncentred(upper - scale * softplus(below), None, np.log(scale) - softplus(-below))
    above = z + (location - lower) / scale
    inside, log_jacobian = softplus(above), np.log(scale) - softplus(-above)
    if upper is not None:
        width = (upper - lower) / scale
        inside = inside - softplus(above - width)
        log_jacobian = log_jacobian - softplus(above - width) + np.log(-np.expm1(-width))
    return Noncentred(lower + scale * inside, None, log_jacobian)
