"""A user's subclass, written in each of several natural ways."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr


class Formula(cr.Distribution):
    support = cr.supports.positive

    def log_density(self, x):
        return np.log(x / self.sigma**2) - 0.5 * (x / self.sigma) ** 2


class Annotated(Formula):
    sigma: cr.Positive


class LooselyAnnotated(Formula):
    sigma: "float | np.ndarray" = 1.0


@dataclasses.dataclass
class Fields(Formula):
    sigma: float = dataclasses.field(default=1.0)


@dataclasses.dataclass(frozen=True)
class Frozen(Formula):
    sigma: cr.Positive


class Stored(Formula):
    sigma = 1.0

    def __init__(self, sigma):
        self.sigma = sigma


class StoredAfterParent(Formula):
    def __init__(self, sigma):
        super().__init__()
        self.sigma = sigma


WAYS = [Annotated, LooselyAnnotated, Fields, Frozen, Stored, StoredAfterParent]
Y = np.array([0.7, 2.9, 1.6, np.nan, 4.1])


@pytest.mark.parametrize("family", WAYS)
def test_each_way_gives_the_right_density_and_posterior(family):
    assert_allclose(family(2.5).log_density(Y), stats.rayleigh.logpdf(Y, scale=2.5))
    assert family(np.array([1.0, 2.0])).shape == (2,)
    assert family(2.5) == family(2.5) != family(2.0)
    m = cr.Model()
    m.observe("y", family(np.sqrt(m.param("v", cr.InverseGamma(3, 2)))), Y)
    exact = stats.invgamma(3 + 4, scale=2 + np.nansum(Y**2) / 2)
    assert_allclose(cr.fit(m, seed=1)["v"].quantile([0.1, 0.9]), exact.ppf([0.1, 0.9]), rtol=1e-6)


class Lattice(cr.Distribution):
    mu: cr.Positive
    support = cr.supports.counts

    def log_density(self, k):
        return k * np.log(self.mu) - self.mu - cr.math.lgamma(k + 1)


class Ramp(cr.Distribution):
    start: cr.Real

    @property
    def support(self):
        return cr.supports.Interval(self.start, self.start + 2)

    def log_density(self, x):
        return np.log((x - self.start) / 2)


@pytest.mark.parametrize(
    ("dist", "oracle", "mode"),
    [
        (Annotated([0.01, 250]), stats.rayleigh(scale=[0.01, 250]), [0.01, 250]),
        (Lattice([2.5, 900.5]), stats.poisson([2.5, 900.5]), [2, 900]),
        (Ramp([-3, 5]), stats.triang(1, [-3, 5], 2), [-1, 7]),
    ],
)
def test_missing_methods_are_computed(dist, oracle, mode):
    levels = np.array([[0.001], [0.4], [0.99]])
    x = oracle.ppf(levels)
    assert_allclose(dist.quantile(levels), x, rtol=1e-6)
    assert_allclose(dist.cdf(x), oracle.cdf(x), atol=1e-7)
    assert_allclose(np.exp(dist.log_sf(x)), oracle.sf(x), atol=1e-7)
    assert_allclose([dist.mean(), dist.var()], oracle.stats(), rtol=1e-6)
    assert_allclose(dist.mode(), mode, rtol=1e-5)
    assert_allclose(
        dist.entropy()[0],
        np.ravel(oracle.entropy() if mode[0] != 2 else stats.poisson(2.5).entropy())[0],
        rtol=1e-6,
    )
    draws = dist.sample(4000, seed=1)
    assert np.all(np.abs(draws.mean(axis=0) - oracle.mean()) < 5 * oracle.std() / np.sqrt(4000))


def test_one_member_answers_with_scalars():
    assert_allclose(Annotated(2).median(), stats.rayleigh(scale=2).median(), rtol=1e-7)
    assert_array_equal(
        [np.shape(Annotated(2).cdf(1.0)), np.shape(Lattice(2).sample(seed=1))], [(), ()]
    )


def test_a_stored_table_is_a_constant_and_a_stored_component_is_seen():
    class Blend(cr.Distribution):
        def __init__(self, centre):
            self.offsets, self.noise = np.array([-1.0, 0.0, 2.0]), cr.Normal(centre, 1)

        def log_density(self, x):
            return np.log(sum(self.noise.pdf(x - offset) for offset in self.offsets) / 3)

    m = cr.Model()
    m.observe("y", Blend(m.param("c", cr.Flat())), 0.3)
    assert_allclose(m.log_density({"c": 0.1}), np.log(stats.norm.pdf(0.2, [-1, 0, 2]).mean()))


def test_a_changed_density_does_not_inherit_the_parents_answers():
    class Pointed(cr.Normal):
        def log_density(self, x):
            return -np.abs(x - self.mu) / self.sigma - np.log(2 * self.sigma)

    assert_allclose([Pointed(1, 3).var(), Pointed(1, 3).cdf(-2)], [18, np.exp(-1) / 2], rtol=1e-6)
    m = cr.Model()
    m.observe("y", Pointed(m.param("mu", cr.Normal(0, 1)), 1), [3.0])
    grid = np.linspace(-8, 8, 16001)
    expected = np.average(grid, weights=np.exp(-0.5 * grid**2 - np.abs(3 - grid)))
    assert_allclose(cr.fit(m, seed=1)["mu"].mean(), expected, rtol=1e-5)


def test_what_cannot_work_is_refused():
    class Summed(cr.Distribution):
        def log_density(self, x):
            return -0.5 * np.sum(x**2)

    class Unnormalised(cr.Distribution):
        def log_density(self, x):
            return -0.5 * x**2

    m = cr.Model()
    hidden = m.param("hidden", cr.Normal())

    class Closure(cr.Distribution):
        def log_density(self, x):
            return -np.abs(x - hidden)

    class Stale(cr.Distribution):
        def __init__(self, top):
            self.top, self.support = top, cr.supports.Interval(0, top)

        def log_density(self, x):
            return -np.log(self.top)

    for attempt, message in [
        (lambda: Stale(np.exp(hidden)), "must be a property"),
        (
            lambda: type(
                "Mine", (Formula,), {"__annotations__": {"shape": float}, "__module__": __name__}
            ),
            "another name",
        ),
        (Summed, "mixes different observations"),
        (Closure, "'hidden', which is not one of its arguments"),
        (lambda: Unnormalised().mean(), "adds up to 2.50663"),
        (lambda: Frozen(-1.0), "sigma of Frozen"),
        (lambda: m.observe("y", Annotated(1), [1.0], censored=[1]), "Annotated has no log CDF"),
    ]:
        with pytest.raises(cr.ModelError, match=message):
            attempt()
