import base64
import io
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved_fits import FITS
from scipy import stats

import credo as cr

pytestmark = pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
HOSTILE = ["$5 to $10", r"$\frac{$", "<script>alert(1)</script>", "a\x1b[2J & b"]


def line(axes, label):
    [found] = [each for each in axes.lines if each.get_label().startswith(label)]
    return np.asarray(found.get_xdata(), float), np.asarray(found.get_ydata(), float)


def coin():
    m = cr.Model()
    m.observe("heads", cr.Binomial(10, m.param("p", cr.Beta(5, 5))), 8)
    return m


def rates():
    m = cr.Model(coords={"shop": HOSTILE})
    level = m.param("$\\level{$", cr.Normal(0, 2))
    p = m.derive("p", cr.math.expit(m.param("u", cr.Normal(level, 1), dims="shop")))
    m.observe("<y>", cr.Binomial(20, p), [0, 5, 10, 16], dims="shop")
    return m


@pytest.fixture(scope="module")
def sampled():
    return cr.fit(rates(), "nuts", seed=1, draws=200)


def test_a_scalar_shows_prior_likelihood_posterior_and_estimates():
    [axes] = cr.fit(coin()).plot().axes
    for label, shapes in {"prior": (5, 5), "likelihood": (9, 3), "posterior": (13, 7)}.items():
        x, y = line(axes, label)
        assert_allclose(y, stats.beta(*shapes).pdf(x), rtol=1e-3, atol=1e-9)
    marks = [line(axes, label)[0][0] for label in ("MAP", "mean", "MLE")]
    assert_allclose(marks, [12 / 18, 13 / 20, 0.8], rtol=1e-5)
    assert "95% interval 0.434 to 0.837" in axes.get_legend_handles_labels()[1]


def test_among_other_unknowns_the_likelihood_is_the_marginal_one():
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 2)), m.param("b", cr.Normal(1, 1))
    m.observe("y", cr.Normal(a + b, 1), 4.0)
    [axes] = cr.fit(m).plot("a").axes
    x, y = line(axes, "likelihood")
    ratio = (y / stats.norm(3, np.sqrt(2)).pdf(x))[np.isfinite(y)]
    assert_allclose(ratio, ratio[0])
    assert line(axes, "marginal MLE")[0][0] == pytest.approx(3, abs=1e-3)


def test_a_hierarchical_prior_is_shown_as_its_marginal(sampled):
    x, y = line(sampled.plot("u[$5 to $10]").axes[0], "prior")
    assert_allclose(y, stats.norm(0, np.sqrt(5)).pdf(x), atol=0.01)


def test_no_estimate_is_read_off_a_flat_or_reweighted_curve():
    m = cr.Model()
    a, _ = m.param("a", cr.Normal(0, 1)), m.param("unused", cr.Gamma(3, 1))
    m.observe("y", cr.StudentT(4, a, 1), [0.3, 1.2])
    post = cr.fit(m, "nuts", rewrite=False, seed=1)
    assert not [x for x in post.plot("unused").axes[0].lines if "MLE" in x.get_label()]
    m.factor("tilt", a, role="prior")
    assert "prior" not in cr.fit(m, seed=1).plot("a").axes[0].get_legend_handles_labels()[1]


def test_the_forest_marks_each_groups_own_estimate(sampled):
    assert_allclose(line(sampled.plot("p").axes[0], "unpooled")[0], [0, 0.25, 0.5, 0.8], atol=1e-4)
    own = line(sampled.plot("u").axes[0], "unpooled")[0]
    assert_allclose(own, [np.nan, np.log(1 / 3), 0, np.log(4)], atol=1e-4)


def test_coefficients_that_share_rows_have_no_unpooled_estimates():
    m = cr.Model()
    design = np.array([[1.0, 0, 1], [0, 1, 0], [1, 0, 2]])
    m.observe("y", cr.Normal(design @ m.param("b", cr.Normal(0, 1), shape=3), 1), [1, 2, 3])
    assert "unpooled" not in cr.fit(m, seed=1).plot().axes[0].get_legend_handles_labels()[1]


def test_divergences_are_marked_where_they_happened(sampled):
    diverged = np.zeros((4, 200))
    diverged[2, 7] = 1
    result = replace(sampled.result, statistics={"diverged": diverged})
    post, u = cr.Posterior(sampled.plan, result, sampled.settings), sampled["u"].draws[2, 7]
    assert_allclose(np.ravel(line(post.plot("u", "pairs").axes[1], "1 divergences")), u[:2])
    assert_allclose(np.ravel(line(post.plot("u", "trace").axes[0], "1 divergences")), [7, u[0]])


def test_the_predictive_check_shows_a_misfit():
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(1, 0.1))), [0] * 50 + [8] * 50 + [np.nan])
    [axes] = cr.fit(m, seed=1).plot(kind="predictive").axes
    assert axes.patches[0].get_height() == 50
    assert_allclose(axes.lines[0].get_ydata()[:5], 100 * stats.poisson(4).pmf(range(5)), atol=1.5)


def test_risk_curves():
    truth = np.linspace(0.1, 0.9, 5)
    table = cr.risk(coin(), {"p": truth})
    assert_allclose(
        line(cr.plot_risk(table).axes[0], "mle"), [truth, truth * (1 - truth) / 10], 1e-6
    )
    with pytest.raises(cr.ModelError, match=r"table from cr\.risk"):
        cr.plot_risk([1, 2])


@pytest.mark.parametrize("name", ["conjugate", "vi", "laplace", "empirical", "series"])
def test_every_route_can_be_shown(name, tmp_path):
    post = FITS[name][0](100)
    post.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert html.count("<img") == 2 + (name == "vi")
    post.save(tmp_path / "fit", data=False)
    loaded = cr.load(tmp_path / "fit")
    assert loaded.plot().axes
    with pytest.raises(cr.DataError, match="data=False"):
        loaded.plot(kind="predictive")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "violin"}, "kind must be one of"),
        ({"name": "q"}, "There is no 'q'"),
        ({"kind": "elbo"}, "no ELBO"),
        ({"kind": "pairs"}, "two scalars"),
        ({"kind": "predictive", "name": "p"}, "has 'heads'"),
        ({"prob": 95}, "prob must lie"),
    ],
)
def test_bad_requests_say_what_is_possible(options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.fit(coin()).plot(**options)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_labels_stay_text_and_the_report_needs_no_other_file(sampled, tmp_path):
    had_pyplot = "matplotlib.pyplot" in sys.modules
    sampled.plot("u", "pairs").savefig(io.BytesIO())
    sampled.report(tmp_path / "report.html", title="<i>Shops</i>")
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot
    report = Page((tmp_path / "report.html").read_text())
    for page in (report, Page(sampled._repr_html_())):
        assert not page.tags & {"script", "y", "i", "link"}
        assert "u[<script>alert(1)</script>]" in page.text
        assert "\x1b" not in page.text
    assert str(sampled.diagnostics).split("\n")[0] in report.text
    assert "Normal(mu=0, sigma=2)" in report.text
    assert [link[:5] for link in report.links] == ["data:"] * 3
    assert re.search(
        r">\$5 to \$10</text>", base64.b64decode(report.links[0].split(",")[1]).decode()
    )


def test_shares_have_no_unpooled_estimates():
    m = cr.Model()
    m.observe("y", cr.Multinomial(10, m.param("p", cr.Dirichlet(np.ones(3)))), [2, 3, 5])
    assert "unpooled" not in cr.fit(m, seed=1).plot().axes[0].get_legend_handles_labels()[1]
