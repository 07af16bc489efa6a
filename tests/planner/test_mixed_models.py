"""Gaussian mixed models through the sparse precision, against dense algebra and other routes."""

import pickle
import tracemalloc

import numpy as np
import pytest
from calibration import SIMULATIONS, calibration
from numpy.testing import assert_allclose
from scipy import linalg, stats

import credo as cr
from credo.graph import evaluate, to_node
from credo.inference.routes import importance
from credo.inference.settings import Settings
from credo.planner import Plan, apply_rules
from credo.results.restore import restore

RNG = np.random.default_rng(11)
ROWS, DRAWS = 90, 20_000
G, H = RNG.integers(12, size=ROWS), RNG.integers(7, size=ROWS)
X, BASIS = RNG.normal(size=ROWS), RNG.normal(size=(ROWS, 18))
Y = 1 + RNG.normal(size=12)[G] + 0.5 * RNG.normal(size=7)[H] + X + RNG.normal(size=ROWS)
BY_G, BY_H, S = np.eye(12)[G], np.eye(7)[H], np.array([0.7, 1.3, 0.4])


def crossed(m, s):
    u, v = m.param("u", cr.Normal(0, s[0]), shape=12), m.param("v", cr.Normal(0, 1), shape=7)
    cov = S[0] ** 2 * BY_G @ BY_G.T + S[1] ** 2 * BY_H @ BY_H.T
    return u[G] + s[1] * v[H], cov


def nested(m, s):
    top = m.param("top", cr.Normal(m.param("mu", cr.Normal(0, 3)), s[0]), shape=6)
    parent = np.arange(12) // 2
    u, above = m.param("u", cr.Normal(top[parent], s[1]), shape=12), np.eye(6)[parent[G]]
    return u[G], 9 + S[0] ** 2 * above @ above.T + S[1] ** 2 * BY_G @ BY_G.T


def slopes(m, s):
    def factor(s):
        return s[0] * np.array([[1, 0], [0.5, 0]]) + s[1] * np.array([[0, 0], [0, 1]])

    u = m.param("u", cr.MvNormal(np.zeros(2), chol=factor(s)), shape=12)
    rows = np.column_stack([np.ones(ROWS), X]) @ factor(S)
    return u[G, 0] + u[G, 1] * X, BY_G @ BY_G.T * (rows @ rows.T)


def penalised(m, s):
    w, u = m.param("w", cr.Normal(0, s[0]), shape=18), m.param("u", cr.Normal(0, s[1]), shape=12)
    return BASIS @ w + u[G], S[0] ** 2 * BASIS @ BASIS.T + S[1] ** 2 * BY_G @ BY_G.T


def zero_sum(m, s):
    u, v = (m.param(k, cr.ZeroSumNormal(s[i]), shape=n) for i, k, n in [(0, "u", 12), (1, "v", 7)])
    cov = S[0] ** 2 * (BY_G @ BY_G.T - 1 / 12) + S[1] ** 2 * (BY_H @ BY_H.T - 1 / 7)
    return u[G] + v[H], cov


NOISES = {
    "one": lambda s: s[2],
    "by group": lambda s: s[H % 3],
    "by row": lambda s: np.exp(s[2] * X),
}


def mixed(effects, noise=NOISES["one"], y=Y):
    m = cr.Model()
    s = m.param("s", cr.HalfNormal(1), shape=3)
    mean, cov = effects(m, s)
    mean = mean + m.param("b", cr.Normal(0, 2)) * X
    m.observe("y", cr.Normal(mean, noise(s)), y, shape=ROWS)
    return m, mean, cov + 4 * np.outer(X, X)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("effects", [crossed, nested, slopes, penalised, zero_sum])
