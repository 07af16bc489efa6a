"""A model declared in a long loop is planned part by part, and equals its vector form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr
from credo.graph import evaluate
from credo.planner import Plan, apply_rules
from credo.planner.parts import connect, split

N = 70
Y = np.random.default_rng(0).normal(1, 1.5, size=(N, 2))


def counts(m, shared, at, name):
    rate = m.param(name, cr.Gamma(shared, 1), shape=np.shape(Y[at, 0]))
    m.observe(f"y of {name}", cr.Poisson(rate), np.abs(Y[at, 0]).round())


def labels(m, shared, at, name):
    label = m.param(name, cr.Bernoulli(0.3), shape=np.shape(Y[at, 0]))
    m.observe(f"y of {name}", cr.Normal(2 * label, shared), Y[at, 0])


def pairs(m, shared, at, name):
    mean = m.param(name, cr.Normal(0, 2), shape=Y[at].shape)
    m.observe(f"y of {name}", cr.Normal(mean, shared), Y[at])


def both_forms(declare):
    models = cr.Model(), cr.Model()
    shared = [m.param("shared", cr.LogNormal(0, 1)) for m in models]
    for at in range(N):
        declare(models[0], shared[0], at, f"u{at}")
    declare(models[1], shared[1], slice(None), "u")
    return models


@pytest.mark.parametrize(
    ("declare", "rule"),
    [(counts, "conjugate_prior"), (labels, "sum_discrete"), (pairs, "linear_gaussian")],
)
def test_a_loop_equals_its_vector_form(declare, rule):
    looped, vector = (cr.fit(m, seed=1) for m in both_forms(declare))
    assert looped.rewrites == [rule] * N
    assert looped.method == vector.method == "quadrature"
    assert looped.log_evidence().value == pytest.approx(vector.log_evidence().value, abs=1e-6)
    for at in (0, N - 1):
        assert_allclose(looped[f"u{at}"].mean(), vector["u"].mean()[at], rtol=1e-5)


def test_each_step_holds_the_whole_joint():
    plan = apply_rules(Plan(both_forms(labels)[0].joint))
    before, step = plan.rewrites[N // 2 - 1].joint, plan.rewrites[N // 2]
    point = {unknown.node: np.array(1) for unknown in step.joint.unknowns}
    states = [point | {step.restores[0].node: np.array(state)} for state in (0, 1)]
    summed = np.logaddexp(*(evaluate(before.log_density(), state) for state in states))
    assert evaluate(step.joint.log_density(), point) == pytest.approx(summed, rel=1e-12)


def test_a_shared_unknown_belongs_to_no_part():
    rest, parts = split(both_forms(counts)[0].joint)
    assert [unknown.name for unknown in rest.unknowns] == ["shared"]
    assert [len(part.joint.unknowns) for part in parts] == [2] * N


def test_chains_of_links():
    roots = connect(["ab", "cd", "e", "", "db"])
    assert roots["a"] == roots["c"] != roots["e"]
