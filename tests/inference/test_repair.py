import numpy as np
import pytest
from checks import assert_mean, assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr
from benchmarks.recentring import item_response
from credo.engines.centring import Centring
from credo.engines.centring.maps import Form
from credo.engines.nuts import Sampler
from credo.planner import Coordinates, Plan
from credo.planner.reparam import remove_funnels, scaled_effects
from credo.results.chains.verdict import rhat_limit
from credo.results.restore import restore


def multilevel(rng, groups=(4, 30), rows=300):
    m = cr.Model()
    eta = m.param("a", cr.Normal(0, 2)) + m.param("b", cr.Normal(0, 2)) * rng.normal(size=rows)
    truth = np.ones(rows)
    for k, size in enumerate(groups):
        scale, index = m.param(f"s{k}", cr.HalfNormal(1)), rng.integers(size, size=rows)
        truth += rng.normal(0, 0.5, size)[index]
        if rng.random() < 0.5:
            eta = eta + m.param(f"u{k}", cr.StudentT(5, mu=0, sigma=scale), shape=size)[index]
        else:
            eta = eta + scale * m.param(f"u{k}", cr.Normal(0, 1), shape=size)[index]
    m.observe("y", cr.Poisson(np.exp(eta)), rng.poisson(np.exp(truth)))
    return m


def varying_slopes(rng, groups, rows):
    m = cr.Model()
    group, x, truth = (
        rng.integers(groups, size=rows),
        rng.normal(size=rows),
        rng.normal(0, 0.5, (groups, 2)),
    )
    sd, r = m.param("sd", cr.HalfNormal(1), shape=2), m.param("r", cr.Uniform(-1, 1))
    root = sd[:, None] * np.stack([np.stack([1 + 0 * r, 0 * r]), np.stack([r, np.sqrt(1 - r**2)])])
    u = m.param("u", cr.MvNormal(np.zeros(2), chol=root), shape=(groups, 2)) + m.param(
        "b", cr.Normal(0, 3), shape=2
    )
    counts = rng.poisson(np.exp(4 + truth[group, 0] + truth[group, 1] * x))
    m.observe("y", cr.Poisson(np.exp(u[group, 0] + u[group, 1] * x)), counts)
    return m


@pytest.mark.parametrize("form", [Form.FITTED, Form.CENTRED])
@pytest.mark.parametrize("seed", range(4))
def test_any_centring_is_the_same_density_up_to_its_jacobian(seed, form):
    rng = np.random.default_rng(seed)
    m = multilevel(rng, rng.choice([2, 5, 30], 2), 60) if seed else varying_slopes(rng, 5, 40)
    plan = remove_funnels(Plan(m.joint))
    coordinates = Coordinates(plan.joint)
    centring = Centring(coordinates, scaled_effects(plan))
    kernel, size = centring.compile(), coordinates.size
    draws = 0.3 * rng.normal(size=(2, 20, size))
    for each in centring.maps:
        each.form = form
    before = centring.constrain(draws[0])
    moved = centring.retune(draws, lambda points: np.array([kernel(x)[1] for x in points]))
    for node, value in centring.constrain(moved[0]).items():
        assert_allclose(value, before[node], atol=1e-8)
    assert len(centring.describe()) == (2 if seed else 1)

    def as_written(w):
        values = restore(plan, centring.constrain(w), len(w), rng)
        return {node.attrs["name"]: value for node, value in values.items()}

    def flat(w):
        return np.hstack([value.reshape(len(w), -1) for value in as_written(w).values()])

    w, h = 0.5 * rng.normal(size=size), 1e-6 * np.eye(size)
    log_jacobian = np.linalg.slogdet((flat(w + h) - flat(w - h)) / 2e-6)[1]
    point = {name: value[0] for name, value in as_written(w[None]).items()}
    assert_allclose(kernel(w)[0], m.log_density(point) + log_jacobian, rtol=1e-7)


def test_neals_funnel_has_its_tail():
    m = cr.Model()
    v = m.param("v", cr.Normal(0, 3))
    m.param("x", cr.Normal(0, np.exp(v / 2)), shape=9)
    for method in ("auto", "nuts"):
        assert_mean(cr.fit(m, method, seed=1)["v"].draws < -5, stats.norm.cdf(-5 / 3))


def test_recentring_agrees_with_the_model_as_written():
    m = multilevel(np.random.default_rng(4), groups=(6, 30))
    tuned, plain = cr.fit(m, "nuts", seed=1), cr.fit(m, seed=1, rewrite=False, draws=4000)
    assert "centred" in tuned.explain() and "centred" not in plain.explain()
    for name in ("a", "b", "s0", "s1"):
        gap = tuned[name].mean() - plain[name].mean()
        assert abs(gap) < 4 * np.hypot(tuned[name].mcse(), plain[name].mcse())


