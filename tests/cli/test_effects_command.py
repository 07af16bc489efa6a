"""`credo effects`, and the choice of groups in `credo predict`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import credo as cr
from credo.cli.main import main

RNG = np.random.default_rng(3)
LEVELS = ["=1+1", "@SUM(A1)\x1b[2J", "007"]
FRAME = pd.DataFrame({"x": RNG.normal(size=60), "f": LEVELS * 20, "g": np.arange(60) // 10})
FRAME["y"] = FRAME.x + 0.5 * FRAME.g + RNG.normal(size=60)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = cr.regression("y ~ x * f + (1 | g)", FRAME, priors={"sigma": 1, "1|g_sigma": 1})
    path = tmp_path_factory.mktemp("fit") / "fit.credo"
    (post := cr.fit(model, seed=1)).save(path)
    return post, path


@pytest.fixture
def credo(capsys):
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


def test_the_default_is_the_means_and_the_main_effect(credo, saved, tmp_path):
    post, path = saved
    status, out, _ = credo("effects", path, "f", "--plot", tmp_path / "f.pdf")
    assert status == 0
    assert out == f"{post.means('f')}\n\n{post.comparisons('f')}\n"
    assert "\x1b" not in out
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    rows = json.loads(credo("effects", path, "x", "--by", "f", "--json")[1])
    slopes = [row for row in rows if row["question"] == "slopes"]
    assert [row["by"] for row in slopes] == sorted(LEVELS)
    assert_allclose([row["mean"] for row in slopes], post.slopes("x", by="f").mean())


def test_post_stratification_from_a_file_as_csv(credo, saved, tmp_path):
    post, path = saved
    cells = pd.DataFrame({"x": [-1, 0.5, 2], "people": [10, 30, 5]})
    cells.to_csv(tmp_path / "cells.csv", index=False)
    options = "--over", tmp_path / "cells.csv", "--weights", "people", "--groups", "zero"
    status, out, _ = credo("effects", path, "f", *options, "--at", "007", "=1+1", "--csv")
    table = pd.read_csv(io.StringIO(out), dtype={"value": str})
    assert status == 0
    assert list(table["value"]) == ["007", "'=1+1", "'=1+1 - 007"]
    expected = post.means("f", over=cells, weights="people", groups="zero").mean()[:2]
    assert_allclose(table["mean"], [*expected, expected[1] - expected[0]])


def test_predict_needs_no_group_column_unless_groups_are_fitted(credo, saved, tmp_path):
    post, path = saved
    rows = FRAME.loc[[0, 2], ["x", "f"]]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert credo("predict", path, tmp_path / "rows.csv")[0] == 2
    for groups in ("zero", "average"):
        status, out, err = credo("predict", path, tmp_path / "rows.csv", "--groups", groups)
        table, expected = pd.read_csv(io.StringIO(out)), post.predict(rows, groups=groups)
        assert (status, "The effects of 'g'" in err) == (0, True)
        assert_allclose(table["y_sd"], expected["y"].std())
        noise = 1 + (groups == "average")
        assert_allclose(table["y_sd"] ** 2 - table["mu_sd"] ** 2, noise)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["z"], "'z' is not a predictor"),
        (["f", "--type", "slopes"], "a factor"),
        (["x", "--at", "much"], "--at must hold finite numbers"),
        (["f", "--by", "h"], "--by needs the column 'h'"),
        (["f", "--plot", "f.gif"], "--plot takes"),
    ],
)
def test_bad_input(credo, saved, arguments, message):
    status, out, err = credo("effects", saved[1], *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_numbers_from_a_file_or_a_list_stay_numbers_in_a_saved_fit(credo, tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    credo("fit", tmp_path / "rows.csv", "y ~ x + g", "--save", tmp_path / "file")
    cr.fit(cr.regression("y ~ x + g", FRAME.to_dict("list"))).save(tmp_path / "list")
    for path in (tmp_path / "file", tmp_path / "list"):
        for name in "xg":
            [row] = json.loads(credo("effects", path, name, "--type", "slopes", "--json")[1])
            assert row["mean"] == pytest.approx(cr.load(path)[name].mean(), abs=0.01)
