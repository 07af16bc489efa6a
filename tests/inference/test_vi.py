import _thread
import signal
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import credo as cr
from benchmarks import accuracy
from benchmarks.models import MODELS
from benchmarks.variational import largest_error, reference_moments
from credo.engines.threads import Crew
from credo.engines.variational.density import Density
from credo.planner import Coordinates

MEAN_FIELD, FULL_RANK = cr.VI(family="mean_field"), cr.VI(family="full_rank")
quiet = pytest.mark.filterwarnings("ignore::credo.InferenceWarning")


def ridge():
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 1)), m.param("b", cr.Normal(0, 1))
    m.observe("y", cr.Normal(a + b, 0.1), 3.0)
    return m


def logistic(rows, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = rng.random(rows) < special.expit(x @ np.linspace(-1, 1, columns))
    m = cr.Model()
    m.observe("y", cr.Bernoulli(logit_p=x @ m.param("b", cr.Normal(0, 3), shape=columns)), y)
    return m


@pytest.mark.parametrize("method", ["vi", "laplace", MEAN_FIELD, FULL_RANK])
def test_a_posterior_far_from_the_prior_is_reached(method):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Normal(0, 1)), 0.2), 60.0)
    post = cr.fit(m, method, seed=0)
    assert post.method == getattr(method, "name", method)
    assert_allclose([post["m"].mean(), post["m"].std()], [57.6923076923, 0.196116135138], 1e-5)
    assert post.diagnostics.ok and post.diagnostics.pareto_k < 0.5
    assert post.elbo().value == pytest.approx(stats.norm.logpdf(60, 0, 1.04**0.5), abs=1e-6)
    assert abs(post.elbo().gap.value) < 1e-6


def test_mean_field_on_a_ridge_is_flagged_and_its_elbo_is_not_the_evidence():
    with pytest.warns(cr.InferenceWarning, match="Pareto k"):
        post = cr.fit(ridge(), MEAN_FIELD, seed=0)
    elbo, q = post.elbo(), post.approximation
    assert_allclose([q.means["a"], q.scales["a"]], [1.49253731343, 0.099503719021], 1e-4)
    assert post.diagnostics.pareto_k > 0.7 and post.result.log_integral is None
    assert abs(elbo.value - (-3.50681186439 - 1.96346806281)) < 4 * elbo.error < 0.07
    assert elbo.gap.value == pytest.approx(-3.50681186439 - elbo.value)
    mean, sd = 1.49253731343, 0.099503719021
    assert elbo.kl_to_prior == pytest.approx(mean**2 + sd**2 - 1 - 2 * np.log(sd), rel=1e-4)
    assert elbo.entropy == pytest.approx(2 * stats.norm.entropy(0, sd), rel=1e-4)
    assert elbo.value == pytest.approx(elbo.expected_log_likelihood - elbo.kl_to_prior)


@pytest.mark.parametrize("method", ["vi", "laplace", FULL_RANK])
def test_richer_families_keep_the_correlation(method):
    post = cr.fit(ridge(), method, seed=0)
    assert post["a"].std() == pytest.approx(0.708863570928, rel=1e-4)
    correlation = np.corrcoef(post["a"].draws.ravel(), post["b"].draws.ravel())[0, 1]
    assert correlation == pytest.approx(-0.990099, abs=4 * 0.02 / 4000**0.5)
    assert post.elbo().value == pytest.approx(-3.50681186439, abs=1e-6)


@quiet
def test_vi_and_laplace_each_reach_their_own_optimum_for_a_gamma():
    m = cr.Model()
    m.param("x", cr.Gamma(3, 2))
    vi, laplace = (cr.fit(m, method, seed=0, rewrite=False) for method in (MEAN_FIELD, "laplace"))
    # For u = log x the ELBO is 3 m - 2 exp(m + s² / 2) + log s.
    q = vi.approximation
    assert_allclose([q.means["x"], q.scales["x"]], [np.log(1.5) - 1 / 6, 3**-0.5], atol=0.01)
    q = laplace.approximation
    assert_allclose([q.means["x"], q.scales["x"]], [np.log(1.5), 3**-0.5], 1e-6)
    kl = cr.kl_divergence(vi["x"].distribution, cr.Gamma(3, 2))
    assert abs(vi.elbo().value + kl) < 4 * vi.elbo().error


@quiet
@pytest.mark.parametrize("method", [MEAN_FIELD, FULL_RANK])
def test_neither_scales_nor_the_constant_change_the_answer(method):
    def fit(units, constant):
        m = cr.Model()
        x = m.param("x", cr.StudentT(30, mu=m.data("at", 1e3 * units), sigma=m.data("u", units)))
        m.factor("constant", m.data("c", constant))
        post = cr.fit(m, method, seed=0)
        assert "converge" not in str(post.diagnostics) and x.shape == (3,)
        return np.array([post["x"].mean(), post["x"].std()]) / units

    plain = fit(np.ones(3), 0.0)
    assert_allclose(plain, [[1000] * 3, [stats.t.std(30)] * 3], atol=0.02)
    assert_allclose(fit(np.array([1e-7, 1, 1e8]), -1e9), plain, atol=0.01)


