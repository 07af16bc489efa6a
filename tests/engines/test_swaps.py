import numpy as np
import pytest
from checks import assert_mean
from scipy import special

import credo as cr
from credo.engines.nuts import chains, swaps
from credo.inference.routes.nuts.run import Run

X = np.random.default_rng(0).normal(0.7, 1, (5, 6)) * [3, 3, 1, 1, 0.1, 0.1]
X[:, 1] = 0.3 - X[:, 0]
SUCCESSES, TRIALS, UNITS = np.array([0, 3, 2, 3, 1]), 3, np.array([1, 0.7, 2, 1, 1, 0.5])


def horseshoe(m):
    z, local = m.param("z", cr.Normal(0, 1), shape=6), m.param("l", cr.HalfCauchy(0.3), shape=6)
    return z * local / np.sqrt(1 + local**2) * UNITS


def horseshoe_draws(rng, shape):
    local = 0.3 * np.abs(rng.standard_cauchy(shape))
    return rng.normal(size=shape) * local / np.sqrt(1 + local**2) * UNITS


#: How the coefficients are declared, how NumPy draws them, and whether they are exchangeable.
PRIORS = {
    "horseshoe": (horseshoe, horseshoe_draws, True),
    "centred": (
        lambda m: m.param("c", cr.Normal(0, np.sqrt(m.param("v", cr.Exponential(2), shape=6)))),
        lambda rng, shape: rng.laplace(0, 0.5, shape),
        True,
    ),
    "positive": (
        lambda m: m.param("c", cr.Exponential(2), shape=6),
        lambda rng, shape: rng.exponential(0.5, shape),
        True,
    ),
    "unlike": (
        lambda m: m.param("c", cr.Logistic(UNITS - 1, 0.3), shape=6),
        lambda rng, shape: rng.logistic(UNITS - 1, 0.3, shape),
        False,
    ),
}


@pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
@pytest.mark.parametrize("name", PRIORS)
def test_swaps_keep_the_posterior_of_a_wide_regression(name, monkeypatch):
    declare, draw, alike = PRIORS[name]
    # So that an error would show, the swaps are many and uneven, and HMC does little to undo them.
    monkeypatch.setattr(chains, "SWAP_INTERVAL", 1.0)
    monkeypatch.setattr(Run, "_best_thinning", lambda _: 1)
    monkeypatch.setattr(chains, "SWAP_SHARE", 20.0)
    monkeypatch.setattr(swaps, "_FAVOUR", 50)
    m = cr.Model()
    a, b = m.param("a", cr.Normal(1, 1)), m.derive("b", declare(m))
    m.observe("y", cr.Binomial(TRIALS, logit_p=a + X @ b), SUCCESSES)
    post = cr.fit(m, cr.NUTS(max_depth=2, repair=False), seed=0, threads=1)
    assert ("swap" in post.explain()) == ("average row" in post.explain()) == alike

    rng, count = np.random.default_rng(1), 400_000
    prior = np.column_stack([rng.normal(1, 1, count), draw(rng, (count, 6))])
    eta = prior[:, :1] + prior[:, 1:] @ X.T
    weights = special.softmax((SUCCESSES * eta - TRIALS * np.logaddexp(0, eta)).sum(axis=1))
    found = np.dstack([post["a"].draws, post["b"].draws])
    assert 1 / (weights @ weights) > 2000
    for f in (np.positive, np.abs):
        assert_mean(f(found), weights @ f(prior))
