import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import credo as cr
from credo.graph import variable
from credo.results.deduction import Deduction
from credo.results.marginals.marginal import Marginal
from credo.results.quantities import Quantities

BETA = stats.beta(11, 6)


@functools.cache
def coin(route):
    m = cr.Model()
    p = m.param("p", cr.Beta(2, 3))
    m.observe("y", cr.Binomial(12, p), 9)
    m.derive("logit", cr.math.logit(p))
    post = cr.fit(m, route, seed=1, rewrite=route == "exact", draws=5000)
    assert post.method == route
    return post


def from_law(law, labels=()):
    return Marginal("x", labels, lambda: law.sample((4, 1000), seed=0), True, law)


def from_draws(draws, labels=()):
    return Marginal("x", labels, lambda: draws, True)


def pinball(theta, action):
    return 3 * (theta - action) if theta > action else action - theta


def linex(theta, action):
    return np.exp(5 * (action - theta)) - 5 * (action - theta) - 1


@pytest.mark.parametrize("route", ["exact", "quadrature", "nuts"])
def test_every_route_gives_the_same_estimates(route):
    p = coin(route)["p"]
    assert (p.mcse() > 0) == (route == "nuts")
    assert (p.distribution is not None) == (route == "exact")

    def close(found, expected, errors):
        """Within four Monte Carlo errors, where this one is `errors` times that of the mean."""
        assert_allclose(found, expected, rtol=1e-6, atol=4 * errors * p.mcse())

    close(p.estimate("squared"), 11 / 17, 1)
    close(p.estimate("absolute"), BETA.median(), 1.3)
    close(p.estimate("zero_one"), 2 / 3, 8)
    assert not p.mode_on_boundary()
    close(p.estimate(pinball), BETA.ppf(0.75), 1.4)
    close(p.estimate(linex), -np.log(BETA.expect(lambda x: np.exp(-5 * x))) / 5, 1.2)
    close(p.expected_loss(0.5, "squared"), BETA.var() + (11 / 17 - 0.5) ** 2, 0.5)
    close(
        p.expected_loss(0.6, "absolute"),
        integrate.quad(lambda x: abs(x - 0.6) * BETA.pdf(x), 0, 1, points=[0.6])[0],
        1,
    )
    close(p.cdf(0.5), BETA.cdf(0.5), 3)
    close(p.pdf(0.6), BETA.pdf(0.6), 50)
    close(p.interval(0.9), BETA.interval(0.9), 2.5)
    below = optimize.brentq(lambda q: np.diff(BETA.pdf(BETA.ppf([q, q + 0.9])))[0], 1e-6, 0.0999)
    low, high = p.interval(0.9, "hdi")
    close([low, high], BETA.ppf([below, below + 0.9]), 6)


@pytest.mark.parametrize("route", ["exact", "quadrature"])
def test_functions_of_one_unknown_are_exact(route):
    post = coin(route)
    assert_allclose(cr.math.expit(post["logit"].mode()), 11 / 17, rtol=1e-6)  # Not 2/3.
    assert_allclose(post["logit"].mean(), sum(1 / k for k in range(6, 11)))
    assert_allclose(post["logit"].cdf(0.0), BETA.cdf(0.5))
    assert_allclose(post.derive(lambda v: 1 / v["p"]).quantile(0.1), 1 / BETA.ppf(0.9))
    assert post.derive(lambda v: v["p"] ** -11).mean() == np.inf

    folded = post.derive(lambda v: (v["p"] - 0.6) ** 2)
    assert_allclose(folded.mean(), BETA.var() + (11 / 17 - 0.6) ** 2)
    assert_allclose(folded.cdf(0.01), inside := BETA.cdf(0.7) - BETA.cdf(0.5))
    assert_allclose(folded.quantile(inside), 0.01)
    assert_allclose(folded.pdf(0.01), (BETA.pdf(0.7) + BETA.pdf(0.5)) / 0.2)
    assert folded.mode_on_boundary()

    for function, expected in [
        (lambda v: v["p"] > 0.5, BETA.sf(0.5)),
        (lambda v: (v["logit"] > 0) & (v["p"] <= 0.7), inside),
        (lambda v: abs(v["p"] - 0.61) < 1e-5, BETA.cdf(0.61001) - BETA.cdf(0.60999)),
        (lambda v: np.where(v["p"] > 0.5, 2.5, -1), 3.5 * BETA.sf(0.5) - 1),
        (lambda v: v["p"] * np.array([1, -2]), [11 / 17, -22 / 17]),
    ]:
        derived = post.derive(function)
        assert not np.any(derived.mcse())
        assert_allclose(derived.mean(), expected, rtol=1e-6)


