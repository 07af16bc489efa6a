import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import credo as cr

EXACT = {"rtol": 1e-9}


def one(prior, family, y):
    m = cr.Model()
    m.observe("y", family(m.param("t", prior)), y)
    return m


def test_the_mode_is_on_the_scale_as_written():
    m = one(cr.Gamma(2, 1), cr.Poisson, [1, 0, 3])
    mode, best = cr.map_estimate(m), cr.mle(m)
    assert_allclose([mode["t"], mode.std_error["t"]], [1.25, 1.25 / np.sqrt(5)], **EXACT)
    assert_allclose([best["t"], best.std_error["t"]], [4 / 3, 2 / 3], **EXACT)
    assert_allclose(mode.log_density, m.log_density(mode), **EXACT)
    assert_allclose(best.log_density, stats.poisson.logpmf([1, 0, 3], 4 / 3).sum(), **EXACT)
    assert not mode.on_boundary
    assert "1.25" in str(mode)
    assert mode.summary().loc["t", "estimate"] == mode["t"]
    with pytest.raises(cr.ModelError, match=r"'t'"):
        mode["u"]


def test_beta_binomial():
    m = one(cr.Beta(2, 3), lambda p: cr.Binomial(12, p), 9)
    m.derive("odds", m["t"] / (1 - m["t"]))
    assert_allclose(cr.map_estimate(m)["t"], 2 / 3, **EXACT)
    best = cr.mle(m)
    assert_allclose([best["t"], best["odds"], best.std_error["odds"]], [3 / 4, 3, 2], **EXACT)


@pytest.mark.parametrize(("y", "answer"), [(1.0, 1.0), (-3.0, 0.0), (10.5, 10.0), (1e-3, 1e-3)])
def test_a_uniform_prior_keeps_its_support(y, answer):
    m = one(cr.Uniform(0, 10), lambda mean: cr.Normal(mean, 1), y)
    for found in (cr.map_estimate(m), cr.mle(m)):
        assert_allclose(found["t"], answer, rtol=1e-8)
        assert found.on_boundary == (("t",) if answer != y else ())
        assert np.isnan(found.std_error["t"]) == (answer != y)


def test_a_bound_that_the_data_set():
    m = one(cr.Exponential(0.01), lambda t: cr.Uniform(0, t), [310, 740, 95])
    for found in (cr.map_estimate(m), cr.mle(m)):
        assert (found["t"], found.on_boundary) == (740, ("t",))
    assert_allclose(found.log_density, -3 * np.log(740), **EXACT)
    with pytest.raises(cr.ModelError, match=r"t = 100"):
        cr.map_estimate(m, init={"t": 100})


def test_two_bounds_beside_a_free_unknown():
    m = cr.Model()
    low, width = m.param("low", cr.Flat()), m.param("width", cr.HalfFlat())
    m.observe("y", cr.Uniform(low, low + width), [3.5, 7.25, 4.0])
    m.observe("w", cr.Normal(low + m.param("shift", cr.Flat()), 2), [1.0])
    found = cr.mle(m)
    assert_allclose(list(found.values()), [3.5, 3.75, -2.5], **EXACT)
    assert found.on_boundary == ("low", "width")
    assert_allclose(found.std_error["shift"], 2, **EXACT)


def test_an_infinite_density_at_a_boundary_is_a_mode():
    found = cr.map_estimate(one(cr.Beta(0.5, 0.5), lambda p: cr.Binomial(4, p), 0))
    assert (found["t"], found.on_boundary, found.log_density) == (0, ("t",), np.inf)


@pytest.mark.parametrize("groups", [5, 3000])
def test_some_entries_on_a_boundary(groups):
    counts = np.arange(groups) % 4
    m = cr.Model()
    m.observe("y", cr.Poisson(2 * m.param("rate", cr.HalfFlat(), shape=groups)), counts)
    found = cr.mle(m)
    assert_allclose(found["rate"], counts / 2, rtol=1e-8)
    assert_allclose(found.std_error["rate"], np.where(counts, np.sqrt(counts) / 2, np.nan), 1e-7)


def test_probabilities_with_an_empty_category():
    m = one(cr.Dirichlet(np.ones(4)), lambda p: cr.Multinomial(10, p), [5, 0, 3, 2])
    found, p = cr.mle(m), np.array([0.5, 0, 0.3, 0.2])
    assert_allclose(found["t"], p, **EXACT)
    assert_allclose(found.std_error["t"], np.where(p, np.sqrt(p * (1 - p) / 10), np.nan), **EXACT)
    assert found.on_boundary == ("t",)


