"""Left-out densities against dense algebra, quadrature and refits by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import credo as cr

RNG = np.random.default_rng(5)
GROUP = np.repeat(np.arange(6), [5, 1, 3, 4, 2, 5])
X = RNG.normal(size=20)
Y = 0.7 * X + 2 * RNG.normal(size=6)[GROUP] + 0.5 * RNG.normal(size=20)
COVARIANCE = 9 * np.outer(X, X) + 4 * (GROUP[:, None] == GROUP) + 0.25 * np.eye(20)


def grouped(rows=slice(None), **options):
    m = cr.Model()
    x, g = m.data("x", X[rows]), m.index("g", GROUP[rows], new="draw")
    u = m.param("u", cr.Normal(0, 2), dims="g")
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 3)) * x + u[g], 0.5), Y[rows], **options)
    return m


def conditional(y, covariance, kept, wanted):
    gain = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[np.ix_(kept, wanted)]).T
    variance = np.diag(covariance[np.ix_(wanted, wanted)] - gain @ covariance[np.ix_(kept, wanted)])
    return stats.norm.logpdf(y[wanted], gain @ y[kept], np.sqrt(variance))


def by_algebra(folds):
    found = np.empty(len(Y))
    for fold in np.unique(folds):
        out = folds == fold
        found[out] = conditional(Y, COVARIANCE, np.flatnonzero(~out), np.flatnonzero(out))
    return found


def test_groups_and_folds_of_an_exact_fit():
    post = cr.fit(grouped())
    found = post.loo(by="g")
    assert (post.method, found.refits, found.problems) == ("exact", 6, ())
    assert_allclose(found.pointwise, by_algebra(GROUP), rtol=1e-9)
    sums = np.bincount(GROUP, found.pointwise - found.pointwise.mean())
    assert found.se == pytest.approx(np.linalg.norm(sums))
    folded = post.kfold(4)
    assert sorted(np.bincount(folded.folds)) == [5] * 4
    assert_allclose(folded.pointwise, by_algebra(folded.folds), rtol=1e-9)
    whole = post.kfold(3, by=GROUP.astype(str), seed=1)
    assert all(len(set(whole.folds[g == GROUP])) == 1 for g in range(6))
    assert_allclose(whole.pointwise, by_algebra(whole.folds), rtol=1e-9)
    assert pickle.loads(pickle.dumps(whole)).elpd == whole.elpd


@pytest.mark.parametrize("by", [None, "g"])
def test_a_sampled_fit_has_its_effects_integrated_out(by):
    post = cr.fit(grouped(), "nuts", rewrite=False, seed=1)
    found = post.loo(by=by)
    assert "integrals over 'u'" in found.method and not found.bad_rows
    # At least 300 effective terms with a relative sd of 1 or less, and four standard errors.
    expected = by_algebra(np.arange(20) if by is None else GROUP)
    assert_allclose(found.pointwise, expected, atol=4 / np.sqrt(300))
    assert found.elpd == pytest.approx(expected.sum(), abs=4 * np.sqrt(20 / 300) / 2)


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_walk_is_not_read_from_its_own_row(rewrite):
    """Integrating out the group's effect alone would leave the walk to give each row away."""
    rng, t, g = np.random.default_rng(1), np.arange(40) % 10, np.arange(40) // 10
    y = rng.normal(size=(4, 10)).cumsum(axis=1).ravel() + 0.4 * rng.normal(size=40)
    y[3] = np.nan
    priors = {"1|g_sigma": 1, "sigma": 0.4, "rw(t, g)_sigma": cr.HalfNormal(2)}
    model = cr.regression("y ~ 0 + (1 | g) + rw(t, g)", {"t": t, "g": g, "y": y}, priors=priors)
    found = cr.fit(model, "nuts", rewrite=rewrite, seed=1).loo()
    scales, seen = np.linspace(0.2, 3, 57), ~np.isnan(y)
    walks = 1 + scales[:, None, None] ** 2 * (1 + np.minimum.outer(t, t))
    covariance = ((g[:, None] == g) * walks + 0.16 * np.eye(40))[:, seen][:, :, seen]
    precision = np.linalg.inv(covariance)
    pulls, diagonal = precision @ y[seen], np.diagonal(precision, 0, 1, 2)
    joint = (np.linalg.slogdet(precision)[1] - pulls @ y[seen] - scales**2 / 4) / 2
    terms = stats.norm.logpdf(pulls / diagonal, 0, diagonal**-0.5)
    expected = special.logsumexp(joint) - special.logsumexp(joint[:, None] - terms, axis=0)
    assert found.refits < 4
    assert ("the Gaussian unknowns" if rewrite else "'rw(t, g)'") in found.method
    assert_allclose(found.pointwise[seen], expected, atol=4 / np.sqrt(300))
    assert found.elpd == pytest.approx(expected.sum(), abs=4 * np.sqrt(40 / 300) / 2)


