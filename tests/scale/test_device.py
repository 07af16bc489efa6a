import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import credo as cr
from credo.engines.kernels import density_kernel
from credo.engines.kernels.device import DeviceKernel, Meeting
from credo.engines.resources import Resources
from credo.planner import Coordinates

jax = pytest.importorskip("jax")
RNG = np.random.default_rng(0)
X, G, COUNTS = RNG.normal(size=(60, 3)), RNG.integers(4, size=60), RNG.poisson(3, 60)


def multilevel():
    m = cr.Model()
    b, tau = m.param("b", cr.Normal(0, 1), shape=3), m.param("tau", cr.HalfNormal(1))
    u = m.param("u", cr.Normal(1, tau), shape=4)
    m.observe("y", cr.Poisson(np.exp(m.data("x", X) @ b + u[m.index("g", G)])), COUNTS)
    return m


def special_functions():
    m = cr.Model()
    a, s = m.param("a", cr.Gamma(2, 1)), m.param("s", cr.LogNormal(0, 1))
    w = m.param("w", cr.Dirichlet(np.ones(2)))
    m.observe("n", cr.NegativeBinomial(mu=s, alpha=a), COUNTS)
    m.observe("t", cr.StudentT(a, mu=0, sigma=s), X[:, 0])
    m.observe("c", cr.Normal(a, s), X[:, 1], censored=G == 0)
    m.observe("mix", cr.Mixture(w, [cr.Normal(0, s), cr.Laplace(a, 1)]), X[:, 2])
    return m


def matrices_and_series():
    m = cr.Model()
    m.observe("v", cr.MvNormal(np.zeros(3), chol=m.param("chol", cr.LKJCholesky(3, 2))), X)
    rho = m.param("rho", cr.Uniform(-1, 1))
    _, level = cr.scan(lambda h, x: (rho * h + x, h), 0.0, X[:, 0])
    m.observe("y", cr.Normal(level, 1), X[:, 1])
    return m


@pytest.mark.parametrize("build", [multilevel, special_functions, matrices_and_series])
def test_jax_agrees_with_the_compiled_kernel(build):
    coordinates = Coordinates(build().joint)
    density = coordinates.free, coordinates.log_density()
    with Resources(device="jax"):
        kernel = density_kernel(*density)
    assert isinstance(kernel, DeviceKernel)
    x = np.random.default_rng(1).normal(0, 0.5, coordinates.size)
    expected = np.append(*density_kernel(*density)(x))
    np.testing.assert_allclose(np.append(*kernel(x)), expected, rtol=1e-9)
    assert not jax.config.jax_enable_x64  # The user's own setting is left alone.


@pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
def test_the_one_sampler_runs_on_the_device():
    options = {"method": cr.NUTS(repair=False), "draws": 200, "seed": 1}
    there = cr.fit(multilevel(), device="jax", **options)
    here = cr.fit(multilevel(), seed=2)
    for name in ("b", "u"):
        error = np.hypot(there[name].mcse(), here[name].mcse())
        assert (np.abs(there[name].mean() - here[name].mean()) < 4 * error).all()


def test_threads_share_calls_and_get_their_own_answers():
    sizes = []

    def call(points):
        sizes.append(len(points))
        threading.Event().wait(0.02)
        return points[:, 0], 2 * points

    meeting = Meeting(4, call)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(
            lambda k: [meeting.ask(np.array([k + i]))[0] for i in range(10)], range(4)
        )
    assert list(answers) == [list(range(k, k + 10)) for k in range(4)]
    assert len(sizes) < 25


def test_a_failure_on_the_device_reaches_the_user(monkeypatch):
    calls, real = iter(range(40)), DeviceKernel.at_points

    def failing(self, points):
        if next(calls, None) is None:
            raise MemoryError("the card is full")
        return real(self, points)

    monkeypatch.setattr(DeviceKernel, "at_points", failing)
    with pytest.raises(MemoryError, match="the card is full"):
        cr.fit(multilevel(), device="jax", seed=1)


def test_no_gpu_is_an_error():
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(cr.ModelError, match="no GPU"):
        cr.fit(multilevel(), device="gpu")


def test_the_density_exports_as_a_jax_function():
    from credo.inference.exports.jax import to_jax

    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(2, 3))), COUNTS)
    with pytest.raises(cr.ModelError, match="float64"):
        to_jax(m)
    with jax.enable_x64(True):
        density, rate = to_jax(m), 2.5
        value, slope = jax.jit(jax.value_and_grad(density))(np.log([rate]))
    expected = stats.gamma.logpdf(rate, 2, scale=1 / 3) + stats.poisson.logpmf(COUNTS, rate).sum()
    assert float(value) == pytest.approx(expected + np.log(rate), rel=1e-12)
    assert float(slope[0]) == pytest.approx(2 + COUNTS.sum() - 63 * rate)
    assert density.constrain(np.log([rate]))["rate"] == pytest.approx(rate)
