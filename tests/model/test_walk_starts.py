import numpy as np
import pytest

import credo as cr

RNG = np.random.default_rng(0)
Y = 50 + np.cumsum(RNG.normal(0, 0.2, 30)) + RNG.normal(0, 0.5, 30)


def walk_model(outcome, y, **options):
    m = cr.Model()
    level = m.param("level", cr.GaussianRandomWalk(0, 1, **options), shape=30)
    m.observe("y", outcome(m, level), y)
    return m


@pytest.mark.parametrize(("unit", "loading"), [(1e-9, 1), (1e2, 1), (1e15, 1), (1, 1e-8)])
def test_the_default_start_is_as_good_as_flat_in_any_units(unit, loading):
    m = cr.Model()
    level = m.param("level", cr.GaussianRandomWalk(0, 0.2 * unit / loading), shape=30)
    m.observe("y", cr.Normal(loading * level, 0.5 * unit), unit * Y)
    post, differences = cr.fit(m), np.diff(np.eye(30), axis=0)
    flat = np.linalg.solve(np.eye(30) + (0.5 / 0.2) ** 2 * differences.T @ differences, Y)
    assert post.method == "exact"
    np.testing.assert_allclose(post["level"].mean() * loading / unit, flat, atol=1e-3)
    assert np.isfinite(post.log_evidence().value)


@pytest.mark.parametrize(
    ("outcome", "y", "options", "width"),
    [
        (lambda m, x: cr.Poisson(np.exp(x)), np.round(1e6 * Y), {}, 100),
        (lambda m, x: cr.Bernoulli(logit_p=x), Y > 50, {}, 100),
        (lambda m, x: cr.LogNormal(x, 1), 1e6 * Y, {}, 1e3),
        (lambda m, x: cr.Cauchy(x, m.param("s", cr.HalfNormal(1))), 1e6 * Y, {}, 1e9),
        (lambda m, x: cr.Normal(m.param("z", cr.Normal(x, 1)), 1), 1e6 * Y, {}, 1e9),
        (lambda m, x: cr.Normal(0, 1), 1e6 * Y, {}, 100),
        (lambda m, x: cr.Normal(x, 1), 1e6 * Y, {"init_dist": cr.Normal(0, 100)}, 100),
    ],
)
def test_only_a_default_start_that_falls_short_is_widened(outcome, y, options, width):
    assert walk_model(outcome, y, **options).joint["level"].prior.init_dist == cr.Normal(0, width)


def test_an_observed_walk_covers_its_own_values():
    m = cr.Model()
    m.observe("y", cr.GaussianRandomWalk(), 1e6 * Y)
    assert m.joint["y"].dist.init_dist == cr.Normal(0, 1e9)
