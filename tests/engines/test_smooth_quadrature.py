import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from credo.graph import variable
from credo.graph.concavity import is_concave
from credo.graph.expression import Expr
from credo.numerics import Scale, tabulate_smooth_pair


def evaluations(post):
    return int(re.search(r"in ([\d,]+) evaluations", post.explain())[1].replace(",", ""))


@pytest.mark.parametrize(
    ("rows", "prior", "law", "most"),
    [
        (200, cr.Normal(0, 2), stats.norm(0, 2), 2000),
        (20_000, cr.Normal(0, 2), stats.norm(0, 2), 1000),
        (1000, cr.Cauchy(0, 2), stats.cauchy(0, 2), 20_000),
    ],
)
def test_a_logistic_regression_takes_few_evaluations(rows, prior, law, most):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, rows)
    y = rng.random(rows) < special.expit(x - 0.5)
    m = cr.Model()
    m.observe("y", cr.Bernoulli(logit_p=m.param("a", prior) + m.param("b", prior) * x), y)
    post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    assert evaluations(post) < most

    a, b = (post[k].mean() + post[k].std() * np.linspace(-8, 8, 33) for k in "ab")
    sign = np.where(y, 1, -1)
    logs = np.array([special.log_expit(sign * (v + np.outer(b, x))).sum(1) for v in a])
    logs += np.add.outer(law.logpdf(a), law.logpdf(b))
    weights = special.softmax(logs)
    evidence = special.logsumexp(logs) + np.log((a[1] - a[0]) * (b[1] - b[0]))
    assert abs(post.log_evidence().value - evidence) < 1e-6
    a, b = a - weights.sum(1) @ a, b - weights.sum(0) @ b
    assert abs(a[16]) < 1e-6 * post["a"].std()
    assert_allclose(post["b"].var(), weights.sum(0) @ b**2, rtol=1e-6)
    assert_allclose(post.cov("a", "b").iloc[0, 1], a @ weights @ b, rtol=1e-5)
    assert stats.kstest(post["b"].draws.ravel(), post["b"].cdf).pvalue > 1e-3


@pytest.mark.parametrize("width", [1.0, 0.01])
def test_a_second_peak_beyond_the_polynomial_is_found(width):
    def log_f(a, b):
        far = -((a - 300) ** 2 + (b + 70) ** 2) / (2 * width**2) - 2 * np.log(width)
        return np.logaddexp(-(a**2 + b**2) / 2, far)

    surface = tabulate_smooth_pair(log_f, [Scale()] * 2, np.array([[299.9], [-70.1]]), False)
    assert surface.patch is not None
    assert_allclose(surface.log_integral, np.log(4 * np.pi), rtol=1e-6)
    assert_allclose(surface.marginals[0].mean(), 150, rtol=1e-6)


def test_a_corner_gets_no_polynomial():
    def log_f(a, b):
        return -(a**2 + b**2) / 2 - 0.01 * abs(a)

    surface = tabulate_smooth_pair(log_f, [Scale()] * 2, [np.ones(1)] * 2, False)
    assert surface.patch is None
    assert_allclose(np.exp(surface.log_integral), 4 * np.pi * np.exp(5e-5) * stats.norm.sf(0.01))


def test_only_what_is_concave_is_proved_so():
    a, b = Expr(variable("a", ())), Expr(variable("b", ()))
    x = np.array([-1.0, 2.0])
    for concave in (a - b, -np.exp(a + b * x).sum(), -((a - b) ** 2) / 3, -np.exp(a**2)):
        assert is_concave(concave.node, {})
    others = a * b, a**2, (x * np.exp(a)).sum(), -np.exp(-(a**2)), -((a**2 - 1) ** 2), 1 - -(a**2)
    for other in (*others, -(a**2) / -2, -1 / np.exp(a) + np.sin(b)):
        assert not is_concave(other.node, {})
