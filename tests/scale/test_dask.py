import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import credo as cr
from credo.graph import evaluate, total
from credo.inference.fit import in_memory

dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
ROWS, GROUPS = 6000, 12


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    g = np.sort(rng.integers(GROUPS, size=ROWS))  # Most partitions lack most groups.
    x, z, t = rng.normal(3, 1, ROWS), rng.normal(size=ROWS), rng.uniform(0.5, 2, ROWS)
    y = 1 + x - z + rng.normal(size=GROUPS)[g] + rng.normal(size=ROWS)
    y[rng.integers(ROWS, size=40)] = np.nan
    return pd.DataFrame({
        "x": x, "z": z, "t": t, "y": y, "g": [f"g{k:02}" for k in g],
        "h": rng.integers(3, size=ROWS),
        "k": rng.poisson(2 * t), "won": rng.random(ROWS) < special.expit(z),
        "wait": rng.exponential(2, ROWS), "lost": rng.integers(2, size=ROWS),
    })  # fmt: skip


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def regression(d):
    m = cr.Model()
    a, b, v = (
        m.param("a", cr.Flat()),
        m.param("b", cr.Flat(), shape=2),
        m.param("v", cr.InverseGamma(2, 1)),
    )
    m.observe("y", cr.Normal(a + m.data("X", d[["x", "z"]]) @ b, np.sqrt(v)), d["y"])
    return m


def multilevel(d):
    m = cr.Model()
    g, x = m.index("g", d["g"]), m.data("x", d["x"])
    a, b = m.param("a", cr.Normal(0, 5)), m.param("b", cr.Normal(0, 5))
    tau, sigma = m.param("tau", cr.HalfNormal(2)), m.param("sigma", cr.HalfNormal(2))
    u = m.param("u", cr.Normal(0, tau), dims="g")
    m.observe("y", cr.Normal(a + b * (x - x.mean()) + u[g], sigma), d["y"])
    return m


def slopes_and_crossed(d):
    m = cr.Model()
    g, h, z = m.index("g", d["g"]), m.index("h", d["h"]), m.data("z", d["z"])
    tau, w = m.param("tau", cr.HalfNormal(2)), m.param("w", cr.Normal(0, 1), dims="h")
    u = m.param("u", cr.Normal(0, 1), shape=(GROUPS, 2))
    m.observe("y", cr.Normal(tau * u[g, 0] + tau * u[g, 1] * z + w[h], m.data("t", d["t"])), d["y"])
    return m


def group_variances(d):
    m = cr.Model()
    g = m.index("g", d["g"])
    v = m.param("v", cr.InverseGamma(2, 1), dims="g")
    mu = m.param("mu", cr.Normal(0, 3 * np.sqrt(v)), dims="g")
    m.observe("y", cr.Normal(mu[g], np.sqrt(v)[g]), d["y"])
    return m


def exposures(d):
    m = cr.Model()
    g = m.index("g", d["g"])
    rate = m.param("rate", cr.Gamma(2, 1), dims="g")
    m.observe("k", cr.Poisson(rate[g] * m.data("t", d["t"])), d["k"])
    return m


def survival(d):
    m = cr.Model()
    m.observe(
        "wait", cr.Exponential(m.param("rate", cr.Gamma(2, 1))), d["wait"], censored=d["lost"]
    )
    return m


def two_outcomes(d):
    m = cr.Model()
    m.observe("won", cr.Bernoulli(m.param("p", cr.Beta(2, 3))), d["won"])
    m.observe("h", cr.Categorical(m.param("w", cr.Dirichlet(np.ones(3)))), d["h"])
    return m


def merged_rows(d):
    m = cr.Model()
    b = m.param("b", cr.StudentT(4, mu=0, sigma=1))
    m.observe("won", cr.Bernoulli(logit_p=b * m.data("h", d["h"])), d["won"])
    return m


def logistic(d):
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 2)), m.param("b", cr.Normal(0, 2), shape=2)
    m.observe("won", cr.Bernoulli(logit_p=a + m.data("X", d[["x", "z"]]) @ b), d["won"])
    return m