def test_a_function_with_an_atom_is_left_to_draws():
    payoff = coin("quadrature").derive(lambda v: np.maximum(v["p"] - 0.6, 0))
    assert 0 < abs(payoff.mean() - BETA.expect(lambda x: x - 0.6, lb=0.6)) < 4 * payoff.mcse()


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (lambda v: np.maximum(v["p"], 0.6) == 0.6, BETA.cdf(0.6)),
        (lambda v: np.log(v["p"] - 0.6) < -2, BETA.cdf(0.6 + np.exp(-2)) - BETA.cdf(0.6)),
    ],
)
def test_an_event_whose_edge_is_not_a_root_is_left_to_draws(event, expected):
    chance = coin("quadrature").derive(event)
    assert 0 < abs(chance.mean() - expected) < 4 * chance.mcse()


def test_which_of_two_independent_rates_is_higher():
    m = cr.Model(coords={"arm": ["a", "b"]})
    m.observe("y", cr.Binomial([20, 30], m.param("p", cr.Beta(1, 1), dims="arm")), [9, 20])
    post = cr.fit(m)
    expected = stats.beta(10, 12).expect(stats.beta(21, 11).cdf, epsabs=1e-12)
    assert_allclose(post.derive(lambda v: v["p"][0] > v["p"][1]).mean(), expected, rtol=1e-8)
    assert_allclose(post.derive(lambda v: v["p"] > 0.5)["b"].mean(), stats.beta(21, 11).sf(0.5))
    assert_allclose(post.cov("p"), np.diag(stats.beta([10, 21], [12, 11]).var()))


def test_a_gaussian_posterior_has_exact_correlations_and_affine_functions():
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10))
    m.observe("y", cr.Normal(a + b * np.arange(10, 14), 0.5), [5, 5.4, 6.1, 6.4])
    post = cr.fit(m)
    cov = post.cov("a", "b")
    assert_allclose(cov.loc["a", "b"] / post["a"].std() / post["b"].std(), -0.994994124612, 1e-10)
    line = post.derive(lambda v: v["a"] + 12 * v["b"])
    assert_allclose(line.var(), [1, 12] @ cov.to_numpy() @ [1, 12])
    level = post.derive(lambda v: np.exp(v["a"] + 12 * v["b"]))
    assert_allclose(level.mean(), np.exp(line.mean() + line.var() / 2))


def test_entries_of_a_vector_law_by_label_or_position():
    shares = from_law(cr.Dirichlet([2.0, 3.0, 5.0]), [("x", "y", "z")])
    assert shares["y"].distribution.family == "Beta"
    assert_allclose(shares["y"].interval(), stats.beta(3, 7).interval(0.95))
    assert_allclose(shares.quantile([0.1, 0.5])[:, 2], stats.beta(5, 5).ppf([0.1, 0.5]))
    assert_array_equal(shares[["z", "x"]].draws, shares.draws[..., [2, 0]])
    assert_allclose(shares[1:].mean(), [0.3, 0.5])
    assert shares[-1].name == "x[z]"
    assert_allclose(np.transpose(shares.interval(0.9, "hdi"))[1], shares[1].interval(0.9, "hdi"))
    with pytest.raises(cr.ModelError, match=r"no entry 'w'.*'x', 'y', 'z'"):
        shares["w"]


def test_numbers_are_labels_when_the_labels_are_numbers():
    effects = from_law(cr.Normal([10.0, 20.0, 30.0], 1), [(1, 2, 3)])
    assert effects[1].mean() == 10
    with pytest.raises(cr.ModelError, match="no entry 0"):
        effects[0]


def test_a_discrete_law_and_its_draws_agree():
    exact = from_law(cr.Poisson(3.5))
    for count in (exact, from_draws(exact.draws)):
        assert (count.mode(), count.median(), count.estimate(pinball)) == (3, 3, 5)
        assert count.estimate(lambda theta, action: theta != action) == 3
        assert count.interval(0.8, "hdi") == (1, 5)
        assert abs(count.pdf(2) - stats.poisson.pmf(2, 3.5)) <= count.mcse() + 1e-12


