import datetime
import decimal
import functools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_fits import FITS, FOLDER, GROUPS, Rayleigh, X, Y
from scipy import sparse, stats

import credo as cr
from credo.results.storage.vocabulary import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::credo.InferenceWarning")


@functools.cache
def fitted(name):
    return FITS[name][0](200)


@pytest.fixture
def reloaded(tmp_path):
    def reload(post, data=True, **options):
        post.save(tmp_path / "fit.credo", data=data, **options)
        return cr.load(tmp_path / "fit.credo")

    return reload


@pytest.mark.parametrize("data", [True, False])
@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_answers_as_the_original(name, data, reloaded):
    post = fitted(name)
    loaded = reloaded(reloaded(post, data), data)
    assert (loaded.method, loaded.explain()) == (post.method, post.explain())
    assert loaded.diagnostics == post.diagnostics
    assert list(loaded) == [each for each in post if data or each != "mu"]
    pd.testing.assert_frame_equal(loaded.summary(), post.summary(*loaded), rtol=1e-7)
    for each in loaded:
        assert_allclose(loaded[each].draws, post[each].draws, rtol=1e-12)
        assert (loaded[each].distribution is None) == (post[each].distribution is None)
    if name == "empirical":
        assert repr(loaded.hyperparameters) == repr(post.hyperparameters)
    if name in ("vi", "laplace"):
        assert loaded.elbo().value == post.elbo().value
    if name == "gaussian":
        assert_allclose(loaded.cov("a", "b"), post.cov("a", "b"), atol=1e-12)


@pytest.mark.parametrize("data", [True, False])
@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_predicts_as_the_original(name, data, reloaded):
    post, rows = fitted(name), FITS[name][1]
    loaded, request = reloaded(post, data), {"data": rows} if rows else {"steps": 2}
    if not data and not rows:
        with pytest.raises(cr.DataError, match="data=False"):
            loaded.predict(**request).summary()  # A forecast starts from the series.
        return
    ours, theirs = (each.predict(**request, seed=1)["y"] for each in (loaded, post))
    assert_allclose(ours.draws, theirs.draws, rtol=1e-9)
    assert ours.exact == theirs.exact or not (data or post.method == "exact")
    assert np.all(abs(ours.mean() - theirs.mean()) <= 1e-7 + 4 * ours.mcse())


@pytest.mark.parametrize("name", [name for name in FITS if name != "laplace"])
def test_evidence_and_leave_one_out_survive_or_refuse(name, reloaded):
    post = fitted(name)
    loaded, bare = reloaded(post), reloaded(post, data=False)
    assert loaded.log_evidence().value == pytest.approx(post.log_evidence().value)
    if name != "series":
        assert loaded.loo().elpd == pytest.approx(post.loo().elpd)
        for needs_rows in (bare.loo, lambda: bare.predict().summary()):
            with pytest.raises(cr.DataError, match="data=False"):
                needs_rows()
    if name == "nuts":
        with pytest.raises(cr.DataError, match="data=False"):
            bare.log_evidence()
    else:
        assert bare.log_evidence().value == pytest.approx(post.log_evidence().value)


