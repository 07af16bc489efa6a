"""Simulation-based calibration of every route and rewrite. `make calibrate` runs it at length."""

import importlib.util
import inspect
import os
import sys

import numpy as np
import pytest

import credo as cr
from credo.engines.nuts import chain, constants, static_hmc, tree
from credo.inference.routes import choice
from credo.planner import Coordinates
from credo.planner.innovations import as_innovations
from credo.results import restore

SIMULATIONS = int(os.environ.get("SIMULATIONS", "60"))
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


@case("nuts", "gaussian_rows")
def reduced_rows(m):
    x, b = np.linspace(-1, 1, 400), m.param("b", cr.Laplace(0, 1), shape=2)
    simulated(m, cr.Normal(b[0] + b[1] * x, m.param("s", cr.Gamma(4, 1))), 400)


@case("nuts", "merge_rows", "re-centre")
def multilevel(m):
    u = m.param("u", cr.Normal(0, m.param("s", cr.HalfNormal(1))), shape=3)
    simulated(m, cr.Bernoulli(logit_p=m.param("a", cr.Normal(0, 1)) + u[np.arange(900) % 3]), 900)


@case("nuts", method="nuts", rewrite=False)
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
def test_ranks_are_uniform(name, monkeypatch):
    build, route, rewrites, options = CASES[name]
    module, applied = importlib.import_module("credo.inference.frequentist.calibrate"), set()
    fit = module.fit_joint

    def noting_rewrites(*args):
        post = fit(*args)
        applied.update(post.rewrites)
        return post

    monkeypatch.setattr(module, "fit_joint", noting_rewrites)

    found = cr.calibrate(build(), simulations=SIMULATIONS, seed=1, **options)

    assert found.ok, str(found)
    assert set(found.routes) == {route} and rewrites <= applied


@pytest.mark.parametrize(
    "prior",
    [
        lambda s: cr.GaussianRandomWalk(0.1, s, init_dist=cr.Normal(0, 1)),
        lambda s: cr.Recurrent(lambda last: cr.Logistic(0.5 * last, s), lambda _, x: x, 0.0),
        lambda s: cr.Truncated(cr.Normal(0.3, s), lower=0, upper=1),
    ],
    ids=["walk", "recurrence", "truncated"],
)
def test_ranks_are_uniform_in_terms_of_standard_noise(prior, monkeypatch):
    """That form is otherwise tried only after a run that mixes badly."""
    monkeypatch.setattr(choice, "remove_funnels", as_innovations)
    m = cr.Model()
    simulated(m, cr.Logistic(m.param("x", prior(m.param("s", cr.Gamma(4, 10))), shape=6), 1), 6)
    found = cr.calibrate(m, simulations=SIMULATIONS, seed=1)
    assert found.ok, str(found)


def test_a_dropped_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(Coordinates, "jacobian_terms", [])
    m = cr.Model()
    simulated(m, cr.Poisson(m.param("rate", cr.Gamma(2, 1))), 1)
    found = cr.calibrate(m, "nuts", rewrite=False, simulations=100, seed=1)
    assert "rate is biased" in found.problems[0]
    assert found.plot().axes[0].get_title(loc="left") == "rate"


def test_a_wrong_conditional_variance_is_caught(monkeypatch):
    draw = restore.simulate
    monkeypatch.setattr(restore, "simulate", lambda *args: 0.5 * draw(*args))
    found = cr.calibrate(regression(), simulations=100, seed=1)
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
        return cr.calibrate(as_written(), method, rewrite=False, simulations=200, seed=1).ok

    assert calibrated()
    monkeypatch.setattr(chain, "run", faulty.run)
    assert not calibrated()


def test_a_model_that_cannot_be_simulated_is_refused():
    m = cr.Model()
    simulated(m, cr.Normal(m.param("mu", cr.Flat()), 1))
    with pytest.raises(cr.ModelError, match=r"'mu'.*improper"):
        cr.calibrate(m)
