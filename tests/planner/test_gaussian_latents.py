"""Latent values whose rows cannot be reduced, against dense Gaussian algebra."""

import numpy as np
import pytest
from scipy import stats

import credo as cr
from credo.graph import evaluate
from credo.planner import Plan, apply_rules
from credo.results.restore import restore

RNG = np.random.default_rng(5)
SIZE, DRAWS = 14, 4000
X, Y = RNG.normal(size=SIZE), RNG.normal(size=2 * SIZE)
Y[3] = np.nan
GROUP, KNOWN = RNG.integers(1, SIZE, len(Y)), RNG.uniform(0.5, 2, len(Y))
PICK = np.eye(SIZE)[GROUP]


def kernel(a):
    return np.exp(-((X[:, None] - X) ** 2) / a) + 0.01 * np.eye(SIZE)


#: The rule, and given two unknowns: the prior, the design and the noise.
CASES = {
    "centred process": ("gaussian_process", lambda a, b: (cr.MvNormal(1, cov=kernel(a)), PICK, b)),
    "whitened process": (
        "gaussian_process",
        lambda a, b: (cr.Normal(0.5, 2), PICK @ np.linalg.cholesky(kernel(a)), b * KNOWN),
    ),
    "noise by row": ("gaussian_entries", lambda a, b: (cr.Normal(1, a), PICK, np.sqrt(b + KNOWN))),
}


@pytest.mark.parametrize("case", CASES)
def test_the_integral_the_marginals_and_the_draws(case):
    rule, parts = CASES[case]
    m = cr.Model()
    prior, design, noise = parts(*m.param("a", cr.HalfNormal(1), shape=2))
    u = m.param("u", prior, shape=SIZE)
    m.observe("y", cr.Normal(3 + (u[GROUP] if design is PICK else design @ u), noise), Y)
    plan = apply_rules(Plan(m.joint))
    assert [rewrite.rule for rewrite in plan.rewrites] == [rule]

    a, seen = [0.7, 1.3], ~np.isnan(Y)
    prior, design, noise = parts(*a)
    centre = np.broadcast_to(prior.mu, SIZE)
    spread = prior.cov if isinstance(prior, cr.MvNormal) else prior.sigma**2 * np.eye(SIZE)
    design, noise = design[seen], np.broadcast_to(noise, len(Y))[seen]
    total, miss = design @ spread @ design.T + np.diag(noise**2), Y[seen] - 3 - design @ centre
    gain = spread @ design.T @ np.linalg.inv(total)
    mean, cov = centre + gain @ miss, spread - gain @ design @ spread

    at = m.joint.point({"a": a})
    expected = stats.multivariate_normal(cov=total).logpdf(miss) + stats.halfnorm.logpdf(a).sum()
    assert evaluate(plan.joint.log_density(), at) == pytest.approx(expected, rel=1e-10)
    law = plan.laws.get("u") or plan.rewrites[0].details.law_of(u.node)
    found = [evaluate(node, at) for node in law.nodes]
    np.testing.assert_allclose(found, [mean, np.sqrt(np.diag(cov))], rtol=1e-8)
    kept = {node: np.tile(a, (DRAWS, 1)) for node in at}
    draws = restore(plan, kept, DRAWS, np.random.default_rng(1))[m.joint["u"].node]
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    np.testing.assert_allclose(white @ white.T / DRAWS, np.eye(SIZE), atol=4 * np.sqrt(2 / DRAWS))


def test_errors_in_variables_leave_a_bivariate_normal_for_each_row():
    x, y, errors = RNG.normal(size=30), RNG.normal(size=30), RNG.uniform(0.2, 0.5, 30)
    m = cr.Model()
    centre, slope = m.param("line", cr.Normal(0, 1), shape=2)
    spread, noise = m.param("scales", cr.HalfNormal(1), shape=2)
    actual = m.param("actual", cr.Normal(centre, spread), shape=30)
    m.observe("x", cr.Normal(actual, errors), x)
    m.observe("y", cr.Normal(slope * actual, noise), y)
    plan = apply_rules(Plan(m.joint))
    assert "from its own rows" in plan.rewrites[0].description

    loads, at = np.array([1, -0.8]), m.joint.point({"line": [0.3, -0.8], "scales": [0.7, 1.3]})
    covs = [0.7**2 * np.outer(loads, loads) + np.diag([e, 1.3]) ** 2 for e in errors]
    misses = np.column_stack([x, y]) - 0.3 * loads
    expected = stats.norm.logpdf([0.3, -0.8]).sum() + stats.halfnorm.logpdf([0.7, 1.3]).sum()
    expected += sum(map(stats.multivariate_normal.logpdf, misses, [None] * 30, covs))
    assert evaluate(plan.joint.log_density(), at) == pytest.approx(expected, rel=1e-10)
    gains = 0.7**2 * np.linalg.solve(covs, loads)
    law = 0.3 + (gains * misses).sum(axis=1), 0.7 * np.sqrt(1 - gains @ loads)
    np.testing.assert_allclose([evaluate(node, at) for node in plan.laws["actual"].nodes], law)


def test_a_factor_model_is_fitted_without_its_scores():
    scores = RNG.normal(size=(300, 1))
    m = cr.Model()
    loadings, noise = (m.param(name, cr.HalfNormal(2), shape=4) for name in ("loadings", "noise"))
    mean = m.param("scores", cr.Normal(0, 1), shape=300)[:, None] * loadings
    m.observe("y", cr.Normal(mean, noise), scores + RNG.normal(size=(300, 4)))
    post = cr.fit(m, seed=1)
    assert post.diagnostics.ok and "gaussian_entries" in post.explain()
    assert (abs(post["loadings"].mean() - 1) < 4 * post["loadings"].std()).all()
