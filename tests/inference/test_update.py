"""`post.update` equals one fit on all the rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from checks import log_evidence
from numpy.testing import assert_allclose

import credo as cr
from credo.graph import evaluate


def clinic(g, hours, y, new="error"):
    m = cr.Model()
    index = m.index("g", g, new=new)
    rate = m.param("rate", cr.Gamma(2, 1), dims="g")
    m.observe("y", cr.Poisson(m.data("hours", hours) * rate[index]), y)
    return m


ROWS = {
    "g": ["a", "b", "a", "b", "b", "a"],
    "hours": [1, 2, 0.5, 3, 1, 2],
    "y": [1, np.nan, 0, 7, np.nan, 2],
}


def part(rows, **changes):
    return {name: values[rows] for name, values in ROWS.items()} | changes


def test_batches_equal_one_fit():
    first = cr.fit(clinic(**part(slice(2))))
    post = first.update(part(slice(2, 4))).update(pd.DataFrame(part(slice(4, 6))).assign(z=1))
    whole = cr.fit(clinic(**ROWS))
    assert post.rewrites == ["earlier_posterior", "conjugate_prior"]
    assert_allclose(post["rate"].mean(), whole["rate"].mean())
    assert_allclose(log_evidence(post), log_evidence(whole))
    assert (post.diagnostics.rows_used, post.diagnostics.rows_given) == (4, 6)
    values = {"rate": [0.5, 2]}
    density = evaluate(post.joint.log_density(), post.joint.point(values))
    assert_allclose(density, clinic(**ROWS).log_density(values))
    assert first.joint["y"].shape == (2,)


def test_a_single_event_takes_more():
    m = cr.Model()
    m.observe("y", cr.Binomial(m.data("n", 12), m.param("p", cr.Beta(2, 3))), 9)
    post = cr.fit(m).update({"n": 5, "y": 1}).update({"n": [2, 3], "y": [2, 0]})
    assert (post["p"].distribution.alpha, post["p"].distribution.beta) == (14, 13)
    assert cr.fit(m).update({"y": [1, 2]})["p"].distribution.beta == 27


def test_no_rows_at_first_or_later():
    m = cr.Model()
    m.observe("y", cr.Bernoulli(m.param("p", cr.Beta(2, 3))), [])
    assert cr.fit(m).update({"y": [1, 1, 0]}).update({"y": []})["p"].mean() == 0.5


@pytest.mark.parametrize("family", ["poisson", "normal"])
def test_a_conjugate_update_does_not_read_the_earlier_rows(family):
    m, y = cr.Model(), np.ones(10**6)
    if family == "poisson":
        m.observe("y", cr.Poisson(m.param("u", cr.Gamma(2, 1))), y)
    else:
        m.observe("y", cr.Normal(m.param("u", cr.Normal(2, 1)), 1), y)
    post = cr.fit(m).update({"y": [0]})
    tracemalloc.start()
    mean = post.update({"y": [3, 4]})["u"].mean()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(mean, (10**6 + 9) / (10**6 + 4), rtol=1e-12)
    assert peak < y.nbytes / 16


def line(x, y, centred=False):
    m = cr.Model()
    a, b, x = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10)), m.data("x", x)
    m.observe("y", cr.Normal(a + b * (x - x.mean() if centred else x), 0.5), y)
    return m


def test_batches_keep_correlations():
    first = cr.fit(line([10, 11], [5, 5.4]))
    post = first.update({"x": [12, 13], "y": [6.1, 6.4]})
    assert post.rewrites[0] == "earlier_posterior"
    assert_allclose([post["a"].mean(), post["a"].std()], [0.0870109841266, 2.50088375956])
    assert_allclose([post["b"].mean(), post["b"].std()], [0.490255185566, 0.216514771739])
    assert_allclose([log_evidence(first), log_evidence(post)], [-6.66874881545, -8.48027914434])


def test_a_reduction_is_taken_over_all_the_rows():
    post = cr.fit(line([10, 11], [5, 5.4], True)).update({"x": [12, 13], "y": [6.1, 6.4]})
    whole = cr.fit(line([10, 11, 12, 13], [5, 5.4, 6.1, 6.4], True))
    assert_allclose([post[name].mean() for name in "ab"], [whole[name].mean() for name in "ab"])


def test_new_labels_get_groups_if_the_index_allows_it():
    more = {"g": ["c", "a"], "hours": [1, 1], "y": [6, 0]}
    post = cr.fit(clinic(**ROWS, new="draw")).update(more)
    assert_allclose([post["rate"]["c"].mean(), post["rate"]["a"].mean()], [4, 5 / 5.5])
    with pytest.raises(cr.DataError, match=r"unknown label.*'c'"):
        cr.fit(clinic(**ROWS)).update(more)


def test_an_unknown_with_one_value_per_row_grows():
    m = cr.Model(coords={"team": ["x", "y"]})
    p = m.param("p", cr.Beta(1, 1), dims="team")
    m.observe("y", cr.Binomial(m.data("n", [4, 8], dims="team"), p), [2, 7], dims="team")
    post = cr.fit(m).update({"n": [2], "y": [0]})
    assert_allclose(post["p"].mean(), [0.5, 0.8, 0.25])
    assert post["p"]["y"].mean() == 0.8


def test_censored_rows_need_their_flags():
    m = cr.Model()
    m.observe("t", cr.Exponential(m.param("r", cr.Gamma(2, 1))), [1, 2], censored=[0, 1])
    post = cr.fit(m)
    assert_allclose(post.update({"t": [3, 1]}, censored={"t": [1, 0]})["r"].mean(), 4 / 8)
    with pytest.raises(cr.DataError, match="censored="):
        post.update({"t": [3, 1]})


def test_a_sampled_fit_starts_from_an_earlier_draw_unless_it_is_ruled_out():
    m = cr.Model()
    m.observe("y", cr.Uniform(0, m.param("t", cr.Pareto(6, 1))), [0.5, 0.9])
    post = cr.fit(m, "nuts", seed=1)
    later = post.update({"y": [0.2, 0.7]})
    assert later.method == "nuts" and list(later.settings.init) == ["t"]
    assert abs(later["t"].mean() - 10 / 9) < 4 * later["t"].mcse()


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"g": ["a"], "y": [1]}, "one value of 'hours'"),
        ({"g": ["a"], "hours": [1]}, "no outcome"),
        (part(slice(2), hours=[1]), "2 new rows, but 'hours' has 1"),
        (part(slice(2), y=[1, 2.5]), r"row 1.*not an integer"),
        (part(slice(2), y=[[1], [2]]), "shape"),
        (part(slice(2), hours=[1, np.nan]), "'hours' has a missing value"),
        (part(slice(2), hours=[1, np.inf]), "'hours' must be finite"),
        (part(slice(2), extra=[1, 2]), "'extra' is not an input"),
        ([1, 2], "dict or a data frame"),
        (part(slice(2), y=pd.Series([1, 2]), hours=pd.Series([1, 2], [1, 0])), "different orders"),
    ],
)
def test_bad_rows_are_named(data, complaint):
    with pytest.raises(cr.DataError, match=complaint):
        cr.fit(clinic(**ROWS)).update(data)


def test_a_plain_array_cannot_take_new_rows_even_of_its_length():
    m = cr.Model()
    m.observe("y", cr.Poisson(np.array([1.0, 2.0]) * m.param("r", cr.Gamma(2, 1))), [1, 2])
    with pytest.raises(cr.DataError, match=r"plain array.*\n.*m\.data"):
        cr.fit(m).update({"y": [3, 4]})


def test_a_series_runs_on():
    def model(y):
        m = cr.Model()
        b = m.param("b", cr.Normal(0, 1))
        m.observe("y", cr.Recurrent(lambda last: cr.Normal(b * last, 1), lambda _, y: y, 0.0), y)
        return m

    y = np.array([1, 2, 1.5, 3, 2, 2.5])
    post = cr.fit(model(y[:3])).update({"y": y[3:]})
    assert_allclose(post["b"].mean(), y[1:] @ y[:-1] / (1 + y[:-1] @ y[:-1]), rtol=1e-6)


def test_a_gaussian_process_takes_more_points():
    def model(x, y):
        m = cr.Model()
        x = m.data("x", x)
        cov = np.exp(-np.abs(x[:, None] - x))
        m.observe("y", cr.MvNormal(m.param("mu", cr.Normal(0, 1)), cov), y)
        return m

    post = cr.fit(model([0, 1], [1, 2])).update({"x": [1.5, 3], "y": [2, 0]})
    assert_allclose(post["mu"].mean(), cr.fit(model([0, 1, 1.5, 3], [1, 2, 2, 0]))["mu"].mean())


def test_a_declared_input_can_hold_the_censoring():
    m = cr.Model()
    rate = m.param("r", cr.Gamma(2, 1))
    m.observe("t", cr.Exponential(rate), [1, 2], censored=m.data("alive", [False, True]))
    assert_allclose(cr.fit(m).update({"t": [3, 1], "alive": [1, 0]})["r"].mean(), 4 / 8)


def test_a_latent_gaussian_process_takes_more_points():
    def model(x, y):
        m = cr.Model()
        x = m.data("x", x)
        f = m.param("f", cr.MvNormal(0, np.exp(-np.abs(x[:, None] - x))))
        m.observe("y", cr.Normal(f, 0.5), y)
        return m

    post = cr.fit(model([0, 1], [1, 2])).update({"x": [1.5, 3], "y": [2, 0]})
    assert_allclose(post["f"].mean(), cr.fit(model([0, 1, 1.5, 3], [1, 2, 2, 0]))["f"].mean())


@pytest.mark.parametrize("priors", [{}, {"sigma": 1}])
def test_rows_that_outgrow_the_default_priors_widen_them(priors, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    post = cr.fit(cr.regression("y ~ x", {"x": x[:20], "y": noise[:20]}, priors=priors), seed=1)
    assert "widened" not in str(post.update({"x": x[20:], "y": x[20:] + noise[20:]}))
    y = 500 * x * (np.arange(60) >= 20) + noise
    post.update({"x": x[20:], "y": y[20:]}).save(tmp_path / "fit")
    found, whole = (
        cr.load(tmp_path / "fit"),
        cr.regression("y ~ x", {"x": x, "y": y}, priors=priors),
    )
    assert found.diagnostics.ok and "widened the default priors" in str(found)
    for name, expected in cr.fit(whole, seed=1).marginals.items():
        if not expected.shape:  # Two weak priors may differ by a small part of an sd.
            assert abs(found[name].mean() - expected.mean()) < 0.2 * expected.std()
