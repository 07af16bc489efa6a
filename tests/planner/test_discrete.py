"""Summing out discrete unknowns, against brute force."""

import itertools

import numpy as np
import pytest
from checks import log_evidence
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from credo.graph import Expr, Node, evaluate, walk
from credo.planner import Plan, apply_rules


def assert_draws_match(draws, mean, sd):
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mean) <= 4 * sd / np.sqrt(4000))


def test_a_diagnostic_test():
    m = cr.Model()
    ill = m.param("ill", cr.Bernoulli(0.01))
    m.observe("positive", cr.Bernoulli(np.where(ill, 0.95, 0.05)), 1)
    post = cr.fit(m)
    assert (post.method, post.rewrites) == ("exact", ["sum_discrete"])
    assert_allclose(post["ill"].mean(), 0.161016949, rtol=1e-8)
    assert_allclose(log_evidence(post), np.log(0.059))
    assert post["ill"].mcse() == 0


def test_finite_hypotheses_as_an_index():
    chances, prior = np.array([0.0, 0.2, 0.5, 0.9]), np.array([0.1, 0.2, 0.3, 0.4])
    m = cr.Model()
    coin = m.param("coin", cr.Categorical(prior))
    m.observe("heads", cr.Binomial(10, cr.constant(chances)[coin]), [6, 4])
    joint = prior * stats.binom.pmf([[6], [4]], 10, chances).prod(axis=0)
    assert_allclose(cr.fit(m)["coin"].distribution.p, joint / joint.sum())


@pytest.mark.parametrize("seed", range(4))
def test_a_random_network_has_exact_marginals_and_joint_draws(seed):
    rng, m, nodes, tables = np.random.default_rng(seed), cr.Model(), [], []
    for at in range(7):
        parents = rng.choice(at, min(at, 2), replace=False)
        table = rng.uniform(0.05, 0.95, (2,) * len(parents))
        dist = cr.Bernoulli(cr.constant(table)[tuple(nodes[p] for p in parents)])
        nodes.append(m.observe("seen", dist, 1) if at == 4 else m.param(f"z{at}", dist))
        tables.append((parents, table))
    states = np.array([s for s in itertools.product([0, 1], repeat=7) if s[4]])
    chances = [table[tuple(states[:, parents].T)] for parents, table in tables]
    joint = np.prod([np.where(s, p, 1 - p) for s, p in zip(states.T, chances, strict=True)], 0)
    post, weights = cr.fit(m, seed=1), joint / joint.sum()
    assert_allclose(log_evidence(post), np.log(joint.sum()))
    for at in (0, 1, 2, 3, 5, 6):
        assert_allclose(post[f"z{at}"].mean(), weights @ states[:, at], rtol=1e-12)
    assert_draws_match(
        post["z0"].draws * post["z2"].draws, weights @ (states[:, 0] * states[:, 2]), 0.5
    )


def test_a_long_chain_of_scalars_is_not_exponential():
    m, step = cr.Model(), np.array([[0.9, 0.1], [0.2, 0.8]])
    z = m.param("z0", cr.Bernoulli(0.5))
    for at in range(1, 24):
        z = m.param(f"z{at}", cr.Bernoulli(np.where(z, 0.8, 0.1)))
    m.observe("y", cr.Bernoulli(np.where(z, 0.8, 0.1)), 1)
    reach = np.linalg.matrix_power(step, 24)[:, 1]
    assert_allclose(cr.fit(m)["z0"].mean(), reach[1] / reach.sum(), rtol=1e-12)


def log_marginal(y, a=2.0, b=1.0):
    s = y.sum()
    return special.gammaln(a + s) - (a + s) * np.log(b + len(y)) - special.gammaln(y + 1).sum()


COUNTS = np.array([4, 5, 3, 6, 2, 4, 1, 0, 2, 1, 0, 1, 3, 4])


@pytest.mark.parametrize("form", ["where", "index"])
def test_a_change_point_with_gamma_rates(form):
    m, years = cr.Model(), 1900 + np.arange(len(COUNTS))
    tau = m.param("tau", cr.DiscreteUniform(years[0], years[-1]))
    if form == "where":
        rate = np.where(years < tau, m.param("r", cr.Gamma(2, 1)), m.param("s", cr.Gamma(2, 1)))
    else:
        rate = m.param("r", cr.Gamma(2, 1), shape=2)[np.where(years < tau, 0, 1)]
    m.observe("y", cr.Poisson(rate), COUNTS)
    post, cuts = cr.fit(m, seed=1), range(len(COUNTS))
    joint = np.exp([log_marginal(COUNTS[:k]) + log_marginal(COUNTS[k:]) for k in cuts]) / len(cuts)
    weights = joint / joint.sum()
    early = post["r"] if form == "where" else post["r"][0]
    given = stats.gamma([2 + COUNTS[:k].sum() for k in cuts], scale=1 / (1 + np.array(cuts)))
    assert post.method == "exact"
    assert_allclose(log_evidence(post), np.log(joint.sum()))
    assert_allclose(post["tau"].pdf(years), weights)
    assert_allclose(post["tau"].median(), years[np.argmax(weights.cumsum() >= 0.5)])
    assert_allclose(
        [early.mean(), early.cdf(3.0)], [weights @ given.mean(), weights @ given.cdf(3)]
    )
    assert_draws_match(early.draws, early.mean(), early.std())
    assert_draws_match(post["tau"].draws, weights @ years, post["tau"].std())


