"""Models that Python loops built, term by term."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_graphs import RandomGraph

import credo as cr
from credo.compiler import Kernel
from credo.graph import constant, evaluate, evaluate_all, gradient, substitute, variable
from credo.graph.rolling import roll
from credo.planner import Coordinates


def long_sum(m, x):
    b, total = m.param("b", cr.Normal(0, 1), shape=len(x)), 0
    for i, row in enumerate(x):
        total = total + b[i] * row if i % 3 else total - np.sin(b[i]) * row[0]
    m.observe("y", cr.Normal(total, 2), x[0])


def many_declarations(m, x):
    level, u = m.param("first", cr.Normal(0, 1)), m.param("u", cr.Normal(0, 1), shape=4)
    for i, row in enumerate(x):
        level = m.param(f"level{i}", cr.Normal(level, 1 + i))
        scale = m.param(f"scale{i}", cr.Uniform(0, 3))
        m.observe(f"y{i}", cr.Normal(level + u[np.arange(i, i + 3) % 4], scale), row)


def long_stack(m, x):
    a, b = m.param("a", cr.Normal(0, 1)), m.param("b", cr.Normal(0, 1), shape=(len(x), 3))
    rows = [a * row + b[i] if i % 2 else np.exp(b[-i]) for i, row in enumerate(x)]
    m.observe("y", cr.Normal(np.stack(rows, axis=1), 1), x.T)


def recurrence(m, x):
    a, level = m.param("a", cr.Normal(0, 1)), 0
    for row in x:
        level = np.tanh(a * level + row[0])
    m.observe("y", cr.Normal(level, 1), 0.3)


def coordinates_of(declare, n):
    m = cr.Model()
    declare(m, np.random.default_rng(0).normal(size=(n, 3)))
    return Coordinates(m.joint)


@pytest.mark.parametrize("declare", [long_sum, many_declarations, long_stack])
def test_like_terms_become_loops(declare):
    coordinates = coordinates_of(declare, 120)
    density, x = coordinates.log_density(), np.random.default_rng(1).normal(size=coordinates.size)
    kernel = Kernel(coordinates.free, density)
    assert kernel.source.count("\n") < 250
    roots = [density, *gradient(density, coordinates.free)]
    expected = np.concatenate([a.ravel() for a in evaluate_all(roots, coordinates.split(x))])
    assert_allclose(np.append(*kernel(x)), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_rolling_copies_of_a_random_graph_keeps_their_sum(seed):
    graph, point, value = RandomGraph(seed, moves=6), {}, constant(0.0)
    for _ in range(17):
        new = {}
        for at, (node, array) in enumerate(graph.point.items()):
            moved = array + 0.01 * graph.rng.normal(size=node.shape)
            new[node] = constant(moved) if at % 3 == 1 else variable("copy", node.shape)
            point |= {new[node]: moved} if new[node].varies else {}
        value = value + substitute([graph.value], new)[0]
    [flat], rolled = roll(list(point), value)
    x = np.concatenate([array.ravel() for array in point.values()])
    assert_allclose(evaluate(rolled, {flat: x}), evaluate(value, point), rtol=1e-9, atol=1e-9)


def test_what_cannot_be_rolled_is_refused_with_the_way_out():
    coordinates = coordinates_of(recurrence, 800)
    with pytest.raises(cr.ModelError, match=r"(?s)limit is 6,000.*cr\.scan"):
        Kernel(coordinates.free, coordinates.log_density())
