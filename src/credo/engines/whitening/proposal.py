"""Proposals of the hyperparameters: moves that leave a Student t of their powers invariant.

u = (exp(power (θ - centre)) - 1) / power is Box and Cox's transformation of exp(θ). It is
mean + root @ y for a standard Student y. The logarithm of a scale that may be zero has a long tail,
along which nothing else changes. A positive power folds that tail up.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from credo.compiler.jit import helper, normal, uniform
from credo.graph import Array

#: Warm-up sees little of the tails, and a chain sticks wherever the proposal's are too light.
_FREEDOM = 5
#: None is zero, which would need a formula of its own.
_POWERS = np.linspace(-0.95, 0.95, 20)
#: This share of the moves is so much shorter, to find the way out of what the proposal misses.
_SHORT_SHARE, _SHORT = 0.1, 0.3


class Proposal(NamedTuple):
    centre: Array
    power: Array
    mean: Array
    root: Array


def gaussian_proposal(mean: Array, covariance: Array) -> Proposal:
    power = np.full(len(mean), np.abs(_POWERS).min())
    return Proposal(mean.copy(), power, np.zeros(len(mean)), np.linalg.cholesky(covariance))


def fitted_proposal(draws: Array, effective: float) -> Proposal:
    """From rows of draws that are worth about so many `effective` ones."""
    centre, size = draws.mean(axis=0), draws.shape[1]
    # About the mean of θ the Jacobian is 1, so the likeliest power has the least variance.
    power = _POWERS[_box_cox(draws - centre, _POWERS[:, None, None]).var(axis=1).argmin(axis=0)]
    u = _box_cox(draws - centre, power)
    covariance = np.cov(u.T).reshape(size, size)
    covariance += size / (size + effective) * (np.diag(np.diag(covariance)) - covariance)
    return Proposal(centre, power, u.mean(axis=0), np.linalg.cholesky(covariance))


def whitened(proposal: Proposal, theta: Array) -> Array:
    """The y of each row."""
    u = _box_cox(theta - proposal.centre, proposal.power)
    return np.linalg.solve(proposal.root, (u - proposal.mean).T).T


def _box_cox(x: Array, power: Array) -> Array:
    return np.expm1(power * x) / power


@helper
def place(proposal: Proposal, y: Array, u: Array, theta: Array) -> float:
    """Write the u and θ of `y`. Returns minus the log of the proposal's density, or NaN outside."""
    squares = log_jacobian = 0.0
    for i in range(len(y)):
        u[i] = proposal.mean[i]
        for j in range(i + 1):
            u[i] += proposal.root[i, j] * y[j]
        scaled = math.log1p(proposal.power[i] * u[i])
        theta[i] = proposal.centre[i] + scaled / proposal.power[i]
        squares, log_jacobian = squares + y[i] * y[i], log_jacobian - scaled
    return log_jacobian + 0.5 * (_FREEDOM + len(y)) * math.log(1 + squares / _FREEDOM)


@helper
def propose(y: Array, new: Array, angle: float, rng: Generator) -> None:
    """Turn `y` towards a fresh draw, given the variance that makes it normal (tpCN).

    A quarter turn is a fresh draw.
    """
    squares, chi_squared = float(_FREEDOM), 0.0
    for i in range(len(y)):
        squares += y[i] * y[i]
    for _ in range(_FREEDOM + len(y)):
        chi_squared += normal(rng) ** 2
    turn = min(angle * (0.5 + uniform(rng)), 0.5 * math.pi)
    turn *= _SHORT if uniform(rng) < _SHORT_SHARE else 1.0
    spread = math.sin(turn) * math.sqrt(squares / chi_squared)
    for i in range(len(y)):
        new[i] = math.cos(turn) * y[i] + spread * normal(rng)
