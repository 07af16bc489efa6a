"""Compiled values and gradients against the NumPy evaluator and finite differences."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_graphs import featuring

from credo.compiler import Kernel
from credo.graph import evaluate, evaluate_all, gradient, walk
from credo.graph.node import OPS
from credo.graph.ops.elementwise import Elementwise

SEEDS = range(int(os.environ.get("CREDO_RANDOM_GRAPHS", 30)))
#: Operations that need structured arguments. The tests of their own modules compile them.
TESTED_ELSEWHERE = ("credo.graph.ops.linalg", "credo.graph.ops.ode", "credo.graph.ops.echo")


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_value_and_gradient(seed):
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