def test_the_integral_the_laws_and_the_draws_equal_dense_algebra(effects, noise):
    m, mean, cov = mixed(effects, NOISES[noise])
    plan, at = apply_rules(Plan(m.joint)), m.joint.point({"s": S})
    (step,) = plan.rewrites
    assert step.details.is_sparse and [u.name for u in plan.joint.unknowns] == ["s"]
    total = cov + np.eye(ROWS) * NOISES[noise](S) ** 2
    expected = stats.multivariate_normal(cov=total).logpdf(Y) + stats.halfnorm.logpdf(S).sum()
    assert_allclose(evaluate(plan.joint.log_density(), at), expected, rtol=1e-10)

    gain = linalg.solve(total, cov).T
    centre, spread = gain @ Y, cov - gain @ cov
    law = step.details.law_of(to_node(mean)).at(at)
    assert_allclose([law.mean(), law.var()], [centre, np.diag(spread)], atol=1e-9)
    assert_allclose(evaluate(step.details.covariance_of(to_node(mean)), at), spread, atol=1e-9)
    kept = {node: np.tile(S, (DRAWS, 1)) for node in at}
    values = restore(plan, kept, DRAWS, np.random.default_rng(1))
    sums = cr.graph.evaluate_batch([to_node(mean[:9].sum())], values, DRAWS)[0]
    z = (sums - centre[:9].sum()) / np.sqrt(spread[:9, :9].sum())
    assert abs(z.mean()) < 4 / np.sqrt(DRAWS) and abs(z.var() - 1) < 4 * np.sqrt(2 / DRAWS)


def test_a_scale_of_zero_or_next_to_it_removes_its_effects():
    m = mixed(crossed)[0]
    density = apply_rules(Plan(m.joint)).joint.factors[0].node
    without = stats.multivariate_normal(cov=4 * np.outer(X, X) + np.eye(ROWS)).logpdf(Y)
    found = evaluate(density, m.joint.point({"s": [1e-200, 0.0, 1.0]}))
    assert_allclose(found, without, rtol=1e-11)


@pytest.fixture(scope="module")
def sampled():
    post = cr.fit(mixed(crossed)[0], "nuts", seed=1, draws=2000)
    assert post.diagnostics.ok
    return post


def test_importance_sampling_agrees_with_nuts(sampled):
    post = cr.fit(mixed(crossed)[0], seed=2)
    assert post.method == "importance" and post.diagnostics.ok
    for name in ("s", "u", "v", "b"):
        error = np.hypot(post[name].mcse(), sampled[name].mcse())
        assert (abs(post[name].mean() - sampled[name].mean()) < 4 * error).all()
    ours, theirs = post.log_evidence(), sampled.log_evidence()
    assert abs(ours.value - theirs.value) < 4 * np.hypot(ours.error, theirs.error)


@pytest.mark.parametrize("overhead", [0, importance._OVERHEAD])
def test_importance_sampling_finds_both_arms_of_an_l(overhead, monkeypatch):
    """Nearly every row has its own effect, so either that or the noise explains the spread."""
    monkeypatch.setattr(importance, "_OVERHEAD", overhead)
    monkeypatch.setattr("credo.planner.rules.gaussian.MOST_DENSE_EFFECTS", 0)
    y = np.random.default_rng(0).normal(size=300)
    y[-1] = y[-2] + 0.3
    m = cr.Model()
    tau, sigma = (m.param(name, cr.LogNormal(0, 2.5)) for name in ("tau", "sigma"))
    u = m.param("u", cr.Normal(0, tau), shape=299)
    m.observe("y", cr.Normal(u[np.arange(300).clip(max=298)], sigma), y)
    grid = np.linspace(-11, 1, 1201)
    t, s = np.exp(grid[:, None]), np.exp(grid)
    logs = -149 * np.log(t**2 + s**2) - y[:-2] @ y[:-2] / (2 * (t**2 + s**2))
    logs += stats.norm.logpdf(0.3, 0, 2**0.5 * s) - (np.log(t) ** 2 + grid**2) / (2 * 2.5**2)
    logs += stats.norm.logpdf(y[-2:].mean(), 0, np.sqrt(t**2 + s**2 / 2))
    mass = np.exp(logs - logs.max())
    mass /= mass.sum()
    for seed in range(3):
        post = cr.fit(m, seed=seed)
        assert post.method == "importance" and post.diagnostics.ok
        for name, margin in ("tau", mass.sum(axis=1)), ("sigma", mass.sum(axis=0)):
            shares = np.array([0.05, 0.25, 0.5])
            found = post[name].cdf(np.exp(np.interp(shares, margin.cumsum() - margin / 2, grid)))
            errors = np.sqrt(shares * (1 - shares) / post.diagnostics.min_ess)
            assert (abs(found - shares) < 4 * errors).all()


