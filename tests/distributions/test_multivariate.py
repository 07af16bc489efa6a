import numpy as np
import pytest
from scipy import stats

import credo as cr
from credo.compiler import Kernel
from credo.distributions import supports
from credo.distributions.supports import matrices
from credo.graph import Expr, evaluate, to_expression, to_node, variable
from credo.planner import Coordinates

COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
MU = np.array([1.0, -2.0, 0.5])
FORMS = {"cov": COV, "tau": np.linalg.inv(COV), "chol": np.linalg.cholesky(COV)}


def assert_mean(draws, expected):
    error = draws.std(0) / len(draws) ** 0.5
    assert (np.abs(draws.mean(0) - expected) <= 4.5 * error + 1e-12).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [(), (2,), (4, 5)])
def test_elliptical_densities_match_scipy(form, rows):
    x = np.random.default_rng(0).normal(size=(*rows, 3))
    normal = cr.MvNormal(MU, **{form: FORMS[form]})
    t = cr.MvStudentT(4.5, mu=MU, **{form.replace("cov", "scale"): FORMS[form]})
    np.testing.assert_allclose(normal.log_density(x), stats.multivariate_normal(MU, COV).logpdf(x))
    np.testing.assert_allclose(t.log_density(x), stats.multivariate_t(MU, COV, 4.5).logpdf(x))
    np.testing.assert_allclose(normal.cov, COV)
    assert normal.entropy() == pytest.approx(stats.multivariate_normal(MU, COV).entropy())


