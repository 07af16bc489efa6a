"""Posteriors with several modes, against grids, enumeration and closed forms."""

import numpy as np
import pytest
from checks import assert_mean
from scipy import special, stats

import credo as cr
from benchmarks.modes import development
from benchmarks.modes.battery import errors, fitted
from credo.engines.search import survey
from credo.engines.search.labels import symmetries
from credo.graph import evaluate_all, walk
from credo.inference.routes.nuts import tempered
from credo.planner import Coordinates, Plan, apply_rules
from credo.planner.ruggedness import Signs, signs_of


def declared(problem):
    m = cr.Model()
    problem.declare(m, cr)
    return m


@pytest.mark.parametrize(
    ("build", "method"),
    [
        (development.unequal_bumps, "auto"),
        (development.unequal_bumps, "tempering"),
        (development.spike_over_slab, "auto"),
        (development.pulse, "auto"),
        (development.rival_predictors, "auto"),
        (development.either_basis, "auto"),
        (development.three_clusters, "auto"),
    ],
)
def test_modes_get_their_weights_and_the_evidence_counts_them_all(build, method):
    post = fitted(problem := build(), 0, method)
    assert post.method == "tempering" and post.diagnostics.ok
    assert max(errors(post, problem, problem.answer())) < 1


def test_a_mode_that_a_product_of_mixtures_never_proposes_fails_the_checks(monkeypatch):
    def only_the_heaviest(at, modes, *rest):
        return block_for(at, {next(iter(modes)): 1.0}, *rest)

    block_for = tempered.block_for
    monkeypatch.setattr(tempered, "block_for", only_the_heaviest)
    monkeypatch.setattr(tempered._Tempering, "_budget", lambda *_: 1e5)
    post = fitted(development.either_basis(), 0)
    assert post.method == "tempering" and "did not reach it" in str(post.diagnostics.problems)


def test_the_stronger_of_two_cycles_is_found_by_every_verb():
    """A grid of 12,000 frequencies by 60 scales gives a period of 7.003, and log Z = -405.76."""
    m = declared(development.two_cycles())
    post = cr.fit(m, seed=0)
    assert post.method == "nuts" and post.log_evidence().value == pytest.approx(-405.76, abs=0.05)
    periods = post["period"].mean(), cr.map_estimate(m)["period"], cr.mle(m)["period"]
    assert periods == pytest.approx([7.003] * 3, abs=0.003)
    with pytest.warns(cr.InferenceWarning, match="a mean of 's'"):  # A scale's posterior is skewed.
        assert cr.fit(m, "laplace", seed=0)["period"].mean() == pytest.approx(7.003, abs=0.003)


def test_a_narrow_term_is_found_where_a_wide_one_draws_in_every_start():
    centre = np.random.default_rng(0).normal(0, 2, 20)
    post = fitted(problem := development.bumps(20, [centre, centre[::-1]], [1, 0.1], [1, 1]), 0)
    assert post.method == "tempering" and max(errors(post, problem, problem.answer())) < 1


def test_in_hundreds_of_dimensions_modes_are_compared_by_mass():
    """The narrow mode is higher by about 140, and lighter by about 65."""
    post = fitted(problem := development.bumps(300, [[2], [-2]], [1, 0.5], [1, 1e-30]), 0)
    assert post.method == "nuts" and post.diagnostics.ok
    assert_mean(post["x"].draws[..., 0], problem.answer().means[0])


def test_whitening_weighs_both_modes_of_a_scale_whose_effects_can_overrule_a_prior():
    post = fitted(problem := development.prior_conflict(), 0)
    assert "whitened" in post.explain() and "several modes" in str(post) and post.diagnostics.ok
    assert max(errors(post, problem, problem.answer())) < 1


