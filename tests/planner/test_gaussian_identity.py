"""On random models: p(kept, removed, y) = p(kept, y) p(removed | kept, y)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr
from credo.compiler import Kernel
from credo.graph import Node, evaluate, evaluate_batch
from credo.graph.ops.views import concatenate, reshape
from credo.planner import Coordinates, Plan, apply_rules
from credo.results.restore import restore

EFFECTS = [
    "none", "centred", "non_centred", "scaled_rows", "two_vectors", "columns", "correlated",
    "cholesky", "cholesky_rows", "cholesky_columns", "nested", "crossed", "flat", "own_scales",
    "walk", "known_correlated",
]  # fmt: skip
FIXED = ["matrix", "scalars", "entries", "chain", "ridge", "multivariate", "heavy", "curved"]
NOISE = ["known", "per_row", "unknown", "weighted", "per_group", "two_outcomes", "missing"]


def effects(m, kind, rng, g, x, groups, scale):
    normal, tau = cr.Normal(0, 1), scale("tau")
    if kind == "none":
        return 0.0
    if kind == "centred":
        centre = m.param("mu", cr.Normal(1, 2)) + rng.normal(size=groups)
        return m.param("u", cr.Normal(centre, tau), shape=groups)[g]
    if kind == "flat":
        return m.param("u", cr.Flat(), shape=groups)[g] * (2 + x**2)
    if kind == "own_scales":
        return (tau * rng.uniform(1, 2, groups) * m.param("u", normal, shape=groups))[g]
    if kind in ("non_centred", "scaled_rows", "walk"):
        z = m.param("z", normal, shape=groups)
        if kind == "walk":
            return np.cumsum(tau * z)[g]
        return (m.param("mu", normal) + tau * z)[g] if kind == "non_centred" else x * tau * z[g]
    if kind == "nested":
        region = m.param("region", cr.Normal(0, scale("omega")), shape=2)
        return m.param("u", cr.Normal(region[np.arange(groups) % 2], tau), shape=groups)[g]
    if kind in ("two_vectors", "crossed"):
        u = m.param("u", cr.Normal(0, tau), shape=groups)
        v = scale("omega") * m.param("v", normal, shape=groups)
        return u[g] + (v[g] * x if kind == "two_vectors" else v[rng.permutation(g)])
    sds = np.stack([tau, scale("omega")])
    chol = sds[:, None] * np.array([[1.0, 0.0], [0.6, 0.8]])
    if kind == "columns":
        u = m.param("u", cr.Normal(m.param("mu", normal, shape=2), sds), shape=(groups, 2))
    elif kind == "correlated":
        u = m.param("u", cr.MvNormal(m.param("mu", normal, shape=2), chol=chol), shape=(groups, 2))
    elif kind == "known_correlated":
        u = m.param(
            "u", cr.MvNormal([1, 2], cov=tau**2 * np.array([[2, -1], [-1, 3]])), shape=(groups, 2)
        )
    elif kind == "cholesky_columns":
        u = (chol @ m.param("z", normal, shape=(2, groups))).T
    else:
        z = m.param("z", normal, shape=(groups, 2))
        rows = (z @ chol.T)[g] if kind == "cholesky" else z[g] @ chol.T
        return np.sum(rows * np.column_stack([np.ones(len(x)), x]), axis=1)
    return u[g, 0] + u[g, 1] * x


def fixed(m, kind, rng, x, scale):
    design = rng.normal(size=(len(x), 3))
    if kind == "scalars":
        return (m.param("a", cr.Normal(1, 3)) - design[:, 0] * m.param("b", cr.Flat())) / 2 + x
    if kind == "entries":
        b = m.param("b", cr.Normal([0, 1, 2], [1, 2, 3]))
        return b[0] + b[1] * x + np.where(x > 0, b[2], 0.5)
    if kind == "chain":
        a = m.param("a", cr.Normal(0, 2))
        return np.stack([a, m.param("b", cr.Normal(2 * a - 1, 0.5))]) @ design[:, :2].T
    if kind == "ridge":
        return design @ (scale("ridge") * m.param("b", cr.Normal(0, 1), shape=3))
    if kind == "multivariate":
        return design @ m.param("b", cr.MvNormal([1, 0, 2], cov=np.eye(3) + 0.5 * scale("common")))
    b = m.param("b", cr.Normal(0.5, 2), shape=3)
    if kind == "heavy":
        return design @ b + m.param("a", cr.StudentT(4))
    return design @ b + (np.sin(x * m.param("a", cr.Normal(0, 1))) if kind == "curved" else 0)


def random_model(seed):
    rng = np.random.default_rng(seed)
    m, groups = cr.Model(), int(rng.choice([3, 7, 24]))
    kind = EFFECTS[seed % len(EFFECTS)]
    n = groups * int(rng.integers(3, 7))
    g = (
        np.arange(n) % groups
        if kind == "flat" or rng.random() < 0.4
        else rng.integers(groups, size=n)
    )
    x, y, known = rng.normal(size=n), rng.normal(size=n), rng.random() < 0.25

    def scale(name):
        return cr.constant(rng.uniform(0.5, 2)) if known else m.param(name, cr.HalfNormal(2))

    mean = effects(m, kind, rng, g, x, groups, scale) + fixed(m, rng.choice(FIXED), rng, x, scale)
    noise, se = rng.choice(NOISE), rng.uniform(0.5, 2, n)
    if noise == "per_group":
        sigma = m.param("sigma", cr.HalfNormal(1), shape=groups)[g]
    elif noise in ("known", "per_row"):
        sigma = 0.7 if noise == "known" else se
    else:
        sigma = scale("sigma") * (se if noise == "weighted" else 1)
    if noise == "missing":
        y[:2] = np.nan
    if noise == "two_outcomes":
        m.observe("other", cr.Normal(1 - 2 * mean, rng.choice([1.5, 3])), rng.normal(size=n))
    m.observe("y", cr.Normal(mean, sigma), y)
    return m


def redrawn(rewrite, kept, removed):
    """The mean and covariance of the rewrite's redraws, which are linear in its noise."""
    noises = [step.node for step in rewrite.restores if not isinstance(step.source, Node)]
    sizes = [node.size for node in noises]

    def at(noise):
        parts = np.split(noise, np.cumsum(sizes)[:-1])
        values = kept | {n: part.reshape(n.shape) for n, part in zip(noises, parts, strict=True)}
        for step in rewrite.restores:
            if step.node not in values:
                values[step.node] = evaluate(step.source, values)
        return np.concatenate([values[u.node].ravel() for u in removed])

    mean = at(np.zeros(sum(sizes)))
    root = np.array([at(unit) - mean for unit in np.eye(sum(sizes))])
    return mean, root.T @ root