def test_counts_with_an_effect_for_each_row():
    rng = np.random.default_rng(2)
    y = rng.poisson(np.exp(1 + 1.5 * rng.normal(size=60)))
    m = cr.Model()
    a, z = m.param("a", cr.Normal(0, 2)), m.param("z", cr.Normal(0, 1), shape=60)
    m.observe("y", cr.Poisson(np.exp(a + 1.5 * z)), y)
    found = cr.fit(m, seed=1).loo(refits=0)
    assert found.refits == 0 and found.bad_rows == ()

    a, eta = np.linspace(-1, 3, 161), np.linspace(-12, 12, 4801)
    density = stats.norm.pdf(eta, a[:, None], 1.5) * (eta[1] - eta[0])
    terms = np.log(density @ stats.poisson.pmf(y, np.exp(eta)[:, None]))
    joint = stats.norm.logpdf(a, 0, 2) + terms.sum(axis=1)
    expected = special.logsumexp(joint) - special.logsumexp(joint[:, None] - terms, axis=0)
    assert found.elpd == pytest.approx(expected.sum(), abs=4 * np.sqrt(60 / 400) / 2)
    assert_allclose(found.pointwise, expected, atol=4 / np.sqrt(400))


def lonely():
    m = cr.Model(coords={"site": list("abc")})
    mean = m.param("u", cr.Logistic(0, 6), shape=2)[np.array([0, 0, 1])]
    m.observe("y", cr.Normal(mean, 1), [0, 0.1, 5], dims="site")
    # The true k is 0.99. From 4,000 draws, one estimate in ten falls under the limit of 0.7.
    return cr.fit(m, "nuts", draws=25_000, seed=1)


def test_an_influential_row_is_refitted_or_named():
    post = lonely()
    with pytest.warns(cr.InferenceWarning, match=r"y\[c\].*refits="):
        assert "y[c]" in post.loo(refits=0).bad_rows
    found = post.loo()
    expected = integrate.quad(lambda u: stats.logistic.pdf(u, 0, 6) * stats.norm.pdf(5, u), -5, 15)
    assert found.refits >= 1 and found.bad_rows == ()
    # About one draw in ten of the refit's 2,000 comes near the row.
    assert found.pointwise[2] == pytest.approx(np.log(expected[0]), abs=4 / np.sqrt(150))


def test_folds_by_weights_agree_with_closed_forms():
    y = np.random.default_rng(3).poisson(3, 200)
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(2, 1))), y)
    found, exact = cr.fit(m, "nuts", rewrite=False, seed=1).kfold(), cr.fit(m).kfold()
    assert (found.refits, exact.refits) == (0, 10)
    kept = np.array([y[exact.folds != fold].sum() for fold in exact.folds])
    assert_allclose(exact.pointwise, stats.nbinom.logpmf(y, 2 + kept, 181 / 182), rtol=1e-9)
    # A fold's log likelihood has an sd of about 0.4 over the 1,000 draws.
    assert found.elpd == pytest.approx(exact.elpd, abs=4 * 0.4 * np.sqrt(10 / 500))


def test_the_copies_of_a_row_are_dealt_among_the_folds():
    m = cr.Model()
    m.observe("y", cr.Bernoulli(m.param("p", cr.Beta(1, 1))), [0, 1], weights=[30, 10])
    found = cr.fit(m).kfold(5)
    assert found.elpd == pytest.approx(30 * np.log(25 / 34) + 10 * np.log(9 / 34))


