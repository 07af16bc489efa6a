"""Markov chains whose transitions change with time, against a sum over every path."""

import itertools

import numpy as np
import pytest
from calibration import assert_calibrated
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr

RNG = np.random.default_rng(4)
FIRST, LEVELS, VALUES = np.array([0.2, 0.5, 0.3]), np.array([-1.0, 0, 2]), RNG.normal(size=5)
PATHS = np.array(list(itertools.product(range(3), repeat=5)))


def path_weights(moves):
    taken = moves[np.arange(-4, 0), PATHS[:, :-1], PATHS[:, 1:]].prod(axis=1)
    return FIRST[PATHS[:, 0]] * taken * stats.norm.pdf(VALUES, LEVELS[PATHS]).prod(axis=1)


@pytest.mark.parametrize(("matrices", "forbidden"), [(4, False), (5, False), (5, True)])
def test_evidence_marginals_and_paths(matrices, forbidden, tmp_path):
    moves = RNG.dirichlet(np.ones(3), (matrices, 3))
    if forbidden:
        moves[2, 1] = [0, 0, 1]
    m = cr.Model()
    z = m.param("z", cr.MarkovChain(FIRST, moves), shape=5)
    m.observe("y", cr.Normal(cr.constant(LEVELS)[z], 1), VALUES)
    cr.fit(m, seed=1).save(tmp_path / "fit.credo")
    post, weights = cr.load(tmp_path / "fit.credo"), path_weights(moves)
    assert (post.method, post.rewrites) == ("exact", ["sum_markov_chain"])
    assert_allclose(post.log_evidence().value, np.log(weights.sum()))
    assert_allclose(post["z"].pdf(1), np.average(PATHS == 1, 0, weights))
    drawn = post["z"].draws.reshape(-1, 5)
    stays = [np.diff(paths) == 0 for paths in (drawn, PATHS)]
    assert_allclose(stays[0].mean(0), np.average(stays[1], 0, weights), atol=2 / len(drawn) ** 0.5)


def test_a_covariate_moves_the_transitions():
    x, effects = RNG.normal(size=5), RNG.normal(size=(3, 3))
    m = cr.Model()
    scores = m.param("b", cr.Normal(0, 2)) * m.data("x", x)[:, None, None] * effects
    z = m.param("z", cr.MarkovChain(FIRST, cr.math.softmax(scores)), shape=5)
    m.observe("y", cr.Normal(cr.constant(LEVELS)[z], 1), VALUES)
    grid = np.linspace(-14, 14, 281)
    weights = [
        path_weights(special.softmax(b * x[:, None, None] * effects, -1)).sum() for b in grid
    ]
    mean = np.average(grid, weights=weights * stats.norm.pdf(grid, 0, 2))
    assert_allclose(cr.fit(m, seed=1)["b"].mean(), mean, 1e-4)
    sampled = cr.fit(m, "nuts", seed=1)["b"]
    assert abs(sampled.mean() - mean) < 0.12 * sampled.std()


def test_a_matrix_for_each_series_keeps_its_meaning():
    moves = RNG.dirichlet(np.ones(3), (5, 3))
    chain = cr.MarkovChain(FIRST, moves)
    assert chain.sized((5, 5)).batch_shape == (5,)
    assert chain.sized((2, 5)).batch_shape == ()
    assert cr.MarkovChain(FIRST, moves[None]).sized((5, 5)).batch_shape == (1,)
    with pytest.raises(cr.ModelError, match="has 5 matrices"):
        chain.sized((9,))
    density = chain.sized((5,)).log_density(PATHS)
    assert_allclose(np.exp(density).sum(), 1)
    assert_allclose(np.exp(density[0]), FIRST[0] * moves[1:, 0, 0].prod())


def test_a_varying_chain_is_calibrated():
    m = cr.Model()
    stay = cr.math.expit(m.param("b", cr.Normal(0, 2)) * RNG.normal(size=(2, 12, 1, 1)))
    moves = np.where(np.eye(2, dtype=bool), stay, 1 - stay)
    z = m.param("z", cr.MarkovChain([0.5, 0.5], moves), shape=(2, 12))
    m.observe("y", cr.Normal(2 * z, 1), shape=(2, 12))
    assert_calibrated(m, "quadrature", "sum_markov_chain")