def test_updating_in_a_new_process_equals_one_fit_on_all_rows(tmp_path):
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10))
    m.observe("y", cr.Normal(a + b * m.data("x", [10, 11]), 0.5), [5, 5.4])
    cr.fit(m).save(tmp_path / "fit")
    script = """if True:
        import sys, credo as cr
        post = cr.load(sys.argv[1]).update({"x": [12, 13], "y": [6.1, 6.4]})
        post.save(sys.argv[1])
        assert not {"numba", "pandas"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit"], check=True)
    post = cr.load(tmp_path / "fit")
    found = [post[name].mean() for name in "ab"] + [post[name].std() for name in "ab"]
    assert_allclose(found, [0.0870109841266, 0.490255185566, 2.50088375956, 0.216514771739], 1e-10)
    assert post.cov().loc["a", "b"] / found[2] / found[3] == pytest.approx(-0.994994124612)
    assert post.log_evidence().value == pytest.approx(-8.48027914434)


@pytest.mark.parametrize("name", ["gaussian", "quadrature", "nuts", "laplace", "series"])
def test_without_data_no_row_is_in_the_file(name, tmp_path):
    secrets = [x.tobytes() for x in (*X, *Y, *abs(Y)) if x != 0.17] + [b"patient-3"]
    secrets.append(np.unique(GROUPS, return_inverse=True)[1].tobytes())
    for data in (True, False):
        fitted(name).save(tmp_path / "fit", data=data)
        content = (tmp_path / "fit").read_bytes()
        assert any(secret in content for secret in secrets) == data
    loaded = cr.load(tmp_path / "fit")
    with pytest.raises(cr.CredoError, match="data=False"):
        loaded.save(tmp_path / "again")
    with pytest.raises(cr.CredoError, match="data=False"):
        row = {key: values[:1] for key, values in (FITS[name][1] or {}).items()}
        loaded.update({"y": [1.0], **row}, censored={"y": [0]} if name == "laplace" else None)


def test_without_data_plain_arrays_and_single_rows_stay_out_too(tmp_path):
    rng = np.random.default_rng(0)
    lagged, plain, kept, other, y, inside = rng.normal(size=(6, 12))
    codes, mask = rng.integers(0, 3, 12), np.arange(12) > 0
    m = cr.Model()
    b, u = m.param("b", cr.Normal(0, 1)), m.param("u", cr.Normal(0, 1), shape=3)
    mean = b * m.data("lagged", lagged)[:-1] + b * plain[1:] + u[codes[1:]]
    mean += b * cr.constant(kept)[m.data("mask", mask) > 0]
    mean += cr.constant(sparse.csr_array(np.outer(other[1:], [1, 0, 0]))) @ u
    m.observe("y", cr.Normal(mean, 1), y[1:])
    m.factor("extra", cr.Normal(b, 1).log_density(inside[:5]).sum())
    cr.fit(m, "laplace", seed=1, draws=10).save(tmp_path / "fit", data=False)
    m = cr.Model()  # The mean of a group with one row is that row.
    u = m.param("u", cr.Normal(0, 1), shape=6)
    m.observe("y", cr.Normal(u[np.arange(12).clip(max=5)], 1), y)
    cr.fit(m, seed=1, draws=10).save(tmp_path / "groups", data=False, disclose=True)
    content = (tmp_path / "fit").read_bytes() + (tmp_path / "groups").read_bytes()
    for array in (lagged, plain, kept, other, y, inside):
        assert not any(x.tobytes() in content or repr(float(x)).encode() in content for x in array)
    assert codes[1:].tobytes() not in content
    assert len(cr.load(tmp_path / "fit").summary()) == 4


def test_without_data_the_tables_of_quadrature_show_no_row(reloaded, tmp_path):
    y = np.random.default_rng(0).normal(size=21)
    m = cr.Model()
    m.observe("y", cr.Laplace(m.param("centre", cr.Normal(0, 3)), 1), y)  # It peaks at a row.
    post = cr.fit(m, seed=1)
    assert np.isin(post["centre"].law.curve.line.panels.low, y).any()
    assert_allclose(reloaded(post, False)["centre"].interval(), post["centre"].interval(), 1e-5)
    assert not any(x.tobytes() in (tmp_path / "fit.credo").read_bytes() for x in y)


class Shifted(cr.Distribution):
    """It has a moving support, a component, and methods that cannot be traced."""

    def __init__(self, dist, start):
        self.dist, self.start = dist, start

    @property
    def support(self):
        return cr.supports.Interval(self.start)

    def log_density(self, x):
        return self.dist.log_density(x - self.start)

    def mean(self):
        return float(self.start) + float(self.dist.mean())


def test_users_families_survive_without_their_classes(reloaded):
    m = cr.Model()
    scale = m.param("scale", Shifted(cr.Exponential(2.0), 0.5))
    m.observe("y", cr.Mixture([0.3, 0.7], [Rayleigh(scale), Rayleigh(2 * scale)]), abs(Y))
    m.observe("z", Rayleigh(scale * np.array([1.0, 2.0])), shape=(3, 2))
    post = cr.fit(m, seed=1)
    loaded = reloaded(post)
    assert loaded["scale"].mean() == pytest.approx(post["scale"].mean(), rel=1e-7)
    prior = loaded.joint["scale"].prior
    assert not isinstance(prior, Shifted)
    assert_allclose(prior.log_density([0.4, 1.0]), stats.expon(0.5, 0.5).logpdf([0.4, 1.0]))
    assert prior.mean() == pytest.approx(1.0)
    z = loaded.joint["z"].dist.at({loaded.joint["scale"].node: 1.5})
    assert_allclose(z.cdf(2.0), stats.rayleigh(scale=[1.5, 3.0]).cdf(2.0))
    assert_allclose(z.sample(5, seed=1), Rayleigh([1.5, 3.0]).sample(5, seed=1))
    with pytest.raises(cr.ModelError, match="sigma"):
        z.map_arguments(lambda node, _: -node).check()


def test_composite_families_and_linear_algebra_keep_their_density(tmp_path):
    from credo.graph import evaluate
    from credo.results.storage import Reader, Writer

    m, counts = cr.Model(), [0, 2, 1, 0]
    chol, corr = m.param("chol", cr.LKJCholesky(3, 2)), m.param("corr", cr.LKJCorr(3, 2))
    v = m.param("v", cr.MvStudentT(4, mu=np.zeros(3), chol=chol))
    cuts = m.param("cuts", cr.Ordered(cr.Normal(0, 1)), shape=2)
    w = m.param("w", cr.ZeroSumNormal(1.0), shape=3)
    state = m.param("state", cr.MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]), shape=4)
    family = cr.ExponentialFamily(lambda x: x, np.exp, support=(0, None), discrete=True)
    m.observe("a", cr.MvNormal(np.linalg.solve(corr, v), cov=corr), [1.0, 2, 3])
    m.observe("b", cr.OrderedLogistic(w[state], cuts), counts)
    m.observe("c", cr.ZeroInflatedPoisson(0.5, np.exp(np.linalg.slogdet(corr)[1])), counts)
    m.observe("d", cr.Truncated(cr.Normal(np.cumsum(w).max(), 1), lower=-2), Y)
    m.observe("e", family(m.param("eta", family.conjugate_prior(1.0, 1.0))), counts)
    m.observe("f", cr.GaussianRandomWalk(mu=v[0], init_dist=cr.Normal(0, 1)), Y)
    m.observe("g", cr.Normal(cr.scan(lambda c, x: (v[1] * c + x, c), 0.0, X)[1], 1), Y)
    m.observe("h", cr.HurdleGamma(0.5, 2.0, np.exp(v[2])), counts)
    writer = Writer()
    document = json.loads(json.dumps([writer.encode(m.joint), writer.nodes]))
    joint = Reader(document[1], writer.arrays).read(document[0], object)
    matrix = np.array([[1, 0.2, 0.1], [0.2, 1, 0.3], [0.1, 0.3, 1]])
    point = {"chol": np.linalg.cholesky(matrix), "corr": matrix, "v": X[:3], "cuts": X[:2]}
    point |= {"w": [1, -3, 2], "state": [0, 1, 1, 0], "eta": 0.3}
    assert np.isfinite(m.log_density(point))
    assert evaluate(joint.log_density(), joint.point(point)) == pytest.approx(m.log_density(point))


def test_labels_keep_their_types(reloaded):
    labels = [1, "1", 2.5, None, ("a", 2), b"x", decimal.Decimal("1.1"), pd.Interval(0, 1)]
    labels += [datetime.date(2024, 2, 29), pd.Timestamp("2024-01-01 12:00", tz="Asia/Tokyo")]
    labels += [datetime.timedelta(3), pd.Period("2024-03"), "\ud800<b>"]
    m = cr.Model(coords={"thing": labels})
    m.param("u", cr.Normal(np.arange(len(labels)), 1), dims="thing")
    assert reloaded(cr.fit(m))["u"].labels == [tuple(labels)]
    m = cr.Model(coords={"thing": [object()]})
    m.param("u", cr.Normal(0, 1), dims="thing")
    with pytest.raises(cr.ModelError, match="holds a object"):
        reloaded(cr.fit(m))


def test_the_many_draws_of_a_large_exact_fit_are_made_again(reloaded, tmp_path):
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(2, 1), shape=1100)), np.arange(1100) % 5)
    post = cr.fit(m, seed=1)
    assert_array_equal(reloaded(post)["rate"].draws, post["rate"].draws)
    assert (tmp_path / "fit.credo").stat().st_size < 20_000


def test_the_format_covers_every_public_family():
    public = [getattr(cr, name) for name in cr.distributions.__all__]
    families = {c for c in public if isinstance(c, type) and issubclass(c, cr.Distribution)}
    assert families - {cr.Distribution} <= set(FAMILIES.values())


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("format-*/*.credo")), ids=lambda path: path.stem
)
def test_files_of_every_format_still_open(path):
    name = path.stem.removesuffix("-no-rows")
    means, post = json.loads(path.with_name(f"{name}.json").read_text()), cr.load(path)
    assert_allclose(post.summary()["mean"][list(means)], list(means.values()), rtol=1e-5)
    if rows := FITS[name][1]:
        assert np.isfinite(post.predict(rows)["y"].draws).all()


def lone_value(m):
    m.observe("y", cr.Normal(m.param("a", cr.Normal(0, 3)) * m.data("x", X[0]), 1), Y[0])


def group_of_one(m):
    m.observe("y", cr.Normal(m.param("u", cr.Normal(0, 3), shape=2)[[0] * 6 + [1]], 1), Y)


def picked_rows(m):
    a = m.param("a", cr.Normal(0, 3))
    m.derive("first", m.observe("y", cr.Normal(a, 1), Y)[:3] + 0 * a)


@pytest.mark.parametrize("declare", [lone_value, group_of_one, picked_rows])
def test_without_data_no_statistic_or_draw_is_a_row(declare, reloaded, tmp_path):
    declare(m := cr.Model())
    reloaded(cr.fit(m, seed=1, draws=10), False, disclose=True)
    with np.load(tmp_path / "fit.credo") as members:
        arrays = [members[name].ravel() for name in members if name.startswith("arrays")]
    held = abs(np.concatenate(arrays))[:, None]
    assert not np.isclose(held, abs(np.r_[X, Y]), rtol=1e-12, atol=0).any()


def test_without_data_a_mean_of_some_rows_keeps_its_value(reloaded):
    m = cr.Model()
    x = m.data("x", X)
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * (x - x[:3].mean()), 1), Y)
    post = cr.fit(m, seed=1)
    predicted = reloaded(post, False).predict({"x": [2.0]})["y"].mean()
    assert_allclose(predicted, post["b"].mean() * (2 - X[:3].mean()))


def test_a_tabulated_fit_stays_exact_under_rules_that_can_do_more(monkeypatch, reloaded):
    m = cr.Model()
    m.observe("y", cr.Binomial(10, m.param("p", cr.Beta(2, 3))), 7)
    with monkeypatch.context() as earlier:
        earlier.setattr("credo.planner.rules._rules", list)
        post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    loaded = reloaded(post)
    assert loaded.method == "quadrature"
    assert_allclose(loaded["p"].quantile(0.1), stats.beta(9, 6).ppf(0.1), rtol=1e-9)