@pytest.mark.parametrize(
    ("counts", "scale", "form"),
    [
        (True, 1e-3, "plain"),
        (False, 1e-3, "plain"),
        (False, 1e-6, "plain"),
        (True, 1e-3, "truncated"),
        (False, 1e-3, "unknown scale"),
    ],
)
def test_data_overrule_a_narrow_prior_with_power_tails_in_a_mixed_model(counts, scale, form):
    """So far out the prior is 1 / b**8, by which draws under a flat prior can be weighted."""
    rng, group = np.random.default_rng(1), np.repeat(range(30), 8)
    x = rng.normal(size=240)
    eta = (0.9 if scale > 1e-4 else 1.5) * x + rng.normal(0, 0.3, 30)[group]
    y = rng.poisson(np.exp(eta)) if counts else rng.normal(eta)

    def fit(scale, form="plain"):
        m = cr.Model()
        if form == "unknown scale":
            scale = m.param("scale", cr.LogNormal(np.log(scale), 0.05))
        prior = cr.StudentT(7, 0, scale)
        prior = cr.Truncated(prior, lower=-5) if form == "truncated" else prior
        u = m.param("u", cr.Normal(0, m.param("tau", cr.HalfNormal(1))), shape=30)
        eta = m.param("a", cr.Normal(0, 3)) + m.param("b", prior) * x + u[group]
        noise = None if counts else m.param("sigma", cr.HalfNormal(2))
        m.observe("y", cr.Poisson(np.exp(eta)) if counts else cr.Normal(eta, noise), y)
        return cr.fit(m, seed=0)

    post, vague = fit(scale, form), fit(100)
    assert "may give it another mode" in post.explain() and post.diagnostics.ok
    assert "another mode" not in vague.explain()
    b, ess = vague["b"].draws, min(post.diagnostics.min_ess, vague.diagnostics.min_ess / 3)
    error = b.std() * np.sqrt(2 / ess)
    assert post["b"].mean() == pytest.approx(np.average(b, weights=b**-8.0), abs=4 * error)


def test_a_mode_in_a_power_tail_may_be_far_wider_than_the_prior():
    m, prior = cr.Model(), stats.t(3, 0, 1e-6)
    b = m.param("b", cr.StudentT(3, 0, 1e-6), shape=3)
    m.observe("y", cr.Normal(b, 0.1), [0.88, 0, 0])
    post, grid = cr.fit(m, seed=0), np.linspace(0.3, 1.6, 2000)
    far = np.trapezoid(prior.pdf(grid) * stats.norm.pdf(0.88, grid, 0.1), grid)
    assert post.method == "tempering" and post.diagnostics.ok
    assert_mean(1.0 * (post["b"].draws[..., 0] > 0.3), far / (far + stats.norm.pdf(0.88, 0, 0.1)))


def test_a_spike_of_any_width_has_its_probability():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(50, 3))
    problem = development.spikes(X, X @ [1, 0, 0.35] + rng.normal(size=50), 1e-9, 2, 0.5)
    post, answer = fitted(problem, 0), problem.answer()
    assert "a product of 3 mixtures" in post.explain()
    for at, mean in enumerate(answer.means):
        assert_mean(post["b"].draws[..., at], mean)
    with pytest.warns(cr.InferenceWarning, match="NUTS cannot weigh"):
        cr.fit(declared(problem), cr.NUTS(repair=False), seed=0)


def test_a_spike_that_a_label_chooses_has_it_too():
    rng, m = np.random.default_rng(2), cr.Model()
    X = rng.normal(size=(50, 3))
    y = X @ [1, 0, 0.35] + rng.normal(size=50)
    scale = np.where(m.param("z", cr.Bernoulli(0.5), shape=3), 2, 1e-6)
    mean = X @ m.param("b", cr.Normal(0, scale), shape=3)
    m.observe("y", cr.StudentT(1e6, mu=mean, sigma=1), y)  # Normal, but with no closed form.
    post = cr.fit(m, seed=0)
    assert post.method == "tempering"
    for at, mean in enumerate(development.spikes(X, y, 1e-6, 2, 0.5).answer().means):
        assert_mean(post["b"].draws[..., at], mean)


