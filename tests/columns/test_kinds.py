"""What is a factor, what has an order, and the values that an outcome is predicted in."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special

import credo as cr

K = np.array([2, 0, 3, 1] * 6)
X = np.linspace(-1, 1, len(K))
WORDS = ["never", "rarely", "often", "always"]
ANSWERS = [WORDS[k] for k in K]


@pytest.mark.parametrize("levels", ["0 1 2 3+", "K 1 2 3", "<1 1 2 3", "0.5 1 2 control"])
def test_a_few_repeated_labels_are_a_factor(levels):
    model = cr.regression("y ~ 0 + f", {"f": np.array(levels.split())[K], "y": X})
    assert sorted(model.coords["f_dim"]) == sorted(levels.split())


@pytest.mark.parametrize(("word", "times"), [("two", 1), ("n/a", 5), ("?", 5), ("2,5", 5)])
def test_a_stray_word_among_few_numbers_is_an_error(word, times):
    with pytest.raises(cr.DataError, match="looks like a column of numbers, but row 0"):
        cr.regression("y ~ f", {"f": [word] * times + list(map(str, K[times:])), "y": X})


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d/%m/%Y"])
def test_dates_are_a_factor_only_on_request(form):
    days = pd.date_range("2024-03-01", periods=4)[K]
    frame = {"day": days.strftime(form) if form else days, "y": X}
    with pytest.raises(cr.DataError, match="holds dates"):
        cr.regression("y ~ day", frame)
    assert len(cr.regression("y ~ C(day)", frame).coords["C(day)_dim"]) == 3


@pytest.mark.parametrize(
    "column",
    [
        ANSWERS,
        pd.Categorical(ANSWERS),
        pd.Categorical(ANSWERS, pd.unique(np.asarray(ANSWERS))[::-1]),
        pl.Series(ANSWERS, dtype=pl.Categorical),
        pa.array(ANSWERS).dictionary_encode(),
        pa.array(ANSWERS).dictionary_encode().to_pandas(),
    ],
)
def test_an_order_is_never_invented(column):
    for formula, family in (("f ~ x", "ordinal"), ("x ~ C(f, contr.poly)", "gaussian")):
        with pytest.raises(cr.DataError, match="order of 'f' is not known"):
            cr.regression(formula, {"f": column, "x": X}, family)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(ANSWERS, WORDS, ordered=True),
        pl.Series(ANSWERS, dtype=pl.Enum(WORDS)),
        pa.array(pd.Categorical(ANSWERS, WORDS, ordered=True)),
    ],
)
def test_a_declared_order_is_kept(column):
    assert list(cr.regression("f ~ x", {"f": column, "x": X}, "ordinal").coords["f_dim"]) == WORDS
    m = cr.Model()
    m.index("f", column)
    assert list(m.coords["f"]) == WORDS


@pytest.mark.parametrize("scores", [[1, 2, 3, 4], [0.5, 1, 2.5, 3], [50, 20, 10, -5]])
def test_an_ordinal_outcome_is_predicted_in_its_own_values(scores, tmp_path):
    y, cuts = np.array(scores)[K], [-1, 0, 1.5]
    priors = {"x": 2, "threshold": cuts}
    model = cr.regression(f"C(y, levels={scores}) ~ x", {"x": X, "y": y}, "ordinal", priors)
    p = np.diff(special.expit([-np.inf, *cuts, np.inf] - 2 * X[:, None]))
    assert_allclose(model.log_density({}), np.log(p[range(len(K)), K]).sum())

    law, order = model.joint.outcomes[0].dist.at(), np.argsort(scores)
    rising, cdf = np.array(scores)[order], p[:, order].cumsum(axis=1)
    assert_allclose(law.mean(), p @ scores)
    assert_allclose(law.var(), p @ np.square(scores) - (p @ scores) ** 2)
    assert_allclose(law.cdf(rising[1]), cdf[:, 1])
    assert_allclose(law.quantile(0.4), rising[(cdf < 0.4).sum(axis=1)])

    cr.fit(model, seed=1).save(tmp_path / "fit")
    prediction = cr.load(tmp_path / "fit").update({"x": [0], "y": y[:1]}).predict({"x": X})
    assert_allclose(prediction["mu"].mean(), p @ scores, rtol=1e-3)
    draws = prediction["y"].draws
    assert set(np.unique(draws)) == set(scores)
    errors = law.std() / np.sqrt(draws[..., 0].size)
    assert np.all(abs(draws.mean(axis=(0, 1)) - p @ scores) < 4.5 * errors)
