"""Batching, resizing, selecting rows, affinity and summing, against plain evaluation."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_graphs import RandomGraph, featuring

from credo.graph import (
    Axis,
    Expr,
    batch,
    constant,
    data,
    evaluate,
    evaluate_all,
    evaluate_batch,
    gradient,
    is_affine,
    substitute,
    take_rows,
    total,
    variable,
)

seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("CREDO_RANDOM_GRAPHS", 40))))
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


def by_a_batched_graph(roots, draws, size):
    leaves = {node: constant(array) for node, array in draws.items()}
    return evaluate_all(batch(roots, leaves, size))


@seeds
@pytest.mark.parametrize("in_a_batch", [evaluate_batch, by_a_batched_graph])
def test_a_batch_equals_its_members(seed, in_a_batch):
    graph = featuring(seed)
    size, roots = graph.pick([1, 2, 3]), [*graph.nodes, *gradient(graph.value, list(graph.point))]
    chosen = [node for node in graph.point if graph.rng.random() < 0.6]
    draws = {n: graph.point[n] + 0.01 * graph.rng.normal(size=(size, *n.shape)) for n in chosen}
    fixed = {node: constant(array) for node, array in graph.point.items() if node not in draws}
    batched = in_a_batch(substitute(roots, fixed), draws, size)
    for member in range(size):
        plain = evaluate_all(roots, graph.point | {n: draws[n][member] for n in draws})
        for together, alone in zip(batched, plain, strict=True):
            assert together[member].shape == alone.shape
            assert_allclose(together[member], alone, **CLOSE)


@seeds
def test_taking_rows_equals_indexing(seed):
    graph = RandomGraph(seed)
    for node in graph.nodes:
        if node.ndim and node.shape[axis := graph.axis(node)]:
            rows = graph.rng.integers(node.shape[axis], size=graph.pick([0, 1, 3, 5]))
            taken = evaluate(take_rows(node, constant(rows), axis), graph.point)
            expected = np.take(evaluate(node, graph.point), rows, axis)
            assert taken.shape == expected.shape
            assert_allclose(taken, expected, **CLOSE)


@seeds
def test_what_is_called_affine_has_no_curvature(seed):
    graph = RandomGraph(seed)
    leaves = [node for node in graph.point if graph.rng.random() < 0.6]
    step = {node: graph.rng.normal(size=node.shape) for node in leaves}
    affine = [node for node in graph.nodes if is_affine(node, leaves)]
    values = [
        evaluate_all(affine, graph.point | {n: graph.point[n] + t * step[n] for n in leaves})
        for t in (0, 1, 2)
    ]
    for a, b, c in zip(*values, strict=True):
        assert_allclose(a * 0.5 + c * 0.5, b, **CLOSE)


def test_affine_forms_are_recognised():
    u, s = Expr(variable("u", (3,))), Expr(variable("s"))
    assert is_affine((np.ones((2, 3)) @ (np.exp(s) * u)[[0, 0, 1]] / s).node, [u.node])
    assert not is_affine((s * u).node, [u.node, s.node])


@seeds
def test_total_is_the_sum_of_every_entry(seed):
    graph = featuring(seed)
    terms = [*graph.nodes, *(2.5 * node - graph.partner(node.shape) for node in graph.nodes[:])]
    expected = sum(array.sum() for array in evaluate_all(terms, graph.point))
    assert_allclose(evaluate(total(terms), graph.point), expected, **CLOSE)


FORMULAS = [
    lambda x, b: (x @ b).mean() + b,
    lambda x, b: (x - x.mean(axis=0)) / x.std(axis=0) * b,
    lambda x, b: np.diff(x @ b).mean(),
    lambda x, b: np.concatenate([b[:1], (x @ b)[:-1]]) * x[:, 0],
    lambda x, b: np.broadcast_to(b, x.shape).sum(axis=0),
    lambda x, b: (x[:, :, None] * b).reshape(x.shape[0], -1),
    lambda x, b: np.ones_like(x[:, 0])[1:] * b[0],
    lambda x, b: np.cumsum((x @ b)[::-1]),
    lambda x, b: (x @ b)[x[:, 0] > 0].mean(),
    lambda x, b: (x * b).ravel(),
    lambda x, b: np.stack([x @ b, x[:, 0]], axis=1),
    lambda x, b: (x @ b)[1:, None] * b,
    lambda x, b: (x * b)[1:].mean(axis=0),
]


@pytest.mark.parametrize("before, after", [(6, 9), (3, 7), (7, 3), (6, 2)])
@pytest.mark.parametrize("formula", FORMULAS)
def test_substituting_other_rows_equals_numpy(formula, before, after):
    rng = np.random.default_rng(0)
    old, new = (data("x", rng.normal(size=(n, 3)), (Axis(n, "row"), 3)) for n in (before, after))
    b, value = variable("b", (3,)), rng.normal(size=3)
    [resized] = substitute([formula(Expr(old), Expr(b)).node], {old: new})
    assert_allclose(evaluate(resized, {b: value}), formula(new.attrs["value"], value), **CLOSE)