@pytest.mark.parametrize("seed", range(4))
def test_importance_sampling_declines_a_second_mode(seed):
    """Either the effects or the noise explain the spread, and the priors say not both."""
    m = cr.Model()
    tau, sigma = (m.param(name, cr.LogNormal(-3, 0.7)) for name in ("tau", "sigma"))
    m.observe("y", cr.Normal(m.param("u", cr.Normal(0, tau), shape=ROWS), sigma), Y - 1)
    result = importance.solve(apply_rules(Plan(m.joint)), Settings(seed=seed))
    assert result.diagnostics.problems == ("the posterior has more than one mode",)


@pytest.mark.parametrize("spread", [0.1, 0.002])
def test_a_large_table_finds_the_mode_where_effects_take_over_from_a_prior(spread, monkeypatch):
    monkeypatch.setattr(importance, "_OVERHEAD", 0)
    rng, (row, column) = np.random.default_rng(0), np.indices((20, 30)).reshape(2, -1)
    y = 25 + spread * (rng.normal(size=30)[column] + rng.normal(size=20)[row])
    m = cr.Model()
    s = m.param("s", cr.HalfCauchy(spread), shape=3)
    u, v = m.param("u", cr.Normal(0, s[0]), shape=30), m.param("v", cr.Normal(0, s[1]), shape=20)
    mean = m.param("mu", cr.Normal(0, 1)) + u[column] + v[row]
    m.observe("y", cr.Normal(mean, s[2]), y + spread * rng.normal(size=600))
    # The intercept would pay 25² / 2, and twenty effects pay about 20 log(25 / spread).
    assert cr.fit(m, seed=1)["s[1]"].median() == pytest.approx(24, rel=0.1)


@pytest.mark.parametrize("noise", [1e-3, 1e-7])
def test_scales_that_lie_far_apart_keep_their_digits(noise, monkeypatch):
    monkeypatch.setattr("credo.planner.rules.gaussian.MOST_DENSE_EFFECTS", 0)
    m, rng = cr.Model(), np.random.default_rng(1)
    tau, sigma = (m.param(name, cr.LogNormal(0, 10)) for name in ("tau", "sigma"))
    mean = m.param("a", cr.Normal(0, 1e4)) + m.param("u", cr.Normal(0, tau), shape=12)[G]
    y = 1000 + rng.normal(size=12)[G] + noise * rng.normal(size=ROWS)
    m.observe("y", cr.Normal(mean, sigma), y)
    post = cr.fit(m, seed=1)
    within = np.square(y - (BY_G.T @ y / BY_G.sum(axis=0))[G]).sum()
    expected = np.sqrt(within / stats.chi2(ROWS - 12).median())
    assert post.diagnostics.ok and post["sigma"].median() == pytest.approx(expected, rel=0.02)
    assert post.plan.rewrites[0].details.is_sparse == (noise > 1e-5)