def test_a_region_of_several_pieces():
    edge = stats.beta(0.5, 0.5).ppf(0.25)
    region = from_law(cr.Beta(0.5, 0.5)).interval(0.5, "hdi")
    assert_allclose(region, [(0, edge), (1 - edge, 1)])
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((4, 1000)) + rng.choice([-6, 6], (4, 1000))
    assert_allclose(
        from_draws(draws).interval(0.9, "hdi"), [(-7.64, -4.36), (4.36, 7.64)], atol=0.2
    )
    for draws in rng.standard_t(3, (20, 4, 1000)):
        assert len(from_draws(draws).interval(0.95, "hdi").pieces) == 1


def test_draws_that_pile_up_at_a_bound_mark_their_mode():
    waits = from_draws(np.random.default_rng(0).exponential(size=(4, 1000)))
    assert waits.mode_on_boundary()
    assert waits.mode() == waits.draws.min()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda x: x.interval(95), "between 0 and 1"),
        (lambda x: x.interval(0.9, "hpd"), "'equal' or 'hdi'"),
        (lambda x: x.quantile(np.nan), "between 0 and 1"),
        (lambda x: x.cdf("high"), "must be a number"),
        (lambda x: x.estimate("mean"), "'squared', 'absolute', 'zero_one'"),
        (lambda x: x.estimate(lambda theta, action: theta - action), "No action"),
        (lambda x: x.estimate(lambda theta, action: (theta - action) ** 2), "not finite"),
        (lambda x: x[0], "0 axes"),
    ],
)
def test_bad_questions_say_what_is_wrong(ask, message):
    with pytest.raises(cr.ModelError, match=message):
        ask(from_law(cr.Cauchy(0, 1)))


def quantities(marginals):
    nodes = {name: variable(name, each.shape) for name, each in marginals.items()}
    return Quantities(marginals, nodes, Deduction({}))


def test_derive_draws_only_the_names_that_it_uses():
    draws = np.arange(8.0).reshape(2, 4)
    both = quantities({"a": from_draws(draws), "b": Marginal("b", (), pytest.fail, True)})
    assert_array_equal(both.derive(lambda v: 2 * v["a"]).draws, 2 * draws)
    with pytest.raises(cr.ModelError, match="There is no 'c'"):
        both.derive(lambda v: v["c"])


def test_summary_has_monte_carlo_columns_only_for_chains():
    sampled, exact = coin("nuts").summary(), coin("quadrature").summary(prob=0.9)
    assert list(sampled.index) == ["p", "logit"]
    assert list(sampled.columns[4:]) == ["mcse", "ess_bulk", "ess_tail", "r_hat"]
    assert_allclose(exact.loc["p"], [BETA.mean(), BETA.std(), *BETA.interval(0.9), 0])


def test_the_text_table_keeps_digits_escapes_labels_and_stays_short():
    text = repr(from_law(cr.Normal([1.7e9, 1.7e9 + 0.5], 1), [("a\x1b[2J", "b\n")]))
    assert "1700000000.50" in text
    assert r"x[a\x1b[2J]" in text
    assert len({len(line) for line in text.splitlines()[1:]}) == 1
    many = Marginal("u", [range(10**6)], pytest.fail, True, cr.Beta(np.arange(1.0, 10**6 + 1), 2))
    assert quantities({"u": many}).table().splitlines()[-1] == "... 999,990 more"


def test_a_function_of_a_discrete_unknown_is_exact():
    rates, prior = np.array([0.5, 2.25, 6.0]), np.array([0.5, 0.3, 0.2])
    m = cr.Model()
    rate = m.derive("rate", cr.constant(rates)[m.param("k", cr.Categorical(prior))])
    m.observe("y", cr.Poisson(rate), 3)
    post = cr.fit(m)
    masses = prior * stats.poisson.pmf(3, rates)
    assert_allclose(post["rate"].pdf(rates), masses / masses.sum())
    assert_allclose(post["rate"].mean(), np.average(rates, weights=masses))
    assert post["rate"].median() == post["rate"].mode() == 2.25


def test_scalars_summarised_together_agree_with_each_alone():
    m, x = cr.Model(), np.linspace(0, 1, 9)
    a, b, c = (m.param(name, cr.Normal(0, 3)) for name in "abc")
    m.observe("y", cr.Normal(a + b * x + c * x**2, m.param("s", cr.HalfNormal(1))), np.sin(5 * x))
    post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    alone = [post[name].summary(0.8).to_numpy()[0] for name in post]
    np.testing.assert_allclose(post.summary(prob=0.8), alone, rtol=1e-7)
