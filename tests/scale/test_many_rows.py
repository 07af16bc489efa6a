import tracemalloc

import numpy as np
import pytest
from scipy import special, stats

import credo as cr
from credo.engines.kernels import density_kernel
from credo.engines.kernels.chunked import ChunkedKernel
from credo.engines.resources import Resources
from credo.graph import Expr, data, to_node, total, variable
from credo.planner import Coordinates

ROWS, GROUPS = 150_001, 30


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(1.0, 1.0, (ROWS, 4)).astype(np.float32)
    g = rng.integers(GROUPS, size=ROWS).astype(np.int16)
    y = rng.poisson(np.exp(0.1 * x.sum(axis=1) + 0.01 * g)).astype(np.float64)
    return x, g, y


def counts(x, g, y):
    m = cr.Model()
    x, g = m.data("x", x), m.data("g", g)
    b, u = m.param("b", cr.Normal(0, 1), shape=4), m.param("u", cr.Normal(0, 1), shape=GROUPS)
    m.observe("y", cr.Poisson(np.exp((x - x.mean(axis=0)) @ b + u[g])), y)
    return m


def kernel_of(model):
    coordinates = Coordinates(model.joint)
    return density_kernel(coordinates.free, coordinates.log_density())


def mapped(folder, *arrays):
    for at, array in enumerate(arrays):
        np.save(folder / f"{at}.npy", array)
    return [np.load(folder / f"{at}.npy", mmap_mode="r") for at in range(len(arrays))]


@pytest.mark.parametrize("on_disk", [False, True])
def test_chunks_add_up_to_the_density_on_any_number_of_threads(table, on_disk, tmp_path):
    x, g, y = table
    model = counts(*(mapped(tmp_path, *table) if on_disk else table))
    point = np.random.default_rng(1).normal(0, 0.2, 4 + GROUPS)
    centred = x - x.mean(axis=0, dtype=float)
    rate = np.exp(centred @ point[:4] + point[4:][g])
    value = stats.poisson.logpmf(y, rate).sum() + stats.norm.logpdf(point).sum()
    slope = np.concatenate([(y - rate) @ centred, np.bincount(g, y - rate)]) - point
    found = []
    for threads in (1, 3):
        with Resources(threads):
            kernel = kernel_of(model)
        assert isinstance(kernel, ChunkedKernel)
        kernel.work = 10**12  # So that every thread is worth waking.
        found.append(np.append(*kernel(point)))
    np.testing.assert_allclose(found[0], np.append(value, slope), rtol=1e-10)
    assert np.array_equal(*found)


def test_chunks_share_effects_that_are_computed_from_many_unknowns():
    rng, size = np.random.default_rng(0), 20_000
    z, scale = variable("z", (size,)), variable("scale")
    point = np.append(rng.normal(size=size), 0.3)
    effects, found = np.exp(0.3 * point[:-1]), np.zeros(size)
    terms, value = [z * z], point[:-1] @ point[:-1]
    for rows in (400_000, 300_000):
        g, y = rng.integers(size, size=rows), rng.normal(size=rows)
        terms.append(to_node(np.square(np.exp(Expr(scale * z))[g] - y)))
        value += np.square(effects[g] - y).sum()
        found += 2 * np.bincount(g, effects[g] - y, size) * effects
    kernel = density_kernel([z, scale], total(terms))
    assert isinstance(kernel, ChunkedKernel)
    expected = [value, *(0.3 * found + 2 * point[:-1]), found @ point[:-1]]
    np.testing.assert_allclose(np.append(*kernel(point)), expected, 1e-9, 1e-9)


def test_one_impossible_row_rules_a_point_out():
    y = np.random.default_rng(0).uniform(0, 1, 700_000)
    y[345_678] = 2.0
    m = cr.Model()
    m.observe("y", cr.Uniform(0, m.param("top", cr.Normal(0, 5)) * m.data("w", 1 + 0 * y)), y)
    kernel = kernel_of(m)
    assert isinstance(kernel, ChunkedKernel)
    assert kernel(np.array([1.9]))[0] == -np.inf
    assert kernel(np.array([2.1]))[0] == pytest.approx(
        stats.norm.logpdf(2.1, 0, 5) - len(y) * np.log(2.1)
    )


def test_rebinding_reaches_every_chunk():
    y = np.random.default_rng(0).normal(size=600_000)
    shift, mean = data("shift", np.array(0.0)), variable("mean")
    residual = data("y", y) - shift - mean
    kernel = density_kernel([mean], total([residual * residual]))
    space, slope = kernel.workspace(), np.empty(1)
    space(np.zeros(1), slope)
    kernel.rebind({shift: 2.0})
    assert isinstance(kernel, ChunkedKernel)
    assert space(np.ones(1), slope) == pytest.approx(np.square(y - 3).sum(), rel=1e-12)


def logistic(x, y):
    m = cr.Model()
    b = m.param("b", cr.Normal(0, 1), shape=x.shape[1])
    m.observe("y", cr.Bernoulli(logit_p=m.data("x", x) @ b), y)
    return m


def test_a_memory_map_is_fitted_without_a_copy(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400_000, 16), np.float32)
    y = (rng.random(len(x)) < special.expit(x[:, 0])).astype(np.int8)
    files = mapped(tmp_path, x, y)
    cr.map_estimate(logistic(*(each[:40_000] for each in files)))  # Imports and compiles.
    tracemalloc.start()
    b = cr.map_estimate(logistic(*files))["b"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert np.abs((y - special.expit(x @ b)) @ x - b).max() < 1e-2


def test_the_sampler_calls_the_chunks():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((110_000, 4))
    model = logistic(x, rng.random(len(x)) < special.expit(x[:, 0]))
    assert isinstance(kernel_of(model), ChunkedKernel)
    post, mode = cr.fit(model, draws=250, seed=1), cr.map_estimate(model)
    assert post.method == "nuts"
    assert (np.abs(post["b"].mean() - mode["b"]) < 4 * post["b"].mcse() + 1e-4).all()
    np.testing.assert_allclose(post["b"].std(), mode.std_error["b"], rtol=0.15)
