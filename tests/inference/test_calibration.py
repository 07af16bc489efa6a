"""Simulation-based calibration of every route and rewrite. `make calibrate` runs it at length."""

import importlib.util
import inspect
import sys

import numpy as np
import pytest
from calibration import assert_calibrated, calibration

import credo as cr
from credo.engines.nuts import chain, constants, static_hmc, tree
from credo.inference.routes import choice
from credo.planner import Coordinates
from credo.planner.reparam import as_innovations
from credo.results import restore

X, GROUP = np.linspace(-1, 1, 12), np.arange(12) % 3
CASES = {}


def case(route, *rewrites, method="auto", **options):
    def register(declare):
        def build():
            declare(m := cr.Model())
            return m

        CASES[declare.__name__] = build, route, set(rewrites), options | {"method": method}
        return build

    return register


def simulated(m, dist, shape=12):
    m.observe("y", dist, shape=shape)


@case("exact", "conjugate_prior", "draw_from_prior")
def beta_binomial(m):
    simulated(m, cr.Binomial(5, m.param("p", cr.Beta(2, 3), shape=3)[GROUP]))
    m.param("unused", cr.Laplace(0, 1))


@case("exact", "linear_gaussian")
def regression(m):
    simulated(m, cr.Normal(m.param("a", cr.Normal(0, 2)) + m.param("b", cr.Normal(1, 1)) * X, 2))


@case("exact", "normal_inverse_gamma")
def unknown_variance(m):
    sd = np.sqrt(m.param("v", cr.InverseGamma(3, 2)))
    simulated(m, cr.Normal(m.param("b", cr.Normal(0, sd)) * X, sd))


@case("exact", "sum_discrete")
def change_point(m):
    simulated(
        m, cr.Poisson(np.where(np.arange(12) < m.param("t", cr.DiscreteUniform(1, 11)), 2, 4))
    )


@case("exact", "sum_markov_chain")
def hidden_chain(m):
    state = m.param("s", cr.MarkovChain([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]]), shape=6)
    simulated(m, cr.Normal(2.0 * state, 1), 6)


@case("quadrature", "linear_gaussian")
def hierarchy(m):
    u = m.param(
        "u", cr.Normal(m.param("mu", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))), shape=3
    )
    simulated(m, cr.Normal(u[GROUP], 1))


@case("quadrature", "conjugate_prior")
def gamma_poisson_groups(m):
    simulated(
        m, cr.Poisson(m.param("r", cr.Gamma(3, m.param("b", cr.LogNormal(0, 0.5))), shape=3)[GROUP])
    )


@case("quadrature", "kalman_filter")
def random_walk(m):
    walk = cr.GaussianRandomWalk(0, m.param("s", cr.HalfNormal(1)), init_dist=cr.Normal(0, 1))
    simulated(m, cr.Normal(m.param("x", walk, shape=100), 0.5), 100)


@case("quadrature", "gaussian_process")
def process(m):
    cov = np.exp(-abs(X[:, None] - X) / m.param("length", cr.Gamma(4, 4)))
    simulated(m, cr.Normal(m.param("f", cr.MvNormal(np.zeros(12), cov=cov)), 0.5))


@case("importance", "gaussian_entries")
def factor_scores(m):
    mean = m.param("z", cr.Normal(0, 1), shape=30)[:, None] * m.param("w", cr.Gamma(4, 4), shape=3)
    simulated(m, cr.Normal(mean, m.param("s", cr.Gamma(4, 4), shape=3)), (30, 3))


def intercepts_and_slopes(m):
    sd, corr = m.param("sd", cr.Gamma(4, 4), shape=2), m.param("corr", cr.LKJCorr(2, 2))
    factor = sd[:, None] * np.linalg.cholesky(corr)
    u = m.param("u", cr.MvNormal(np.zeros(2), chol=factor), shape=3)
    return u[GROUP, 0] + u[GROUP, 1] * X


@case("importance", "linear_gaussian")
def correlated_effects(m):
    simulated(m, cr.Normal(intercepts_and_slopes(m), 0.5))


@case("nuts", "re-centre")
def sampled_correlated_effects(m):
    simulated(m, cr.Binomial(5, logit_p=intercepts_and_slopes(m)))