def test_printing_draws_no_effect_and_later_ones_go_with_the_coefficients(monkeypatch):
    m = cr.regression("y ~ x + (x | g) + (1 | h)", {"y": Y, "x": X, "g": G, "h": H})
    post = cr.fit(m, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr("credo.inference.fitted.restore", None)
        assert "Intercept" in str(post)
    # The data fix these sums far better than their terms, so only joint draws give their spread.
    for term, group in ("Intercept", "1|g"), ("x", "x|g"):
        ours, theirs = (p[term] + p[group][0] for p in (post, cr.fit(m, "nuts", seed=2)))
        assert abs(ours.mean() - theirs.mean()) < 4 * np.hypot(ours.mcse(), theirs.mcse())
        assert ours.std() == pytest.approx(theirs.std(), rel=0.08)


def test_the_verbs_work_on_a_weighted_fit(tmp_path):
    frame = {"y": Y, "x": X, "g": G, "h": H}
    post = cr.fit(cr.regression("y ~ x + (x | g) + (1 | h)", frame), seed=1)
    assert post.method == "importance" and np.isfinite(post.loo().elpd)
    post.save(tmp_path / "fit.credo")
    for again in cr.load(tmp_path / "fit.credo"), pickle.loads(pickle.dumps(post)):
        assert again.summary().equals(post.summary())
        assert again.log_evidence() == post.log_evidence()
    assert np.corrcoef(post.predict(frame)["y"].mean(), Y)[0, 1] > 0.7
    assert post.update(frame)["sigma"].std() < 0.8 * post["sigma"].std()


@pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
@pytest.mark.parametrize("draws", [50, 101, 250])
def test_weighted_draws_are_worth_no_more_than_their_distinct_values(draws):
    post = cr.fit(mixed(crossed)[0], draws=draws, seed=1)
    checks = post.diagnostics
    assert post.method == "importance" and checks.ok == (draws > 50)
    assert checks.min_ess <= len(np.unique(post["s"].draws[..., 0]))
    assert checks.max_rhat == post["s"].convergence.rhat.max()
    assert not post.to_arviz()["sample_stats"]["diverging"].any()


def test_a_weighted_fit_keeps_only_what_is_named(sampled, tmp_path, monkeypatch):
    monkeypatch.setattr(importance, "_PIECE_ENTRIES", 30_000)
    m, mean, _ = mixed(crossed)
    m.derive("first", mean[0])
    post = cr.fit(m, seed=1, keep=["b", "first"])
    assert post.method == "importance" and list(post) == ["b", "first"]
    assert "u" not in post.result.draws
    first = sampled["u"][G[0]] + sampled["s"][1] * sampled["v"][H[0]] + sampled["b"] * X[0]
    error = np.hypot(first.mcse(), post["first"].mcse())
    assert abs(post["first"].mean() - first.mean()) < 4 * error
    post.save(tmp_path / "fit.credo")
    assert cr.load(tmp_path / "fit.credo").summary().equals(post.summary())
    with pytest.raises(cr.ModelError, match="keep="):
        post.loo()


def test_threads_draw_the_same_effects(monkeypatch):
    plan = apply_rules(Plan(mixed(crossed)[0].joint))
    kept = {plan.original["s"].node: np.repeat([S, 0 * S + [1e-6, 1, 1]], 2000, axis=0)}
    plain = restore(plan, kept, 4000, np.random.default_rng(1))[plan.original["u"].node]
    monkeypatch.setattr("credo.results.restore._WORTH_THREADS", 0)
    one, many = (
        restore(plan, kept, 4000, np.random.default_rng(1), threads)[plan.original["u"].node]
        for threads in (1, 3)
    )
    assert np.array_equal(one, many) and not np.array_equal(one, plain)
    assert abs(many[2000:]).max() < 1e-5
    assert stats.ks_2samp(many[:2000, 0], plain[:2000, 0]).pvalue > 1e-3


def test_summarising_the_effects_takes_little_more_memory_than_holding_them():
    m, rng, size = cr.Model(), np.random.default_rng(1), 3000
    tau, sigma = (m.param(name, cr.HalfNormal(1)) for name in ("tau", "sigma"))
    u = m.param("u", cr.Normal(m.param("mu", cr.Normal(0, 1)), tau), shape=size)
    m.observe("y", cr.Normal(u, sigma), rng.normal(size=size) + rng.normal(size=(3, size)))
    post = cr.fit(m, seed=1)
    tracemalloc.start()
    held, table = post["u"].draws.nbytes, post.summary("u")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert post.method == "importance" and peak < 1.3 * held
    assert_allclose(table["sd"], post["u"].draws.std(axis=(0, 1), ddof=1))
    assert_allclose(table["2.5%"], np.quantile(post["u"].draws, 0.025, axis=(0, 1)))


@pytest.mark.parametrize("effects", [crossed, nested])
def test_mixed_models_are_calibrated(effects):
    m = cr.Model()
    s = m.param("s", cr.Gamma(3, 4), shape=3)
    m.observe("y", cr.Normal(effects(m, s)[0], s[2]), shape=ROWS)
    found = calibration(m)
    assert found.ok, str(found)
    assert found.routes["importance"] > 0.9 * SIMULATIONS  # It may hand a few to NUTS.