@pytest.mark.parametrize("method", ["vi", "laplace"])
def test_predictors_in_wild_units(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    y = rng.poisson(np.exp(1 + x @ [0.3, 0.2]))

    def fit(units):
        m = cr.Model()
        a, b = m.param("a", cr.Normal(0, 5)), m.param("b", cr.Normal(0, 1 / units))
        m.observe("y", cr.Poisson(np.exp(a + (x * units) @ b)), y)
        post = cr.fit(m, method, seed=0)
        return post["b"].mean() * units, post["b"].std() * units

    assert_allclose(fit(np.array([1e-5, 1e6])), fit(np.ones(2)), 0.01)


def test_evidence_by_importance_sampling_has_an_honest_error():
    m = logistic(300, 1)
    truth = cr.fit(m, "quadrature", seed=0).result.log_integral.value
    found = [cr.fit(m, "vi", seed=seed).result.log_integral for seed in range(8)]
    scores = np.array([(each.value - truth) / each.error for each in found])
    assert stats.chi2.ppf(1e-4, 8) < scores @ scores < stats.chi2.isf(1e-4, 8)


def test_a_near_miss_is_mended_by_its_weights(tmp_path):
    """Few counts skew the posterior of their log rate: the rate is Gamma(2, 3) under this prior."""
    m = cr.Model()
    u = m.param("u", cr.Flat(), shape=8)
    m.factor("prior", (u - np.exp(u)).sum(), role="prior")
    m.observe("y", cr.Poisson(2 * np.exp(u)), np.ones(8))
    with pytest.warns(cr.InferenceWarning):
        plain = cr.fit(m, FULL_RANK, seed=0)
    post = cr.fit(m, "vi", seed=0)
    assert post.method == "vi" and post.diagnostics.ok and "near miss" in post.explain()
    post.save(tmp_path / "fit")
    error, sd = 4 / post.diagnostics.min_ess**0.5, special.polygamma(1, 2) ** 0.5
    for fit in (post, cr.load(tmp_path / "fit")):
        assert_allclose(fit["u"].mean(), special.digamma(2) - np.log(3), atol=error * sd)
        assert_allclose(fit["u"].std(), sd, rtol=error)
        assert_allclose(fit["u"].cdf(-2.5), stats.gamma.cdf(3 * np.exp(-2.5), 2), atol=0.16 * error)
        assert_allclose(fit.predict()["y"].mean(), 4 / 3, rtol=error)
    evidence = post.result.log_integral
    assert evidence.value == pytest.approx(8 * np.log(2 / 9), abs=4 * evidence.error)
    assert post.elbo().value == plain.elbo().value


def two_modes(m):
    m.observe("y", cr.Normal(m.param("a", cr.Normal(0, 5)) ** 2, 0.3), 9.0)


def funnel(m):
    m.param("x", cr.Normal(0, np.exp(m.param("v", cr.Normal(0, 3)) / 2)), shape=9)


def edge(m):
    m.observe("y", cr.Uniform(0, m.param("t", cr.Exponential(0.01))), [310, 740, 95])


def heavy_tail(m):
    m.param("x", cr.StudentT(3))


@pytest.mark.parametrize("declare", [two_modes, funnel, edge, heavy_tail])
def test_what_a_gaussian_cannot_fit_is_flagged(declare):
    declare(m := cr.Model())
    for seed in range(3):
        with pytest.warns(cr.InferenceWarning):
            assert cr.fit(m, FULL_RANK, seed=seed).result.log_integral is None


def test_laplace_needs_a_smooth_peak():
    edge(m := cr.Model())
    with pytest.raises(cr.NoOptimumError, match="smooth peak"):
        cr.fit(m, "laplace")


def test_many_coordinates_get_a_mean_field():
    y = np.random.default_rng(0).normal(size=2500)
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("u", cr.Normal(0, 1), shape=2500), 1), y)
    post = cr.fit(m, "vi", seed=0, rewrite=False, draws=10)
    assert post.approximation.family == "mean_field"
    assert_allclose([post["u"].mean(), post["u"].var()], [y / 2, np.full(2500, 0.5)], atol=1e-4)
    with pytest.raises(cr.ModelError, match="at most 2,000"):
        cr.fit(m, FULL_RANK)


