import numpy as np
import pandas as pd
import pytest

import credo as cr
from credo.cli.main import main

dd = pytest.importorskip("dask.dataframe")
FORMULA = "y ~ x + f + (1 | g)"
PRIORS = {
    "Intercept": cr.Normal(0, 9),
    "x": cr.Normal(0, 9),
    "f": cr.Normal(0, 9),
    "sigma": 1,
    "1|g_sigma": 2,
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=3000), rng.integers(8, size=3000)
    f = rng.choice(["a", "b"], 3000)
    f[1234], g[2345] = "c", 8  # Levels that a sample would miss.
    return pd.DataFrame({"x": x, "f": f, "g": g, "y": x + g / 4 + rng.normal(size=3000)})


def test_a_sample_teaches_the_formula_and_all_rows_are_fitted(frame, monkeypatch):
    monkeypatch.setattr("credo.formulas.partitions._SAMPLE", 300)
    spoilt = frame.assign(x=frame.x.mask(frame.index == 2500))
    lazy = dd.from_pandas(spoilt, npartitions=4)
    there, here = (
        cr.fit(cr.regression(FORMULA, d, priors=PRIORS, missing="drop")) for d in (lazy, spoilt)
    )
    assert there.rewrites[0] == "reduce_partitions"
    assert there.diagnostics.rows_used == 2999
    pd.testing.assert_frame_equal(there.summary()[["mean", "sd"]], here.summary()[["mean", "sd"]])
    with pytest.raises(cr.DataError, match=r"row 2500 \(x\[2500"):
        cr.fit(cr.regression(FORMULA, lazy))


def test_the_command_takes_a_folder_and_a_scheduler(frame, tmp_path, capsys):
    distributed = pytest.importorskip("distributed")
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path / "rows")
    frame.to_parquet(tmp_path / "one.parquet")

    def run(name, *more):
        assert main(["fit", str(tmp_path / name), "y ~ x + f", "--seed", "1", *more]) == 0
        return [line for line in capsys.readouterr().out.splitlines() if line.startswith("x ")]

    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, protocol="tcp://") as cluster:
        saving = "--save", str(tmp_path / "fit")
        assert (
            run("rows", "--scheduler", cluster.scheduler_address, *saving)
            == run("one.parquet")
            != []
        )
        assert cluster.scheduler.n_tasks
    expected = cr.fit(cr.regression("y ~ x + f", frame)).predict(frame[:2])["mu"].mean()
    found = cr.load(tmp_path / "fit").predict(frame[:2])["mu"].mean()
    np.testing.assert_allclose(found, expected, atol=0.01)
