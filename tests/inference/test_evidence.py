"""The evidence on every route, against closed forms and high-precision quadrature."""

import numpy as np
import pytest
from scipy import stats

import credo as cr

COLUMN = np.array([1.0, 2.0, 3.0])


def one(prior, likelihood, y, **more):
    m = cr.Model()
    m.observe("y", likelihood(m.param("m", prior)), y, **more)
    return m


def slope():
    return one(cr.Normal(0, 10), lambda b: cr.Normal(b * COLUMN, 1), [2.1, 3.9, 6.2])


def positive_mean():
    return one(cr.Truncated(cr.Normal(0, 1), lower=0), lambda m: cr.Normal(m, 1), [0.8, -0.3, 1.4])


def separated():
    x = np.array([-2.0, -1, 1, 2])
    return one(cr.Normal(0, 2.5), lambda b: cr.Bernoulli(logit_p=b * x), [0, 0, 1, 1])


def a_sum():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("a", cr.Normal(0, 1)) + m.param("b", cr.Normal(0, 1)), 0.1), 3)
    return m


def funnel():
    m = cr.Model()
    mean, s = m.param("m", cr.Normal(0, 5)), m.param("s", cr.HalfNormal(5))
    m.observe("y", cr.Normal(m.param("t", cr.Normal(mean, s), shape=4), 4), [3, -1, 2, 0])
    return m


def line(x=(10, 11, 12, 13), y=(5, 5.4, 6.1, 6.4)):
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10))
    m.observe("y", cr.Normal(a + b * m.data("x", x), 0.5), y)
    return m


def with_a_gap(y=(1.2, np.nan, 0.7, 2.0)):
    return one(cr.Normal(0, 2), lambda m: cr.Normal(m, 1), y)


#: A model, its log evidence, and the route that it takes by default.
CASES = {
    "slope": (slope, -6.42106367471, "exact"),
    "binomial": (
        lambda: one(cr.Beta(2, 3), lambda p: cr.Binomial(12, p), 9),
        -2.90142159408,
        "exact",
    ),
    "bernoulli": (
        lambda: one(cr.Beta(2, 3), cr.Bernoulli, [1] * 9 + [0] * 3),
        -8.29504914044,
        "exact",
    ),
    "truncated": (positive_mean, -3.83816842938, "quadrature"),
    "separated": (separated, -1.18587764243, "quadrature"),
    "missing": (with_a_gap, -4.66429027834, "exact"),
    "censored": (
        lambda: one(cr.Normal(0, 1), lambda m: cr.Normal(m, 1), [90], censored=[1]),
        -2030.07242137,
        "quadrature",
    ),
    "narrow": (
        lambda: one(cr.Cauchy(0, 1), lambda m: cr.Normal(m, 0.01), [5000.011, 4999.996, 5000.005]),
        -11.9259607474,
        "quadrature",
    ),
    "sum": (a_sum, -3.50681186439, "exact"),
    "wall": (
        lambda: one(cr.Exponential(0.01), lambda t: cr.Uniform(0, t), [310, 740, 95]),
        -27.5355326724,
        "quadrature",
    ),
    "funnel": (funnel, -11.2141110895, "quadrature"),
    "line": (line, -8.48027914434, "exact"),
}


def assert_within_error(estimate, truth):
    assert abs(estimate.value - truth) <= 4 * estimate.error + 1e-11 * abs(truth) + 1e-10


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", ["auto", "quadrature", "nuts"])
def test_known_evidence(case, method):
    model, truth, route = CASES[case]
    post = cr.fit(model(), method, seed=1)
    estimate = post.log_evidence()
    assert post.method == (route if method == "auto" else method)
    assert_within_error(estimate, truth)
    assert estimate.error < {"exact": 1e-300, "quadrature": 1e-6, "nuts": 0.06}[post.method]


@pytest.mark.parametrize("case", ["slope", "missing", "narrow", "sum", "line"])
@pytest.mark.parametrize("method", ["vi", "laplace"])
def test_importance_sampling_from_a_good_approximation(case, method):
    model, truth, _ = CASES[case]
    estimate = cr.fit(model(), method, seed=1).log_evidence()
    assert estimate.method == "importance sampling"
    assert_within_error(estimate, truth)


def test_an_elbo_is_not_evidence():
    with pytest.warns(cr.InferenceWarning):
        post = cr.fit(a_sum(), cr.VI(family="mean_field"), seed=1)
    with pytest.raises(cr.ModelError, match="lower bound"):
        post.log_evidence()


def test_the_reported_error_covers_the_truth():
    estimates = [cr.fit(separated(), "nuts", seed=seed).log_evidence() for seed in range(20)]
    z = np.array([(each.value + 1.18587764243) / each.error for each in estimates])
    assert stats.chi2.ppf(0.001, 20) < z @ z < stats.chi2.ppf(0.999, 20)


