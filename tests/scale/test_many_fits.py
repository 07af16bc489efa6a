import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import credo as cr
from credo.compiler.build import build
from credo.inference.running.memory import total_memory


def robust(d):
    m = cr.Model()
    b, s = m.param("b", cr.Normal(0, 2), shape=2), m.param("s", cr.HalfNormal(2))
    m.derive("rise", b[1] * 10)
    m.observe("y", cr.StudentT(4, mu=b[0] + b[1] * m.data("x", d["x"]), sigma=s), d["y"])
    return m


def data_set(seed, rows=30):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return {"x": x, "y": seed * x / 3 + rng.standard_t(4, rows)}


def coin(y):
    m = cr.Model()
    m.observe("y", cr.Bernoulli(m.param("p", cr.Beta(1, 1))), y)
    return m


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_one_bad_data_set_loses_none_of_the_others():
    sets = {"a": {"y": [1, 0, 1]}, "b": {"y": [1, 2]}, "c": {"y": [0, np.nan]}, "d": {}}
    with pytest.warns(cr.InferenceWarning, match="2 failed.*'b'.*row 1"):
        fits = cr.fit_many(coin([1] * 5), sets)
    assert list(fits) == ["a", "c"]
    assert list(fits.errors) == ["b", "d"]
    np.testing.assert_allclose(fits.summary()["mean"], [3 / 5, 1 / 3])
    with pytest.raises(cr.DataError, match="row 1"):
        fits["b"]


def test_an_omitted_input_is_not_silently_taken_from_the_template():
    template, outcome_only = robust(data_set(0)), {"y": data_set(1)["y"]}
    with pytest.raises(cr.DataError, match="data set 1 gives no 'x'"):
        cr.fit_many(template, [data_set(2), outcome_only])
    with pytest.warns(cr.InferenceWarning, match="No data set gives 'x'"):
        assert len(cr.fit_many(template, [outcome_only], seed=1)) == 1


def test_groups_of_a_frame():
    frame = pd.DataFrame({"gene": list("aabbb"), "y": [1, 1, 0, 0, 1]})
    fits = cr.fit_many(coin([1]), frame.groupby("gene"), extract=lambda post: post["p"].mean())
    assert dict(fits) == pytest.approx({"a": 3 / 4, "b": 2 / 5})


def test_a_model_and_a_function_agree_and_compile_once(processes):
    sets = [data_set(seed, 30 + seed) for seed in range(4)]
    cr.fit(robust(sets[0]), seed=1)
    compiled = build.cache_info().misses
    here = cr.fit_many(robust, sets, seed=1)
    assert build.cache_info().misses == compiled
    there = cr.fit_many(robust(sets[0]), sets, seed=1, executor=processes)
    for key in range(4):
        assert there[key].method == "nuts"
        assert np.array_equal(there[key]["b"].draws, here[key]["b"].draws)
    alone = cr.fit(robust(sets[3]), seed=2)["b"]
    assert (np.abs(here[3]["b"].mean() - alone.mean()) < 6 * alone.mcse()).all()


def test_chains_on_an_executor_give_the_same_draws(processes):
    m = cr.Model()
    tau = m.param("tau", cr.HalfNormal(1))  # Its effects are re-centred during warm-up.
    m.observe("y", cr.Poisson(np.exp(m.param("u", cr.Normal(1, tau), shape=5))), [1, 9, 4, 0, 3])
    here = cr.fit(m, "nuts", seed=1)

    class Counting(ThreadPoolExecutor):
        jobs = 0

        def submit(self, job):
            self.jobs += 1
            return super().submit(job)

    with Counting(2) as threads:
        for executor in (threads, processes):
            there = cr.fit(m, "nuts", seed=1, executor=executor)
            assert np.array_equal(there["u"].draws, here["u"].draws)
    assert threads.jobs >= 4
    whitened = cr.fit(m, seed=1, executor=processes)
    assert np.array_equal(whitened["u"].draws, cr.fit(m, seed=1)["u"].draws)


def test_draws_that_would_not_fit_are_refused():
    with pytest.raises(cr.ModelError, match=r"352,000.0 GB(.|\n)*keep=.*thin="):
        cr.fit(robust(data_set(0)), draws=10**12)


def test_a_limit_on_the_process_counts_as_the_machines_would(monkeypatch):
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: SimpleNamespace(limit=2e8))
    total_memory.cache_clear()
    try:
        with pytest.raises(cr.ModelError, match=r"there are 0\.2 GB of memory"):
            cr.fit(robust(data_set(0)), draws=10**6)
    finally:
        total_memory.cache_clear()


def test_draws_of_an_exact_fit_that_would_not_fit_are_refused():
    post = cr.fit(coin([1, 0]), draws=10**12)
    assert post["p"].mean() == pytest.approx(0.5)
    with pytest.raises(cr.ModelError, match="GB of memory"):
        post["p"].draws  # noqa: B018


def test_keep_and_thin(monkeypatch, tmp_path):
    monkeypatch.setattr("credo.inference.routes.nuts.store._PIECE_ENTRIES", 1000)
    model, options = robust(data_set(3)), {"draws": 5000, "thin": 10, "seed": 1}
    whole, some = cr.fit(model, **options), cr.fit(model, keep=["s", "rise"], **options)
    assert whole["b"].draws.shape == (4, 500, 2)
    assert whole.diagnostics.gradient_evaluations > 4 * 5000
    assert list(some.result.draws) == ["s", "rise"]
    some.save(tmp_path / "fit")
    for post in (some, cr.load(tmp_path / "fit")):
        assert list(post) == ["s", "rise"]
        assert abs(post["rise"].mean() - whole["rise"].mean()) < 6 * post["rise"].mcse()
        assert 0.9 < post.derive(lambda v: v["rise"] > v["s"]).mean() <= 1
        with pytest.raises(cr.ModelError, match="keep="):
            post.predict()["y"].mean()


@pytest.mark.parametrize(
    "options",
    [
        {"keep": ["y"]},
        {"keep": []},
        {"thin": 0},
        {"thin": 2000},
        {"executor": 4},
        {"device": "tpu"},
    ],
)
def test_bad_options(options):
    with pytest.raises(cr.ModelError, match=next(iter(options))):
        cr.fit(coin([1]), **options)