def check_rewrites(plan, seed):
    rng = np.random.default_rng(seed)
    point = {u.node: rng.uniform(0.3, 1.5, u.shape) for u in plan.original.unknowns}
    before = Plan(plan.original).joint
    for rewrite in plan.rewrites:
        rest = 0.0
        if rewrite.rule in ("linear_gaussian", "gaussian_entries"):
            kept = {u.node: point[u.node] for u in rewrite.joint.unknowns}
            removed = [u for u in before.unknowns if u.node not in kept]
            mean, cov = redrawn(rewrite, kept, removed)
            flat = concatenate([reshape(u.node, (u.node.size,)) for u in removed])
            rest = stats.multivariate_normal(mean, cov).logpdf(evaluate(flat, point))
            assert_allclose(evaluate(rewrite.details.covariance_of(flat), kept), cov, atol=1e-9)
            laws = [rewrite.details.law_of(u.node).at(kept) for u in removed]
            assert_allclose(np.concatenate([np.ravel(d.mean()) for d in laws]), mean, atol=1e-9)
            assert_allclose(np.concatenate([np.ravel(d.var()) for d in laws]), np.diag(cov))
        elif rewrite.rule != "gaussian_rows":
            return
        whole, part = (evaluate(each.log_density(), point) for each in (before, rewrite.joint))
        assert_allclose(part + rest, whole, rtol=1e-10)
        before = rewrite.joint


@pytest.mark.parametrize("seed", range(160))
def test_integrating_out_keeps_the_joint_density(seed):
    plan = apply_rules(Plan(random_model(seed).joint, "exact"))
    assert {"linear_gaussian", "gaussian_entries"} & {rewrite.rule for rewrite in plan.rewrites}
    left = {u.name for u in plan.joint.unknowns}
    assert left <= {"tau", "omega", "ridge", "common", "sigma", "a"}
    check_rewrites(plan, seed)


@pytest.mark.parametrize("seed", range(160, 256))
def test_what_pays_keeps_the_joint_density(seed):
    check_rewrites(apply_rules(Plan(random_model(seed).joint)), seed)


def test_reducing_rows_keeps_the_joint_density():
    reduced = 0
    for seed in range(256, 384):
        joint = random_model(seed).joint
        plan = apply_rules(Plan(joint, keep=frozenset(u.name for u in joint.unknowns)))
        reduced += "gaussian_rows" in [rewrite.rule for rewrite in plan.rewrites]
        check_rewrites(plan, seed)
    assert reduced >= 20


