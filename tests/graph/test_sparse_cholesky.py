"""The sparse engine against dense algebra, interpreted and compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from credo.compiler import Kernel
from credo.graph import Expr, constant, evaluate, evaluate_batch, gradient, to_node, variable
from credo.graph.ops.reduction import sum_over
from credo.graph.sparse import Pattern, Quadratic, SparsePositive, normal_equations


def lattice(side):
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return sparse.kronsum(line, line).toarray()


def crossed(rng, rows, *levels):
    design = np.hstack([np.eye(n)[rng.integers(n, size=rows)] for n in levels])
    return design.T @ design


PATTERNS = {
    "one": lambda rng: np.ones((1, 1)),
    "diagonal": lambda rng: np.eye(5),
    "dense": lambda rng: np.ones((40, 40)),
    "slopes": lambda rng: np.kron(crossed(rng, 150, 60, 9, 1), np.ones((3, 3))),
    "wide blocks": lambda rng: np.kron(crossed(rng, 14, 6, 3), np.ones((70, 70))),
    "lattice": lambda rng: lattice(22),
    "crossed": lambda rng: crossed(rng, 1500, 300, 90, 7),
}


def example(name):
    rng = np.random.default_rng(3)
    used = PATTERNS[name](rng) != 0
    dense = np.tril(used * rng.normal(size=used.shape), -1)
    dense += dense.T
    dense += np.diag(np.abs(dense).sum(axis=1) + 0.1)
    rows, columns = rng.permutation(np.argwhere(np.triu(dense))).T
    values = variable("values", rows.shape)
    matrix = SparsePositive(Pattern(len(dense), rows, columns), values)
    return rng, dense, matrix, {values: dense[rows, columns]}


@pytest.mark.parametrize("name", PATTERNS)
def test_determinant_solves_and_selected_inverse_equal_dense_algebra(name):
    rng, dense, matrix, at = example(name)
    n, inverse, pattern = len(dense), np.linalg.inv(dense), matrix.pattern
    assert_allclose(evaluate(matrix.log_det(), at), np.linalg.slogdet(dense)[1], rtol=1e-12)
    for vectors in rng.normal(size=n), rng.normal(size=(11, n)):
        assert_allclose(
            evaluate(matrix.solve(constant(vectors)), at), vectors @ inverse, atol=1e-11
        )
    root = evaluate(matrix.colour(constant(np.eye(n))), at)
    assert_allclose(root.T @ root, inverse, atol=1e-11)
    assert_allclose(evaluate(matrix.whiten(constant(np.eye(n))), at), root.T, atol=1e-11)
    selected = evaluate(matrix.inverse_at(pattern.rows, pattern.columns), at)
    assert_allclose(selected, inverse[pattern.rows, pattern.columns], atol=1e-11)


@pytest.mark.parametrize("name", PATTERNS)
def test_gradients_equal_differences_in_graphs_batches_and_kernels(name):
    rng, dense, matrix, at = example(name)
    values, v = matrix.values, variable("v", (2, len(dense)))
    weights = constant(rng.normal(size=v.shape))
    total = matrix.log_det() + sum_over(
        weights * (matrix.solve(v) + matrix.colour(v) + 2 * matrix.whiten(v))
    )
    at[v] = rng.normal(size=v.shape)
    step = {node: 1e-7 * rng.normal(size=node.shape) for node in at}
    around = {node: np.stack([at[node] + step[node], at[node] - step[node]]) for node in at}
    heights, *slopes = evaluate_batch([total, *gradient(total, [values, v])], around, 2)
    slopes = [each.mean(axis=0) for each in slopes]
    change = (slopes[0] * step[values]).sum() + (slopes[1] * step[v]).sum()
    assert_allclose(change, (heights[0] - heights[1]) / 2, rtol=1e-5)
    height, slope = Kernel([values, v], total)(np.append(at[values], at[v]))
    assert_allclose(height, heights.mean(), rtol=1e-8)
    assert_allclose(slope, np.append(*slopes), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["dense", "lattice"])
def test_a_matrix_that_is_not_positive_definite_gives_nan(name):
    _, _, matrix, at = example(name)
    at[matrix.values][np.argmax(matrix.pattern.rows == matrix.pattern.columns)] = 0.0
    assert np.isnan(evaluate(matrix.log_det(), at))


def test_normal_equations_are_the_derivatives_of_the_sum_of_squares():
    rng = np.random.default_rng(5)
    b, z, s = variable("b", (3,)), variable("z", (6, 2)), variable("s", (4,))
    x, g, h = rng.normal(size=(30, 3)), rng.integers(6, size=30), rng.integers(4, size=30)
    slopes, scales, chain = Expr(z) @ Expr(s).reshape(2, 2), Expr(s), lattice(2)
    mean = x @ Expr(b) + (slopes[g] * x[:, :2]).sum(axis=1) + Expr(b)[0] + np.exp(scales[h])
    quadratics = [
        Quadratic(to_node(rng.normal(size=30) - mean), to_node(scales[h] * rng.random(30))),
        Quadratic(to_node(mean[:9] - 1), to_node(np.exp(scales[0] * x[:9, 0]))),
        Quadratic(z, constant(2.0)),
        Quadratic(to_node(Expr(z)[:4, 0] - scales[1]), to_node(scales[2]), sparse.csr_array(chain)),
    ]
    last = quadratics[-1]
    total = sum(sum_over(q.weight * q.residual * q.residual) for q in quadratics[:-1])
    total += last.weight * to_node(Expr(last.residual) @ chain @ Expr(last.residual))
    precision, shift = normal_equations(quadratics, [b, z])
    at = {s: rng.random(4) + 0.5, b: rng.normal(size=3), z: rng.normal(size=(6, 2))}
    dense, pattern = np.zeros((15, 15)), precision.pattern
    dense[pattern.rows, pattern.columns] = evaluate(precision.values, at)
    dense[pattern.columns, pattern.rows] = evaluate(precision.values, at)
    slope = np.append(*(evaluate(each, at) for each in gradient(total, [b, z])))
    assert_allclose(2 * (dense @ np.append(at[b], at[z]) - evaluate(shift, at)), slope, rtol=1e-11)
