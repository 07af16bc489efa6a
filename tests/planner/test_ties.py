"""No rule may keep discrete unknowns from being summed out."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import credo as cr
from credo.planner import Plan, apply_rules

RNG = np.random.default_rng(3)
X, Y = RNG.normal(size=(60, 3)), RNG.normal(size=60)


def outlying_groups(m):
    z = m.param("z", cr.Bernoulli(0.1), shape=30)
    u = m.param("u", cr.Normal(m.param("mu", cr.Normal(0, 1)), 0.3 + 2 * z), shape=30)
    m.observe("y", cr.Normal(u[np.arange(60) % 30], m.param("s", cr.HalfNormal(1))), Y)


def outliers_about_a_walk(m):
    level = m.param("level", cr.GaussianRandomWalk(0, 1), shape=60)
    m.observe("y", cr.Normal(level, 1 + 3 * m.param("z", cr.Bernoulli(0.1), shape=60)), Y)


@pytest.mark.parametrize("declare", [outlying_groups, outliers_about_a_walk])
def test_an_integral_that_would_tie_labels_together_is_declined(declare):
    m = cr.Model()
    declare(m)
    plan = apply_rules(Plan(m.joint))
    assert [rewrite.rule for rewrite in plan.rewrites] == ["sum_discrete"]


def test_a_chain_is_summed_before_a_switch_that_all_its_times_share():
    moves = np.array([[0.9, 0.1], [0.3, 0.7]])
    m = cr.Model()
    z = m.param("z", cr.MarkovChain([0.5, 0.5], moves), shape=6)
    m.observe("y", cr.Normal(z * m.param("on", cr.Bernoulli(0.5)), 1), Y[:6])
    paths = np.array(list(itertools.product([0, 1], repeat=6)))
    priors = 0.25 * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    off, on = (priors @ stats.norm.pdf(Y[:6], paths * c).prod(axis=1) for c in (0, 1))
    post = cr.fit(m)
    assert post["on"].mean() == pytest.approx(on / (on + off))
    assert post.log_evidence().value == pytest.approx(np.log(on + off))


def selection(prior):
    m = cr.Model()
    z = m.param("z", cr.Bernoulli(0.5), shape=3)
    m.observe("y", cr.Normal(X @ (m.param("b", prior, shape=3) * z), 1), Y)
    return m


def test_variable_selection_with_normal_coefficients_is_exact():
    subsets = np.array(list(itertools.product([0, 1], repeat=3)))
    logs = [stats.multivariate_normal(cov=np.eye(60) + X * z @ X.T).logpdf(Y) for z in subsets]
    post = cr.fit(selection(cr.Normal(0, 1)))
    assert post.method == "exact"
    np.testing.assert_allclose(post["z"].mean(), special.softmax(logs) @ subsets)


def test_variable_selection_reduces_rows_before_it_lists_subsets():
    plan = apply_rules(Plan(selection(cr.Laplace(0, 1)).joint))
    assert [rewrite.rule for rewrite in plan.rewrites] == ["gaussian_rows", "sum_discrete"]
