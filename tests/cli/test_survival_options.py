"""Links, non-linear means and survival on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from credo.cli.main import main


@pytest.fixture
def table(tmp_path):
    t = np.random.default_rng(0).exponential(2, 200)
    pd.DataFrame({"t": t, "end": np.where(t < 3, "none", "right"), "x": 1}).to_csv(
        tmp_path / "a.csv"
    )
    return str(tmp_path / "a.csv")


def test_survival_is_predicted(table, tmp_path, capsys):
    saved = str(tmp_path / "fit")
    assert (
        main(["fit", table, "t | cens(end) ~ 1", "--family", "exponential", "--save", saved]) == 0
    )
    capsys.readouterr()
    assert main(["predict", saved, table, "--times", "1", "2", "--horizon", "2"]) == 0
    row = pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[0]
    assert row["survival[2.0]_mean"] == pytest.approx(0.5 ** (2 / row["median_mean"]), abs=0.01)
    assert 1 < row["restricted_mean_mean"] < 2


def test_a_link_applies_to_a_non_linear_mean(table, capsys):
    options = ["--nonlinear", "--link", "log", "--prior", "a_Intercept=Normal(1, 1)", "--json"]
    assert main(["fit", table, "t ~ 2 * a * x; a ~ 1", *options]) == 0
    found = json.loads(capsys.readouterr().out)["summary"]["a_Intercept"]
    assert found["mean"] == pytest.approx(np.log(pd.read_csv(table).t.mean()) / 2, abs=0.02)