def test_vi_does_not_pass_on_a_spike_over_a_slab():
    with pytest.warns(cr.InferenceWarning, match="leaves out"):
        cr.fit(declared(development.spike_over_slab()), "vi", seed=0)


def test_quadrature_finds_a_peak_narrower_than_its_grid():
    t = np.sort(np.random.default_rng(0).uniform(0, 3000, 40))
    y = np.sin(2.7 * t) + 0.3 * np.random.default_rng(1).normal(size=40)
    m = cr.Model()
    m.observe("y", cr.Normal(np.sin(m.param("w", cr.Uniform(0.1, 5)) * t), 0.3), y)
    post, w = cr.fit(m, seed=0), np.linspace(2.699, 2.701, 2001)
    logs = stats.norm.logpdf(y, np.sin(w[:, None] * t), 0.3).sum(axis=1)
    expected = special.logsumexp(logs) + np.log(1e-6 / 4.9)
    assert post.log_evidence().value == pytest.approx(expected, abs=0.02)


def test_quadrature_says_where_its_modes_are():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("root", cr.Normal(0, 5)) ** 2, 0.05), [4.0, 4.0])
    post = cr.fit(m, seed=0)
    assert post.method == "quadrature"
    assert "near root = -2.00" in str(post) and "near root = 2.00" in str(post)


def mixture(prior):
    y = np.repeat([-5.0, 0, 6], [20, 30, 40]) + np.random.default_rng(0).normal(size=90)
    m = cr.Model()
    weights, mu = m.param("w", cr.Dirichlet(np.ones(3))), m.param("mu", prior, shape=3)
    m.observe("y", cr.Normal(mu[m.param("z", cr.Categorical(weights), shape=90)], 1), y)
    return m


def test_exchangeable_components_give_the_ordered_model_and_its_evidence(tmp_path):
    free, ordered = (
        cr.fit(mixture(prior), seed=0)
        for prior in (cr.Normal(0, 100), cr.Ordered(cr.Normal(0, 100)))
    )
    assert free.method == "nuts" and "ordered by 'mu'" in str(free)
    assert "exchangeable" not in str(ordered)
    for name in ("mu", "w"):
        gap = free[name].mean() - ordered[name].mean()
        assert (np.abs(gap) < 4 * np.hypot(free[name].mcse(), ordered[name].mcse())).all()
    assert free["z"].draws[..., 0].max() <= 1 <= free["z"].draws[..., -1].min()
    free.save(tmp_path / "fit")
    for each in (free, cr.load(tmp_path / "fit")):
        assert each.log_evidence().value == pytest.approx(ordered.log_evidence().value, abs=0.05)


def test_waves_that_can_change_places_are_components_and_rows_with_equal_data_are_not():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 30, 40))
    y = np.sin(1.1 * t) + np.sin(2.9 * t) + 0.3 * rng.normal(size=40)

    def waves(prior):
        m = cr.Model()
        mean = np.sin(t[:, None] * m.param("w", prior, shape=2)).sum(axis=1)
        m.observe("y", cr.Normal(mean, m.param("s", cr.HalfNormal(1))), y)
        return cr.fit(m, seed=0)

    free, ordered = waves(cr.Uniform(0.1, 4)), waves(cr.Ordered(cr.Uniform(0.1, 4)))
    assert "ordered by 'w'" in str(free) and free["w"].mean() == pytest.approx([1.1, 2.9], abs=0.02)
    assert free.log_evidence().value == pytest.approx(ordered.log_evidence().value, abs=0.05)
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("x", cr.Normal(0, 2), shape=3) ** 2, 0.3), np.full(3, 4.0))
    assert_mean(cr.fit(m, seed=0)["x"].draws[..., 0], 0.0)


