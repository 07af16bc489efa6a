import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.special

import credo as cr
from credo.compiler import Kernel
from credo.graph import Expr, evaluate, evaluate_batch, variable, walk

ROWS, MASK = np.array([2, 0, 2]), np.array([True, False, True])
TABLE = np.array([[1, 0], [3, 3], [2, 1]])

# Each takes a stack (2, 3, 4), a matrix (3, 4) and a vector (4,).
CALLS = [
    lambda s, m, v: s + m * v - 2 / v + abs(m) ** 1.5 + m // 0.3 + m % -0.7,
    lambda s, m, v: ((m > v) & ~(m > 0)) | ((m < 0.1) ^ (v >= 0)),
    lambda s, m, v: np.array([True, False, True, True]) ^ (v > 0),
    lambda s, m, v: np.cbrt(m) + np.exp2(v) + np.log10(abs(m)) + np.hypot(m, v) + np.deg2rad(v),
    lambda s, m, v: np.round(m, 1) + np.rint(np.floor(8 * m) / 2) + np.trunc(3 * m),
    lambda s, m, v: (3 * m).astype(int) + (m > 0).astype(float) + np.floor(m).astype(bool),
    lambda s, m, v: scipy.special.logit(scipy.special.expit(m)) + scipy.special.log_expit(v),
    lambda s, m, v: np.subtract.outer(v, m) + np.heaviside(m, 0.5),
    lambda s, m, v: s.sum(axis=(0, 2), keepdims=True) + s.mean(1)[:, None] + m.std(0, ddof=1),
    lambda s, m, v: s.max(0) - s.min(axis=(0, 1)) + m.prod(0) + np.prod(v) + m.var(),
    lambda s, m, v: np.any(s > 1, axis=0) * 2 + np.all(m > -1, 0),
    lambda s, m, v: np.cumsum(s, 1) + np.cumprod(s, axis=-2) + np.cumprod(m)[5:9],
    lambda s, m, v: np.argmax(s, 1) + np.argmin(m) + v.argmax(keepdims=True),
    lambda s, m, v: np.average(m, 1, weights=v**2) + np.average(v),
    lambda s, m, v: s @ m.T + m @ v + v @ v + np.dot(m, v) + (v @ s.mT)[..., None],
    lambda s, m, v: np.vecdot(s, v) + np.outer(v, m)[:2, :3] + np.trace(m) + np.trace(m, 1),
    lambda s, m, v: np.kron(m, np.eye(2)) + np.kron(v, [1.0, 2.0]),
    lambda s, m, v: np.linalg.norm(m) + np.linalg.norm(m, 1, axis=0) + np.linalg.norm(v, np.inf),
    lambda s, m, v: np.diag(v) + np.diag(v[1:], 1) + np.diag(v[2:], -2) + np.diag(m, 1).sum(),
    lambda s, m, v: np.diagonal(s, -1, 1, 2)[..., None, None] + np.tril(m, -1) + np.triu(m, 1),
    lambda s, m, v: np.select([m > 1, m > 0], [m, v], -1.0) + np.where(m > 0, 0, v),
    lambda s, m, v: np.polyval(v, m) + np.polyval([1, 2.5], v) + np.clip(m, -0.5, v**2),
    lambda s, m, v: np.take_along_axis(m, TABLE, 1) + np.take(m, [1, -1], axis=1),
    lambda s, m, v: np.take_along_axis(m, np.argmax(m, 0, keepdims=True), axis=0),
    lambda s, m, v: np.concatenate([m, v[None], np.ones((1, 4))]) + np.vstack([v, m, v]),
    lambda s, m, v: np.stack([m, m**2], -1).ravel() + np.hstack([m, m]).reshape(-1),
    lambda s, m, v: np.column_stack([v, m.T]) + np.append(v[1:], 1.0) + np.full_like(v, 2.0),
    lambda s, m, v: np.repeat(v, [1, 0, 2, 1]) + np.tile(v[:2], 2) + np.roll(m, 1, axis=1),
    lambda s, m, v: np.repeat(v, repeats=np.array([1, 0, 2, 1])) + np.fliplr(m) + np.flip(s, 0),
    lambda s, m, v: np.diff(s, 2) + np.split(m, 2, axis=1)[1] + np.split(v, [1, 3])[1],
    lambda s, m, v: np.moveaxis(s, 0, -1) + s.transpose(1, 2, 0) + np.expand_dims(m, axis=-1),
    lambda s, m, v: np.matrix_transpose(s) + np.squeeze(m.T[None]) + np.swapaxes(m, 0, 1),
    lambda s, m, v: np.linalg.slogdet(m @ m.T).logabsdet + np.linalg.slogdet(m[:, :3])[0],
    lambda s, m, v: s[1, ::-1, 1:] + s[-1, ..., None, 0] + m[:, -1:0:-1],
    lambda s, m, v: s[:, ROWS, [0, 1, -1]] + m[ROWS, 2],
    lambda s, m, v: s[0, :, ROWS[:2]] + s[[0, 1], :, [1, 1]],
    lambda s, m, v: s[[1, 0], None, [2, 2]],
    lambda s, m, v: s[None, :, 1, TABLE] + m[np.int64(1), np.array(2)],
    lambda s, m, v: s[:, MASK] + m[MASK] + m[MASK, 1:2],
    lambda s, m, v: s[:, np.eye(3, 4, dtype=bool)] + m[np.ix_([0, 1], [1, 2, 3])],
    lambda s, m, v: s[1, ..., ROWS] + v[[]].sum() + m[5:].sum(),
    lambda s, m, v: v[(m > 0).astype(int)] + sum(m) + v[range(4)],
]


