"""Latent Gaussian models with outcomes that are not Gaussian, sampled whitened."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from calibration import SIMULATIONS, assert_calibrated, calibration
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import credo as cr
from credo.engines.whitening import Field, field
from credo.graph import evaluate_batch, total
from credo.inference.routes.nuts import whitened
from credo.planner import Coordinates, Plan
from credo.planner.latent import find_block
from credo.planner.latent.separation import scales_of, separate

RNG = np.random.default_rng(0)
ROWS = 240
PERSON, ITEM, X = np.arange(ROWS) % 30, RNG.integers(16, size=ROWS), RNG.normal(size=ROWS)
ETA = 0.3 + 0.5 * X + 0.7 * RNG.normal(size=30)[PERSON] + 0.5 * RNG.normal(size=16)[ITEM]
COUNTS, BINARY = RNG.poisson(np.exp(ETA)), RNG.random(ROWS) < special.expit(ETA)


def effect(m, name, levels, prior=None):
    sd = m.param(f"{name}_sd", cr.HalfNormal(0.7))
    return m.param(name, prior(sd) if prior else cr.Normal(0, sd), shape=levels)


def fixed(m, prior=cr.Normal(0, 1)):  # noqa: B008
    return m.param("a", prior) + m.param("b", prior) * X


def crossed(m):
    return fixed(m) + effect(m, "u", 30)[PERSON] + effect(m, "v", 16)[ITEM]


def nested(m):
    return fixed(m) + effect(m, "u", 30)[PERSON] + effect(m, "v", 6)[PERSON // 5]


def zero_sum(m):
    return fixed(m) + effect(m, "u", 30, cr.ZeroSumNormal)[PERSON]


def other_priors(m):
    u = effect(m, "u", 30, lambda sd: cr.StudentT(5, 0, sd))
    return fixed(m, cr.Laplace(0, 1)) + u[PERSON] + effect(m, "v", 16)[ITEM]


def slopes(m):
    chol = m.param("sd", cr.HalfNormal(0.7), shape=2)[:, None] * m.param("L", cr.LKJCholesky(2, 2))
    u = m.param("u", cr.MvNormal(np.zeros(2), chol=chol), shape=(30, 2))
    return fixed(m) + u[PERSON, 0] + u[PERSON, 1] * X


def spatial(m):
    ring = np.roll(np.eye(30), 1, axis=0) + np.roll(np.eye(30), -1, axis=0)
    sd, rho = m.param("sd", cr.HalfNormal(0.7)), m.param("rho", cr.Beta(2, 2))
    return fixed(m) + m.param("u", cr.BYM2(ring, sd, rho))[PERSON]


def poisson(m, eta):
    m.observe("y", cr.Poisson(np.exp(eta)), COUNTS)


def bernoulli(m, eta):
    m.observe("y", cr.Bernoulli(logit_p=eta), BINARY)


def dispersed(m, eta):
    alpha = m.param("alpha", cr.Gamma(4, 1))
    m.observe("y", cr.NegativeBinomial(np.exp(eta), alpha), np.where(X > 1.5, np.nan, COUNTS))


def ordinal(m, eta):
    cuts = m.param("cuts", cr.Ordered(cr.Normal(0, 2)), shape=3)
    m.observe("y", cr.OrderedLogistic(eta, cuts), COUNTS.clip(max=3))


def inflated(m, eta):
    psi = cr.math.expit(m.param("c", cr.Normal(2, 1)) + m.param("d", cr.Normal(0, 1)) * X)
    m.observe("y", cr.ZeroInflated(psi, cr.Poisson(np.exp(eta))), COUNTS * (ITEM % 5 > 0))


def censored(m, eta):
    times = np.random.default_rng(1).exponential(np.exp(ETA))
    dist = cr.Weibull(m.param("shape", cr.LogNormal(0, 0.5)), np.exp(eta))
    m.observe("y", dist, times.clip(max=3), censored=times > 3)


def model(predictor, outcome):
    m = cr.Model()
    outcome(m, predictor(m))
    return m


def was_whitened(post):
    return post.result.notes[0].startswith("Split HMC") and "NUTS" not in "".join(post.result.notes)


def assert_agree(post, reference):
    """Means and mean absolute deviations, within their Monte Carlo errors."""
    for name, draws in reference.result.draws.items():
        centre = np.median(draws, axis=(0, 1))
        for statistic in (lambda x: x, lambda x, centre=centre: np.abs(x - centre)):
            batches = [
                statistic(x).reshape(40, -1, *x.shape[2:]).mean(axis=1)
                for x in (post.result.draws[name], draws)
            ]
            error = np.sqrt(sum(each.var(axis=0, ddof=1) / 40 for each in batches))
            gap = np.abs(batches[0].mean(axis=0) - batches[1].mean(axis=0))
            assert (gap <= 4.5 * error + 1e-12).all(), name


@pytest.fixture
def apart(monkeypatch):
    """Crossed factors are whitened apart, however few their levels."""
    monkeypatch.setattr(field, "_WORTH_PARTS", -np.inf)
    monkeypatch.setattr(field, "_WORTH_FUSING", 0)


CASES = [
    (crossed, poisson),
    (nested, bernoulli),
    (slopes, dispersed),
    (zero_sum, ordinal),
    (other_priors, censored),
    (nested, inflated),
]


@pytest.mark.parametrize("fusing", [np.inf, 0])
@pytest.mark.parametrize(("predictor", "outcome"), CASES)
def test_the_separated_density_is_the_models_own(predictor, outcome, fusing, monkeypatch):
    monkeypatch.setattr(field, "_WORTH_FUSING", fusing)
    block = find_block(Plan(model(predictor, outcome).joint), any_outcome=True)
    found = Field(separate(block, scales_of(block)))
    assert found.fit(np.zeros((1, found.hyper_size + found.size)))
    points = found.means(RNG.normal(0, 0.3, (3, found.hyper_size)))[0]
    coordinates, joint = found.model.coordinates, block.joint
    [expected, jacobian] = [
        evaluate_batch([node], values, 3)[0]
        for node, values in (
            (joint.log_density(), coordinates.constrain(_flat(found, coordinates, points))),
            (total(coordinates.jacobian_terms), found.free(points)),
        )
    ]
    assert_allclose(found.log_densities(points), expected + jacobian, rtol=1e-11)


def _flat(found, coordinates: Coordinates, points):
    free = found.free(points)
    return np.hstack([free[leaf].reshape(len(points), -1) for leaf in coordinates.free])


@pytest.mark.parametrize(("predictor", "outcome"), CASES)
def test_it_agrees_with_nuts(predictor, outcome):
    m = model(predictor, outcome)
    post = cr.fit(m, seed=1)
    assert was_whitened(post), post.explain()
    assert post.diagnostics.ok
    assert_agree(post, cr.fit(m, "nuts", seed=2))


def test_factors_whitened_apart_have_the_same_posterior(apart):
    m = model(crossed, poisson)
    post = cr.fit(m, seed=1)
    assert was_whitened(post)
    assert "in 2 parts" in post.explain()
    assert_agree(post, cr.fit(m, "nuts", seed=2))


def test_draws_after_each_half_of_a_transition_have_the_same_posterior(monkeypatch):
    monkeypatch.setattr(whitened, "_LONG_WAIT", 0)
    m = model(crossed, poisson)
    post = cr.fit(m, seed=1)
    assert was_whitened(post) and post.diagnostics.ok and "by turns" in post.explain()
    assert_agree(post, cr.fit(m, "nuts", seed=2))


def test_a_scale_has_the_posterior_that_quadrature_gives():
    # Two binary rows a group, so the stand-in is poor and only the exact density can give this.
    ones = np.repeat([0, 1, 2], [14, 8, 18])
    m = cr.Model()
    m.observe("y", cr.Binomial(2, logit_p=effect(m, "u", 40)), ones)
    sd, (z, weights) = np.linspace(0, 5, 501), np.polynomial.hermite_e.hermegauss(80)
    p = special.expit(sd[:, None] * z)
    density = np.prod([stats.binom.pmf(k, 2, p) @ weights for k in ones], axis=0)
    density *= stats.norm.pdf(sd, 0, 0.7)

    post = cr.fit(m, draws=10_000, seed=1)

    assert was_whitened(post)
    batches = post["u_sd"].draws.reshape(40, -1)
    for power in (1, 2):
        means, exact = (batches**power).mean(axis=1), density @ sd**power / density.sum()
        assert abs(means.mean() - exact) < 4 * stats.sem(means)


@pytest.mark.parametrize("known", [True, False])
def test_effects_far_from_zero_keep_their_digits(known):
    def fit(far):
        m = cr.Model()
        level = m.param("level", cr.Normal(far, 1) if known else cr.Flat())
        u = m.param("u", cr.Normal(level, 0.7), shape=30)
        poisson(m, (u - far)[PERSON] + effect(m, "v", 16)[ITEM])
        post = cr.fit(m, seed=1, init={"level": far})
        return post, replace(
            post.result, draws={"v_sd": post["v_sd"].draws, "u": post["u"].draws - far}
        )

    (_, near), (post, far) = fit(0.0), fit(1e8)
    assert post.diagnostics.ok and was_whitened(post) == known
    assert_agree(SimpleNamespace(result=far), SimpleNamespace(result=near))


def test_threads_and_keep_change_no_draw():
    m = model(crossed, poisson)
    one, two = cr.fit(m, seed=3, threads=1), cr.fit(m, seed=3, threads=2, keep=["u"])
    assert_array_equal(one["u"].draws, two["u"].draws)
    assert not np.array_equal(one["u"].draws, cr.fit(m, seed=4)["u"].draws)


def test_a_whitened_fit_is_saved_and_gives_its_evidence(tmp_path):
    m = model(nested, bernoulli)
    post = cr.fit(m, seed=1)
    post.save(tmp_path / "fit.credo")
    loaded = cr.load(tmp_path / "fit.credo")
    assert_array_equal(loaded["u"].draws, post["u"].draws)
    assert was_whitened(loaded)
    own, other = loaded.log_evidence(), cr.fit(m, "nuts", seed=2).log_evidence()
    assert abs(own.value - other.value) < 4 * np.hypot(own.error, other.error)


def test_nuts_takes_over_where_whitening_would_be_dearer(monkeypatch):
    monkeypatch.setattr(whitened.WhitenedRun, "rival_work", 0)
    monkeypatch.setattr(whitened.WhitenedRun, "is_slow", True)
    post = cr.fit(model(crossed, poisson), seed=1)
    assert post.diagnostics.ok
    assert "more work than NUTS" in post.explain()
    assert "NUTS on 50 coordinates" in post.explain()


def test_groups_that_are_mostly_all_failures_are_left_to_nuts():
    m, rng = cr.Model(), np.random.default_rng(0)
    u = m.param("u", cr.Normal(0, m.param("sd", cr.HalfNormal(5))), shape=200)
    eta = rng.normal(-4, 4, 200)
    m.observe("y", cr.Binomial(7, logit_p=u - 4), rng.binomial(7, special.expit(eta)))
    post = cr.fit(m, seed=1)
    assert post.diagnostics.ok and "far from Gaussian" in post.explain()


@pytest.mark.parametrize("predictor", [crossed, spatial])
def test_scales_that_seldom_move_are_left_to_nuts_unless_effects_are_tied(predictor, monkeypatch):
    monkeypatch.setattr("credo.engines.whitening.sampler._OFTEN", 1.0)
    post = cr.fit(model(predictor, bernoulli), seed=1)
    assert post.diagnostics.ok
    assert ("far from Gaussian" in post.explain()) == (predictor is crossed)


def test_a_loading_for_each_of_many_items_is_left_to_nuts():
    m, rng = cr.Model(), np.random.default_rng(0)
    ability, loading = (
        m.param("u", cr.Normal(0, 1), shape=30),
        m.param("a", cr.Gamma(9, 9), shape=20),
    )
    y = rng.random((30, 20)) < special.expit(rng.normal(size=(30, 1)))
    m.observe("y", cr.Bernoulli(logit_p=ability[:, None] * loading), y)
    post = cr.fit(m, seed=1)
    assert post.diagnostics.ok and "so many hyperparameters" in post.explain()


def test_a_loading_of_either_sign_is_left_to_the_search_for_modes():
    m = cr.Model()
    u = m.param("u", cr.Normal(0, 1), shape=30)
    poisson(m, m.param("loading", cr.Normal(0, 1)) * u[PERSON])
    assert scales_of(find_block(Plan(m.joint), any_outcome=True)) is None


@pytest.mark.parametrize(
    ("predictor", "outcome"),
    list(itertools.product((spatial, nested, crossed), (poisson, bernoulli)))
    if SIMULATIONS > 100
    else [(spatial, poisson)],
)
def test_mixed_models_are_calibrated(predictor, outcome):
    assert_calibrated(model(predictor, outcome), "nuts")


@pytest.mark.skipif(SIMULATIONS <= 100, reason="only when calibrating at length")
def test_a_map_with_gaussian_outcomes_is_calibrated():
    m = cr.Model()
    m.observe("y", cr.Normal(spatial(m), m.param("sigma", cr.Gamma(3, 4))), shape=ROWS)
    found = calibration(m)
    assert found.ok, str(found)
    assert found.routes["importance"] > 0.9 * SIMULATIONS  # It may hand a few to NUTS.
