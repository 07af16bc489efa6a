"""The forward algorithm against a sum over every path."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from credo.compiler import Kernel
from credo.graph import evaluate
from credo.planner import Coordinates, Plan, apply_rules

FIRST, MEANS = np.array([0.6, 0.4, 0.0]), np.array([-1.0, 0.5, 2.0])
FREE = np.array([[0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]])
ONE_WAY = np.array([[0.7, 0.3, 0.0], [0.0, 0.5, 0.5], [0.0, 0.0, 1.0]])
Y, COUNTS, WHEN = np.array([0.2, np.nan, 1.9, -0.7, 1.0]), [1, 0, 4], np.array([3, 3, 1])
PATHS = np.array(list(itertools.product(range(3), repeat=5)))


def two_outcomes(moves, sigma):
    m = cr.Model()
    sigma = m.param("sigma", cr.HalfCauchy(1)) if sigma is None else sigma
    moves = m.param("moves", cr.Dirichlet(np.ones((3, 3)))) if moves is None else moves
    z = m.param("z", cr.MarkovChain(FIRST, moves), shape=5)
    m.observe("y", cr.Normal(cr.constant(MEANS)[z], sigma), Y)
    m.observe("counts", cr.Poisson(1 + z[WHEN]), COUNTS)
    return m


def log_weights(moves, sigma):
    with np.errstate(divide="ignore"):
        prior = np.log(FIRST[PATHS[:, 0]] * moves[PATHS[:, :-1], PATHS[:, 1:]].prod(axis=1))
    counts = stats.poisson.logpmf(COUNTS, 1 + PATHS[:, WHEN]).sum(axis=1)
    return prior + counts + np.nansum(stats.norm.logpdf(Y, MEANS[PATHS], sigma), axis=1)


@pytest.mark.parametrize("sigma", [1.0, 0.01])  # The second makes probabilities underflow.
@pytest.mark.parametrize("moves", [FREE, ONE_WAY])
def test_evidence_state_probabilities_and_paths(moves, sigma):
    post = cr.fit(two_outcomes(moves, sigma), seed=1)
    assert (post.method, post.rewrites) == ("exact", ["sum_markov_chain"])
    logs = log_weights(moves, sigma)
    assert_allclose(evaluate(post.plan.joint.log_density()), special.logsumexp(logs))
    weights = special.softmax(logs)
    assert_allclose(post["z"].pdf(1), weights @ (PATHS == 1), atol=1e-10)
    stays = np.diff(post["z"].draws.reshape(-1, 5)) == 0
    assert_allclose(stays.mean(axis=0), weights @ (np.diff(PATHS) == 0), atol=2 / np.sqrt(4000))


@pytest.mark.parametrize("moves", [FREE, ONE_WAY])
def test_the_compiled_sum_and_its_gradient(moves):
    coordinates = Coordinates(apply_rules(Plan(two_outcomes(moves, None).joint)).joint)
    value, slope = Kernel(coordinates.free, coordinates.log_density())([0.3])
    here, ahead = (
        special.logsumexp(log_weights(moves, np.exp(u))) + stats.halfcauchy.logpdf(np.exp(u)) + u
        for u in (0.3, 0.3 + 1e-7)
    )
    assert_allclose([value, *slope], [here, (ahead - here) / 1e-7], rtol=1e-5)


def test_several_chains_are_independent():
    def probabilities(y):
        m = cr.Model()
        z = m.param("z", cr.MarkovChain(FIRST, FREE), shape=y.shape)
        m.observe("y", cr.Normal(z, 1), y)
        post = cr.fit(m, seed=1)
        assert post["z"].draws.shape[2:] == y.shape
        return post["z"].mean()

    y = np.random.default_rng(0).normal(size=(2, 4))
    assert_allclose(probabilities(y), [probabilities(row) for row in y])


def test_terms_that_use_two_states_are_refused():
    m = cr.Model()
    z = m.param("z", cr.MarkovChain(FIRST, FREE), shape=30)
    m.observe("y", cr.Normal(z[1:] - z[:-1], 1), np.zeros(29))
    assert "'y' uses the states at several times" in " ".join(apply_rules(Plan(m.joint)).explain())
    with pytest.raises(cr.ModelError, match="'z'"):
        cr.fit(m)


def test_unknown_transitions():
    joint = apply_rules(Plan(two_outcomes(None, 1.0).joint)).joint
    value = evaluate(joint.factors[0].node, joint.point({"moves": FREE}))
    assert_allclose(value, special.logsumexp(log_weights(FREE, 1.0)))