def test_well_informed_correlated_slopes_take_short_trajectories():
    post = cr.fit(varying_slopes(np.random.default_rng(5), 30, 900), seed=1)
    assert post.result.statistics["steps"].mean() < 16  # Non-centred, they take over a hundred.


def tournament():
    """The data inform differences between neighbours, which no one group's curvature shows."""
    rng, m = np.random.default_rng(0), cr.Model()
    skill = rng.normal(size=30)
    u = m.param("u", cr.Normal(0, m.param("s", cr.HalfNormal(1))), shape=30)
    wins = rng.binomial(400, 1 / (1 + np.exp(np.roll(skill, 1) - skill)))
    m.observe("y", cr.Binomial(400, logit_p=u - u[np.arange(30) - 1]), wins)
    return m


def growth():
    """Another unknown multiplies the effects, and only the early groups have many rows."""
    rng, m = np.random.default_rng(0), cr.Model()
    group, t = np.triu_indices(10)
    t = 10.0 - t
    u = m.param(
        "u", cr.LogNormal(m.param("mu", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))), shape=10
    )
    y = rng.normal(rng.lognormal(0, 0.3, 10)[group] * (1 - np.exp(-t / 5)), 0.03)
    m.observe(
        "y", cr.Normal(u[group] * (1 - np.exp(-t / m.param("k", cr.LogNormal(1, 1)))), 0.03), y
    )
    return m


@pytest.mark.parametrize(
    ("declare", "how"), [(tournament, "warm-up found"), (growth, "the data say")]
)
def test_recentring_keeps_up_with_a_centred_model_that_needs_none(declare, how):
    tuned, plain = (cr.fit(declare(), "nuts", seed=1, rewrite=x, draws=3000) for x in (True, False))
    assert how in tuned.explain()
    assert abs(tuned["s"].mean() - plain["s"].mean()) < 4 * np.hypot(
        tuned["s"].mcse(), plain["s"].mcse()
    )
    ours, theirs = (
        p.diagnostics.min_ess / p.diagnostics.gradient_evaluations for p in (tuned, plain)
    )
    assert ours > 0.7 * theirs  # Non-centred, it is under a half.


def test_strong_data_leave_correlated_effects_unmoved_by_their_covariance():
    plan = remove_funnels(Plan(varying_slopes(np.random.default_rng(5), 30, 900).joint))
    centring = Centring(coordinates := Coordinates(plan.joint), scaled_effects(plan))
    kernel, rng = centring.compile(), np.random.default_rng(0)
    draws = 0.01 * rng.normal(size=(1, 20, coordinates.size))
    draws[..., -2] += 4
    w = centring.retune(draws, lambda points: np.array([kernel(x)[1] for x in points]))[0, [0, 0]]
    w[:, 3:-2] += 5 * rng.normal(size=60)
    w[1, 2] += 1  # The correlation.
    found = {
        node.attrs["name"]: x for node, x in restore(plan, centring.constrain(w), 2, rng).items()
    }
    assert np.std(found["u"][1] - found["u"][0]) < 0.05 * np.std(found["u"][0])


def test_a_walk_that_hardly_drifts_is_sampled_through_its_noise(tmp_path):
    counts, start = np.random.default_rng(0).poisson(3, 60), cr.Normal(0, 5)

    def fitted(declare_level):
        m = cr.Model()
        level = declare_level(m, m.param("s", cr.HalfNormal(1)))
        m.observe("y", cr.Poisson(np.exp(level)), counts)
        return cr.fit(m, "nuts", seed=1)

    post = fitted(lambda m, s: m.param("x", cr.GaussianRandomWalk(0, s, init_dist=start), shape=60))
    by_hand = fitted(
        lambda m, s: (
            m.param("x", start)
            + np.concatenate([[0.0], np.cumsum(s * m.param("z", cr.Normal(0, 1), shape=59))])
        )
    )

    assert "standard noise" in post.explain() and "first form" not in post.explain()
    post.save(tmp_path / "fit")
    for found, expected in [
        (post["s"], by_hand["s"]),
        (cr.load(tmp_path / "fit")["x"][0], by_hand["x"]),
    ]:
        assert abs(found.mean() - expected.mean()) < 4 * np.hypot(found.mcse(), expected.mcse())


def banana():
    m = cr.Model()
    x = m.param("x", cr.Normal(0, 1))
    m.param("y", cr.Normal(2 * x**2, 0.2))
    return m