def test_the_lasso_is_exactly_sparse():
    y = np.array([3.0, -0.4, 0.9, -2.5])
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("b", cr.Laplace(0, 1), shape=4), 1), y)
    found = cr.map_estimate(m)
    assert_allclose(found["b"], [2, 0, 0, -1.5], **EXACT)
    assert_allclose(found.std_error["b"], [1, np.nan, np.nan, 1], **EXACT)


@pytest.mark.parametrize(
    ("family", "low", "high"),
    [(lambda t: cr.Laplace(t, 1), 3.5, 4), (lambda t: cr.Uniform(t - 6, t + 6), 8, 9)],
)
def test_a_flat_top(family, low, high):
    found = cr.mle(one(cr.Flat(), family, [3, 4, 3.5, 14]))
    assert low - 1e-9 <= found["t"] <= high + 1e-9
    assert "not unique" in str(found)


def test_least_absolute_deviations():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(41), rng.normal(size=(41, 2))])
    y = x @ [1, 2, -1] + rng.laplace(size=41)
    m = cr.Model()
    b = m.param("b", cr.Flat(), shape=3)
    m.observe("y", cr.Laplace(x @ b, m.param("s", cr.HalfFlat())), y)
    bounds = [(None, None)] * 3 + [(0, None)] * 82
    answer = optimize.linprog(
        np.r_[0, 0, 0, np.ones(82)], A_eq=np.c_[x, np.eye(41), -np.eye(41)], b_eq=y, bounds=bounds
    )
    found = cr.mle(m)
    assert_allclose([*found["b"], found["s"]], [*answer.x[:3], answer.fun / 41], rtol=1e-8)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1.7e9, 1), (0, 1e-12), (0, 1e12)])
def test_a_normal_sample_in_any_units(offset, unit):
    m = cr.Model()
    y = offset + unit * np.array([-1, 0, 1, 2, 3])
    m.observe("y", cr.Normal(m.param("m", cr.Flat()), m.param("s", cr.HalfFlat())), y)
    found, sd = cr.mle(m), np.sqrt(2) * unit
    assert_allclose([found["m"], found["s"]], [offset + unit, sd], **EXACT)
    assert_allclose(
        list(found.std_error.values()), sd / np.sqrt([5, 10]), rtol=1e-6 if offset else 1e-9
    )


def test_logistic_regression_against_reweighted_least_squares():
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(300), rng.normal(2000, 10, 300), rng.normal(0, 1e-4, 300)])
    y = rng.random(300) < special.expit((x[:, 1] - 2000) / 10)
    b = np.zeros(3)
    for _ in range(20):
        p = special.expit(x @ b)
        root = np.linalg.pinv(x * np.sqrt(p * (1 - p))[:, None])
        b += root @ ((y - p) / np.sqrt(p * (1 - p)))
    m = cr.Model()
    m.observe("y", cr.Bernoulli(logit_p=x @ m.param("b", cr.Normal(0, 1), shape=3)), y)
    found = cr.mle(m)
    assert_allclose(found["b"], b, rtol=1e-8)
    assert_allclose(found.std_error["b"], np.linalg.norm(root, axis=1), rtol=1e-8)


def test_separation():
    x = np.array([-2, -1, 1, 2])
    m = one(cr.Normal(0, 2.5), lambda b: cr.Bernoulli(logit_p=b * x), [0, 0, 1, 1])
    assert_allclose(cr.map_estimate(m)["t"], 1.98127694015, **EXACT)
    with pytest.raises(cr.NoOptimumError, match=r"No finite maximum.*'t'.*separation"):
        cr.mle(m)


def test_separation_behind_a_hand_written_link():
    x = np.array([-2, -1, 1, 2])
    m = one(cr.Flat(), lambda b: cr.Bernoulli((1 + np.tanh(b * x)) / 2), [0, 0, 1, 1])
    with pytest.raises(cr.NoOptimumError, match=r"'t' goes to infinity"):
        cr.mle(m)


@pytest.mark.parametrize("spread", [1, 100])
def test_a_funnel_has_no_mode_even_beside_a_local_one(spread):
    m = cr.Model()
    prior = cr.Normal(m.param("m", cr.Normal(0, 5)), m.param("s", cr.HalfNormal(5)))
    m.observe("y", cr.Normal(m.param("t", prior, shape=4), 4), spread * np.array([3, -1, 2, 0]))
    with pytest.raises(cr.NoOptimumError, match=r"unbounded as 's' goes to 0"):
        cr.map_estimate(m)


def test_one_row_leaves_no_noise():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Flat()), m.param("s", cr.HalfFlat())), [1.3])
    with pytest.raises(cr.NoOptimumError, match=r"'s'"):
        cr.mle(m)


