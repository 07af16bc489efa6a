"""An expression equals its offset plus its design times the unknowns, whatever the other values."""

import tracemalloc

import numpy as np
import pytest
from random_graphs import RandomGraph
from scipy import sparse

import credo as cr
from credo.graph import Expr, evaluate, gradient, variable, variables
from credo.graph.affine import dense_design, linear_form, offset_of, sparse_design

RNG = np.random.default_rng(0)
X, G, H = RNG.normal(size=(12, 3)), RNG.integers(0, 4, 12), RNG.integers(0, 3, 12)
S = sparse.random_array((12, 4), density=0.4, rng=RNG)
SHAPES = {"a": (), "b": (3,), "z": (4,), "Z": (4, 3), "tau": (), "w": (12,), "L": (3, 3)}
a, b, z, Z, tau, w, L = (Expr(variable(name, shape)) for name, shape in SHAPES.items())
LEAVES = [each.node for each in (a, b, z, Z)]

CASES = {
    "regression": lambda: 3 + a + X @ b + np.exp(tau),
    "crossed": lambda: tau * z[G] + b[H] / tau - a,
    "slopes": lambda: ((Z @ L.T)[G] * X).sum(1),
    "slopes_by_columns": lambda: (X * (L @ Z.T).T[G]).sum(-1) * tau,
    "loadings": lambda: w * (z[G] + 1) + z[G] * tau,
    "unknown_design": lambda: (X * w[:, None]) @ b,
    "stacked": lambda: (X * np.stack([a, tau, 2 * a])).sum(1),
    "sum_of_all": lambda: (X[:4] * Z).sum() + (2 * b).sum() + (X[:, :1] * b).sum(),
    "running_sum": lambda: np.cumsum(tau * z + 1)[G],
    "sparse_matrix": lambda: cr.constant(S) @ (tau * z),
    "chosen": lambda: np.where(w > 0, z[G], a + 2) + np.where(G > 1, np.exp(w) * a, b[H]),
    "solved": lambda: np.linalg.solve(L @ L.T, b + 1),
    "joined": lambda: np.concatenate([z[1:] - z[:-1], np.ones(2), Z.ravel()]),
    "free_of_them": lambda: w * tau,
}


@pytest.mark.parametrize("case", CASES)
def test_designs_rebuild_the_expression(case):
    root, rng = CASES[case]().node, np.random.default_rng(1)
    others = {each.node: rng.normal(size=each.shape) for each in (tau, w, L)}
    found = sparse_design(root, LEAVES)
    assert (np.diff(found.rows * found.shape[1] + found.columns) > 0).all()
    entries = evaluate(found.values, others), (found.rows, found.columns)
    matrix = sparse.coo_array(entries, found.shape).toarray()
    np.testing.assert_allclose(evaluate(dense_design(root, LEAVES), others), matrix, atol=1e-10)
    values = {leaf: rng.normal(size=leaf.shape) for leaf in LEAVES}
    u = np.concatenate([value.ravel() for value in values.values()])
    rebuilt = evaluate(offset_of(root, LEAVES), others).ravel() + matrix @ u
    np.testing.assert_allclose(rebuilt, evaluate(root, values | others).ravel(), atol=1e-10)


@pytest.mark.parametrize("expression", [a * b, np.exp(z), 1 / a])
def test_what_is_not_affine_has_no_design(expression):
    assert sparse_design(expression.node, LEAVES) is None


def test_group_effects_store_one_entry_a_row_and_one_parameter():
    effects, group = variable("effects", (50_000,)), np.arange(200_000) % 50_000
    root = (tau * Expr(effects)[group] + 1e300).node
    found = sparse_design(root, [effects])
    assert found.parameters.size == 1
    np.testing.assert_array_equal(found.columns, group)
    assert not variables([offset_of(root, [effects])])


def test_a_long_recurrence_needs_no_recursion():
    level = a
    for _ in range(600):
        level = level * w
    found = sparse_design(level.node, [a.node])
    values = evaluate(found.values, {w.node: np.full(12, 1.001)})
    np.testing.assert_allclose(values, 1.001**600)


def test_stacked_coefficients_take_memory_linear_in_their_number():
    design = np.ones((2000, 100))
    root = (design * np.stack([Expr(variable("b")) for _ in range(100)])).sum(1).node
    tracemalloc.start()
    linear_form(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * design.nbytes


@pytest.mark.parametrize("seed", range(150))
def test_designs_of_random_graphs_equal_their_gradients(seed):
    graph = RandomGraph(seed)
    for node in graph.nodes:
        for leaf in variables([node]):
            if node.kind == "float" and (found := sparse_design(node, [leaf])):
                weights = graph.rng.normal(size=node.shape)
                [expected] = gradient(node * weights, [leaf])
                terms = evaluate(found.values, graph.point) * weights.ravel()[found.rows]
                np.testing.assert_allclose(
                    np.bincount(found.columns, terms, leaf.size),
                    evaluate(expected, graph.point).ravel(),
                    atol=1e-9,
                )