def test_compare_takes_results_and_stacks_them():
    y = np.r_[np.full(30, -4.0), np.full(10, 4.0)]
    fits = {}
    for name, centre in {"low": -4, "high": 4, "far": 40}.items():
        m = cr.Model()
        m.observe("y", cr.Normal(m.param("a", cr.Normal(centre, 0.01)), 1), y)
        fits[name] = cr.fit(m)
    table = cr.compare({name: post.kfold(4) for name, post in fits.items()})
    assert list(table.index) == ["low", "high", "far"]
    assert_allclose(table["weight"], [0.75, 0.25, 0], atol=1e-6)
    assert_allclose(cr.compare(fits)["weight"], [0.75, 0.25, 0], atol=1e-6)
    with pytest.raises(cr.DataError, match="different folds"):
        cr.compare({"a": fits["low"].kfold(4), "b": fits["high"].kfold(4, seed=3)})
    with pytest.raises(cr.DataError, match="in the same way"):
        cr.compare({"a": fits["low"], "b": fits["high"].kfold(4)})


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_new_rows_in_old_and_new_groups(method):
    kept, new = np.arange(13), np.arange(13, 20)
    kept, new = np.r_[kept[1:]], np.r_[0, new]
    post = cr.fit(grouped(kept), method, rewrite=method == "auto", seed=1)
    found = post.log_predictive({"x": X[new], "g": GROUP[new], "y": Y[new]})
    bound = 1e-9 if method == "auto" else 4 / np.sqrt(100)
    assert_allclose(found, conditional(Y, COVARIANCE, kept, new), atol=bound)


def test_draws_with_next_to_no_noise_keep_their_share_of_a_prediction():
    """None of them comes near a new value, and the others alone look like enough."""
    t, rng = np.arange(21), np.random.default_rng(1)
    y, seen = rng.normal(size=21).cumsum(), (t != 10) & (t < 20)
    priors = {"rw(t)_sigma": 1, "sigma": cr.LogNormal(-4, 8)}
    model = cr.regression(
        "y ~ 0 + rw(t)", {"t": t[:20], "y": np.where(seen, y, np.nan)[:20]}, priors=priors
    )
    post = cr.fit(model, "nuts", seed=1)
    logs = np.linspace(-44, 3, 400)
    laws = [1 + np.minimum.outer(t, t) + np.exp(2 * x) * np.eye(21) for x in logs]
    weights = stats.norm.logpdf(logs, -4, 8)
    weights += [stats.multivariate_normal.logpdf(y[seen], cov=x[seen][:, seen]) for x in laws]
    terms = np.array([conditional(y, x, t[seen], [10])[0] for x in laws])
    expected = special.logsumexp(weights + terms) - special.logsumexp(weights)
    error = terms[weights > weights.max() - 5].std() / np.sqrt(400)
    assert post.log_predictive({"t": [10], "y": y[[10]]}) == pytest.approx(expected, abs=4 * error)
    assert post.loo().refits < 4
    with pytest.warns(cr.InferenceWarning, match="so little noise"):
        post.log_predictive({"t": [20], "y": y[[20]]})


def test_new_rows_that_are_censored_or_missing():
    m = cr.Model()
    rate = m.param("rate", cr.Gamma(2, 1))
    m.observe("t", cr.Exponential(rate), [1.0, 2.0, 4.0], censored=[0, 0, 1])
    found = cr.fit(m, seed=1).log_predictive({"t": [3.0, 3.0, np.nan]}, censored={"t": [0, 1, 0]})
    law = stats.lomax(4, scale=8)
    assert_allclose(found, [law.logpdf(3), law.logsf(3), np.nan], atol=4 / np.sqrt(4000))
    with pytest.raises(cr.DataError, match="negative"):
        cr.fit(m).log_predictive({"t": [-3.0]}, censored={"t": [0]})


def test_a_formula_is_scored_on_a_frame():
    frame = pd.DataFrame({"x": X, "g": GROUP, "y": Y, "site": GROUP % 2})
    post = cr.fit(cr.regression("y ~ x + (1 | g)", frame), seed=1)
    new = frame.head(4)
    mean, sd = post.predict(new)["mu"].draws, post["sigma"].draws[..., None]
    by_hand = stats.norm.pdf(new.y.to_numpy(), mean, sd)
    error = by_hand.std(axis=(0, 1)) / by_hand.mean(axis=(0, 1)) / np.sqrt(400)
    assert (abs(post.log_predictive(new) - np.log(by_hand.mean(axis=(0, 1)))) < 4 * error).all()
    assert post.loo(by="g").elpd < post.loo().elpd
    with pytest.raises(cr.DataError, match="Pass the values themselves"):
        post.loo(by="site")
    with pytest.raises(cr.DataError, match="too few for 7 folds"):
        post.kfold(7, by="g")


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_leaving_the_future_out_of_a_latent_walk(method):
    y = np.random.default_rng(1).normal(size=16).cumsum()
    m = cr.Model()
    level = m.param("level", cr.GaussianRandomWalk(0, 0.5, init_dist=cr.Normal(0, 3)), shape=16)
    m.observe("y", cr.Normal(level, 1), y)
    found = cr.fit(m, method, rewrite=method == "auto", seed=1).leave_future_out(11)
    covariance = 9 + 0.25 * np.minimum.outer(np.arange(16), np.arange(16)) + np.eye(16)
    expected = [conditional(y, covariance, np.arange(t), [t])[0] for t in range(11, 16)]
    assert np.isnan(found.pointwise[:11]).all()
    bound = 1e-9 if method == "auto" else 4 / np.sqrt(200)
    assert_allclose(found.pointwise[11:], expected, atol=bound)