@pytest.mark.parametrize("combine", [np.add, np.multiply, np.hypot])
def test_unidentified_directions(combine):
    m = cr.Model()
    mean = combine(m.param("a", cr.Normal(0, 1)), m.param("b", cr.Normal(0, 1)))
    m.observe("y", cr.Normal(mean, m.param("s", cr.HalfNormal(1))), [1, 2, 3])
    with pytest.raises(cr.NoOptimumError, match=r"'a'.*'b'") as error:
        cr.mle(m)
    assert "'s'" not in str(error.value)


def test_the_higher_of_two_modes():
    y = np.array([0.0, 20.0, 20.5])
    found = cr.mle(one(cr.Normal(0, 1), lambda centre: cr.StudentT(1, centre, 1), y))
    answer = optimize.brentq(lambda t: ((y - t) / (1 + (y - t) ** 2)).sum(), 19.9, 20.5, xtol=1e-13)
    assert_allclose(found["t"], answer, **EXACT)
    assert "other, lower maxima" in str(found)


def test_a_narrow_peak_far_from_the_prior():
    m = one(cr.StudentT(1), lambda mean: cr.Normal(mean, 0.01), [5000.011, 4999.996, 5000.005])
    assert_allclose(cr.map_estimate(m)["t"], 5000.004 - 1e-4 / 3 * 2 / 5000, rtol=1e-13)


def test_a_change_point():
    y = np.array([5, 7, 4, 6, 1, 0, 2, 1, 1])
    m = cr.Model()
    switch = m.param("switch", cr.Binomial(9, 0.5))
    rates = m.param("rates", cr.Gamma(2, 1), shape=2)
    m.observe("y", cr.Poisson(np.where(np.arange(9) < switch, rates[0], rates[1])), y)
    found = cr.map_estimate(m)
    assert found["switch"] == 4
    assert_allclose(found["rates"], [23 / 5, 1], **EXACT)
    assert_allclose(found.log_density, m.log_density(found), **EXACT)


def test_an_unbounded_count():
    m = one(cr.Poisson(500.5), lambda n: cr.Binomial(n, 0.3), 140)
    assert cr.map_estimate(m)["t"] == 140 + int(500.5 * 0.7)
    assert cr.mle(m)["t"] == int(140 / 0.3)


def test_many_labels():
    truth = np.arange(40) % 2
    y = 8 * truth + np.random.default_rng(2).normal(size=40)
    m = cr.Model()
    centres = m.param("centres", cr.Normal([0, 8], 10))
    m.observe("y", cr.Normal(centres[m.param("label", cr.Bernoulli(0.5), shape=40)], 1), y)
    found = cr.map_estimate(m)
    assert (found["label"] == truth).all() or (found["label"] != truth).all()
    assert "local maximum" in str(found)


def test_mle_says_what_it_cannot_integrate_out(monkeypatch):
    monkeypatch.setattr("credo.inference.estimates.marginal._ROUNDS", 0)
    m = cr.Model()
    u = m.param("u", cr.Normal(0, m.param("s", cr.HalfNormal(1))), shape=12)
    m.observe("y", cr.Poisson(np.exp(np.cumsum(u))), [0, 5, 1, 9] * 3)
    with pytest.raises(cr.ModelError, match=r"cannot integrate out 'u'"):
        cr.mle(m)


def test_a_small_problem_loads_no_compiler():
    code = (
        "import sys, credo as cr; m = cr.Model();"
        "m.observe('y', cr.Poisson(m.param('r', cr.Gamma(2, 1))), [1, 0, 3]); print(cr.mle(m));"
        "assert not {'numba', 'pandas', 'scipy.optimize'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_funnel_is_seen_beside_a_discrete_unknown():
    m = cr.Model()
    shift = m.param("k", cr.Bernoulli(0.5))
    u = m.param("u", cr.Normal(shift, m.param("s", cr.HalfNormal(1))), shape=3)
    m.observe("y", cr.Normal(u, 1), [0.5, 2, -1])
    with pytest.raises(cr.NoOptimumError, match="collapses onto its mean"):
        cr.map_estimate(m)


@pytest.mark.parametrize("precision", [1e6, 1e8])
@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_a_huge_precision_is_estimated(family, precision):
    rng = np.random.default_rng(0)
    if family == "gamma":
        y = rng.gamma(precision, 3 / precision, 100)
        name, variance = "alpha", y.mean() ** 2
    else:
        y = rng.beta(0.3 * precision, 0.7 * precision, 100)
        name, variance = "kappa", y.mean() * (1 - y.mean())
    found = cr.mle(cr.regression("y ~ 1", {"y": y}, family))
    # So close to a Normal, the estimate is that of the moments.
    assert found[name] == pytest.approx(variance / y.var(), rel=1e-3)
