"""A label keeps its identity whatever its type, its container and its way in."""

import datetime as dt
import io
import json
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import credo as cr
from credo.cli.main import main
from credo.formulas import Recipe

DAYS = [dt.date(2024, 3, day) for day in (1, 2, 3, 4)]
NOONS = [dt.datetime(2024, 3, day, 12, tzinfo=dt.UTC) for day in (1, 2, 3, 4)]
IDS = [1234567890123456781 + k for k in range(4)]
WAITS = [dt.timedelta(hours=hours) for hours in (1, 2, 24, 49)]
TENTHS = [0.1, 0.2, 0.3, 0.4]

#: Each row is the same four labels in several types. The first type can be written in a file.
KINDS = [
    [IDS, [str(x) for x in IDS], [Decimal(x) for x in IDS]],
    [[7, 8, 9, 10], [7.0, 8.0, 9.0, 10.0], ["7", "8", "9", "10"]],
    [["007", "008", "009", "010"], [7, 8, 9, 10]],
    [["1.1", "1.10", "01", "1"]],
    [TENTHS, list(np.float32(TENTHS)), [Decimal(str(x)) for x in TENTHS], list(map(str, TENTHS))],
    [DAYS, [pd.Timestamp(x) for x in DAYS], [str(x) for x in DAYS]],
    [NOONS, [pd.Timestamp(x).tz_convert("Asia/Tokyo") for x in NOONS]],
    [WAITS, [pd.Timedelta(x) for x in WAITS]],
    [["\xe9", "Na", "a:b", "NO"], ["e\u0301", "Na", "a:b", "NO"]],
]
CONTAINERS = [
    list,
    lambda x: np.array(x, object),
    lambda x: pd.Series(pd.array(x)),
    pd.array,
    lambda x: pd.Categorical(pd.array(x)),
    lambda x: pl.Series(x),
    pa.array,
    lambda x: pa.chunked_array([x]).dictionary_encode(),
    lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(x))),
]
#: Under these priors, a group's prediction is its own mean, to a part in a million.
FORMULAS = {
    "y ~ 0 + (1 | g)": {"1|g_sigma": 1000},
    "y ~ 0 + C(g)": {"C(g)": cr.Normal(0, 1000)},
    "y ~ 0 + (1 | g:h)": {"1|g:h_sigma": 1000},
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def column(rng, kind, rows, gap=False):
    labels = pick(rng, kind)
    return pick(rng, CONTAINERS)([labels[k] for k in rows] + [None] * gap)


def by_formula(formula, g, y):
    frame = {"g": g, "h": ["u"] * len(y), "y": y}
    priors = FORMULAS[formula] | {"sigma": 1}
    return cr.fit(cr.regression(formula, frame, priors=priors, missing="drop"))


def by_index(g, y):
    m = cr.Model()
    index = m.index("g", g, new="draw")
    mu = m.derive("mu", m.param("u", cr.Normal(0, 1000), dims="g")[index])
    m.observe("y", cr.Normal(mu, 1), y)
    return cr.fit(m)


@pytest.mark.parametrize("seed", range(54))
def test_a_fitted_label_is_found_again(seed, tmp_path):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    rows, asked = rng.permutation(np.arange(8) % 4), rng.permutation(4)
    formula, y = pick(rng, [None, *FORMULAS]), 10.0 * rows + 10
    others = {"h": ["u"] * 4} if formula else {}
    if formula:
        gap = rng.random() < 0.5
        post = by_formula(formula, column(rng, kind, rows, gap), np.r_[y, [0.0] * gap])
    else:
        post = by_index(column(rng, kind, rows), y)
    if rng.random() < 0.5:
        post.save(tmp_path / "fit")
        post = cr.load(tmp_path / "fit")
    if rng.random() < 0.5:
        post = post.update({"g": column(rng, kind, asked), "y": 10.0 * asked + 10} | others)
    prediction = post.predict({"g": column(rng, kind, asked)} | others)
    assert_allclose(prediction["mu"].mean(), 10 * asked + 10, rtol=1e-5)
    assert not prediction.new_groups


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_files_and_dask_agree_with_python(seed, tmp_path, capsys):
    rng, kind, rows = np.random.default_rng(seed), KINDS[seed], np.arange(8) % 4
    frame = pd.DataFrame({"g": [kind[0][k] for k in rows], "y": 10.0 * rows + 10})
    table, fit = str(tmp_path / pick(rng, ["t.csv", "t.parquet"])), str(tmp_path / "fit")
    (frame.to_csv if table.endswith("csv") else frame.to_parquet)(table, index=False)
    options = "--prior", "sigma=1", "--prior", "1|g_sigma=1000", "--save", fit
    assert main(["fit", table, "y ~ 0 + (1 | g)", *options]) == 0
    lazy, priors = dd.from_pandas(frame, 3), {"sigma": 1, "1|g_sigma": 1000}
    on_dask = cr.fit(cr.regression("y ~ 0 + (1 | g)", lazy, priors=priors))
    for post in (cr.load(fit), on_dask, by_index(lazy.g, lazy.y)):
        predicted = post.predict({"g": column(rng, kind, rows)})["mu"].mean()
        assert_allclose(predicted, frame.y, rtol=1e-5)
    by_formula("y ~ 0 + C(g)", column(rng, kind, rows), frame.y).save(fit)
    capsys.readouterr()
    assert main(["predict", fit, table]) == 0
    assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out)).mu_mean, frame.y, rtol=1e-5)


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (["7", "07"], [7]),
        (["007", "008"], ["7"]),
        ([1.1, 1.2], ["1.1", "1.10"]),
        (NOONS[:2], DAYS[:1]),
        (DAYS[:2], ["01/03/2024"]),
        (DAYS[:2], [20240301]),
        (IDS[:2], [float(IDS[0])]),
        ([2**24 + 1, 2**24 + 3], np.float32([2**24 + 3])),
    ],
)
def test_a_doubtful_label_is_refused(fitted, asked):
    post = by_formula("y ~ 0 + (1 | g)", fitted, [1.0, 2.0])
    with pytest.raises(cr.DataError, match="label"):
        post.predict({"g": asked})


