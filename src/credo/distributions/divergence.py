"""The Kullback-Leibler divergence between two distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.families.bounded import Beta
from credo.distributions.families.categories import Categorical, Dirichlet, Multinomial
from credo.distributions.families.counts import Geometric, Poisson
from credo.distributions.families.folded import HalfNormal
from credo.distributions.families.gamma import ChiSquared, Exponential, Gamma, InverseGamma
from credo.distributions.families.positive import LogNormal
from credo.distributions.families.real import Normal
from credo.distributions.families.saddle import stirling_error, stirling_slope
from credo.distributions.families.trials import Bernoulli, Binomial
from credo.distributions.multivariate.elliptical import MvNormal
from credo.distributions.multivariate.matrices import Wishart
from credo.distributions.natural import Natural, VectorNatural
from credo.distributions.numerical.fallbacks import for_each, mean_of
from credo.distributions.numerical.inversion import ends
from credo.errors import ModelError
from credo.graph import Array, Expr, Level, Numeric, evaluate_all, gradient, plain, variable
from credo.math import solve_triangular, xlogy

ClosedForm = Callable[[Any, Any], Any]
#: By the two families. A form returns None if it does not apply after all.
CLOSED_FORMS: dict[tuple[type, type], ClosedForm] = {}


def kl_divergence(q: Distribution, p: Distribution) -> Array:
    """KL(q || p), the mean of log q - log p under q, for each member of a batch.

    It is in closed form within an exponential family, and numerical for other pairs of scalar
    families. It is +inf if q has mass where p has none.
    """
    for name, dist in (("q", q), ("p", p)):
        if not isinstance(dist, Distribution):
            raise ModelError(
                f"{name} of kl_divergence must be a distribution, not a {type(dist).__name__}.\n"
                "  A marginal that has a closed form gives it as .distribution."
            )
        if not dist.proper or any(node.varies for node in dist.nodes):
            raise ModelError(
                f"kl_divergence needs proper distributions with known arguments, not {dist!r}."
            )
    q, p = (d if all(n.level is Level.CONSTANT for n in d.nodes) else d.at() for d in (q, p))
    q, p = _as_vector(q, p), _as_vector(p, q)
    if q.event_shape != p.event_shape or q.support.discrete != p.support.discrete:
        raise ModelError(f"{q!r} and {p!r} do not describe the same kind of value.")
    try:
        shape = np.broadcast_shapes(plain(q.batch_shape), plain(p.batch_shape))
    except ValueError:
        raise ModelError(
            f"The shapes {plain(q.shape)} and {plain(p.shape)} do not broadcast."
        ) from None
    form = CLOSED_FORMS.get((type(q), type(p)))
    with np.errstate(all="ignore"):
        value = 0.0 if q == p else form(q, p) if form else None
        if value is None:
            if q.event_shape:
                raise ModelError(
                    f"The divergence of {q.family} from {p.family} has no closed form."
                )
            value = for_each(_numerically, q, p)
        return (np.maximum(value, 0.0) + np.zeros(shape))[()]


def _as_vector(dist: Distribution, other: Distribution) -> Distribution:
    """Beside a multivariate normal, normals along the last axis are its independent entries."""
    if type(dist) is not Normal or type(other) is not MvNormal:
        return dist
    size = int(other.event_shape[0])
    if plain(dist.shape)[-1:] not in ((), (1,), (size,)):
        return dist
    return MvNormal(dist.mu + np.zeros(size), chol=np.expand_dims(dist.sigma, -1) * np.eye(size))


def _numerically(q: Distribution, p: Distribution) -> float:
    (q_low, q_high), (p_low, p_high) = ends(q), ends(p)
    if q.support.discrete:
        if np.any(q.log_density(np.array([p_low - 1, p_high + 1])) > -np.inf):
            return np.inf
    elif q_low < p_low or q_high > p_high:
        return np.inf
    uncovered = []
    # Mass can crowd an end more closely than floats resolve, and there log q is infinite.
    crowded = not q.support.discrete and np.isposinf(q.log_density(np.array([q_low, q_high]))).any()

    def log_ratio(x: Array) -> Array:
        mine, theirs = q.log_density(x), p.log_density(x)
        inside = q.support.discrete | ((x > q_low) & (x < q_high) & (np.abs(x) < 1e50))
        uncovered.append(np.any(inside & (mine > -100) & (theirs == -np.inf)))
        if crowded:  # Its entropy stands in for log q.
            mine = np.zeros_like(mine)
        return np.where(
            np.isfinite(mine) & np.isfinite(theirs),
            mine - theirs,
            np.where(mine > theirs, np.inf, 0.0),
        )

    value = mean_of(q, log_ratio) - (float(q.entropy()) if crowded else 0.0)
    return np.inf if any(uncovered) else value


def _within(*families: type) -> Callable[[ClosedForm], ClosedForm]:
    def register(form: ClosedForm) -> ClosedForm:
        CLOSED_FORMS.update({(first, second): form for first in families for second in families})
        return form

    return register


def _deviance(ratio: Numeric) -> Array:
    return np.subtract(ratio, 1) - np.log(ratio)


@_within(HalfNormal)
def _scales(q: HalfNormal | Normal | LogNormal, p: HalfNormal | Normal | LogNormal) -> Array:
    return 0.5 * ((q.sigma / p.sigma) ** 2 - 1) - np.log(q.sigma / p.sigma)


@_within(Normal)
@_within(LogNormal)
def _normals(q: Normal | LogNormal, p: Normal | LogNormal) -> Array:
    return _scales(q, p) + 0.5 * ((q.mu - p.mu) / p.sigma) ** 2


@_within(MvNormal)
def _multivariate_normals(q: MvNormal, p: MvNormal) -> Array:
    spread = solve_triangular(p.chol, q.chol, lower=True)
    shift = solve_triangular(p.chol, (q.mu - p.mu)[..., None], lower=True)
    log_ratios = np.log(np.diagonal(spread, axis1=-2, axis2=-1)).sum(axis=-1)
    squares = (spread**2).sum(axis=(-2, -1)) + (shift**2).sum(axis=(-2, -1))
    return 0.5 * (squares - q.event_shape[0]) - log_ratios


def _gammas(a: Array | float, c: Array | float, mean_ratio: Numeric) -> Array:
    """Between gammas of shapes a and c, arranged so that large shapes do not cancel."""
    errors = stirling_error(c) - stirling_error(a) + (a - c) * stirling_slope(a)
    return c * _deviance(mean_ratio) + 0.5 * _deviance(c / a) + errors


@_within(Gamma, Exponential, ChiSquared)
def _gamma_relatives(q: Gamma, p: Gamma) -> Array:
    return _gammas(q._as_shape, p._as_shape, q.mean() / p.mean())


@_within(Wishart)
def _wisharts(q: Wishart, p: Wishart) -> Array:
    """By Bartlett's decomposition: gammas on the diagonal, and what the scales add to that."""
    size = int(q.event_shape[0])
    a, c = ((np.expand_dims(d.nu, -1) - np.arange(size)) / 2 for d in (q, p))
    ratio = np.linalg.solve(p.V, q.V)
    trace, log_det = np.trace(ratio, axis1=-2, axis2=-1), np.linalg.slogdet(ratio)[1]
    return _gammas(a, c, a / c).sum(axis=-1) + (q.nu * (trace - size) - p.nu * log_det) / 2