def test_two_change_points_of_which_one_bounds_the_other():
    m, n = cr.Model(), len(COUNTS)
    first = m.param("first", cr.DiscreteUniform(1, n - 2))
    second = m.param("second", cr.DiscreteUniform(first + 1, n - 1))
    a, b, c = (m.param(name, cr.Gamma(2, 1)) for name in "abc")
    t = np.arange(n)
    m.observe("y", cr.Poisson(np.where(t < first, a, np.where(t < second, b, c))), COUNTS)
    i, j = np.array(list(itertools.combinations(range(1, n), 2))).T
    parts = [np.split(COUNTS, cuts) for cuts in zip(i, j, strict=True)]
    joint = np.exp([sum(map(log_marginal, each)) for each in parts]) / (n - 2) / (n - 1 - i)
    middle = [(2 + each[1].sum()) / (1 + len(each[1])) for each in parts]
    post = cr.fit(m)
    assert_allclose(log_evidence(post), np.log(joint.sum()))
    means = [post[name].mean() for name in ("first", "second", "b")]
    assert_allclose(means, np.array([i, j, middle]) @ joint / joint.sum())


def labelled(kind, rng):
    """A model with discrete `z`, values for its unknowns, and how many states each entry has."""
    m, n = cr.Model(), 6
    y, mu = rng.normal(size=n), m.param("mu", cr.StudentT(4, 0, 3), shape=3)
    values = {"mu": rng.normal(size=3)}
    if kind == "mixture":
        w, s = m.param("w", cr.Dirichlet([1, 2, 3])), m.param("s", cr.Gamma(2, 1), shape=3)
        z = m.param("z", cr.Categorical(w), shape=n)
        m.observe("y", cr.Normal(mu[z], 1 / np.sqrt(s[z])), np.where(np.arange(n) == 2, np.nan, y))
        values |= {"w": rng.dirichlet([2, 2, 2]), "s": rng.gamma(2, size=3)}
    elif kind == "groups":
        z = m.param("z", cr.Bernoulli(0.3), shape=3)
        m.observe("y", cr.Laplace(mu[z[rng.integers(3, size=n)]], 1), y)
    elif kind == "columns":
        z = m.param("z", cr.Bernoulli(0.3), shape=(3, 1))
        m.observe("y", cr.Laplace(z * mu[:2], 1), y.reshape(3, 2))
    elif kind == "slab":
        z = m.param("z", cr.Bernoulli(0.3), shape=n)
        m.observe("y", cr.Laplace(m.param("b", cr.Laplace(mu[0], 0.1 + z)), 1), y)
        values["b"] = rng.normal(size=n)
    elif kind == "factor":
        z = m.param("z", cr.Binomial(np.arange(n), 0.3))
        m.factor("f", -np.sum((y - z * mu[0]) ** 2))
    else:
        z = m.param("z", cr.Bernoulli(0.3), shape=3)
        m.observe("y", cr.Laplace(rng.normal(size=(n, 3)) @ (z * mu), 1), y)
    return m, values | {
        "z": rng.integers(2, size=z.shape) * (np.arange(z.size) > 0).reshape(z.shape)
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["mixture", "groups", "columns", "slab", "factor", "selection"])
def test_the_joint_is_the_sum_times_the_conditional(kind, seed):
    m, values = labelled(kind, np.random.default_rng(seed))
    plan, point = apply_rules(Plan(m.joint)), m.joint.point(values)
    assert [rewrite.rule for rewrite in plan.rewrites] == ["sum_discrete"]
    assert ("Each of" in plan.rewrites[0].description) == (kind != "selection")
    first, last = plan.restores[0], plan.restores[-1]
    if isinstance(last.source, Node):
        matches = (evaluate(last.source.args[0]) == values["z"]).all(axis=1)
        point[first.node] = np.argmax(matches)
    removed = evaluate(first.source.log_density(Expr(first.node)).node, point).sum()
    assert_allclose(evaluate(plan.joint.log_density(), point) + removed, m.log_density(values))


def test_entries_that_share_a_term_are_listed_jointly():
    m = cr.Model()
    z = m.param("z", cr.Bernoulli([0.2, 0.5, 0.7]))
    m.observe("y", cr.Normal(z @ np.array([1.0, 2.0, 3.0]), 0.5), 3.1)
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    joint = stats.bernoulli.pmf(states, [0.2, 0.5, 0.7]).prod(1) * stats.norm.pdf(
        3.1, states @ [1, 2, 3], 0.5
    )
    post, weights = cr.fit(m, seed=1), joint / joint.sum()
    assert_allclose(post["z"].mean(), weights @ states)
    assert_draws_match(post["z"].draws[..., :2].prod(-1), weights @ states[:, :2].prod(1), 0.5)