@pytest.mark.parametrize("family", ["mean_field", "full_rank"])
@quiet
def test_minibatches_give_the_answer_of_all_rows(family):
    m = logistic(20_000)
    whole = cr.fit(m, cr.VI(family=family), seed=0)
    some = cr.fit(m, cr.VI(family=family, batch_size=64), seed=0)
    assert "minibatch of 64" in some.explain() and "minibatch" not in whole.explain()
    assert_allclose(some["b"].mean(), whole["b"].mean(), atol=0.03 * whole["b"].std().min())
    assert_allclose(some["b"].std(), whole["b"].std(), 0.03)
    assert some.diagnostics.ok == (family == "full_rank")


def test_minibatches_with_a_rare_group_missing_rows_and_two_outcomes():
    rng = np.random.default_rng(0)
    group = np.r_[np.zeros(3, int), rng.integers(1, 3, 9000)]
    y, other = rng.normal(group, 1), rng.normal(2, 1, 700)
    y[100:200] = np.nan
    m = cr.Model()
    u = m.param("u", cr.Flat(), shape=3)
    m.observe("y", cr.Normal(u[group], 1), y)
    m.observe("other", cr.Normal(u[2], 1), other)
    post, exact = cr.fit(m, cr.VI(batch_size=100), seed=0), cr.fit(m, "exact")
    assert "minibatch of 100" in post.explain()
    assert (np.abs(post["u"].mean() - exact["u"].mean()) < 0.05 * exact["u"].std()).all()
    assert_allclose(post["u"].std(), exact["u"].std(), 0.08)


@pytest.mark.parametrize(
    ("law", "reason"),
    [
        (lambda a: cr.Normal(np.cumsum(a * np.ones(50)), 1), "through cumsum"),
        (lambda a: cr.MvNormal(a * np.ones(50), cov=np.eye(50) + 1), "single draw from MvNormal"),
    ],
)
def test_minibatches_are_refused_for_dependent_rows(law, reason):
    m = cr.Model()
    m.observe("y", law(m.param("a", cr.Normal(0, 1))), np.arange(50.0))
    with pytest.raises(cr.ModelError, match=reason):
        cr.fit(m, cr.VI(batch_size=10))


def test_minibatch_fits_are_checked_on_every_row():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(70_001, 14)), rng.integers(0, 3, 70_001)
    m = cr.Model()
    b, u = m.param("b", cr.Normal(0, 1), shape=14), m.param("u", cr.Normal(0, 1), shape=3)
    m.observe("y", cr.Normal(x @ b + u[group], 1), rng.normal(size=70_001))
    m.observe("pairs", cr.Normal(u[:2], 2), rng.normal(size=(1500, 2)))
    gap = cr.fit(m, cr.VI(batch_size=500), seed=0).elbo().gap
    assert "closed form" in gap.method and -4 * gap.error < gap.value < 0.1


def test_minibatches_make_no_second_copy_of_the_rows():
    rng, m = np.random.default_rng(0), cr.Model()
    x, b = rng.normal(size=(200_000, 30)), m.param("b", cr.Normal(0, 1), shape=30)
    m.observe("y", cr.Bernoulli(logit_p=x @ b), rng.random(len(x)) < 0.5)
    cr.fit(m, "vi", seed=0, threads=1)  # Compiling takes memory of its own.
    tracemalloc.start()
    try:
        cr.fit(m, "vi", seed=0, threads=1)
        assert tracemalloc.get_traced_memory()[1] < 0.75 * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_seed_gives_the_same_draws_for_any_number_of_threads():
    m = logistic(60_000)
    one, three, other = (
        cr.fit(m, "vi", seed=seed, threads=threads) for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert "minibatch" in one.explain()
    assert_array_equal(one["b"].draws, three["b"].draws)
    assert one.diagnostics.pareto_k == three.diagnostics.pareto_k != other.diagnostics.pareto_k


def test_ctrl_c_stops_the_compiled_loop():
    coordinates = Coordinates(logistic(200_000).joint)
    # A test run in the background inherits a SIGINT that is ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Crew(2) as crew:
            density = Density(coordinates.free, coordinates.log_density(), crew)
            density.values(np.zeros((1, 3)))
            threading.Timer(0.05, _thread.interrupt_main).start()
            with pytest.raises(KeyboardInterrupt):
                density.values(np.zeros((200_000, 3)))  # About a minute's work.
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "dense"},
        {"batch_size": 0},
        {"batch_size": 1.5},
        {"family": "conjugate", "batch_size": 8},
    ],
)
def test_bad_options(options):
    with pytest.raises(cr.ModelError, match=list(options)[-1]):
        cr.VI(**options)


def test_only_approximations_have_an_elbo():
    with pytest.raises(cr.ModelError, match="no ELBO"):
        cr.fit(ridge()).elbo()


