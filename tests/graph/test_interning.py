import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import credo as cr
from credo.graph import constant, evaluate, interning, variable


@pytest.fixture
def threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_numbers_share_a_node_only_if_nothing_tells_them_apart():
    assert len({constant(x) for x in (0, 0.0, -0.0, False, 1, 1.0, True)}) == 7
    assert constant(np.float32(0.5)) is constant(0.5) is constant(np.array(0.5))
    assert constant(float("nan")) is constant(np.nan)


def test_dead_nodes_are_neither_kept_nor_mistaken_for_new_ones():
    most = 2 * max(len(interning._table), 4096)
    for at in range(2 * most):  # Python gives the new leaves the addresses of the old.
        node = -constant(np.full(1, at))
        assert at % 100 or evaluate(node) == -at
    assert len(interning._table) <= 2 * most
    leaf = weakref.ref(node.args[0])
    del node
    assert leaf() is None


def test_threads_build_the_same_nodes(threads):
    x = variable("x")
    built = list(threads.map(lambda _: [x * (at + 0.5) + x for at in range(3000)], range(4)))
    assert built[0] == built[1] == built[2] == built[3]


def test_threads_fit_one_model_and_their_own(threads):
    def declare(shift):
        m = cr.Model()
        scale = m.param("scale", cr.HalfNormal(2))
        m.observe("y", cr.Normal(m.param("mean", cr.Normal(0, 5)), scale), np.arange(4) + shift)
        return m

    shared = declare(0)

    def answers(shift):
        fits = cr.fit(shared, seed=1), cr.fit(declare(shift), "nuts", seed=shift)
        return [post["mean"].mean() for post in fits]

    assert list(threads.map(answers, range(8))) == list(map(answers, range(8)))
