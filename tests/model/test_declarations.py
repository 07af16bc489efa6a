import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr

X, Y = np.array([1.0, 2, 3]), np.array([2.1, 3.9, 6.2])


def slope_model(x, y, **options):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 10)) * x, 1), y, **options)
    return m


def test_log_density_and_gradient_keep_every_constant_and_no_jacobian():
    m = cr.Model()
    b, s = m.param("b", cr.Normal(0, 10)), m.param("s", cr.Exponential(2))
    m.observe("y", cr.Normal(b * m.data("x", X), s), Y)
    m.factor("extra", -(b**2) * X)

    def expected(b, s):
        prior = stats.norm.logpdf(b, 0, 10) + stats.expon.logpdf(s, scale=0.5)
        return prior + stats.norm.logpdf(Y, b * X, s).sum() - 6 * b**2

    at, h = {"b": 1.5, "s": 0.7}, 1e-6
    assert_allclose(m.log_density(at), expected(1.5, 0.7), rtol=1e-13)
    assert_allclose(
        m.gradient(at)["b"], (expected(1.5 + h, 0.7) - expected(1.5 - h, 0.7)) / (2 * h), rtol=1e-6
    )
    assert_allclose(
        m.gradient(at)["s"], (expected(1.5, 0.7 + h) - expected(1.5, 0.7 - h)) / (2 * h), rtol=1e-6
    )
    assert m.log_density({"b": 1.5, "s": -1}) == -np.inf


@pytest.mark.parametrize(("x", "y"), [(X, Y[:, None]), (X[:, None], Y)])
def test_a_column_against_a_vector_is_refused(x, y):
    with pytest.raises(cr.DataError, match="'y'") as error:
        slope_model(x, y)
    assert "(3,)" in str(error.value) and "(3, 1)" in str(error.value)


def test_a_declared_length_must_match_the_values():
    with pytest.raises(cr.DataError, match=r"'y'.*3.*4"):
        slope_model(1.0, [1, 2, 3, 4], shape=3)
    m = cr.Model(coords={"row": ["a", "b", "c"]})
    with pytest.raises(cr.DataError, match=r"'y'.*4.*3"):
        m.observe("y", cr.Normal(0, 1), [1, 2, 3, 4], dims="row")


@pytest.mark.parametrize(
    ("dist", "values", "message"),
    [
        (cr.Poisson(2), [2, 3.7, 1], r"row 1 \(y\[1\] = 3.7\) is not an integer"),
        (cr.Poisson(2), [2, 0, -1], r"row 2 \(y\[2\] = -1\) is negative"),
        (cr.Binomial([10, 10], 0.5), [3, 12], r"row 1 \(y\[1\] = 12\) exceeds its trials"),
        (cr.Normal(0, 1), [1, np.inf], r"finite: row 1"),
        (cr.Normal(0, 1), [1, "n/a", 3], r"row 1 \(y\[1\] = 'n/a'\)"),
    ],
)
def test_data_that_the_family_cannot_produce_name_row_value_and_rule(dist, values, message):
    with pytest.raises(cr.DataError, match=message):
        cr.Model().observe("y", dist, values)


def test_whole_floats_are_counts():
    m = cr.Model()
    m.observe("y", cr.Poisson(2), [2.0, 3.0, 1.0])
    assert_allclose(m.log_density({}), stats.poisson.logpmf([2, 3, 1], 2).sum())


def test_an_index_out_of_range_is_refused_however_it_is_given():
    m = cr.Model(coords={"group": range(3)})
    u = m.param("u", cr.Normal(0, 1), dims="group")
    for index in (
        lambda: np.array([1, 2, 3]),
        lambda: m.data("d", [1, 2, 3]),
        lambda: m.index("g", [1, 2, 3], into="group"),
    ):
        with pytest.raises(cr.DataError, match=r"row 2 .*= 3") as error:
            u[index()]
        assert "0..2" in str(error.value)
    with pytest.raises(cr.DataError, match="row 1"):
        u[m.data("codes", [0, -1])]  # The code that pandas gives a missing category.


def test_levels_come_from_coords_then_categories_then_sorting():
    dose = ["lo", "hi", "mid"]
    m = cr.Model(coords={"given": ["mid", "lo", "hi", "max"]})
    m.index("a", dose, into="given")
    m.index("b", pd.Series(pd.Categorical(dose, ["lo", "mid", "hi"])), into="pandas")
    m.index("c", pl.Series(dose, dtype=pl.Enum(["lo", "mid", "hi"])), into="polars")
    m.index("d", dose, into="sorted")
    m.index("e", pl.Series(dose, dtype=pl.Categorical), into="undeclared")
    codes = {each.name: each.node.attrs["value"].tolist() for each in m.joint.inputs}
    assert codes == {"a": [1, 2, 0], "b": [0, 2, 1], "c": [0, 2, 1], "d": [1, 0, 2], "e": [1, 0, 2]}
    with pytest.raises(cr.DataError, match=r"'max'.*'lo', 'mid', 'hi'"):
        m.index("f", ["lo", "max"], into="pandas")
    with pytest.raises(cr.DataError, match="missing label: row 1"):
        m.index("g", ["lo", None], into="pandas")


@pytest.mark.parametrize(
    "y",
    [
        [2.1, np.nan, 6.2],
        [2.1, None, 6.2],
        np.ma.array([2.1, 99, 6.2], mask=[0, 1, 0]),
        pd.Series([2.1, pd.NA, 6.2], dtype="Float64"),
        pl.Series([2.1, None, 6.2]),
    ],
)
def test_a_missing_outcome_is_integrated_out(y):
    kept = slope_model(X[::2], Y[::2])
    assert_allclose(slope_model(X, y).log_density({"b": 2}), kept.log_density({"b": 2}))
    assert_allclose(slope_model(X, y).gradient({"b": 1})["b"], kept.gradient({"b": 1})["b"])


def test_a_missing_or_infinite_predictor_is_refused():
    with pytest.raises(cr.DataError, match=r"'x'.*row 1"):
        cr.Model().data("x", [1, np.nan])
    with pytest.raises(cr.DataError, match=r"'y'.*row 1"):
        slope_model(np.array([1, np.nan, 3]), Y)
    m = cr.Model()
    with pytest.raises(cr.DataError, match=r"'x'.*row 0"):
        m.observe("y", cr.Normal(m.param("b", cr.Flat()) * m.data("x", [np.inf, 1]), 1), [1, 2])


def test_an_invalid_argument_names_its_row():
    m = cr.Model()
    with pytest.raises(cr.DataError, match=r"'se'.*row 1.*not positive"):
        m.observe("y", cr.Normal(0, m.data("se", [1, -2])), [0, 0])


def test_a_model_copies_its_data():
    x, y = X.copy(), Y.copy()
    m = slope_model(x, y)
    before = m.log_density({"b": 1})
    x[:], y[:] = 0, 0
    assert m.log_density({"b": 1}) == before


def test_series_that_disagree_about_the_order_of_rows_are_refused():
    frame = pd.DataFrame({"x": X, "y": Y})
    m = cr.Model()
    with pytest.raises(cr.DataError, match="different orders"):
        m.observe("y", cr.Normal(m.data("x", frame.x), 1), frame.y[::-1])


def test_names_are_unique_and_expressions_stay_in_their_model():
    m, other = slope_model(X, Y), cr.Model()
    with pytest.raises(cr.ModelError, match="twice"):
        m.param("b", cr.Flat())
    with pytest.raises(cr.ModelError, match="another model"):
        other.param("c", cr.Normal(m["b"], 1))
