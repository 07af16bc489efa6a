"""Fields on maps against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats

import credo as cr
from credo.graph import evaluate, to_expression, to_node

#: Two connected parts, whose areas are interleaved, and the island 4.
LINKS = {(0, 2): 1, (2, 5): 2, (0, 5): 1, (5, 7): 0.5, (1, 3): 1, (3, 6): 1}
PARTS = [[0, 2, 5, 7], [1, 3, 6]]
W = np.zeros((8, 8))
for (i, j), weight in LINKS.items():
    W[i, j] = W[j, i] = weight
D = np.diag(np.where(W.sum(1), W.sum(1), 1))
UNIT = np.linalg.pinv(D - W, hermitian=True)
SCALED = UNIT.copy()
for part in PARTS:
    SCALED[np.ix_(part, part)] /= stats.gmean(np.diag(UNIT)[part])
BASIS = linalg.orth(UNIT)
MU, Y = np.linspace(-1, 1, 8), np.array([0.3, -1.2, 0.8, np.nan, 2.0, 1.1, -0.4, 0.2])

#: Each family at a scale s, with its mean and covariance.
FIELDS = {
    "CAR": (
        lambda s: cr.CAR(MU, sparse.csr_matrix(W), 0.7, 1 / s**2),
        lambda s: (MU, s**2 * np.linalg.inv(D - 0.7 * W)),
    ),
    "ICAR": (lambda s: cr.ICAR(W, s), lambda s: (0 * MU, s**2 * UNIT)),
    "BYM2": (
        lambda s: cr.BYM2(sparse.coo_array(W), s, 0.6),
        lambda s: (0 * MU, s**2 * (0.6 * SCALED + 0.4 * np.eye(8))),
    ),
    "GMRF": (
        lambda s: cr.GMRF(0.5, cr.constant(sparse.csr_array(D - W)) / s + s * cr.constant(D)),
        lambda s: (0.5 + 0 * MU, np.linalg.inv((D - W) / s + s * D)),
    ),
}
each_field = pytest.mark.parametrize("name", FIELDS)


def noisy(name, scale=None):
    m = cr.Model()
    scale = m.param("s", cr.Gamma(4, 4)) if scale is None else scale
    x = m.param("x", FIELDS[name][0](scale))
    m.observe("y", cr.Normal(m.param("level", cr.Normal(0, 2)) + x, 0.5), Y)
    return m


def dense(name, scale):
    """The log evidence of `noisy`, and the posterior mean and covariance of its field."""
    (mean, cov), seen = FIELDS[name][1](scale), ~np.isnan(Y)
    spread = (cov + 4 + 0.25 * np.eye(8))[np.ix_(seen, seen)]
    gain = np.linalg.solve(spread, cov[seen]).T
    log_evidence = stats.multivariate_normal(mean[seen], spread).logpdf(Y[seen])
    return log_evidence, mean + gain @ (Y - mean)[seen], cov - gain @ cov[seen]


@each_field
def test_density_moments_and_draws(name):
    dist, (mean, cov) = FIELDS[name][0](1.3), FIELDS[name][1](1.3)
    x = dist.sample(4000, seed=1)
    law = stats.multivariate_normal(mean, cov, allow_singular=True)
    assert_allclose(dist.log_density(x[:3]), law.logpdf(x[:3]), rtol=1e-10)
    assert_allclose([dist.mean(), dist.var()], [mean, np.diag(cov)], rtol=1e-10)
    variances, directions = np.linalg.eigh(cov)
    z = (x - mean) @ directions[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9])
    assert_allclose(z.T @ z / 4000, np.eye(z.shape[1]), atol=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize("name", ["CAR", "ICAR", "BYM2"])
def test_a_batch_has_a_scale_for_each_field(name):
    field, scales = FIELDS[name][0], np.array([0.01, 30.0])
    x = field(scales).sample(seed=1)
    alone = [field(s).log_density(row) for s, row in zip(scales, x, strict=True)]
    assert_allclose(field(scales).log_density(x), alone)
    assert abs(x[0] - field(0.01).mean()).max() < 0.1 < x[1].std()


def test_the_intrinsic_field_keeps_to_its_subspace():
    support = cr.ICAR(W).support
    x = evaluate(to_node(support.constrain(to_expression(np.eye(6)))[0]))
    assert_allclose(x.T @ x, BASIS @ BASIS.T, atol=1e-14)  # So the map has no Jacobian.
    assert_allclose(evaluate(to_node(support.unconstrain(to_expression(x)))), np.eye(6), atol=1e-14)
    assert cr.ICAR(W).log_density(np.arange(8.0) - 3.5) == -np.inf


@each_field
def test_gradients_match_differences(name):
    m, x = noisy(name), FIELDS[name][0](1.0).sample(seed=1)
    at = {"x": x, "level": 0.2}
    above, below = (m.log_density(at | {"s": 0.9 + h}) for h in (1e-6, -1e-6))
    assert_allclose(m.gradient(at | {"s": 0.9})["s"], (above - below) / 2e-6, rtol=1e-6)


@each_field
def test_gaussian_noise_gives_the_exact_posterior_and_evidence(name):
    post, (log_evidence, mean, cov) = cr.fit(noisy(name, 0.8), seed=1), dense(name, 0.8)
    assert post.method == "exact"
    assert_allclose(post.log_evidence().value, log_evidence, rtol=1e-10)
    assert_allclose([post["x"].mean(), post["x"].var()], [mean, np.diag(cov)], rtol=1e-8)


@each_field
def test_an_unknown_scale_has_the_posterior_of_dense_algebra(name):
    scales = np.linspace(0.01, 5, 200)
    weights = stats.gamma(4, scale=1 / 4).pdf(scales) * np.exp([dense(name, s)[0] for s in scales])
    post = cr.fit(noisy(name), seed=1)
    assert post.method == "quadrature"
    assert_allclose(post["s"].mean(), np.average(scales, weights=weights), rtol=1e-4)


@each_field
def test_the_model_as_written_has_the_same_posterior(name):
    post, (_, mean, _) = cr.fit(noisy(name, 0.8), rewrite=False, seed=1), dense(name, 0.8)
    assert post.method == "nuts"
    assert (abs(post["x"].mean() - mean) < 4 * post["x"].mcse()).all()


@each_field
def test_a_saved_fit_keeps_its_matrices(name, tmp_path):
    post = cr.fit(noisy(name, 0.8), seed=1)
    post.save(tmp_path / "map.credo")
    loaded, x = cr.load(tmp_path / "map.credo"), post["x"].draws[0, 0]
    assert loaded.joint["x"].prior.log_density(x) == post.joint["x"].prior.log_density(x)
    assert_allclose(loaded.predict()["y"].mean(), post.predict()["y"].mean())


def with_entry(i, j, value):
    changed = W.copy()
    changed[i, j] = value
    return changed


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (with_entry(1, 2, 1), r"symmetric: W\[1, 2\] = 1, but W\[2, 1\] = 0"),
        (with_entry(3, 3, 2), r"own neighbour: W\[3, 3\] = 2"),
        (with_entry(5, 2, -2), r"negative entries: W\[5, 2\] = -2"),
        (with_entry(6, 0, np.nan), r"finite: W\[6, 0\] = nan"),
        (W[:7], r"square matrix, not of shape \(7, 8\)"),
    ],
)
def test_a_bad_adjacency_matrix_is_refused_by_entry(convert, matrix, message):
    with pytest.raises(cr.DataError, match=message):
        cr.BYM2(convert(matrix), 1, 0.5)


def test_a_map_of_the_wrong_size_is_refused():
    with pytest.raises(cr.DataError, match="8 by 8, but its variable has 9"):
        cr.Model({"area": list("abcdefghi")}).param("x", cr.ICAR(W), dims="area")


def test_a_precision_must_be_positive_definite():
    tau = cr.Model().param("tau", cr.HalfNormal(1))
    with pytest.raises(cr.ModelError, match="singular"):
        cr.GMRF(0, tau * cr.constant(sparse.csr_array(D - W)))
    with pytest.raises(cr.ModelError, match="positive definite"):
        cr.GMRF(0, D - 2 * W)
    with pytest.raises(cr.ModelError, match="sum of known matrices"):
        cr.GMRF(0, np.exp(tau * D))


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_the_evidence_of_a_field_that_was_sampled_in_parts(method):
    path, counts, m = np.eye(4, k=1) + np.eye(4, k=-1), np.array([0, 1, 3, 2]), cr.Model()
    field = m.param("field", cr.BYM2(path, m.param("sd", cr.Gamma(8, 8)), 0.6))
    m.observe("y", cr.Poisson(np.exp(field)), counts)
    post, rng = cr.fit(m, method, seed=1), np.random.default_rng(1)
    assert post.method == "nuts" and "split_into_parts" in post.rewrites
    spatial = np.linalg.pinv(np.diag(path.sum(axis=1)) - path)
    cov = 0.6 * spatial / stats.gmean(np.diag(spatial)) + 0.4 * np.eye(4)
    prior = rng.gamma(8, 1 / 8, (100_000, 1)) * rng.multivariate_normal(np.zeros(4), cov, 100_000)
    likelihoods, found = stats.poisson.pmf(counts, np.exp(prior)).prod(axis=1), post.log_evidence()
    error = np.hypot(found.error, stats.sem(likelihoods) / likelihoods.mean())
    assert abs(found.value - np.log(likelihoods.mean())) < 4 * error


@pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
def test_laplace_over_a_field_saves_and_loads(tmp_path):
    m = cr.Model()
    field = m.param("field", cr.ICAR(W, m.param("sd", cr.Gamma(8, 8))))
    m.observe("y", cr.Poisson(10 * np.exp(field)), [8, 12, 9, 15, 7, 11, 6, 13])
    post = cr.fit(m, "laplace", seed=1)
    assert "sparse Cholesky" in post.explain()
    post.save(tmp_path / "fit.credo")
    again = cr.load(tmp_path / "fit.credo")
    assert again.summary().equals(post.summary())
    assert again.approximation.means["sd"] == post.approximation.means["sd"]