def assert_same(there, here, rtol=1e-6):
    assert there.method == here.method
    assert there.rewrites[0] == "reduce_partitions"
    assert there.diagnostics.rows_used == here.diagnostics.rows_used
    for name in here:
        for moment in ("mean", "std"):
            found, expected = (getattr(post[name], moment)() for post in (there, here))
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol)


EXACT = [slopes_and_crossed, exposures, survival, two_outcomes, merged_rows]


@pytest.mark.parametrize("build", [regression, *EXACT])
def test_partitions_give_the_answer_of_memory(frame, build):
    there, here = cr.fit(build(dd.from_pandas(frame, npartitions=11))), cr.fit(build(frame))
    assert here.method in ("exact", "quadrature")
    assert_same(there, here)
    if build in EXACT:
        assert there.log_evidence().value == pytest.approx(here.log_evidence().value, rel=1e-9)
    assert "reduce_partitions" in there.explain()


def test_multilevel_likelihoods_are_reduced_exactly(frame):
    lazy, g = dd.from_pandas(frame, npartitions=11), pd.factorize(frame.g)[0]
    u = np.linspace(-1, 1, GROUPS)
    small = in_memory(group_variances(lazy).joint).joint
    found = evaluate(total(small.likelihood_terms()), small.point({"mu": u, "v": 2 + u}))
    expected = np.nansum(stats.norm.logpdf(frame.y, u[g], np.sqrt(2 + u)[g]))
    assert found == pytest.approx(expected, rel=1e-12)
    assert small.outcomes[0].node.size < 10 * GROUPS

    small = in_memory(multilevel(lazy).joint).joint
    values = {"a": 3.5, "b": 0.8, "tau": 1.2, "sigma": 1.3, "u": u}
    mean = 3.5 + 0.8 * (frame.x - frame.x.mean()) + u[g]
    found = evaluate(total(small.likelihood_terms()), small.point(values))
    assert found == pytest.approx(np.nansum(stats.norm.logpdf(frame.y, mean, 1.3)), rel=1e-12)
    assert small.outcomes[0].node.size < 2 * GROUPS


def test_arrays_with_other_chunks_and_a_large_offset():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    y = 1.7e9 + x @ [1, 2] + rng.normal(size=500)
    m = cr.Model()
    a, b = m.param("a", cr.Flat()), m.param("b", cr.Flat(), shape=2)
    rows = m.data("x", da.from_array(x, chunks=((0, 1, 199, 300), 1)))
    m.observe("y", cr.Normal(a + rows @ b, 1), da.from_array(y, chunks=77))
    expected = np.linalg.lstsq(np.c_[np.ones(500), x], y - 1.7e9)[0]
    np.testing.assert_allclose(cr.fit(m)["b"].mean(), expected[1:], rtol=1e-6)


def test_a_few_columns_of_parquet_and_an_array_together(frame, tmp_path):
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy, expected = dd.read_parquet(tmp_path), cr.fit(exposures(frame))
    assert_same(cr.fit(exposures(lazy)), expected)
    mixed = {"g": lazy["g"], "t": lazy["t"], "k": da.from_array(frame.k.to_numpy(), chunks=700)}
    assert_same(cr.fit(exposures(mixed)), expected)
    assert_same(cr.fit(exposures(lazy[lazy.z > 0])), cr.fit(exposures(frame[frame.z > 0])))


def test_declaring_reads_nothing_and_fitting_reads_once(frame):
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    table = da.from_array(frame[["t", "k"]].to_numpy(), chunks=(1000, 2))
    table = table.map_blocks(read, meta=np.zeros((0, 2)))
    m = cr.Model()
    m.observe("k", cr.Poisson(m.param("r", cr.Gamma(2, 1)) * m.data("t", table[:, 0])), table[:, 1])
    assert not reads
    post = cr.fit(m)
    assert post["r"].mean() == pytest.approx((2 + frame.k.sum()) / (1 + frame.t.sum()))
    assert np.isfinite(post.log_evidence().value)
    assert sum(reads) == ROWS