def unusual(kind):
    rng, m, normal = np.random.default_rng(0), cr.Model(), cr.Normal(0.5, 2)
    s, x, y = m.param("s", cr.HalfNormal(1)), rng.normal(size=8), rng.normal(size=(8, 3))
    kernel = s * np.exp(-np.square(x[:, None] - x) * s) + 0.1 * np.eye(8)
    noise = np.eye(3) * s + 0.3
    match kind:
        case "unknown_covariance":
            dist = cr.MvNormal(x[:, None] * m.param("b", normal, shape=3), cov=noise)
        case "covariance_by_row":
            dist = cr.MvNormal(m.param("b", normal), cov=noise * np.exp(x)[:, None, None])
        case "latent_rows":
            u = m.param("u", cr.MvNormal(m.param("b", normal, shape=3), cov=noise), shape=(8, 3))
            dist = cr.MvNormal(u, cov=np.eye(3) + 0.4)
        case "process":
            dist, y = cr.Normal(m.param("f", cr.MvNormal(x, cov=kernel)), s), y[:, 0]
        case "whitened_process":
            f = np.linalg.cholesky(kernel) @ m.param("z", cr.Normal(0, 1), shape=8)
            dist, y = cr.Normal(f + m.param("b", cr.Flat()), 0.5), y[:, 0]
        case "table":
            rows, columns = m.param("u", normal, shape=(8, 1)), m.param("v", normal, shape=3)
            dist, y[2, 1] = cr.Normal(rows + columns, s), np.nan
        case "cells":
            dist = cr.Normal(m.param("u", cr.Normal(x[:, None], s), shape=(8, 3)), [1, 2, 3])
        case "matrix_of_slopes":
            slopes = m.param("b", normal, shape=(2, 3))
            dist = cr.Normal(rng.normal(size=(8, 2)) @ slopes, s * np.array([1, 2, 3]))
        case "reference_level":
            levels = np.concatenate([np.zeros(1), m.param("u", cr.Normal(0, s), shape=3)])
            dist, y = cr.Normal(levels[np.arange(8) % 4] + m.param("b", normal), 1), y[:, 0]
        case "centred_effects":
            u = m.param("u", cr.Normal(0, s), shape=3)
            dist = cr.Normal(u - u.mean() + m.param("b", normal, shape=1), 1)
        case "differences":
            u = m.param("u", normal, shape=9)
            dist, y = cr.Normal(u[1:] - s * u[:-1], np.exp(s * x)), y[:, 0]
        case "one_row":
            dist, y = cr.Normal(m.param("b", normal) + m.param("a", normal), s), 1.5
        case "curved_prior":
            u = m.param("u", cr.Normal(np.exp(s * x), s))
            dist = cr.Normal(u[:, None] + m.param("b", normal), np.sqrt(s**2 + 1))
    m.observe("y", dist, y)
    return m


UNUSUAL = [
    "unknown_covariance", "covariance_by_row", "latent_rows", "process", "whitened_process",
    "table", "cells", "matrix_of_slopes", "reference_level", "centred_effects", "differences",
    "one_row", "curved_prior",
]  # fmt: skip


@pytest.mark.parametrize("kind", UNUSUAL)
def test_unusual_forms_leave_only_their_scale(kind):
    plan = apply_rules(Plan(unusual(kind).joint, "exact"))
    assert [unknown.name for unknown in plan.joint.unknowns] == ["s"]
    check_rewrites(plan, 0)


@pytest.mark.parametrize("case", [*UNUSUAL, *range(32)])
def test_what_is_left_batches(case):
    model = unusual(case) if case in UNUSUAL else random_model(case)
    plan, rng = apply_rules(Plan(model.joint, "exact")), np.random.default_rng(0)
    kept = {u.node: rng.uniform(0.3, 1.5, (3, *u.shape)) for u in plan.joint.unknowns}
    roots = [plan.joint.log_density(), *(n for law in plan.laws.values() for n in law.nodes)]
    for root, batched in zip(roots, evaluate_batch(roots, kept, 3), strict=True):
        single = evaluate(root, {node: values[1] for node, values in kept.items()})
        assert_allclose(batched[1], single, atol=1e-12)
    for node, draws in restore(plan, kept, 3, rng).items():
        assert draws.shape == (3, *node.shape)
        assert np.isfinite(draws).all()


@pytest.mark.parametrize("case", ["table", 2, 12])
def test_what_is_left_compiles_with_its_gradient(case):
    model = unusual(case) if case in UNUSUAL else random_model(case)
    coordinates = Coordinates(apply_rules(Plan(model.joint)).joint)
    density, x = coordinates.log_density(), np.linspace(-0.4, 0.3, coordinates.size)
    slope = np.empty(len(x))
    value = Kernel(coordinates.free, density).workspace()(x, slope)
    steps = 1e-6 * np.eye(len(x))
    around = evaluate_batch(
        [density], coordinates.split(np.vstack([x, x + steps, x - steps])), 2 * len(x) + 1
    )[0]
    assert_allclose(value, around[0])
    assert_allclose(slope, np.subtract(*np.split(around[1:], 2)) / 2e-6, rtol=1e-5, atol=1e-5)