@pytest.mark.parametrize(
    ("form", "stack", "rows"),
    [("cov", (), ()), ("tau", (), (40,)), ("cov", (5,), (2, 5)), ("chol", (5,), (5,))],
)
def test_a_covariance_may_depend_on_unknowns(form, stack, rows):
    rng = np.random.default_rng(1)
    y, offsets = rng.normal(size=(*rows, 3)), rng.uniform(1, 2, (*stack, 1, 1))

    def matrix(s):
        return FORMS[form] + np.diag(np.exp(s)) * offsets

    def expected(s):
        a = matrix(s)
        cov = {"cov": a, "tau": np.linalg.inv(a), "chol": a @ np.swapaxes(a, -1, -2)}[form]
        pairs = zip(
            np.broadcast_to(cov, (*rows, 3, 3)).reshape(-1, 3, 3), y.reshape(-1, 3), strict=True
        )
        return sum(stats.multivariate_normal(s, c).logpdf(row) for c, row in pairs)

    m = cr.Model()
    s = m.param("s", cr.Flat(), shape=3)
    m.observe("y", cr.MvNormal(s, **{form: matrix(s)}), y)
    coordinates, at = Coordinates(m.joint), rng.normal(size=3)
    value, slope = Kernel(coordinates.free, coordinates.log_density())(at)
    assert value == pytest.approx(expected(at)) == m.log_density({"s": at})
    differences = [(expected(at + h) - expected(at - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(slope, differences, rtol=1e-6)


def test_an_invalid_covariance_rules_out_its_unknowns():
    m = cr.Model()
    r = m.param("r", cr.Flat(), shape=2)
    m.observe("y", cr.MvNormal(0, [[1.0, r[0]], [r[1], 1.0]]), [0.1, 0.2])
    assert np.isfinite(m.log_density({"r": [0.5, 0.5]}))
    assert m.log_density({"r": [1.5, 1.5]}) == m.log_density({"r": [0.1, 0.5]}) == -np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cr.MvNormal(0, [[1, 0.5], [0, 1]]), "(?s)cov .* not symmetric"),
        (lambda: cr.MvNormal(0, tau=[[1, 2], [2, 1]]), "(?s)tau .* not positive definite"),
        (lambda: cr.MvNormal(0, chol=[[1, 0.5], [0, 1]]), "not lower triangular"),
        (lambda: cr.MvNormal(0, [1, 2]), "square"),
        (lambda: cr.MvNormal([0, 0], COV), "length 2"),
        (lambda: cr.MvNormal(0, COV, chol=COV), "exactly one"),
        (lambda: cr.MvNormal(0, COV).log_density([1.0]), r"shape \(3,\)"),
        (lambda: cr.Wishart(2, COV), "nu .* above 2"),
        (lambda: cr.Wishart(4, np.ones((2, 3))), "square"),
        (lambda: cr.LKJCorr(2.5, 1), "size"),
        (lambda: cr.LKJCorr(2, 0), "eta"),
        (lambda: cr.Model().param("z", cr.ZeroSumNormal(1)), "length"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(cr.ModelError, match=message):
        make()


def test_missing_rows_are_dropped_and_partly_missing_ones_refused():
    m = cr.Model()
    m.observe("y", cr.MvNormal(MU, COV), [[np.nan] * 3, [0, 0, 0]])
    assert m.log_density({}) == pytest.approx(stats.multivariate_normal(MU, COV).logpdf(0 * MU))
    with pytest.raises(cr.DataError, match="partly missing"):
        m.observe("z", cr.MvNormal(MU, COV), [[np.nan, 1, 2]])


@pytest.mark.parametrize(
    "dist",
    [
        cr.MvNormal(MU, np.stack([COV, 3 * COV])),
        cr.MvStudentT([9, 20], mu=MU, scale=COV),
        cr.Wishart([2.5, 7], COV),
        cr.LKJCorr(4, [0.5, 3]),
        cr.ZeroSumNormal([1, 2], shape=4),
        cr.ZeroSumNormal(2, 2, shape=(2, 3)),
    ],
    ids=lambda dist: dist.family,
)
def test_draws_have_the_stated_moments(dist):
    draws = dist.sample(20_000, seed=1)
    assert_mean(draws, dist.mean())
    assert_mean((draws - dist.mean()) ** 2, dist.var())
    if hasattr(dist, "covariance"):
        offset = draws - dist.mean()
        assert_mean(offset[..., None] * offset[..., None, :], dist.covariance())


def test_wishart_matches_scipy():
    x = stats.wishart(5, COV).rvs(random_state=0)
    assert cr.Wishart(4.5, COV).log_density(x) == pytest.approx(stats.wishart(4.5, COV).logpdf(x))
    assert cr.Wishart(4.5, COV).log_density(-x) == -np.inf


def test_lkj_is_normalised():
    r = np.array([[1, 0.3], [0.3, 1]])
    assert cr.LKJCorr(2, 2.5).pdf(r) == pytest.approx(stats.beta(2.5, 2.5).pdf(0.65) / 2)
    # The sets of 3 by 3 and 4 by 4 correlation matrices have volumes π²/2 and 32π²/27.
    assert cr.LKJCorr(3, 1).pdf(np.eye(3)) == pytest.approx(2 / np.pi**2)
    assert cr.LKJCorr(4, 1).pdf(np.eye(4)) == pytest.approx(27 / (32 * np.pi**2))
    uniform = cr.LKJCorr(4, 1)
    draws = uniform.sample(20_000, seed=2)
    assert_mean(cr.LKJCorr(4, 1.7).pdf(draws) / uniform.pdf(draws), 1.0)


def test_lkj_and_its_factor_are_one_law():
    free, found = to_expression(np.random.default_rng(3).normal(size=6)), []
    for dist in (cr.LKJCorr(4, 2.5), cr.LKJCholesky(4, 2.5)):
        value, terms = dist.support.constrain(free)
        found.append(evaluate((dist.log_density(value) + terms.sum()).node))
    assert found[0] == pytest.approx(found[1])


def test_zero_sum_normal_is_a_singular_normal():
    x = np.array([1.0, -3.0, 0.5, 1.5])
    singular = stats.multivariate_normal(cov=4 * (np.eye(4) - 0.25), allow_singular=True)
    assert cr.ZeroSumNormal(2).log_density(x) == pytest.approx(singular.logpdf(x))
    assert cr.ZeroSumNormal(2).log_density(x + 1) == -np.inf


@pytest.mark.parametrize(
    ("support", "shape", "measured"),
    [
        (matrices.covariances, (3, 3), np.tril_indices(3)),
        (matrices.correlations, (4, 4), np.tril_indices(4, -1)),
        (matrices.correlation_factors, (4, 4), np.tril_indices(4, -1)),
        (supports.ZeroSum(2), (3, 4), ...),
        (supports.Increasing(supports.real), (3,), ...),
        (supports.Increasing(supports.positive), (3,), ...),
        (supports.Increasing(supports.Interval(upper=2)), (3,), ...),
        (supports.Increasing(supports.Interval(-1, 2)), (3,), ...),
    ],
)
def test_coordinates_cover_the_support_with_the_right_jacobian(support, shape, measured):
    free = variable("free", support.free_shape(shape))
    value, terms = support.constrain(Expr(free))
    at = np.random.default_rng(4).normal(size=free.shape)
    assert evaluate(support.contains(value).node, {free: at})
    np.testing.assert_allclose(evaluate(support.unconstrain(value).node, {free: at}), at)

    def entries(x):
        return evaluate(value.node, {free: x})[measured].ravel()

    steps = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    jacobian = np.array([entries(at + h) - entries(at - h) for h in steps]) / 2e-6
    expected = 0.5 * np.linalg.slogdet(jacobian @ jacobian.T)[1]
    assert evaluate(to_node(terms), {free: at}).sum() == pytest.approx(expected, abs=1e-6)


def test_sampling_recovers_matrix_priors():
    m = cr.Model(coords={"side": list("abc")})
    m.param("R", cr.LKJCorr(3, 2))
    factor = m.param("L", cr.LKJCholesky(3, 2))
    m.derive("from_factor", factor @ factor.T)
    m.param("W", cr.Wishart(6, COV))
    m.param("z", cr.ZeroSumNormal(2), dims="side")
    post = cr.fit(m, "nuts", rewrite=False, seed=1)
    for summary, expected in [
        (lambda v: v["R"][2, 1] ** 2, 1 / 6),
        (lambda v: v["from_factor"][2, 1] ** 2, 1 / 6),
        (lambda v: v["W"], 6 * COV),
        (lambda v: v["z"] ** 2, 8 / 3),
    ]:
        found = post.derive(summary)
        assert (np.abs(found.mean() - expected) < 4 * found.mcse()).all()
