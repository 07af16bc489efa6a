"""Predictions against closed forms worked out with dense Gaussian algebra and SciPy."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from checks import assert_mean, assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr
from credo.graph import evaluate
from credo.results.predictive.draws import ManyRows
from credo.results.simulation import simulate_joint, with_observations

ROUTES = ["auto", "nuts", "laplace"]


def conditional(cov, y):
    """The mean and covariance of the later entries of a centred Gaussian, given the first."""
    n = len(y)
    slopes = np.linalg.solve(cov[:n, :n], cov[:n, n:]).T
    return slopes @ y, cov[n:, n:] - slopes @ cov[:n, n:]


def assert_gaussian(prediction, name, mean, cov, exact=True):
    sd = np.sqrt(np.diag(cov))
    if exact:
        assert prediction[name].exact
        assert_allclose(prediction[name].mean(), mean, rtol=1e-7, atol=1e-10)
        assert_allclose(prediction.cov(name), cov, rtol=1e-7, atol=1e-10)
    draws = prediction[name].draws
    assert_moments(draws, mean, sd)
    assert_mean((draws - mean)[..., :, None] * (draws - mean)[..., None, :], cov, errors=4.5)


def same(labels):
    return np.equal.outer(*[np.array(list(labels))] * 2)


def groups(centred=True, new="draw"):
    m = cr.Model()
    g, mean = m.index("g", list("AABB"), new=new), m.param("m", cr.Normal(0, 10))
    if centred:
        effects = m.param("u", cr.Normal(mean, 2), dims="g")
    else:
        effects = mean + 2 * m.param("z", cr.Normal(0, 1), dims="g")
    m.observe("y", cr.Normal(effects[g], 1), [1, 2, 4, 5])
    return m


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("method", ROUTES)
def test_unseen_groups_share_fresh_effects(method, centred):
    post = cr.fit(groups(centred), method, seed=1)
    mean, cov = conditional(100 + 4 * same("AABBACCD") + np.eye(8), [1, 2, 4, 5])
    assert_allclose(mean[:2], [1.65933170334, 2.93398533007])
    assert_allclose(cov[1, 2:] / 2.68337269077**2, [0.861120543294, 0.305602716469])
    assert_gaussian(post.predict({"g": list("ACCD")}), "y", mean, cov, method == "auto")


def test_a_row_is_predicted_alike_in_any_company():
    post = cr.fit(groups())
    for labels in ("A", "AC", "ADDB"):
        row = post.predict({"g": list(labels)})["y"][0]
        assert_allclose([row.mean(), row.std()], [1.65933170334, 1.21309973839])
    gap = post.predict({"g": list("CC")}).derive(lambda v: v["y"][0] - v["y"][1])
    assert gap.std() == pytest.approx(np.sqrt(2))
    with pytest.raises(cr.DataError, match="unknown label"):
        cr.fit(groups(new="error")).predict({"g": ["C"]})


@pytest.mark.parametrize("centred", [True, False])
def test_vector_effects_of_unseen_groups(centred):
    chol, x = np.array([[1.0, 0], [0.6, 0.5]]), np.array([0.0, 1, 2, -1, 1, 2, -2])
    design, y = np.column_stack([np.ones(7), x]), np.array([0.5, 1, -1, 2])
    m = cr.Model(coords={"term": ["1", "x"]})
    g = m.index("g", list("AABB"), new="draw")
    if centred:
        u = m.param("u", cr.MvNormal(np.zeros(2), chol=chol), dims=("g", "term"))
    else:
        u = (chol @ m.param("z", cr.Normal(0, 1), dims=("term", "g"))).T
    m.observe("y", cr.Normal(u[g, 0] + u[g][:, 1] * m.data("x", x[:4]), 1), y)
    cov = design @ chol @ chol.T @ design.T * same("AABBACC") + np.eye(7)
    prediction = cr.fit(m, seed=1).predict({"g": list("ACC"), "x": x[4:]})
    assert_gaussian(prediction, "y", *conditional(cov, y))


def test_nested_groups_and_their_predictors():
    m, y = cr.Model(), np.array([1.0, 2, 4])
    town = m.index("town", list("abc"), new="draw")
    state = m.index("state", list("XXY"), new="draw", dims="town")
    v, w = m.param("v", cr.Normal(0, 3), dims="state"), m.data("w", [1, 0, 2], dims="town")
    u = m.param("u", cr.Normal(v[state] + m.param("b", cr.Normal(0, 1)) * w, 2), dims="town")
    m.observe("y", cr.Normal(u[town], 1), y)
    post, ws = cr.fit(m, seed=1), np.array([1, 0, 2, 1, 3, -1])
    cov = 9 * same("XXYXYZ") + np.outer(ws, ws) + 4 * same("abcade") + np.eye(6)
    new = {"town": list("ade"), "state": list("YZ")}
    assert_gaussian(post.predict(new | {"w": [3, -1]}), "y", *conditional(cov, y))
    with pytest.raises(cr.DataError, match=r"'w' for each of the new labels \['d', 'e'\]"):
        post.predict(new)


def line(x=(1, 2, 3), y=(2, 4, 6)):
    m, x = cr.Model(), np.asarray(x, float)
    a, b, x = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10)), m.data("x", x)
    m.observe("y", cr.Normal(m.derive("mu", a + b * (x - x.mean())), 1), y)
    return m


@pytest.mark.parametrize("x", [5, [5], [5, 0], [5, 6, 7]])
def test_centring_keeps_its_fitted_value(x):
    prediction = cr.fit(line()).predict({"x": x})
    assert list(prediction) == ["y", "mu"]
    assert_allclose([prediction[n].mean()[0] for n in prediction], 9.95686021719)
    assert_allclose(prediction["y"].var(), prediction["mu"].var() + 1)


def test_after_an_update_and_from_a_frame():
    post = cr.fit(line([1, 2], [2, 4])).update({"x": [3], "y": [6]})
    frame = pd.DataFrame({"x": [5.0], "other": [1], "y": [np.nan]})
    assert_allclose(post.predict(frame)["y"].mean(), [9.95686021719])


@pytest.mark.parametrize("method", ["auto", "quadrature", "nuts", "vi"])
def test_a_missing_outcome_gets_a_predictive(method):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Normal(0, 2)), 1), [1.2, np.nan, 0.7, 2.0])
    missing = cr.fit(m, method, seed=1).predict()["y"][1]
    assert_moments(missing.draws, 1.2, 1.14354374979)
    if method in ("auto", "quadrature"):
        assert_allclose(missing.quantile(0.9), stats.norm.ppf(0.9, 1.2, 1.14354374979), rtol=1e-6)


def test_faults_in_new_rows_are_named():
    m = cr.Model()
    x, z = m.data("x", [1.0, 2, 3]), m.data("z", [1.0, 1, 2])
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * x, z), [1, 2, 3])
    post = cr.fit(m)
    faults = {
        "one value of 'z'": {"x": [1, 2, 3]},
        "one value of 'x'": {},
        "row 1": {"x": [1, np.nan], "z": [1, 1]},
        "row 0": {"x": [np.inf], "z": [1]},
        "sigma": {"x": [1], "z": [-1]},
        "new values, but needs": {"x": [1, 2], "z": [1]},
        "'w' is not an input": {"w": [1]},
        "Each row of 'x'": {"x": [[1], [2]], "z": [1, 1]},
    }
    for message, data in faults.items():
        with pytest.raises(cr.DataError, match=message):
            post.predict(data)
    with pytest.raises(cr.ModelError, match="has none"):
        post.predict(steps=2)


@pytest.mark.parametrize(
    ("other", "message"), [(lambda x: np.array([0.0, 1, 5]), "plain array"), (np.cumsum, "around")]
)
def test_what_cannot_move_to_new_rows(other, message):
    m = cr.Model()
    x = m.data("x", [1.0, 2, 3])
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * x + other(x), 1), [1, 2, 3])
    with pytest.raises(cr.CredoError, match=message):
        cr.fit(m).predict({"x": [3, 2, 1]})


def schools():
    m = cr.Model(coords={"school": list("ABC")})
    se, tau = m.data("se", [1.0, 2, 1], dims="school"), m.param("tau", cr.HalfNormal(2))
    theta = m.param("theta", cr.Normal(m.param("mu", cr.Normal(0, 5)), tau), dims="school")
    m.observe("y", cr.Normal(theta, se), [3, -1, 8], dims="school")
    return m


def test_unknowns_of_each_row_are_drawn_afresh_and_mixed_over_the_grid():
    post = cr.fit(schools(), seed=1)
    assert post.method == "quadrature"
    fitted, new = post.predict()["y"], post.predict({"se": [1.0, 2, 3]})
    assert_allclose(fitted["C"].var(), post["theta"]["C"].var() + 1, rtol=1e-6)
    variance = post["mu"].var() + post["tau"].var() + post["tau"].mean() ** 2
    cov = post["mu"].var() * (1 - np.eye(3)) + np.diag(variance + np.array([1, 4, 9]))
    assert_gaussian(new, "y", np.full(3, post["mu"].mean()), cov)
    assert new["y"].distribution is None


def test_empirical_bayes_predicts_given_its_estimates():
    post = cr.empirical_bayes(schools(), ["mu", "tau"])
    found, new = post.hyperparameters, post.predict({"se": [2.0]})["y"]
    assert_allclose([*new.mean(), *new.var()], [found["mu"], found["tau"] ** 2 + 4])


def test_student_t_with_an_unseen_group():
    m, y = cr.Model(), np.array([1.0, 2, 4, 5])
    s = np.sqrt(m.param("v", cr.InverseGamma(3, 2)))
    g = m.index("g", list("AABB"), new="draw")
    mean = m.param("m", cr.Normal(0, 3 * s)) + m.param("u", cr.Normal(0, 2 * s), dims="g")[g]
    m.observe("y", cr.Normal(mean, s), y)
    shape = 9 + 4 * same("AABBACC") + np.eye(7)
    centre, cov = conditional(shape, y)
    rate = 2 + y @ np.linalg.solve(shape[:4, :4], y) / 2
    prediction = cr.fit(m, seed=1).predict({"g": list("ACC")})
    assert prediction["y"].distribution.family == "StudentT"
    assert_gaussian(prediction, "y", centre, cov * rate / 4)


def test_conjugate_predictives():
    m = cr.Model()
    m.observe("k", cr.Binomial(m.data("n", 12), m.param("p", cr.Beta(2, 3))), 9)
    post = cr.fit(m)
    assert post.predict()["k"].distribution == cr.BetaBinomial(11.0, 6.0, 12)
    assert_allclose(post.predict({"n": 5})["k"].pdf(2), stats.betabinom.pmf(2, 5, 11, 6))
    both = post.predict({"n": [5, 9]})
    assert_allclose(both["k"].pdf(2), stats.betabinom.pmf(2, [5, 9], 11, 6))
    assert both.cov().iloc[0, 1] == pytest.approx(45 * stats.beta.var(11, 6))

    m = cr.Model()
    g, hours = m.index("g", list("aab")), m.data("hours", [0.5, 3, 1])
    m.observe("y", cr.Poisson(hours * m.param("r", cr.Gamma(2, 4), dims="g")[g]), [0, 7, 2])
    y = cr.fit(m).predict({"g": list("ba"), "hours": [2, 3]})["y"]
    assert y.distribution.family == "NegativeBinomial"
    assert_allclose(y.pdf(1), stats.nbinom.pmf(1, [4, 9], [5 / 7, 7.5 / 10.5]))

    m = cr.Model()
    p = m.param("p", cr.Dirichlet([1.0, 2, 3]))
    m.observe("counts", cr.Multinomial(4, p), [3, 0, 1])
    m.observe("next", cr.Categorical(p), shape=())
    prediction = cr.fit(m).predict()
    assert_allclose(prediction["counts"].var(), stats.dirichlet_multinomial.var([4, 2, 4], 4))
    assert_allclose(prediction["next"].pdf([0, 1, 2]), [0.4, 0.2, 0.4])


def test_an_outcome_feeds_another():
    m = cr.Model()
    x, a = m.data("x", [1.0, 2]), m.param("a", cr.Normal(0, 1))
    first = m.observe("first", cr.Normal(a * x, 1), [1.0, 3])
    m.observe("second", cr.Normal(2 * (first - first.mean()), 0.5), [-2.0, 2])
    m.derive("largest", first.max())
    post, mean, var = cr.fit(m, seed=1), 7 / 6, 1 / 6
    second = post.predict({"x": [3.0]})["second"]
    assert_allclose([*second.mean(), *second.var()], [6 * mean - 4, 4 * (9 * var + 1) + 0.25])
    assert_moments(second.draws, second.mean(), second.std())
    assert_allclose(post.predict({"x": [3.0], "first": [10.0]})["second"].mean(), 16)
    again = post.predict()
    assert_array_equal(again["largest"].draws, again["first"].draws.max(axis=-1))
    with pytest.raises(cr.ModelError, match="fitted rows of 'first'"):
        post.predict({"x": [3.0]})["largest"]


def test_a_setting_and_a_grid_of_their_own():
    m = line()
    m.derive("curve", m["a"] + m["b"] * m.data("grid", [0.0, 1]) * m.data("gain", 1.0))
    post = cr.fit(m)
    prediction = post.predict({"grid": [1, 2, 3, 4], "gain": 2})
    assert_allclose(prediction["curve"].mean(), post["a"].mean() + post["b"].mean() * np.r_[2:9:2])
    with pytest.raises(cr.DataError, match="one value of 'x'"):
        prediction["y"]


def test_forecast_of_an_observed_series():
    m, y = cr.Model(), np.array([0.5, 1.0, 0.2, 2.0])
    rho = m.param("rho", cr.Uniform(-1, 1))
    m.observe("y", cr.Recurrent(lambda last: cr.Normal(rho * last, 1), lambda _, y: y, 0.0), y)
    post = cr.fit(m, seed=1)
    expected = [post.derive(lambda v, k=k: 2 * v["rho"] ** k).mean() for k in (1, 2, 3)]
    assert_mean(post.predict(steps=3)["y"].draws, expected)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_forecast_of_a_latent_walk_with_a_predictor(method):
    m, y, x = cr.Model(), np.array([0.5, 1.0, 3.0]), np.array([1.0, 0, 2, -1, 1])
    level = m.param("level", cr.GaussianRandomWalk(0, 0.5, init_dist=cr.Normal(0, 2)), shape=3)
    m.observe("y", cr.Normal(level + m.param("b", cr.Normal(0, 1)) * m.data("x", x[:3]), 1), y)
    post = cr.fit(m, method, seed=1)
    cov = 4 + 0.25 * np.minimum.outer(range(5), range(5)) + np.outer(x, x) + np.eye(5)
    assert_gaussian(post.predict({"x": x[3:]}, steps=2), "y", *conditional(cov, y), exact=False)
    with pytest.raises(cr.DataError, match="'x'"):
        post.predict(steps=2)
    with pytest.raises(cr.ModelError, match="steps="):
        post.predict({"x": x[3:]})


def test_forecast_of_a_hidden_chain():
    m, moves = cr.Model(), np.array([[0.9, 0.1], [0.3, 0.7]])
    z = m.param("z", cr.MarkovChain([0.5, 0.5], moves), shape=3)
    m.observe("y", cr.Normal(cr.constant([0.0, 10])[z], 1), [0, 0, 10])
    forecast = cr.fit(m, seed=1).predict(steps=2)
    chances = np.array([moves[1, 1], (moves @ moves)[1, 1]])
    assert_mean(forecast["z"].draws, chances)
    assert_mean(forecast["y"].draws, 10 * chances)


@pytest.mark.parametrize("form", ["marginal", "centred", "non-centred"])
def test_a_gaussian_process_at_new_inputs(form):
    def kernel(x):
        return np.exp(-0.5 * (x[:, None] - x[None, :]) ** 2) + 0.01 * np.eye(len(x))

    m, x, y = cr.Model(), np.array([0.0, 1, 2, 0.5, 1, 4]), np.array([1.0, 0, -1])
    cov = kernel(m.data("x", x[:3]))
    if form == "non-centred":
        f = np.linalg.cholesky(cov) @ m.param("z", cr.Normal(0, 1), shape=3)
        m.observe("y", cr.Normal(m.derive("f", f), 0.5), y)
    elif form == "centred":
        m.observe("y", cr.Normal(m.param("f", cr.MvNormal(0, cov=cov)), 0.5), y)
    else:
        m.observe("y", cr.MvNormal(0, cov=cov + 0.25 * np.eye(3)), y)
    expected = conditional(kernel(x) + 0.25 * np.eye(6), y)
    assert_gaussian(
        cr.fit(m, seed=1).predict({"x": x[3:]}), "y", *expected, exact=form == "marginal"
    )


def test_the_prior_predictive():
    prior = cr.prior_predictive(groups(), {"g": list("ACC")}, seed=1)
    assert list(prior) == ["m", "u", "y"]
    assert_gaussian(prior, "y", np.zeros(3), 100 + 4 * same("ACC") + np.eye(3))
    prior = cr.prior_predictive(schools(), draws=500, chains=2, seed=1)
    assert prior["theta"].draws.shape == (2, 500, 3)
    assert_allclose(prior["y"].var(), [30, 33, 30], rtol=1e-6)
    assert_moments(prior["y"].draws - prior["theta"].draws, 0, np.array([1, 2, 1]))


def test_what_cannot_be_simulated_says_so():
    m = cr.Model()
    y = m.observe("y", cr.Normal(m.param("m", cr.Flat()), 1), [1.0, 2])
    with pytest.raises(cr.ModelError, match=r"'m'.*improper"):
        cr.prior_predictive(m)
    assert_allclose(cr.fit(m).predict()["y"].var(), 1.5)
    m.factor("tilt", 0.1 * m["m"] * y)
    with pytest.raises(cr.ModelError, match="factor 'tilt'"):
        cr.fit(m).predict()
    m = schools()
    m.factor("penalty", -(m["theta"] ** 2), role="prior")
    for ask in (lambda: cr.prior_predictive(m), lambda: cr.fit(m, seed=1).predict({"se": [1]})):
        with pytest.raises(cr.ModelError, match="factor 'penalty'"):
            ask()


def test_simulated_observations():
    m = cr.Model()
    n = m.observe("n", cr.Poisson(m.param("r", cr.Gamma(50, 1))), [1, 2])
    m.observe("k", cr.Binomial(n + 1, 1.0), [2, np.nan])
    joint = m.joint
    values = {n: a[0] for n, a in simulate_joint(joint, 1, np.random.default_rng(1)).items()}
    simulated = with_observations(joint, values)
    assert_array_equal(evaluate(simulated["k"].node), [values[n.node][0] + 1, np.nan])
    assert np.isfinite(evaluate(simulated.log_density(), values))


def test_threads_and_seeds():
    post = cr.fit(schools(), seed=1)

    def answer(at):
        y = post.predict({"se": [1.0 + at % 2]}, seed=at % 2)["y"]
        return y.std(), y.draws

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(answer, range(8)))
    for at, found in enumerate(answers):
        for got, expected in zip(found, answer(at), strict=True):
            assert_array_equal(got, expected)
    assert not np.array_equal(*(post.predict(seed=seed)["y"].draws for seed in (1, 2)))


def test_many_rows_are_summarised_without_holding_their_draws():
    post = cr.fit(line(), "nuts", rewrite=False, seed=1)
    y = post.predict({"x": np.linspace(0, 1, 6_000)})["y"]
    assert not y.exact
    repr(post)  # What it imports is not the prediction's memory.
    tracemalloc.start()
    mean, some, text = y.mean(), y[[5_999, 5]].draws, repr(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.shape[0] * 4000 * 8 / 2
    assert "5,990 more" in text
    assert_array_equal(some, y.draws[..., [5_999, 5]])
    assert_allclose(mean, y.draws.mean(axis=(0, 1)), atol=1e-12)


def test_an_unseen_group_does_not_inherit_the_effect_of_the_only_one():
    def fitted(mean):
        m = cr.Model()
        g = m.index("g", ["A", "A"], new="draw")
        m.observe("y", cr.Normal(mean(m, m.param("u", cr.Normal(0, 2), shape=1))[g], 1), [4, 5])
        return cr.fit(m, seed=1)

    new = fitted(lambda m, u: u).predict({"g": ["B", "A"]})["y"]
    assert_allclose([new.mean(), new.var()], [[0, 4], [5, 13 / 9]], atol=1e-12)
    ambiguous = fitted(lambda m, u: u + m.param("level", cr.Normal(0, 1), shape=1))
    with pytest.raises(cr.ModelError, match="dims='g'"):
        ambiguous.predict({"g": ["B"]})


def test_a_regression_takes_one_row_as_plain_values():
    rows = {"x": [1.0, 2, 3, 4, 5], "f": list("ababa"), "y": [1.2, 2.9, 2.8, 5.1, 5.3]}
    post = cr.fit(cr.regression("y ~ x + f", pd.DataFrame(rows)), seed=1)
    one = post.predict({"x": 2.0, "f": "b"})["mu"].mean()
    assert_allclose(one, post.predict()["mu"].mean()[[1]])


def test_quantiles_of_counts_mixed_over_a_grid():
    m = cr.Model()
    rate = m.param("rate", cr.LogNormal(0, 2))
    m.observe("y", cr.Poisson(rate * m.data("exposure", [1.0, 2.0])), [1, 4])
    y = cr.fit(m, seed=1).predict({"exposure": [0.01, 3.0, 200.0]})["y"]
    assert y.exact
    for level in (1e-4, 0.025, 0.5, 0.975, 1 - 1e-6):
        found = y.quantile(level)
        assert np.all(y.cdf(found - 1) < level) and np.all(y.cdf(found) >= level)
    assert_array_equal(y.quantile([0, 1]), [[0] * 3, [np.inf] * 3])


def test_probabilities_for_more_rows_than_are_held_at_once():
    m = cr.Model()
    x, b = m.data("x", np.linspace(-1, 1, 3000)), m.param("b", cr.Normal(0, 1), shape=3)
    m.observe("y", cr.Poisson(np.exp(b[0] + b[1] * x + b[2] * x**2)), np.arange(3000) % 4)
    post = cr.fit(m, seed=1, draws=200)
    y, k = post.predict()["y"], np.arange(3000) % 3
    assert isinstance(y, ManyRows)
    rates = np.exp(post["b"].draws.reshape(-1, 3) @ np.linspace(-1, 1, 3000) ** np.c_[:3])[:, ::97]
    assert_allclose(y.cdf(k)[::97], stats.poisson.cdf(k[::97], rates).mean(axis=0))
    assert_allclose(y.pdf(k)[::97], stats.poisson.pmf(k[::97], rates).mean(axis=0))