@pytest.mark.parametrize(
    "container", [pd.Series, pl.Series, pa.array, pd.DatetimeIndex.to_pydatetime]
)
def test_the_hour_that_repeats_in_autumn_is_two_labels(container):
    hours = pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Berlin")
    post = by_formula("y ~ 0 + C(g)", container(hours), [10.0, 20, 30])
    predicted = post.predict({"g": hours.tz_convert("UTC")})["mu"].mean()
    assert_allclose(predicted, [10, 20, 30], rtol=1e-5)


def test_truths_match_in_any_type():
    post = by_formula("y ~ 0 + (1 | g)", [True, False, None], [10.0, 20.0, 0.0])
    for asked in (["True", "FALSE"], [1, 0], pd.array([True, False])):
        assert_allclose(post.predict({"g": asked})["mu"].mean(), [10, 20], rtol=1e-5)


def test_a_prediction_lists_its_new_groups():
    for post in (by_index(["a", "b"], [1.0, 2]), by_formula("y ~ 0 + (1 | g)", ["a", "b"], [1, 2])):
        prediction = post.predict({"g": ["a ", "B", "c"]})
        assert prediction.new_groups == {"g": ["B", "c"]}
        assert "The fit has no g 'B', 'c'" in repr(prediction)


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        (["2024-03-01 00:00:00", "2024-03-02 00:00:00"], DAYS[1]),
        (["0.10000000149011612", "0.20000000298023224"], 0.2),
        (["0 days 01:00:00", "1 days 00:00:00"], WAITS[2]),
        (["false", "true"], True),
    ],
)
def test_levels_as_the_first_release_spelled_them_are_matched(stored, asked):
    saved = cr.regression("y ~ C(g)", {"g": ["a", "b"], "y": [0, 1]}).recipe.to_dict()
    memory = {"levels": {"C(g)": stored}, "state": {}, "numbered": {}}
    recipe = Recipe.from_dict(saved | {"memory": json.dumps(memory)})
    assert recipe.inputs({"g": [asked]})["design matrix"].tolist() == [[1, 1]]


def test_a_comparison_with_a_label_is_exact():
    for g, label in ((IDS, IDS[1]), (["7", "07", "007", "8"], "07")):
        recipe = cr.regression(f"y ~ I(g == {label!r})", {"g": g, "y": TENTHS}).recipe
        assert recipe.inputs({"g": g})["design matrix"][:, 1].tolist() == [0, 1, 0, 0]
        assert recipe.inputs({"g": g[2:]})["design matrix"][:, 1].tolist() == [0, 0]