def test_a_slow_run_is_extended_reproducibly_and_keeps_its_shape(monkeypatch):
    monkeypatch.setattr("credo.inference.routes.nuts.run._MOST_THINNING", 1)
    first, again = (
        cr.fit(banana(), "nuts", seed=1, rewrite=False, draws=500, threads=t) for t in (1, 2)
    )
    assert "Extended" in first.explain()
    assert first.diagnostics.min_ess >= 400 and first["x"].draws.shape == (4, 500)
    assert_array_equal(first["y"].draws, again["y"].draws)
    assert_moments(first["x"].draws, 0, 1)


def test_a_second_mode_is_reported_not_hidden():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("root", cr.Normal(0, 5)) ** 2, 0.05), [4.0, 4.1])
    with pytest.warns(cr.InferenceWarning, match="disagree about root.*modes"):
        post = cr.fit(m, "nuts", seed=1, chains=12)
    assert str(post).startswith("UNRELIABLE")
    assert set(np.sign(post["root"].draws[:, -1])) == {-1, 1}


def test_divergences_change_the_steps_and_every_attempt_is_listed():
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("s", cr.Normal(0, 1))), [0, 0])  # s can be negative.
    with pytest.warns(cr.InferenceWarning, match="diverged, mostly where s is low"):
        post = cr.fit(m, "nuts", seed=1, rewrite=False)
    assert "Smaller steps" in post.explain()
    assert post.explain().count("divergences") >= 2


def test_too_few_draws_are_not_called_reliable():
    with pytest.warns(cr.InferenceWarning, match="more draws"):
        cr.fit(banana(), "nuts", seed=1, rewrite=False, draws=30)


def test_the_rhat_gate_widens_with_the_number_of_quantities_but_not_for_a_low_ess():
    assert rhat_limit(4000, 4, 5) == 1.01
    assert 1.01 < rhat_limit(700, 4, 5) < rhat_limit(700, 4, 5000) <= 1.05
    assert rhat_limit(10, 4, 5) == rhat_limit(400, 4, 5)


def two_modes(weight):
    m = cr.Model()
    modes = cr.Mixture([1 - weight, weight], cr.Normal([-1.0, 1.0], [0.02, 0.05]))
    m.factor("modes", modes.log_density(m.param("x", cr.Uniform(-2, 2))))
    return m


@pytest.mark.parametrize("seed", range(5))
def test_a_mode_with_real_mass_always_gets_a_chain_and_a_negligible_one_never(seed):
    with pytest.warns(cr.InferenceWarning, match="modes"):
        cr.fit(two_modes(0.05), cr.NUTS(repair=False), seed=seed, rewrite=False, chains=2)
    post = cr.fit(two_modes(1e-9), "nuts", seed=seed, rewrite=False)
    assert "negligible mass" in post.explain()
    assert_moments(post["x"].draws, -1, 0.02)


def test_draws_from_before_a_chain_arrived_are_not_kept(monkeypatch):
    warm_up = Sampler.warm_up

    def with_a_straggler(sampler, *hooks):
        warm_up(sampler, *hooks)
        points = sampler.chains.positions
        points[1] = 150
        sampler.chains.adopt(sampler.metric, np.zeros(points.shape), points)

    monkeypatch.setattr(Sampler, "warm_up", with_a_straggler)
    m = cr.Model()
    m.param("x", cr.Logistic(0, 1), shape=3)
    with pytest.warns(cr.InferenceWarning, match="Chain 1 was far from the others"):
        spoiled = cr.fit(m, cr.NUTS(repair=False), seed=1, rewrite=False)
    assert spoiled["x"].std().min() > 3
    post = cr.fit(m, "nuts", seed=1, rewrite=False)
    assert "became warm-up" in post.explain()
    assert_moments(post["x"].draws, 0, np.pi / np.sqrt(3))


@pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
def test_a_short_run_costs_less_than_a_whole_one():
    m = cr.Model()
    m.param("x", cr.Logistic(0, 1), shape=60)
    short, whole = (cr.fit(m, rewrite=False, draws=draws, seed=1) for draws in (25, 1000))
    assert not short.diagnostics.ok
    assert short.diagnostics.gradient_evaluations < whole.diagnostics.gradient_evaluations


def test_chains_do_not_begin_where_the_scales_of_effects_are_inflated():
    """The maxima of this item-response model have an `a_sd` near 3. The data's is 0.4."""
    item_response(m := cr.Model(), np.random.default_rng(40), 40)
    post = cr.fit(m, cr.NUTS(repair=False, max_depth=7), seed=0)
    assert "search" in post.explain() and post.diagnostics.ok
    assert abs(post["a_sd"].mean() - 0.4) < 3 * post["a_sd"].std() < 0.7
