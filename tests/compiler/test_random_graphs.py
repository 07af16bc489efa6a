"""Compiled values and gradients against the NumPy evaluator and finite differences."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_graphs import featuring

from credo.compiler import Kernel
from credo.compiler.loops.lower import BEYOND_CACHE
from credo.graph import constant, evaluate, evaluate_all, gradient, variable, walk
from credo.graph.node import OPS
from credo.graph.ops.elementwise import Elementwise, softplus
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import sum_over

SEEDS = range(int(os.environ.get("CREDO_RANDOM_GRAPHS", 30)))
#: Operations that need structured arguments. The tests of their own modules compile them.
TESTED_ELSEWHERE = ("credo.graph.ops.linalg", "credo.graph.ops.ode", "credo.graph.ops.echo")


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_value_and_gradient(seed, monkeypatch):
    if seed % 2:  # As if every vector were too long for the cache.
        monkeypatch.setattr("credo.compiler.loops.schedule.BEYOND_CACHE", 0)
        monkeypatch.setattr("credo.compiler.loops.source._TILE", 2)
    graph = featuring(seed)
    inputs = list(graph.point)
    value, *slopes = evaluate_all([graph.value, *gradient(graph.value, inputs)], graph.point)
    slope = np.concatenate([each.ravel() for each in slopes])

    kernel = Kernel(inputs, graph.value)
    workspace, out = kernel.workspace(), np.full(kernel.size, np.nan)
    x = np.concatenate([array.ravel() for array in graph.point.values()])
    workspace(x + 0.1, out)  # Whatever this leaves in the scratch must not matter.
    assert_allclose(workspace(x, out), value, rtol=1e-9, atol=1e-9)
    assert_allclose(out, slope, rtol=1e-8, atol=1e-9)

    directions = {node: graph.rng.normal(size=node.shape) for node in inputs}
    ahead, behind = (
        evaluate(graph.value, {n: graph.point[n] + h * directions[n] for n in inputs})
        for h in (1e-7, -1e-7)
    )
    terms = slope * np.concatenate([each.ravel() for each in directions.values()])
    assert_allclose(terms.sum(), (ahead - behind) / 2e-7, atol=1e-5 * (1 + np.abs(terms).sum()))


@pytest.mark.parametrize("order", [np.sort, np.array])
def test_long_vectors_are_taken_in_tiles(order):
    rng, u = np.random.default_rng(0), variable("u", (3000,))
    group, x = order(rng.integers(3000, size=BEYOND_CACHE + 77)), rng.normal(size=BEYOND_CACHE + 77)
    rows = softplus(take(u, constant(group)) * constant(x))
    # The second sum cannot share a tile with the first, which it waits for.
    value, at = sum_over(softplus(rows - sum_over(rows, 0) / len(x)), 0), rng.normal(size=3000)
    kernel, out = Kernel([u], value), np.empty(3000)
    assert "tile" in kernel.source
    expected, slope = evaluate_all([value, *gradient(value, [u])], {u: at})
    assert_allclose(kernel.workspace()(at, out), expected, rtol=1e-10)
    assert_allclose(out, slope, rtol=1e-8)


def test_the_graphs_use_every_operation():
    used = set()
    for graph in map(featuring, SEEDS):
        used |= {n.op for n in walk([graph.value, *gradient(graph.value, list(graph.point))])}
    missing = [
        name
        for name, op in OPS.items()
        if op not in used
        and (isinstance(op, Elementwise) or not type(op).__module__.startswith(TESTED_ELSEWHERE))
    ]
    assert not missing