def test_leaving_the_future_out_of_an_observed_series():
    y = np.random.default_rng(1).normal(0.3, 1, 40).cumsum()
    m = cr.Model()
    walk = cr.GaussianRandomWalk(m.param("drift", cr.Normal(0, 1)), 1, init_dist=cr.Normal(0, 3))
    m.observe("y", walk, y)
    found, moves, seen = cr.fit(m, seed=1).leave_future_out(), np.diff(y), np.arange(19, 39)
    expected = stats.norm.logpdf(
        moves[seen], moves.cumsum()[seen - 1] / (seen + 1), np.sqrt(1 + 1 / (seen + 1))
    )
    assert found.refits < 10
    assert_allclose(found.pointwise[20:], expected, atol=4 * 0.6 / np.sqrt(300))


@pytest.mark.parametrize("chained", [False, True])
def test_a_missing_discrete_predictor_is_not_read_from_its_own_row(chained):
    a, b = np.array([[1, np.nan, 0, np.nan, 1], [0, 1, np.nan, np.nan, 1]])
    y, m = np.array([10.1, 29.8, 0.3, 20.2, 29.9]), cr.Model()
    first = m.observe("a", cr.Bernoulli(0.3), a)
    second = m.observe("b", cr.Bernoulli(0.2 + 0.5 * first if chained else 0.2), b)
    m.observe("y", cr.Normal(m.param("c", cr.Normal(0, 0.01)) + 10 * first + 20 * second, 1), y)
    found = cr.fit(m, seed=1).loo()
    # Each y shows its row's values, and these are their chances given the rest of the row.
    chances = [1, 0.6 if chained else 0.3, 0.8, 0.7 * 0.2, 1]
    expected = np.log(chances) + stats.norm.logpdf(y, y.round(-1))
    assert_allclose(found.pointwise[-5:], expected, atol=0.2 if chained else 0.002)
    assert (found.refits > 0, found.problems) == (chained, ())


def test_a_fit_by_quadrature_scores_rows_that_it_has_not_seen():
    table = {"y": [1.0, -3, 2, 0.5], "se": [1.0, 2, 1.5, 1], "study": list("abcd")}
    priors = {"Intercept": cr.Normal(0, 3), "1|study_sigma": cr.HalfNormal(2)}
    post = cr.fit(cr.regression("y | se(se) ~ (1 | study)", table, priors=priors), seed=1)

    def evidence(kept):
        def density(tau):
            covariance = 9 + np.diag(tau**2 + np.square(table["se"])[kept])
            likelihood = stats.multivariate_normal.pdf(np.array(table["y"])[kept], cov=covariance)
            return stats.norm.pdf(tau, 0, 2) * likelihood

        return np.log(integrate.quad(density, 0, 20, epsabs=0)[0])

    assert post.method == "quadrature"
    expected = [evidence(np.arange(4)) - evidence(np.arange(4) != at) for at in range(4)]
    assert_allclose(post.kfold(4).pointwise, expected, atol=0.02)
    assert np.isfinite(post.log_predictive(table)).all()


def test_a_time_with_no_outcome_counts_towards_the_start():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mu", cr.Normal(0, 1)), 1), [0.1, np.nan, 0.3, 0.2, 0.5])
    assert cr.fit(m).leave_future_out(3).used.tolist() == [False] * 3 + [True] * 2


@pytest.mark.parametrize("moves", [[[0.9, 0.1], [0.3, 0.7]], RNG.dirichlet([2, 2], (5, 2))])
def test_a_hidden_state_is_not_read_from_its_own_row(moves):
    y = np.array([0.2, -0.5, 9.6, 0.1, 10.3, 9.9])

    def fitted(values):
        m = cr.Model()
        z = m.param("z", cr.MarkovChain([0.6, 0.4], moves), shape=6)
        m.observe("y", cr.Normal(10 * z, 1), values)
        return cr.fit(m, seed=1)

    found, whole = fitted(y).loo(), fitted(y).log_evidence().value
    others = [fitted(np.where(np.arange(6) == at, np.nan, y)).log_evidence() for at in range(6)]
    assert_allclose(found.pointwise, [whole - each.value for each in others], atol=1e-6)
    assert (found.refits, found.problems) == (0, ())


