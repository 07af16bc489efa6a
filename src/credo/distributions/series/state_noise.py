"""Correlated noise, possibly singular, as regressions of each entry on those before it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.families.real import Normal
from credo.distributions.multivariate.elliptical import MvNormal
from credo.errors import ModelError, counted, first_offender
from credo.graph import Array, Expr, Node, Operand, evaluate, plain, to_expression, variables
from credo.graph.ops.elementwise import sqrt
from credo.graph.ops.indexing import scatter
from credo.graph.ops.linalg_solve import diagonal
from credo.graph.ops.views import broadcast
from credo.math import cholesky, solve_triangular

#: A variance that regression cuts to this share of itself is what rounding leaves of zero.
_ROUNDING = 1e-12


class StateNoise(NamedTuple):
    mu: Expr
    #: The entries that those before them do not settle, and the sd of each given those.
    noisy: tuple[int, ...]
    sigma: Expr
    #: The coefficients of the regressions, below the diagonal.
    coupling: Expr


def in_sequence(chol: Expr) -> tuple[Expr, Expr]:
    """The sds and the coefficients, from a Cholesky factor."""
    sigma, identity = Expr(diagonal(chol.node)), np.eye(chol.shape[-1])
    return sigma, identity - sigma[..., None] * solve_triangular(chol, identity, lower=True)


def read_noise(noise: Operand | Distribution, states: int) -> StateNoise:
    if isinstance(noise, Distribution) and type(noise) not in (Normal, MvNormal):
        raise ModelError(f"noise of StateSpace must be Normal or MvNormal, not {noise.family}.")
    if isinstance(noise, Distribution):
        mu, scale = (Expr(node) for node in noise.nodes)
    else:
        mu, scale = to_expression(0.0), to_expression(noise)
    is_matrix = type(noise) is MvNormal or (type(noise) is not Normal and scale.ndim > 1)
    fits = [(states, states)] if is_matrix else [(), (1,), (states,)]
    if scale.shape[-1 - is_matrix :] not in fits or mu.shape[-1:] not in [(), (1,), (states,)]:
        raise ModelError(
            f"StateSpace has {counted(states, 'state')}, so its noise must be a {states} by "
            f"{states} covariance matrix or {counted(states, 'sd')}, not of shape "
            f"{plain(scale.shape)}."
        )
    mu = Expr(broadcast(mu.node, (*mu.shape[:-1], states)))
    if type(noise) is MvNormal:
        return StateNoise(mu, tuple(range(states)), *in_sequence(scale))
    if is_matrix:
        return StateNoise(mu, *_from_covariance(scale))
    sds = Expr(broadcast(scale.node, (*scale.shape[:-1], states)))
    noisy = np.flatnonzero((_probes(sds.node).reshape(-1, states) != 0).any(axis=0))
    return StateNoise(
        mu, tuple(noisy.tolist()), sds[..., noisy], to_expression(np.zeros((states,) * 2))
    )


def _probes(node: Node) -> Array:
    """Its values at arbitrary points, which show the zeros and the rank that it always has."""
    rng, leaves = np.random.default_rng(0), variables([node])
    points = [
        {x: rng.uniform(*span, plain(x.shape)).astype(x.kind) for x in leaves}
        for span in ((0.2, 0.8), (1.2, 3.0), (-2.0, -0.2))
    ]
    return np.array([1.0 * evaluate(node, point) for point in points])


def _from_covariance(cov: Expr) -> tuple[tuple[int, ...], Expr, Expr]:
    states = cov.shape[-1]
    probes = _probes(cov.node).reshape(-1, states, states)
    if not cov.node.varies:
        _require_covariance(evaluate(cov.node))
    probes = probes[np.isfinite(probes).all(axis=(1, 2))]
    noisy = np.flatnonzero(np.any([*map(_pivots, probes)], axis=0) if len(probes) else [1] * states)
    own, zero = cov[..., noisy[:, None], noisy], to_expression(np.zeros((states, states)))
    if len(probes) and not (probes * (1 - np.eye(states))).any():
        return tuple(noisy.tolist()), Expr(sqrt(diagonal(own.node))), zero
    chol = cholesky(own)
    inverse = solve_triangular(chol, np.eye(len(noisy)), lower=True)
    loadings = cov[..., noisy] @ np.swapaxes(inverse, -1, -2)
    earlier = np.arange(states)[:, None] > noisy
    coupling = scatter(((earlier * loadings) @ inverse).node, noisy, states)
    return tuple(noisy.tolist()), Expr(diagonal(chol.node)), Expr(coupling)


def _pivots(cov: Array) -> Array:
    """Which entries have variance left, once those before them are known."""
    left, found = np.tril(cov) + np.tril(cov, -1).T, np.zeros(len(cov), bool)
    for at in range(len(cov)):
        if abs(left[at, at]) > _ROUNDING * abs(cov[at, at]):
            found[at], left = True, left - np.outer(left[at], left[at]) / left[at, at]
    return found


def _require_covariance(cov: Array) -> None:
    sizes = np.sqrt(abs(np.diagonal(cov, 0, -2, -1)))
    units = np.where(sizes, sizes, 1.0)
    scaled = cov / units[..., None] / units[..., None, :]
    if (bad := ~(abs(scaled - np.swapaxes(scaled, -1, -2)) <= 1e-8)).any():
        where = first_offender("noise", cov, bad)
        raise ModelError(f"noise of StateSpace must be finite and symmetric: {where} is not.")
    if np.linalg.eigvalsh(scaled).min() < -1e-8:
        raise ModelError("noise of StateSpace is a covariance matrix with a negative eigenvalue.")
