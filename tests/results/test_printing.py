"""What a result prints, and that what it prints can be typed back."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import credo as cr

HOSTILE = "<script>alert(1)</script>"
LABELS = ["a, b", "a", "x]", "line\nbreak", "long " * 12 + "one", "long " * 12 + "two", HOSTILE]


@pytest.fixture(scope="module")
def model():
    m = cr.Model(coords={"odd": LABELS, "year": [2011, 1]})
    u = m.param("u", cr.Normal(np.arange(14.0).reshape(7, 2), 1), dims=("odd", "year"))
    m.observe("y", cr.Normal(u + m.param("u[a]", cr.Normal(0, 1)), 1), np.ones((7, 2)))
    return m


@pytest.fixture(scope="module")
def post(model):
    return cr.fit(model, seed=1)


def mixed_model():
    rng, g = np.random.default_rng(1), np.arange(200) % 20
    x = rng.normal(5, 1, 200)
    y = rng.normal(size=20)[g] + rng.normal(1, 0.5, 20)[g] * (x - 5) + rng.normal(size=200)
    return cr.regression("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": g})


@pytest.fixture(scope="module")
def mixed():
    return cr.fit(mixed_model(), seed=1)


def row_names(result):
    lines = result.table().split("\n\n")[0].splitlines()[1:]
    return [re.split(r" {2,}", line)[0] for line in lines]


def test_every_printed_name_can_be_typed_back(post, model):
    table = post.summary()
    for names in (table.index, row_names(post)):
        assert_allclose([post[name].mean() for name in names], table["mean"])
        assert all(name in post for name in names)
    assert post["u[a]"].shape == ()  # A quantity's own name comes first.
    assert_array_equal(post["u"]["u[a,1]"].draws, post["u"].draws[..., 1, 1])
    assert_allclose(cr.map_estimate(model)["u[a, b, 1]"], table["mean"].iloc[1], rtol=1e-6)
    with pytest.raises(cr.ModelError, match="There is no"):
        post["u[a, 2012]"]


def test_summary_and_cov_take_lists_entries_and_marginals(post):
    wanted = ["u[a, 1]", "u[a]", 2 * post["u[a]"]]
    table = post.summary(wanted)
    assert list(table.index) == ["u[a, 1]", "u[a]", "2 * u[a]"]
    assert table.equals(post.summary(*wanted))
    whole = post.cov().loc["u[a, 1]", "u[a]"]
    assert_allclose(post.cov(wanted).iloc[0, 1:], [whole, 2 * whole])


def test_a_notebook_gets_tables_with_text_escaped(post, model):
    for result in (post, post["u"], np.exp(post["u"]), post.predict(), cr.map_estimate(model)):
        html = result._repr_html_()
        assert "<table" in html and "<script" not in html
    assert "&lt;script&gt;" in post["u"]._repr_html_()
    assert f"{post.loo().elpd:.2f}" in post.loo()._repr_html_()


def test_a_mixed_model_leads_with_its_result(mixed):
    names = ["Intercept", "x", "1|g_sigma", "x|g_sigma", "sigma", "g_corr[1|g, x|g]"]
    assert row_names(mixed) == names
    assert str(mixed).splitlines()[-2:] == ["  1|g: 20 groups", "  x|g: 20 groups"]
    mixed = cr.fit(mixed_model(), "nuts", seed=1)
    first = str(mixed).splitlines()[-2]
    ends = map(
        float, re.fullmatch(r"  1\|g: 20 groups, with means from (.*) to (.*)", first).groups()
    )
    assert_allclose(list(ends), np.sort(mixed["1|g"].mean())[[0, -1]], atol=0.06)
    assert {"1|g[19]", "g_corr[1|g, 1|g]"} <= set(mixed.summary().index)


def test_a_predictions_notes_reach_the_notebook(mixed):
    html = mixed.predict({"x": [5.0], "g": [99]})._repr_html_()
    assert html.index("The fit has no g") < html.index("<table")


def test_a_hand_written_model_prints_each_correlation_once():
    m = cr.Model()
    m.param("r", cr.LKJCorr(3, 2))
    m.param("full", cr.Normal(0, 1), shape=(2, 2))
    names = row_names(cr.fit(m, seed=1))
    assert names[:3] == ["r[0, 1]", "r[0, 2]", "r[1, 2]"] and len(names) == 7
