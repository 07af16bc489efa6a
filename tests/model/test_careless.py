"""Careless declarations get the right answer or a clear error."""

import copy

import numpy as np
import pandas as pd
import pytest

import credo as cr

FRAME = pd.DataFrame({"x": [3.0, 1.0, 2.0], "y": [6.1, 1.9, 4.0]})
SORTED = FRAME.sort_values("x")

PLAIN_OPERANDS = [
    lambda b, frame: cr.Normal(frame.x * b, 1),
    lambda b, frame: cr.Normal(np.multiply(b, frame.x), 1),
    lambda b, frame: cr.Normal(b, frame.x),
    lambda b, frame: cr.Normal(cr.constant(frame[["x"]]) @ b[None], 1),
    lambda b, frame: cr.Normal(np.where(frame.x > 1, b, 0), 1),
]


@pytest.mark.parametrize("dist", PLAIN_OPERANDS)
def test_plain_pandas_operands_must_be_in_the_order_of_the_outcome(dist):
    def density(inputs, outcomes):
        m = cr.Model()
        m.observe("y", dist(m.param("b", cr.Normal(0, 1)), inputs), outcomes.y)
        return m.log_density({"b": 2})

    assert density(SORTED, SORTED) == pytest.approx(density(FRAME, FRAME))
    with pytest.raises(cr.DataError, match="different orders"):
        density(SORTED, FRAME)


def test_labelled_values_must_be_in_the_order_of_their_dimension():
    m = cr.Model(coords={"school": ["b", "a"], "row": range(3), "column": ["y", "x"]})
    errors = pd.Series({"a": 1.0, "b": 2.0})
    with pytest.raises(cr.DataError, match=r"'se'.*'school'"):
        m.data("se", errors, dims="school")
    with pytest.raises(cr.DataError, match=r"'X'.*'column'"):
        m.data("X", SORTED, dims=("row", "column"))
    m.data("se", errors.reindex(m.coords["school"]), dims="school")
    m.data("X", SORTED[["y", "x"]], dims=("row", "column"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda m: cr.Model("name"),
        lambda m: cr.Model({"school": {"a", "b"}}),
        lambda m: cr.Model({"school": [[1], [2]]}),
        lambda m: m["b"],
        lambda m: m.param("b", cr.Normal(0, 1), dims=3),
        lambda m: m.param("b", cr.Normal(0, 1), shape=(2, 3), dims=("k", "k")),
        lambda m: m.index("g", [[1], [1, 2]]),
        lambda m: m.index("g", {1, 2}),
        lambda m: m.index("g", [0, 1], into=m["a"]),
        lambda m: [1.0, 2.0][m.index("g", [0, 1])],
        lambda m: int(m["a"]),
        lambda m: cr.fit(m, init=3),
    ],
)
def test_mistakes_get_an_error_of_ours(mistake):
    m = cr.Model()
    m.param("a", cr.Normal(0, 1))
    with pytest.raises(cr.CredoError):
        mistake(m)


def test_an_index_may_be_one_label():
    m = cr.Model(coords={"g": ["a", "b"]})
    u = m.param("u", cr.Normal([0, 5], 1), dims="g")
    m.derive("chosen", u[m.index("which", "b", into="g")])
    assert cr.fit(m)["chosen"].mean() == pytest.approx(5)


def test_a_copy_takes_declarations_of_its_own():
    m = cr.Model()
    a = m.param("a", cr.Normal(0, 1))
    variant = copy.copy(m)
    variant.observe("y", cr.Normal(a, 1), 2.0)
    assert "y" in variant
    assert "y" not in m


def test_a_refused_declaration_can_be_mended_either_way():
    m = cr.Model()
    dist = cr.Normal(SORTED.x * m.param("b", cr.Normal(0, 1)), 1)
    with pytest.raises(cr.DataError, match="different orders"):
        m.observe("y", dist, FRAME.y)
    m.observe("y", dist, SORTED.y)


@pytest.mark.parametrize(
    ("dist", "values"),
    [
        (lambda a: cr.Gamma(a, 1), [0.5, 0]),
        (lambda a: cr.Gamma(2, a), [0.5, 0]),
        (lambda a: cr.Weibull(a, 1), [0.5, 0]),
        (lambda a: cr.Beta(2, a), [0.5, 1]),
        (lambda a: cr.Dirichlet(a * np.ones(3)), [[0.2, 0.3, 0.5], [0.5, 0.5, 0]]),
    ],
)
def test_an_edge_with_no_finite_density_is_refused(dist, values):
    m = cr.Model()
    with pytest.raises(cr.DataError, match=r"'y'.*edge.*row 1"):
        m.observe("y", dist(m.param("a", cr.Gamma(2, 1))), values)


def test_an_edge_with_a_finite_density_is_accepted():
    m = cr.Model()
    a = m.param("a", cr.Gamma(2, 1))
    dists = [cr.Exponential(a), cr.Gamma(1, a), cr.Beta(1, a), cr.HalfNormal(a), cr.Uniform(0, a)]
    for at, dist in enumerate([*dists, cr.HurdleGamma(0.5, a, 1)]):
        m.observe(f"y{at}", dist, [0.5, 0, np.nan])
    m.observe("shifted", cr.Uniform(1, 1 + a), [1, 1.5])
    m.observe("censored", cr.Weibull(a, 1), [0.5, 0], censored=[0, 1])
    assert np.isfinite(m.log_density({"a": 2}))


def test_quadrature_says_when_rounding_blurs_it():
    m = cr.Model()
    m.observe("y", cr.Normal(0, m.param("s", cr.HalfNormal(3))), [1e20, -2e20])
    with pytest.warns(cr.InferenceWarning):
        cr.fit(m, "quadrature", seed=1)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_a_spread_whose_square_is_out_of_range(scale):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, scale)), scale), [2 * scale])
    b = cr.fit(m, seed=1)["b"]
    assert [b.mean() / scale, b.std() / scale] == pytest.approx([1, 0.5**0.5], rel=1e-12)


@pytest.mark.parametrize(
    "wall", [lambda a: np.where(a > 1e8, 0, -np.inf), lambda a: np.where(a < 1e8, -np.inf, 0)]
)
def test_a_start_is_found_behind_a_distant_wall(wall):
    m = cr.Model()
    m.factor("wall", wall(m.param("a", cr.Normal(0, 1e8), shape=5)))
    with pytest.warns(cr.InferenceWarning, match="effective draws"):
        assert cr.fit(m, draws=10, seed=1)["a"].draws.min() >= 1e8


def test_a_name_stays_text_in_a_notebook():
    m = cr.Model()
    m.param("<b>", cr.Normal(0, 1))
    assert "&lt;b&gt;" in m._repr_html_()