def test_a_mode_whose_components_tie_in_the_key_keeps_its_mass_on_both_sides():
    """Scalars that are declared one by one have no labelling, and the same evidence."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (40, 1))
    y = np.tanh(2 * x + [-2, 2]) @ [1, -1] + 0.15 * rng.normal(size=40)

    def fit(declare):
        m = cr.Model()
        w, b, v = (declare(m, name) for name in "wbv")
        m.observe("y", cr.Normal(np.tanh(x * w + b) @ v, 0.18), y)
        return cr.fit(m, seed=1)

    together = fit(lambda m, name: m.param(name, cr.Normal(0, 2), shape=2))
    apart = fit(lambda m, name: np.stack([m.param(name + k, cr.Normal(0, 2)) for k in "12"]))
    assert "exchangeable" in str(together) and "exchangeable" not in str(apart)
    a, b = together.log_evidence(), apart.log_evidence()
    assert abs(a.value - b.value) < 4 * np.hypot(a.error, b.error)


def test_a_tempered_fit_repeats_on_any_threads_and_is_saved_whole(tmp_path):
    m = declared(development.flip_flop())
    post, again = (cr.fit(m, seed=3, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(post["ka"].draws, again["ka"].draws)
    assert "several modes" in str(post) and "% near k" in str(post)
    post.save(tmp_path / "fit")
    loaded = cr.load(tmp_path / "fit")
    assert str(loaded) == str(post) and loaded.log_evidence() == post.log_evidence()
    assert list(cr.fit(m, seed=3, keep=["ka"])) == ["ka"]


def test_a_search_that_is_cut_short_while_it_finds_mass_is_unreliable(monkeypatch):
    monkeypatch.setattr(survey, "_MOST", (0, 0))
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("x", cr.Normal(0, 2), shape=12) ** 2, 0.3), np.full(12, 4.0))
    with pytest.warns(cr.InferenceWarning, match="still finding more mass"):
        cr.fit(m, cr.NUTS(repair=False), seed=0, draws=100)


def test_few_round_trips_are_unreliable():
    with pytest.warns(cr.InferenceWarning, match="round trips"):
        cr.fit(declared(development.flip_flop()), seed=0, draws=10)


def test_a_funnels_neck_is_no_place_to_start():
    rng, x = np.random.default_rng(1), np.zeros(300)
    for t in range(1, 300):
        x[t] = 0.9 * x[t - 1] + 0.3 * rng.normal()
    m = cr.Model()
    noise, step = (m.param(name, cr.HalfNormal(1)) for name in ("noise", "step"))
    pull = m.param("pull", cr.Uniform(-1, 1))
    series = cr.Recurrent(lambda last: cr.Normal(pull * last, step), lambda _, value: value, 0.0)
    m.observe(
        "y", cr.Normal(m.param("z", series, shape=300), noise), x + 0.5 * rng.normal(size=300)
    )
    with pytest.warns(cr.InferenceWarning, match="more draws"):
        post = cr.fit(m, cr.NUTS(repair=False), seed=1, draws=50, rewrite=False)
    assert post["noise"].draws.min() > 0.3


def test_only_a_model_that_is_not_generalised_linear_is_searched():
    def signs(mean):
        m, x = cr.Model(), np.arange(6.0)
        a, s = m.param("a", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))
        u = m.param("u", cr.Normal(0, 1 / np.sqrt(s)), shape=6)
        m.observe("y", cr.Poisson(2 * np.exp(mean(a, s, u, x))), x)
        return signs_of(m.joint, Coordinates(m.joint).log_density())

    assert signs(lambda a, s, u, x: a * x + s * u) == Signs()
    assert signs(lambda a, s, u, x: a * u) == Signs(nonlinear=True)
    assert signs(lambda a, s, u, x: a * np.exp(-s * x)) == Signs(nonlinear=True)
    assert signs(lambda a, s, u, x: np.sin(a * x)).periodic
    assert signs(lambda a, s, u, x: np.where(x > a, u, 0)).jumps


def peak_among_groups(outcome):
    """Two peaks in the data, and one in the model. The one at 17 is by far the better."""
    rng, t, m = np.random.default_rng(0), np.linspace(0, 100, 300), cr.Model()
    group = rng.integers(12, size=300)

    def peak(place):
        return np.exp(-0.5 * ((t - place) / 0.8) ** 2)

    truth = 1 + 2.5 * peak(17) + 1.3 * peak(58) + rng.normal(0, 0.3, 12)[group]
    effects = m.param("u", cr.Normal(0, m.param("tau", cr.HalfNormal(1))), shape=12)
    a, b = m.param("a", cr.Normal(0, 3)), m.param("b", cr.Normal(0, 3))
    mean = a + b * peak(m.param("place", cr.Uniform(0, 100))) + effects[group]
    if outcome == "normal":
        m.observe("y", cr.Normal(mean, m.param("s", cr.HalfNormal(1))), rng.normal(truth, 0.5))
    else:
        m.observe("y", cr.Poisson(np.exp(mean)), rng.poisson(np.exp(truth)))
    return m


@pytest.mark.parametrize("outcome", ["normal", "poisson"])
def test_a_curve_beside_group_effects_is_searched(outcome):
    post = cr.fit(m := peak_among_groups(outcome), seed=1)
    assert post.diagnostics.ok and "A search from" in post.explain()
    assert post["place"].mean() == pytest.approx(17, abs=0.4)
    assert cr.mle(m)["place"] == pytest.approx(17, abs=0.4)


def test_a_period_in_what_multiplies_a_coefficient_is_searched():
    problem = development.echo()
    post = cr.fit(declared(problem), seed=1)
    assert post.method == "tempering" and "whitened" not in post.explain()
    assert post["delay"].mean() == pytest.approx(8.274, abs=4 * 0.854 / np.sqrt(400))


def test_a_topic_costs_a_gather_and_not_a_row_of_its_table():
    rng, m = np.random.default_rng(0), cr.Model()
    words, table = rng.integers(50, size=200), rng.dirichlet(np.ones(50), 2)
    topic = m.param("z", cr.Categorical([0.3, 0.7]), shape=200)
    m.observe("w", cr.Categorical(m.param("phi", cr.Dirichlet(np.ones((2, 50))))[topic]), words)
    topics = rng.integers(2, size=200)
    expected = np.log(table[topics, words] * np.array([0.3, 0.7])[topics]).sum()
    assert m.log_density({"phi": table, "z": topics}) == pytest.approx(
        expected + 2 * special.gammaln(50)
    )
    density = Coordinates(apply_rules(Plan(m.joint)).joint).log_density()
    assert max(node.size for node in walk([density])) <= 2 * 200


def test_repeated_words_are_summed_over_their_topics_once():
    rng, m = np.random.default_rng(0), cr.Model()
    doc, words = rng.integers(3, size=400), rng.integers(5, size=400)
    theta, phi = rng.dirichlet(np.ones(2), 3), rng.dirichlet(np.ones(5), 2)
    topic = m.param("z", cr.Categorical(m.param("theta", cr.Dirichlet(np.ones((3, 2))))[doc]))
    m.observe("w", cr.Categorical(m.param("phi", cr.Dirichlet(np.ones((2, 5))))[topic]), words)
    joint = apply_rules(Plan(m.joint)).joint
    [terms] = evaluate_all(joint.likelihood_terms(), joint.point({"theta": theta, "phi": phi}))
    assert len(terms) == 15 and terms.sum() == pytest.approx(
        np.log((theta @ phi)[doc, words]).sum()
    )


def test_a_funnels_neck_does_not_make_coefficients_exchangeable():
    m = cr.Model()
    m.param("log_scale", cr.Normal(0, 1))
    m.param("b", cr.Normal([1, 2, 3], 1))

    def log_density(x):
        return -np.exp(-2 * x[:, 0]) - ((x[:, 1:] - [1, 2, 3]) ** 2).sum(axis=1)

    bulk = np.random.default_rng(0).normal(size=(2, 4))
    neck = bulk - [35, 0, 0, 0]
    for points in (neck, np.vstack([neck, bulk])):
        assert not [*symmetries(Coordinates(m.joint), log_density, points)]