def plateau(m):
    """Below 0 the likelihood levels off. The posterior's sd is 1.7 times that of the best q."""
    m.observe("y", cr.Poisson(5 + np.exp(m.param("a", cr.Normal(0, 10)))), np.full(5, 10))


def far_root(m):
    m.observe("y", cr.Normal((m.param("a", cr.Normal(0, 20)) - 10) ** 2, 0.5), 25.0)


def far_root_in_many_rows(m):
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=20_000), m.param("a", cr.Normal(0, 20))
    m.observe("y", cr.Bernoulli(logit_p=x * (a - 10) ** 2 / 25), x > rng.logistic(size=len(x)))


def small_second_mode(m):
    m.param("x", cr.Mixture([0.98, 0.02], [cr.Normal(0, 1), cr.Normal(7, 1)]))


def rare_outliers(m):
    m.param("x", cr.Mixture([0.99, 0.01], [cr.Normal(0, 1), cr.Normal(0, 10)]))


@pytest.mark.parametrize("method", ["vi", "laplace"])
@pytest.mark.parametrize(
    "declare", [plateau, far_root, far_root_in_many_rows, small_second_mode, rare_outliers]
)
def test_mass_that_q_never_visits_is_flagged(declare, method):
    declare(m := cr.Model())
    for seed in range(4):
        with pytest.warns(cr.InferenceWarning):
            cr.fit(m, method, seed=seed, rewrite=False)


def reference_fits(posteriordb, name, seeds):
    """For each seed: whether its checks passed, and its largest error of a mean or an sd."""
    source, build = MODELS[name]
    m = build(posteriordb.data(source))
    for seed in range(seeds):
        post = cr.fit(m, "vi", seed=seed)
        draws = {variable: post[variable].draws for variable in accuracy.variables(name)}
        yield post.diagnostics.ok, largest_error(name, draws, reference_moments(name))


@pytest.mark.parametrize("name", ["kidiq", "earnings", "diamonds", "arK", "wells"])
def test_nearly_gaussian_references_are_matched_on_every_seed(posteriordb, name):
    assert all(ok and error < 0.1 for ok, error in reference_fits(posteriordb, name, 10))


@quiet
@pytest.mark.parametrize("name", ["eight_schools_centered", "seeds", "dugongs", "garch", "kidiq"])
def test_references_pass_if_close_and_are_flagged_if_not(posteriordb, name):
    for ok, error in reference_fits(posteriordb, name, 3):
        assert ok == (error < 0.1)


def spike_over_slab(size, wide, weight, width, shift):
    """The first `wide` coordinates share the slab; the rest are standard normal throughout."""
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=size)
    in_slab = np.arange(size) < wide
    slab = cr.Normal(shift * in_slab, np.where(in_slab, width, 1))
    spike = np.log1p(-weight) + cr.Normal(0, 1).log_density(x).sum()
    m.factor("f", np.logaddexp(spike, np.log(weight) + slab.log_density(x).sum()), role="prior")
    return m


@pytest.mark.parametrize("method", ["vi", "laplace"])
@pytest.mark.parametrize(
    "shape", [(8, 8, 0.025, 10, 0), (30, 8, 0.5, 100, 0), (30, 30, 0.1, 3, 0), (8, 8, 0.1, 5, 9)]
)
def test_a_slab_under_a_spike_is_flagged_only_if_it_matters(shape, method):
    size, wide, weight, width, shift = shape
    sd = np.sqrt(1 - weight + weight * width**2 + weight * (1 - weight) * shift**2)
    for seed in range(2):
        with warnings.catch_warnings(action="ignore", category=cr.InferenceWarning):
            post = cr.fit(spike_over_slab(*shape), method, seed=seed)
        assert post.diagnostics.ok == (abs(post["x"][0].std() / sd - 1) < 0.1)
    assert cr.fit(spike_over_slab(size, wide, 1e-8, width, shift), method, seed=0).diagnostics.ok


def test_the_parts_of_the_elbo_after_a_rewrite():
    y = np.array([1.0, 2, 0.5, 1.2, 0.1, 3, 1, 1.4] * 3)
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))), y)
    post = cr.fit(m, "vi", seed=1)
    b, s = (post[name].draws[..., None] for name in "bs")
    assert post.rewrites == ["linear_gaussian"]
    expected = stats.norm.logpdf(y, b, s).sum(axis=-1).mean()
    assert post.elbo().expected_log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("method", ["vi", "laplace"])
def test_an_unknown_with_one_possible_value(method):
    m = cr.Model()
    m.observe("y", cr.Cauchy(m.param("u", cr.ZeroSumNormal(1), shape=1)[0], 1), [1.0, 2.0])
    with pytest.raises(cr.ModelError, match="Only one value is possible for 'u'"):
        cr.fit(m, method)
