"""Functions of an unknown whose mass lies within rounding of a bound."""

import warnings

import numpy as np
import pytest
from scipy import special, stats

import credo as cr


def fitted(prior, **options):
    m = cr.Model()
    m.param("p", prior)
    return cr.fit(m, seed=1, **options)


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize(("a", "b"), [(4, 0.1), (4, 0.02), (0.1, 0.3)])
def test_the_logit_of_a_beta(a, b, rewrite):
    post = fitted(cr.Beta(a, b), rewrite=rewrite)
    assert post.method == ("exact" if rewrite else "quadrature")
    logit = post.derive(lambda v: cr.math.logit(v["p"]))
    assert logit.mean() == pytest.approx(special.digamma(a) - special.digamma(b), 1e-6)
    assert logit.var() == pytest.approx(special.polygamma(1, [a, b]).sum(), 1e-6)
    assert logit.quantile(0.99) == pytest.approx(-special.logit(stats.beta.ppf(0.01, b, a)), 1e-6)


def test_a_logarithm_that_underflows_at_one_end_and_rounds_at_the_other():
    log = fitted(cr.Beta(0.01, 0.01)).derive(lambda v: np.log(1 - v["p"]))
    assert log.mean() == pytest.approx(special.digamma(0.01) - special.digamma(0.02))
    assert log.cdf(-2.0) == pytest.approx(stats.beta.cdf(np.exp(-2), 0.01, 0.01))


def test_the_logarithm_of_a_vague_gamma():
    log = fitted(cr.Gamma(0.001, 0.001)).derive(lambda v: np.log(v["p"]))
    assert log.mean() == pytest.approx(special.digamma(0.001) - np.log(0.001))


def test_a_mean_that_is_infinite_stays_so():
    assert fitted(cr.Beta(4, 0.1)).derive(lambda v: v["p"] / (1 - v["p"])).mean() == np.inf


def test_a_function_of_draws_that_have_lost_their_digits_warns():
    m = cr.Model()
    m.param("p", cr.Beta(4, 0.1), shape=2)
    post = cr.fit(m, seed=1)
    with pytest.warns(cr.InferenceWarning, match="within rounding"):
        post.derive(lambda v: np.diff(cr.math.logit(v["p"]))[0] ** 2).mean()
    with warnings.catch_warnings(action="error"):
        assert post.derive(lambda v: v["p"].prod()).mean() == pytest.approx((4 / 4.1) ** 2, 0.01)