def test_a_mixture_is_sampled_without_its_labels():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.poisson(2, 30), rng.poisson(9, 20)])
    m = cr.Model()
    rates = m.param("rates", cr.Gamma([20, 90], 10))
    z = m.param("z", cr.Bernoulli(0.4), shape=len(y))
    m.observe("y", cr.Poisson(rates[z]), y)
    post = cr.fit(m, "nuts", seed=1)
    assert post.rewrites == ["sum_discrete"]
    a, b = np.meshgrid(np.linspace(0.5, 4.5, 80), np.linspace(5, 14, 80))
    rows = 0.6 * stats.poisson.pmf(y, a[..., None]) + 0.4 * stats.poisson.pmf(y, b[..., None])
    weights = rows.prod(-1) * stats.gamma.pdf(a, 20, scale=0.1) * stats.gamma.pdf(b, 90, scale=0.1)
    means = np.array([(weights * a).sum(), (weights * b).sum()]) / weights.sum()
    assert np.all(np.abs(post["rates"].mean() - means) < 4 * post["rates"].mcse())


def test_a_count_without_an_upper_bound():
    m = cr.Model()
    m.observe("seen", cr.Binomial(m.param("n", cr.Poisson([30, 400])), 0.25), [9, 130])
    post = cr.fit(m)  # The unseen ones are Poisson too.
    assert_allclose(post["n"].mean(), [9 + 22.5, 130 + 300], rtol=1e-12)
    assert_allclose(log_evidence(post), stats.poisson.logpmf([9, 130], [7.5, 100]).sum())


def test_an_unbounded_count_with_a_conjugate_chance():
    y, n = np.array([12, 15, 9]), np.arange(15, 400)
    m = cr.Model()
    m.observe("y", cr.Binomial(m.param("n", cr.Poisson(40)), m.param("p", cr.Beta(2, 3))), y)
    ways = np.log(special.comb(n, y[:, None])).sum(0) + special.betaln(38, 3 * n - 33)
    weights = special.softmax(stats.poisson.logpmf(n, 40) + ways)
    post = cr.fit(m)
    assert_allclose(
        [post["n"].mean(), post["p"].mean()], [weights @ n, weights @ (38 / (5 + 3 * n))]
    )


def test_what_cannot_be_summed_is_refused_with_the_reason():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("z", cr.Bernoulli(0.5), shape=40).sum(), 1), 3)
    with pytest.raises(cr.ModelError, match=r"'y' ties its 40 entries together.*2\^40"):
        cr.fit(m, "exact")
    m = cr.Model()
    m.observe("y", cr.Binomial(m.param("n", cr.Poisson(m.param("r", cr.LogNormal(0, 1)))), 0.5), 3)
    with pytest.raises(cr.ModelError, match=r"infinitely many states.*upper bound"):
        cr.fit(m, "exact")


def test_data_that_no_state_can_produce():
    m = cr.Model()
    m.observe("y", cr.Binomial(m.param("n", cr.DiscreteUniform(1, 5)), 0.5), 9)
    with pytest.raises(cr.DataError, match="No value of 'n'"):
        cr.fit(m)


@pytest.mark.parametrize("compare", [np.less, np.less_equal, np.greater, np.greater_equal])
def test_running_sums_agree_with_the_model_for_unsorted_and_tied_times(compare):
    rng, m = np.random.default_rng(0), cr.Model()
    t, tau = rng.integers(20, size=60), m.param("tau", cr.DiscreteUniform(-1, 21))
    top = m.param("top", cr.LogNormal(0, 1), shape=2)
    y = np.where(compare(t, 12), 3, 1) * rng.random(60)  # Some states are impossible.
    m.observe("y", cr.Uniform(0, np.where(compare(t, tau - 1), top[0], top[1])), y)
    joint, values = apply_rules(Plan(m.joint)).joint, {"top": [3.5, 1.5]}
    assert "cumsum" in [node.op.name for node in walk([joint.log_density()])]
    expected = special.logsumexp([m.log_density(values | {"tau": k}) for k in range(-1, 22)])
    assert_allclose(evaluate(joint.log_density(), joint.point(values)), expected)


def test_a_change_point_among_a_hundred_thousand_rows():
    n, m = 10**5, cr.Model()
    y = np.random.default_rng(0).random(n) < np.where(np.arange(n) < 30_000, 0.3, 0.32)
    a, b = m.param("a", cr.Beta(1, 1)), m.param("b", cr.Beta(1, 1))
    tau, cuts = m.param("tau", cr.DiscreteUniform(1, n)), np.arange(1, n + 1)
    m.observe("y", cr.Bernoulli(np.where(np.arange(n) < tau, a, b)), y)
    early, late = y.cumsum(), y.sum() - y.cumsum()
    logs = special.betaln(1 + early, 1 + cuts - early) + special.betaln(
        1 + late, 1 + n - cuts - late
    )
    assert_allclose(cr.fit(m)["tau"].mean(), special.softmax(logs) @ cuts, rtol=1e-8)
