"""Every rewrite must keep the zero density that an invalid argument gives."""

import numpy as np
import pytest
from scipy import stats

import credo as cr
from credo.graph import evaluate
from credo.planner import Plan, apply_rules

RNG = np.random.default_rng(0)
Y, GROUP = RNG.normal(size=240), np.arange(240) % 6
COUNTS, TIMES = RNG.poisson(2, 240), RNG.exponential(size=240)
KERNEL = np.exp(-np.abs(np.subtract.outer(np.arange(12), np.arange(12))))


class Rayleigh(cr.Distribution):
    sigma: cr.Positive
    support = cr.supports.positive

    def log_density(self, x):
        return np.log(x / self.sigma**2) - 0.5 * (x / self.sigma) ** 2

    def draw(self, rng, size):
        return rng.rayleigh(self.sigma, size)


def halves(a):
    """Probabilities if 0 <= a <= 1."""
    return np.stack([a, 1 - a])


#: Each is valid at a = 0.4, and not at a = -0.4.
PRIORS = {
    "upper bound": lambda a: cr.Uniform(0, a),
    "lower bound": lambda a: cr.Uniform(-a, 0),
    "scale": lambda a: cr.Normal(0, a),
    "scale that is often zero": lambda a: cr.Normal(0, np.maximum(a, 0)),
    "root in a scale": lambda a: cr.Normal(0, np.exp(np.sqrt(a))),
    "log in a mean": lambda a: cr.Normal(np.log(a), 1),
    "degrees of freedom": lambda a: cr.StudentT(a, 0, 1),
    "probability": lambda a: cr.Bernoulli(a),
    "simplex": lambda a: cr.Categorical(halves(a)),
    "truncation": lambda a: cr.Truncated(cr.Normal(0, 1), lower=0, upper=a),
    "truncated part": lambda a: cr.Truncated(cr.Normal(0, a), lower=0),
    "component": lambda a: cr.Mixture([0.5, 0.5], [cr.Normal(0, 1), cr.Uniform(0, a)]),
    "zeros": lambda a: cr.ZeroInflatedPoisson(0.5, a),
    "covariance": lambda a: cr.MvNormal(np.zeros(2), a * np.eye(2)),
    "factor": lambda a: cr.MvNormal(np.zeros(2), chol=a * np.eye(2)),
    "zero sum": lambda a: cr.ZeroSumNormal(a, shape=3),
    "walk": lambda a: cr.GaussianRandomWalk(0, a, steps=3),
    "first value": lambda a: cr.GaussianRandomWalk(init_dist=cr.Uniform(0, a), steps=3),
    "chain": lambda a: cr.MarkovChain(halves(a), np.full((2, 2), 0.5), steps=3),
    "user's family": lambda a: Rayleigh(a),
}


def conjugate(prior, outcome, values, **options):
    return lambda m, a: m.observe("y", outcome(m.param("u", prior(a)), a), values, **options)


def latent(prior, mean, noise=lambda a: 1.0, rows=240, **options):
    def declare(m, a):
        m.observe("y", cr.Normal(mean(m.param("u", prior(a), **options), a), noise(a)), Y[:rows])

    return declare


def outcome(dist, values):
    return lambda m, a: m.observe("y", dist(a), values)


def zero_or(a):
    return np.maximum(a, 0)


def hidden_chain(transition, noise):
    def prior(a):
        return cr.MarkovChain([0.5, 0.5], np.stack([transition(a)] * 2), steps=9)

    return latent(prior, lambda u, a: u, noise, 10)


def walk(sigma, first, noise):
    def prior(a):
        return cr.GaussianRandomWalk(0, sigma(a), init_dist=cr.Normal(0, first(a)), steps=9)

    return latent(prior, lambda u, a: u, noise, 10)


def same(a, *_):
    return a


def one(a):
    return 1.0


def unit(a):
    return cr.Normal(0, 1)


def wide(a):
    return cr.Normal(0, a)


def gamma(a):
    return cr.Gamma(2, 2)


def by_group(u, a):
    return u[GROUP]