def test_a_recentred_hierarchy():
    """The outcome is Student's t in all but name, so nothing can be integrated out."""
    m, y = cr.Model(), np.array([0.3, -1.0, 2.0, 0.5])
    s = m.param("s", cr.HalfNormal(1))
    u = m.param("u", cr.MvNormal(np.zeros(2), chol=s * np.array([[1, 0], [0.5, 1]])))
    v = m.param("v", cr.LogNormal(0.2, s), shape=2)
    m.observe("y", cr.StudentT(1e9, mu=np.concatenate([u, np.log(v)]), sigma=1), y)
    post = cr.fit(m, seed=1)
    assert post.rewrites[-1] == "re-centre"
    shape, grid = np.eye(4), (np.arange(400) + 0.5) / 50
    shape[:2, :2] = [[1, 0.5], [0.5, 1.25]]
    each = [
        stats.multivariate_normal.pdf(y, [0, 0, 0.2, 0.2], np.eye(4) + s**2 * shape) for s in grid
    ]
    assert_within_error(post.log_evidence(), np.log(each @ stats.halfnorm.pdf(grid) / 50))


def rates(size):
    m, y = cr.Model(), np.arange(size) % 2
    m.observe("y", cr.Poisson(m.param("r", cr.Gamma(1, 1), shape=size)), y)
    return cr.fit(m, "nuts", rewrite=False, seed=1), stats.nbinom.logpmf(y, 1, 0.5).sum()


def test_high_dimensions_are_right_or_refused():
    post, truth = rates(40)
    assert_within_error(post.log_evidence(), truth)
    with pytest.raises(cr.ModelError, match="overlap too little"):
        rates(600)[0].log_evidence()


def test_an_unreliable_fit_is_flagged():
    with pytest.warns(cr.InferenceWarning):
        post = cr.fit(funnel(), cr.NUTS(repair=False), rewrite=False, seed=1)
    with pytest.raises((cr.ModelError, cr.InferenceWarning), match=r"disagree|unreliable"):
        post.log_evidence()


def test_evidence_covers_every_batch():
    first = cr.fit(line([10, 11], [5, 5.4]))
    assert_within_error(first.log_evidence(), -6.66874881545)
    both = first.update({"x": [12, 13], "y": [6.1, 6.4]})
    assert_within_error(both.log_evidence(), -8.48027914434)


def test_empirical_bayes_says_what_it_is_given():
    post = cr.empirical_bayes(funnel(), ["s"])
    assert_within_error(post.log_evidence(), -10.541173691)
    assert "given the fitted 's'" in post.log_evidence().method
    with pytest.warns(cr.InferenceWarning, match="flatters"):
        cr.bayes_factor(post, funnel())


def test_bayes_factor_against_a_model_with_no_unknowns():
    null = cr.Model()
    null.observe("z", cr.Normal(0, 1), [-0.3, 0.8, 1.4])
    assert cr.bayes_factor(positive_mean(), null).value == pytest.approx(1.30166884775, rel=1e-8)
    sampled = cr.bayes_factor(cr.fit(null), cr.fit(positive_mean(), "nuts", seed=1))
    assert_within_error(sampled, 1 / 1.30166884775)
    assert_within_error(sampled.log, -np.log(1.30166884775))


def test_an_improper_prior_is_named():
    post = cr.fit(one(cr.Flat(), lambda m: cr.Normal(m, 1), [1, 2, 3]))
    for ask in (post.log_evidence, lambda: cr.bayes_factor(post, post)):
        with pytest.raises(cr.ModelError, match="improper prior on 'm'"):
            ask()


def test_bayes_factor_refuses_different_data():
    with pytest.raises(cr.DataError, match=r"used 3 .* used 4"):
        cr.bayes_factor(with_a_gap(), with_a_gap([1.2, 1, 0.7, 2.0]))
    with pytest.raises(cr.DataError, match="not the same ones"):
        cr.bayes_factor(with_a_gap(), with_a_gap([1.2, 1, 0.7]))


def test_the_error_allows_for_a_tail_that_the_chains_barely_saw():
    m = cr.Model()  # So nearly symmetric in logs that only its rare draws differ from the fit.
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(2, 1))), [1, 0, 3])
    truth = cr.fit(m).log_evidence().value
    found = [cr.fit(m, "nuts", seed=seed, rewrite=False).log_evidence() for seed in range(50)]
    z = np.array([(each.value - truth) / each.error for each in found])
    assert stats.chi2.ppf(0.001, 50) < z @ z < stats.chi2.ppf(0.999, 50)