@case("nuts", "gaussian_rows")
def reduced_rows(m):
    x, b = np.linspace(-1, 1, 400), m.param("b", cr.Laplace(0, 1), shape=2)
    simulated(m, cr.Normal(b[0] + b[1] * x, m.param("s", cr.Gamma(4, 1))), 400)


@case("nuts", "merge_rows", "re-centre")
def multilevel(m):
    u = m.param("u", cr.Normal(0, m.param("s", cr.HalfNormal(1))), shape=3)
    simulated(m, cr.Bernoulli(logit_p=m.param("a", cr.Normal(0, 1)) + u[np.arange(900) % 3]), 900)


@case("nuts", method="nuts", rewrite=False, times=2)
def as_written(m):
    simulated(m, cr.Poisson(m.param("rate", cr.Gamma(0.7, 1), shape=2)), 2)


@case("vi", method=cr.VI(family="full_rank"))
def variational(m):
    simulated(
        m, cr.Normal(m.param("a", cr.Normal(0, 2)) + m.param("b", cr.Normal(1, 1)) * (X + 1), 2)
    )


@case("laplace", method="laplace", rewrite=False)
def laplace(m):
    simulated(
        m, cr.Normal(m.param("a", cr.Normal(0, 2)) + m.param("b", cr.Normal(1, 1)) * (X + 1), 2)
    )


@pytest.mark.parametrize("name", CASES)
def test_each_route_and_rewrite_is_calibrated(name):
    build, route, rewrites, options = CASES[name]
    assert_calibrated(build(), route, *rewrites, **options)


@pytest.mark.parametrize(
    "prior",
    [
        lambda s: cr.GaussianRandomWalk(0.1, s, init_dist=cr.Normal(0, 1)),
        lambda s: cr.Recurrent(lambda last: cr.Logistic(0.5 * last, s), lambda _, x: x, 0.0),
        lambda s: cr.Truncated(cr.Normal(0.3, s), lower=0, upper=1),
    ],
    ids=["walk", "recurrence", "truncated"],
)
def test_the_form_in_standard_noise_is_calibrated(prior, monkeypatch):
    """That form is otherwise tried only after a run that mixes badly."""
    monkeypatch.setattr(choice, "remove_funnels", as_innovations)
    m = cr.Model()
    simulated(m, cr.Logistic(m.param("x", prior(m.param("s", cr.Gamma(4, 10))), shape=6), 1), 6)
    assert_calibrated(m, "nuts", "innovations")


def test_a_dropped_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(Coordinates, "jacobian_terms", [])
    m = cr.Model()
    simulated(m, cr.Poisson(m.param("rate", cr.Gamma(2, 1))), 1)
    found = calibration(m, "nuts", rewrite=False)
    assert "rate is biased" in found.problems[0]
    assert found.plot().axes[0].get_title(loc="left") == "rate"


def test_a_wrong_conditional_variance_is_caught(monkeypatch):
    draw = restore.simulate
    monkeypatch.setattr(restore, "simulate", lambda *args: 0.5 * draw(*args))
    found = calibration(regression())
    assert "too narrow" in " ".join(found.problems)


@pytest.mark.parametrize(
    ("module", "right", "wrong", "cycle"),
    [
        (tree, "start_energy - near_energy", "near_energy - start_energy", 1),
        (static_hmc, "start_energy - energy", "energy - start_energy", 1000),
    ],
    ids=["tree", "static_hmc"],
)
def test_a_wrong_leaf_weight_is_caught(monkeypatch, tmp_path, module, right, wrong, cycle):
    def load(name, source):
        (path := tmp_path / f"{name}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    monkeypatch.setattr(constants, "SAMPLING_CYCLE", cycle)
    load("faulty_move", inspect.getsource(module).replace(right, wrong))
    faulty = load("faulty_chain", inspect.getsource(chain).replace(module.__name__, "faulty_move"))

    def calibrated():
        method = cr.NUTS(target_accept=0.5, repair=False)  # Long steps, so that weights differ.
        return calibration(as_written(), method, rewrite=False, times=2).ok

    assert calibrated()
    monkeypatch.setattr(chain, "run", faulty.run)
    assert not calibrated()


def test_a_model_that_cannot_be_simulated_is_refused():
    m = cr.Model()
    simulated(m, cr.Normal(m.param("mu", cr.Flat()), 1))
    with pytest.raises(cr.ModelError, match=r"'mu'.*improper"):
        cr.calibrate(m)