def in_fours(u, a):
    return u[np.arange(240) // 4]


GAPS = np.where(np.arange(240) % 3, COUNTS, np.nan)
REWRITES = {
    "conjugate_prior": [
        conjugate(lambda a: cr.Gamma(a, 1), lambda u, a: cr.Poisson(u), COUNTS),
        conjugate(lambda a: cr.Gamma(2, a), lambda u, a: cr.Poisson(u), GAPS),
        conjugate(lambda a: cr.Beta(1, a), lambda u, a: cr.Bernoulli(u), COUNTS > 1),
        conjugate(lambda a: cr.Dirichlet(halves(a)), lambda u, a: cr.Categorical(u), [0, 1, 1]),
        conjugate(gamma, lambda u, a: cr.Gamma(a, u), TIMES),
        conjugate(gamma, lambda u, a: cr.Pareto(u, a), 1 + TIMES),
    ],
    "linear_gaussian": [
        latent(wide, same),
        latent(unit, same, same),
        latent(unit, same, zero_or),
        latent(unit, same, np.sqrt),
        latent(lambda a: cr.Normal(np.log(a), 1), same),
        latent(lambda a: cr.Flat(), lambda u, a: u + np.log(a), rows=1),
        latent(wide, by_group, shape=6),
        latent(lambda a: cr.Normal(0, zero_or(a)), by_group, shape=6),
        latent(lambda a: cr.Normal(0, np.array([1] * 6 + [0]) + a), by_group, shape=7),
        latent(lambda a: cr.Normal(np.log(np.array([1] * 6 + [0]) + a), 1), by_group, shape=7),
        latent(lambda a: cr.Flat(), by_group, same, shape=6),
        latent(unit, by_group, lambda a: (np.arange(6) + a)[GROUP], shape=6),
        latent(PRIORS["factor"], lambda u, a: u[0] + u[1] * TIMES),
        latent(PRIORS["covariance"], lambda u, a: u[0] + u[1] * TIMES),
    ],
    "gaussian_entries": [
        latent(wide, in_fours, lambda a: np.exp(a * Y), shape=60),
        latent(unit, in_fours, lambda a: a + np.arange(240), shape=60),
    ],
    "gaussian_process": [
        latent(lambda a: cr.MvNormal(np.zeros(12), KERNEL + (a - 0.2) * np.eye(12)), same, rows=12),
        latent(lambda a: cr.MvNormal(np.zeros(12), KERNEL + a**2 * np.eye(12)), same, same, 12),
    ],
    "gaussian_rows": [outcome(wide, Y), outcome(lambda a: cr.Normal(0, zero_or(a)), Y)],
    "kalman_filter": [walk(same, one, one), walk(one, same, one), walk(one, one, same)],
    "sum_markov_chain": [hidden_chain(halves, one), hidden_chain(lambda a: halves(0.3), same)],
    "sum_discrete": [
        latent(cr.Bernoulli, same, rows=9, shape=9),
        latent(lambda a: cr.Bernoulli(0.3), same, same),
        latent(lambda a: cr.Binomial(3, a), same),
    ],
    "merge_rows": [
        outcome(cr.Poisson, 0 * COUNTS),
        outcome(cr.Poisson, GAPS),
        outcome(cr.Bernoulli, 0 * COUNTS),
        outcome(lambda a: cr.Gamma(a, 1), TIMES),
        outcome(lambda a: cr.NegativeBinomial(2, a), COUNTS),
    ],
    "draw_from_prior": [lambda m, a, f=f: m.param("u", f(a)) for f in PRIORS.values()],
}
CASES = {f"{rule} {at}": (rule, f) for rule, fs in REWRITES.items() for at, f in enumerate(fs)}


def planned(declare):
    m = cr.Model()
    a = m.param("a", cr.Normal(0.5, 1))
    m.observe("seen", cr.Cauchy(a, 3), [1.0, 0.5])
    declare(m, a)
    return apply_rules(Plan(m.joint)), a.node


@pytest.mark.parametrize(("rule", "declare"), CASES.values(), ids=CASES)
def test_a_rewrite_keeps_invalid_arguments_impossible(rule, declare):
    plan, a = planned(declare)
    assert rule in [rewrite.rule for rewrite in plan.rewrites]
    assert [unknown.node for unknown in plan.joint.unknowns] == [a]
    valid, invalid = (evaluate(plan.joint.log_density(), {a: np.array(x)}) for x in (0.4, -0.4))
    assert np.isfinite(valid)
    assert not invalid > -np.inf  # Engines reject NaN too.


def test_a_multiplier_that_may_be_zero_is_not_conjugate_where_zero_is_invalid():
    censored = np.ones(240, bool)
    declare = conjugate(
        gamma, lambda u, a: cr.Exponential(u * zero_or(a)), TIMES, censored=censored
    )
    assert "conjugate_prior" not in [rewrite.rule for rewrite in planned(declare)[0].rewrites]


@pytest.mark.parametrize(("floor", "dropped"), [(lambda a: a, False), (np.exp, True)])
def test_a_series_is_dropped_only_if_every_step_is_valid(floor, dropped):
    def declare(m, a):
        garch = cr.Recurrent(
            lambda v: cr.Normal(0, np.sqrt(v)), lambda v, y: floor(a) + 0.3 * (v + y**2), 1.0
        )
        m.param("u", garch, shape=4)

    assert bool(planned(declare)[0].rewrites) == dropped


def test_the_posterior_and_evidence_are_those_of_the_truncated_model():
    m = cr.Model()
    a = m.param("a", cr.Normal(0.5, 1))
    m.param("b", cr.Uniform(0, a))
    m.observe("y", cr.Normal(a, 3), [1.0, 0.5])
    sd, mean = (9 / 11) ** 0.5, 9 / 11 * (0.5 + 1.5 / 9)
    right = stats.truncnorm(-mean / sd, np.inf, mean, sd).mean()
    post = cr.fit(m, seed=1)
    assert (post.method, post.rewrites) == ("quadrature", ["draw_from_prior"])
    assert post["a"].mean() == pytest.approx(right, rel=1e-6)
    assert post["b"].mean() == pytest.approx(right / 2, abs=0.03)
    free = stats.multivariate_normal([0.5, 0.5], 1 + 9 * np.eye(2)).logpdf([1.0, 0.5])
    assert post.log_evidence().value == pytest.approx(free + stats.norm.logcdf(mean / sd))