@pytest.mark.parametrize("call", CALLS)
def test_expressions_agree_with_numpy(call):
    rng = np.random.default_rng(0)
    leaves = [variable("x", shape) for shape in ((2, 3, 4), (3, 4), (4,))]
    draws = {leaf: rng.normal(size=(2, *leaf.shape)) for leaf in leaves}
    expected = [call(*(values[at] for values in draws.values())) for at in range(2)]
    node = call(*map(Expr, leaves)).node
    assert node.shape == np.shape(expected[0])
    assert (node.kind == "bool") == (expected[0].dtype == bool)
    found = evaluate(node, {leaf: values[0] for leaf, values in draws.items()})
    np.testing.assert_allclose(found, expected[0], atol=1e-12)
    np.testing.assert_allclose(evaluate_batch([node], draws, 2)[0], expected, atol=1e-12)


@pytest.fixture
def b():
    return Expr(variable("b", (2,)))


@pytest.mark.parametrize(
    ("attempt", "way_out"),
    [
        (lambda b: np.arange(3.0)[(b > 0).astype(int)], "cr.constant"),
        (lambda b: np.arange(3.0)[b[0]], "cr.constant"),
        (lambda b: pd.DataFrame(np.eye(2)) @ b, "cr.constant"),
        (lambda b: scipy.sparse.csr_array(np.eye(2)) @ b, "cr.constant"),
        (lambda b: scipy.sparse.csr_matrix(np.eye(2)) @ b, "cr.constant"),
        (lambda b: np.array([b[0], b[1]]), "np.stack"),
        (lambda b: 1 if b[0] > 0 else 2, "np.where"),
        (lambda b: max(b[0], 0), "np.maximum"),
        (lambda b: b[0] ^ 2, r"\*\*"),
        (lambda b: b[b > 0], "np.where"),
        (lambda b: b[2], "outside"),
        (lambda b: np.fft.fft(b), "not available"),
    ],
)
def test_what_python_cannot_dispatch_names_the_way_out(b, attempt, way_out):
    with pytest.raises(cr.ModelError, match=way_out):
        attempt(b)


@pytest.mark.parametrize("series", [pd.Series, np.array, lambda x: cr.constant(pl.Series(x))])
@pytest.mark.parametrize(
    "combine",
    [lambda x, b: x * b, lambda x, b: b[0] - x, lambda x, b: x / b[1], lambda x, b: x + b[0],
     lambda x, b: x ** b[0], lambda x, b: x > b[0]],
)  # fmt: skip
def test_a_series_combines_with_an_expression(b, series, combine):
    values = np.array([2.5, 3.0])
    result = combine(series([1.0, 4.0]), b)
    expected = combine(np.array([1.0, 4.0]), values)
    np.testing.assert_allclose(evaluate(result.node, {b.node: values}), expected)


def test_a_polars_series_must_come_second(b):
    series, values = pl.Series([1.0, 4.0]), np.array([2.5, 3.0])
    np.testing.assert_allclose(evaluate((b * series).node, {b.node: values}), [2.5, 12])
    with pytest.raises(TypeError):  # Polars gives the right operand no say.
        series * b[0]


def test_sparse_products_agree_with_dense_ones():
    rng = np.random.default_rng(1)
    sparse = scipy.sparse.random_array((5, 4), density=0.4, rng=rng)
    x, value = variable("x", (4, 5)), rng.normal(size=(4, 5))

    def products(a, raw, x):
        return (a @ x + x[0, 0] * a @ x[:, 1] + x[1] @ (a / 2 - a * x[1, 1]) @ a.T) + (
            x @ raw
        ).sum()

    result = products(cr.constant(sparse), sparse, Expr(x))
    assert all(node.op.name != "sparse" for node in walk([result.node]))
    dense = sparse.toarray()
    np.testing.assert_allclose(evaluate(result.node, {x: value}), products(dense, dense, value))
    references = result, products(dense, dense, Expr(x))
    found, expected = (Kernel([x], r.sum().node)(value.ravel())[1] for r in references)
    np.testing.assert_allclose(found, expected)


def test_a_huge_sparse_matrix_is_never_made_dense():
    n = 200_000
    steps = cr.constant(scipy.sparse.eye_array(n - 1, n, k=1) - scipy.sparse.eye_array(n - 1, n))
    m = cr.Model()
    u = m.param("u", cr.Flat(), shape=n)
    m.factor("smooth", -((2 * steps @ u) ** 2))
    assert m.log_density({"u": np.arange(n)}) == -4 * (n - 1)
    with pytest.raises(cr.ModelError, match="dense"):
        evaluate(np.exp(steps).node)
    with pytest.raises(cr.DataError, match="constant"):
        m.data("x", scipy.sparse.eye_array(3))
