import numpy as np
import pandas as pd
import pytest

import credo as cr

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture
def frame(monkeypatch):
    monkeypatch.setattr("credo.formulas.partitions._SAMPLE", 200)
    monkeypatch.setattr("credo.formulas.partitions._MOST_ROWS", 1000)
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(5, 2, 3000))
    y = 3 * x + rng.normal(0, 0.1, 3000)
    return pd.DataFrame({"x": x, "y": y, "cents": (1e4 * y).astype(int)})


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ scale(x)",
        "center(y) ~ center(x)",
        "y ~ scale(x, center=False)",
        "y ~ scale(x, 4, ddof=0)",
        "y ~ scale(center(x) ** 3)",
        "cents ~ x",
    ],
)
def test_a_sample_does_not_move_the_coefficients(frame, formula):
    lazy = dd.from_pandas(frame, npartitions=3)
    there, here = (cr.fit(cr.regression(formula, d)).summary() for d in (lazy, frame))
    # Only the default priors differ.
    assert (abs(there["mean"] - here["mean"]) < 0.05 * here["sd"]).all()


def test_a_bad_value_under_a_transform_names_its_row(frame):
    frame.loc[2501, "x"] = np.nan
    with pytest.raises(cr.DataError, match="row 2501"):
        cr.fit(cr.regression("y ~ scale(x)", dd.from_pandas(frame, npartitions=3)))