def test_a_shared_state_can_take_values_that_the_row_ruled_out():
    site = np.repeat(np.arange(8), 3)
    seen = np.array([1, 0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 1])
    m = cr.Model()
    occupied = m.param("z", cr.Bernoulli(0.4), shape=8)
    m.observe("y", cr.Bernoulli(occupied[site] * m.param("p", cr.Beta(5, 5))), seen)
    p = np.linspace(0, 1, 2001)[1:-1, None]

    def evidence(kept):
        hits, visits = np.bincount(site, kept * seen), np.bincount(site, kept)
        sites = 0.4 * p**hits * (1 - p) ** (visits - hits) + 0.6 * (hits == 0)
        return np.log(sites.prod(axis=1) @ stats.beta.pdf(p[:, 0], 5, 5))

    expected = [evidence(np.ones(24)) - evidence(1 - one) for one in np.eye(24)]
    found = cr.fit(m, seed=1).loo()
    assert (found.refits, found.problems, "sums over 'z'" in found.method) == (0, (), True)
    assert_allclose(found.pointwise, expected, atol=0.07)  # A term's sd is 0.5, over 1,000 draws.


def test_a_change_point_so_sure_that_its_neighbours_underflow():
    t = np.arange(12)
    y = 6.0 * (t >= 5) + 0.1 * np.sin(t)
    m = cr.Model()
    m.observe("y", cr.Normal(6 * (t >= m.param("k", cr.DiscreteUniform(1, 11))), 0.1), y)
    terms = stats.norm.logpdf(y, 6 * (t >= t[1:, None]), 0.1)
    whole = terms.sum(axis=1, keepdims=True)
    expected = special.logsumexp(whole) - special.logsumexp(whole - terms, axis=0)
    assert_allclose(cr.fit(m, seed=1).loo().pointwise, expected, atol=1e-6)


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_future_is_that_of_the_models_series(by_hand):
    def fitted(rows):
        data = {"t": 2000 + GROUP[rows], "y": Y[rows]}
        m = cr.regression("y ~ rw(t)", data, priors={"sigma": 1, "rw(t)_sigma": 1})
        if by_hand:
            t = (m := cr.Model()).index("t", data["t"])
            level = m.param("level", cr.GaussianRandomWalk(0, 1), dims="t")
            m.observe("y", cr.Normal(level[t], 1), data["y"])
        return cr.fit(m)

    found, backwards = fitted(slice(None)).leave_future_out(), fitted(slice(None, None, -1))
    assert (found.used == (GROUP >= 3)).all()
    assert_allclose(backwards.leave_future_out(time="t").pointwise[::-1], found.pointwise)
    with pytest.raises(cr.DataError, match="not in the order of the times"):
        backwards.leave_future_out()


def test_flags_of_censoring_must_be_in_the_order_of_their_rows():
    m, later = cr.Model(), pd.DataFrame({"t": [1.0, 5.0], "ended": [1, 0]})
    m.observe("t", cr.Exponential(m.param("rate", cr.Gamma(1, 1))), [1, 2], censored=[0, 1])
    for verb in ((post := cr.fit(m)).update, post.log_predictive):
        with pytest.raises(cr.DataError, match="different orders"):
            verb(later, censored={"t": later.ended.sort_values()})


def test_the_rows_beside_a_continuous_change_point_are_refitted():
    t = np.arange(12)
    y = 6.0 * (t >= 5) + 0.1 * np.sin(t)
    m = cr.Model()
    m.observe("y", cr.Normal(6 * (t > m.param("c", cr.Uniform(0, 11))), 0.5), y)
    terms = stats.norm.logpdf(y, 6 * (t >= t[1:, None]), 0.5)
    whole = terms.sum(axis=1, keepdims=True)
    expected = special.logsumexp(whole) - special.logsumexp(whole - terms, axis=0)
    found = cr.fit(m, seed=1).loo()
    assert (found.refits, found.problems) == (2, ())
    assert_allclose(found.pointwise, expected, atol=0.09)  # Four errors of a half in 2,000 draws.