@_within(InverseGamma)
def _inverse_gammas(q: InverseGamma, p: InverseGamma) -> Array:
    return _gammas(q.alpha, p.alpha, (q.alpha / q.beta) / (p.alpha / p.beta))


def _shares(a: Array, c: Array) -> Array:
    """Independent gammas are a Dirichlet and their sum, whose means are made to agree."""
    total, other = a.sum(axis=-1, keepdims=True), c.sum(axis=-1, keepdims=True)
    return (
        _gammas(a, c, (a / total) / (c / other)).sum(axis=-1) - _gammas(total, other, 1.0)[..., 0]
    )


@_within(Dirichlet)
def _dirichlets(q: Dirichlet, p: Dirichlet) -> Array:
    return _shares(q.a, p.a)


@_within(Beta)
def _betas(q: Beta, p: Beta) -> Array:
    return _shares(*(np.stack(np.broadcast_arrays(d.alpha, d.beta), -1) for d in (q, p)))


def _weighted(mine: Numeric, theirs: Numeric) -> Array:
    """q (log q - log p), from the two logarithms."""
    terms = np.where(theirs == -np.inf, np.inf, np.exp(mine) * (mine - theirs))
    return np.where(mine == -np.inf, 0.0, terms)


@_within(Bernoulli)
def _one_trial(q: Distribution, p: Distribution) -> Array:
    first, second = (Bernoulli(d.arguments["p"]) for d in (q, p))
    no, yes = (_weighted(first.log_density(k), second.log_density(k)) for k in (0, 1))
    return no + yes


@_within(Categorical)
def _one_choice(q: Distribution, p: Distribution) -> Array | None:
    mine, theirs = (Categorical(d.arguments["p"]).logit_p for d in (q, p))
    if mine.shape[-1] != theirs.shape[-1]:
        return None
    return _weighted(mine, theirs).sum(axis=-1)


@_within(Binomial)
@_within(Multinomial)
def _many_trials(q: Binomial | Multinomial, p: Binomial | Multinomial) -> Array | None:
    each = np.where(q.n == 0, 0.0, q.n * (_one_choice if q.event_shape else _one_trial)(q, p))
    if q.event_shape:
        return np.where(q.n == p.n, each, np.inf)
    return each if np.all(q.n == p.n) else None


@_within(Geometric)
def _geometrics(q: Geometric, p: Geometric) -> Array:
    return _one_trial(q, p) / q.p


@_within(Poisson)
def _poissons(q: Poisson, p: Poisson) -> Array:
    return np.where(
        (q.mu > 0) & (p.mu > 0), q.mu * _deviance(p.mu / q.mu), p.mu - xlogy(q.mu, p.mu)
    )


@_within(Natural)
@_within(VectorNatural)
def _bregman(q: Natural, p: Natural) -> Array | None:
    """How far the log partition function lies above its tangent at q."""
    if q.definition is not p.definition:
        return None
    eta = variable("eta", np.shape(q.eta))
    log_partition = q.definition.log_partition(Expr(eta)).node
    at_q, means = evaluate_all([log_partition, *gradient(log_partition, [eta])], {eta: q.eta})
    [at_p] = evaluate_all([q.definition.log_partition(p.eta).node])
    rise = (p.eta - q.eta) * means
    return at_p - at_q - (rise.sum(axis=-1) if q.definition.shape else rise)