@pytest.mark.parametrize(
    ("build", "column", "value"),
    [(exposures, "k", -1), (exposures, "t", np.nan), (exposures, "g", None),
     (regression, "y", np.inf),
     (survival, "lost", 7), (logistic, "z", np.nan), (multilevel, "x", np.nan)],
)  # fmt: skip
def test_bad_data_are_named_by_their_row_in_the_whole_table(frame, build, column, value):
    spoilt = frame.copy()
    spoilt.loc[[5432, 5900], column] = value
    with pytest.raises(cr.DataError, match=r"row 5432 \(\w+\[5432"):
        cr.fit(build(dd.from_pandas(spoilt, npartitions=11)))


def test_other_models_sum_their_gradients(frame):
    there, here = logistic(dd.from_pandas(frame, npartitions=2)), logistic(frame)
    found, expected = cr.map_estimate(there), cr.map_estimate(here)
    np.testing.assert_allclose(found["b"], expected["b"], atol=1e-7)
    np.testing.assert_allclose(found.std_error["b"], expected.std_error["b"], rtol=1e-4)
    assert found.log_density == pytest.approx(expected.log_density, rel=1e-12)
    assert_same(cr.fit(there, "laplace", seed=1), cr.fit(here, "laplace", seed=1), 1e-4)
    assert_same(cr.fit(there, "vi", seed=1), cr.fit(here, "vi", seed=1), 3e-3)


def test_what_would_gather_the_table_says_so(frame):
    lazy = dd.from_pandas(frame, npartitions=3)
    with pytest.raises(cr.ModelError, match=r"gather the whole table.*\n.*laplace"):
        cr.fit(logistic(lazy))
    post = cr.fit(regression(lazy))
    for gathering in (post.loo, lambda: logistic(lazy)["a"] * lazy["x"]):
        with pytest.raises(cr.DataError, match="gather"):
            gathering()
    for column in (lambda m: np.cumsum(m.data("x", lazy["x"])), lambda m: m.data("x", frame["x"])):
        m = cr.Model()
        m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * column(m), 1), lazy["y"])
        with pytest.raises(cr.DataError, match="gather the whole table"):
            cr.fit(m)
    new = post.predict({"X": [[3.0, 0.0]]})["y"].mean()
    assert new == pytest.approx(cr.fit(regression(frame)).predict({"X": [[3.0, 0.0]]})["y"].mean())


def test_losing_a_worker_midway_changes_nothing(frame, tmp_path):
    distributed = pytest.importorskip("distributed")
    dd.from_pandas(frame, npartitions=10).to_parquet(tmp_path / "rows")
    armed = tmp_path / "armed"

    def dying(part):
        if 3500 in part.index and armed.exists():
            import os

            armed.unlink()
            os._exit(1)
        return part

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        dask.config.set(scheduler=None),
        distributed.LocalCluster(**options, silence_logs=50) as cluster,
        distributed.Client(cluster),
    ):
        lazy = dd.read_parquet(tmp_path / "rows")
        model = slopes_and_crossed(lazy.map_partitions(dying, meta=lazy._meta))
        calm = cr.fit(model)
        armed.touch()
        shaken = cr.fit(model)
        rate = cr.fit(exposures(lazy))["rate"].mean()
    assert not armed.exists()
    assert np.array_equal(shaken["u"].mean(), calm["u"].mean())
    assert_same(shaken, cr.fit(slopes_and_crossed(frame)))
    totals = frame.groupby("g")[["k", "t"]].sum()
    np.testing.assert_allclose(rate, stats.gamma.mean(2 + totals.k, scale=1 / (1 + totals.t)))


def test_a_factor_is_summed_over_partitions():
    x = np.random.default_rng(1).normal(2, 1, 1000)
    m = cr.Model()
    m.factor("f", -np.cosh(m.data("x", da.from_array(x, 300)) - m.param("b", cr.Flat())))
    best = np.log(np.exp(x).sum() / np.exp(-x).sum()) / 2
    assert cr.map_estimate(m)["b"] == pytest.approx(best, rel=1e-7)
