import numpy as np
import pytest

import credo as cr
from credo.planner.propriety import check_propriety, unnormalised_prior


def proved(m):
    return check_propriety(m.joint) == ()


def refused(m, pattern):
    with pytest.raises(cr.ImproperPosteriorError, match=pattern):
        check_propriety(m.joint)


def scale(m, name, power):
    """A prior proportional to scale ** -power."""
    s = m.param(name, cr.HalfFlat())
    if power:
        m.factor(f"prior of {name}", -power * np.log(s), role="prior")
    return s


def glm(family, x, y, prior=None):
    m = cr.Model()
    eta = m.param("a", cr.Flat()) + m.param("b", prior or cr.Flat()) * np.array(x, float)
    dist = cr.Bernoulli(logit_p=eta) if family == "logit" else cr.Poisson(3 * np.exp(eta))
    m.observe("y", dist, y)
    return m


def test_only_a_sum_is_observed():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("a", cr.Flat()) + m.param("b", cr.Flat()), 1), [1, 2, 3])
    refused(m, "improper.*'a'.*'b'")


@pytest.mark.parametrize("y", [[], [np.nan]])
def test_no_rows(y):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Flat()), 1), y)
    refused(m, "'m'.*no observation")


def test_an_empty_group_is_named_by_its_label():
    m = cr.Model(coords={"g": ["x", "y", "z"]})
    mean = m.param("mean", cr.Flat(), dims="g")
    m.observe("y", cr.Normal(mean[m.index("group", ["x", "z"], into="g")], 1), [1, 2])
    refused(m, r"mean\[y\]")


def test_many_flat_groups():
    def model(groups, used, intercept=False):
        rng, m = np.random.default_rng(0), cr.Model()
        mean = m.param("a", cr.Flat(), shape=groups)[np.arange(3 * used) % used]
        mean = mean + m.param("b", cr.Flat()) * (1 if intercept else rng.normal(size=3 * used))
        m.observe("y", cr.Normal(mean, scale(m, "s", 0)), rng.normal(size=3 * used))
        return m

    assert proved(model(20_000, 20_000))
    refused(model(100, 99), r"a\[99\]")
    refused(model(100, 100, intercept=True), "'b'.*linearly dependent")


def test_a_flat_intercept_beside_a_flat_mean_of_effects():
    m = cr.Model()
    u = m.param("u", cr.Normal(m.param("mu", cr.Flat()), 1), shape=3)
    m.observe("y", cr.Normal(m.param("a", cr.Flat()) + u, 1), [1, 2, 4])
    refused(m, "'mu'.*'a'")


def test_nearly_collinear_is_not_collinear():
    m = cr.Model()
    mean = m.param("a", cr.Flat()) + m.param("b", cr.Flat()) * (1.7e9 + np.arange(5))
    m.observe("y", cr.Normal(mean, scale(m, "s", 1)), 1.7e9 + np.array([-1, 0, 1, 2, -2]))
    assert proved(m)


@pytest.mark.parametrize(
    ("family", "x", "y", "separated"),
    [
        ("logit", [-2, -1, 1, 2], [0, 0, 1, 1], True),
        ("logit", [1, 2, 3, 4], [0, 0, 1, 1], True),
        ("logit", [1, 2, 2, 4], [0, 0, 1, 1], True),
        ("logit", [1, 2 + 1e-9, 2, 4], [0, 0, 1, 1], False),
        ("logit", [1, 2, 3, 4], [0, 1, 0, 1], False),
        ("poisson", [1, 1, 2, 2], [3, 1, 0, 0], True),
        ("poisson", [1, 2, 3], [0, 2, 0], False),
    ],
)
def test_separation(family, x, y, separated):
    m = glm(family, x, y)
    if separated:
        refused(m, "'b' goes to .infinity.*separation")
    else:
        assert proved(m)


def test_one_rare_row_among_many_prevents_separation():
    x = np.linspace(-1, 1, 20000)
    y = x > 0.3
    refused(glm("logit", x, y), "separation")
    y[1] = True
    assert proved(glm("logit", x, y))


def test_a_proper_slope_under_separation():
    x, y = [-2, -1, 1, 2], [0, 0, 1, 1]
    assert proved(glm("logit", x, y, cr.Normal(0, 2)))
    assert "'a'" in check_propriety(glm("logit", x, y, cr.StudentT(1)).joint)[0]
    assert proved(glm("logit", x, [0, 1, 0, 1], cr.StudentT(1)))


@pytest.mark.parametrize(("power", "least"), [(0, 4), (1, 3), (2, 3)])
def test_rows_needed_by_a_regression(power, least):
    def model(rows):
        m = cr.Model()
        x, y = np.array([0.0, 1, 3, 4])[:rows], np.array([1.0, 3, 2, 7])[:rows]
        mean = m.param("a", cr.Flat()) + m.param("b", cr.Flat()) * x
        m.observe("y", cr.Normal(mean, scale(m, "sigma", power)), y)
        return m

    assert proved(model(least))
    refused(model(least - 1), "'sigma'")


@pytest.mark.parametrize("centred", [True, False])
def test_variance_components(centred):
    def model(groups, power):
        m = cr.Model()
        mu, tau = m.param("mu", cr.Flat()), scale(m, "tau", power)
        if centred:
            theta = m.param("theta", cr.Normal(mu, tau), shape=groups)
        else:
            theta = mu + tau * m.param("z", cr.Normal(0, 1), shape=groups)
        y = np.random.default_rng(0).normal(size=3 * groups)
        m.observe("y", cr.Normal(theta[np.arange(3 * groups) % groups], scale(m, "sigma", 1)), y)
        return m

    assert proved(model(3, 0))
    refused(model(2, 0), r"'tau' goes to \+infinity.*too few groups")
    refused(model(8, 1), "'tau' goes to 0")


def test_flat_log_scales():
    m = cr.Model()
    noise = np.exp(m.param("log_sigma", cr.Flat()))
    m.observe("y", cr.Normal(m.param("m", cr.Flat()), noise), [1, 2])
    assert proved(m)
    u = m.param("u", cr.Normal(0, np.exp(m.param("log_tau", cr.Flat()))), shape=3)
    m.observe("w", cr.Normal(u, 1), [1, 2, 5])
    refused(m, "'log_tau' goes to -infinity")


def test_flat_concentrations():
    def model(power):
        m = cr.Model()
        a, b = m.param("a", cr.HalfFlat()), m.param("b", cr.HalfFlat())
        m.factor("hyperprior", -power * np.log(a + b), role="prior")
        m.observe("y", cr.Binomial(12, m.param("p", cr.Beta(a, b), shape=3)), [9, 2, 5])
        return m

    refused(model(0), r"'a' goes to \+infinity and 'b'")
    assert len(check_propriety(model(2.5).joint)) == 1  # Proper, though not provably here.
    m = cr.Model()
    m.observe("y", cr.StudentT(m.param("nu", cr.HalfFlat())), [0.3, 8, -2])
    refused(m, "'nu'.*levels off")


def test_a_mixture_component():
    m = cr.Model()
    centres = m.param("centres", cr.Flat(), shape=2)
    label = m.param("label", cr.Bernoulli(0.5), shape=4)
    m.observe("y", cr.Normal(centres[label], 1), [-3, -2, 2, 3])
    refused(m, "centres")


@pytest.mark.parametrize(("y", "proper"), [([740.0], False), ([740.0, 95.0], True)])
def test_one_unknown_is_settled_by_its_tails(y, proper):
    m = cr.Model()
    m.observe("y", cr.Uniform(0, m.param("t", cr.HalfFlat())), y)
    assert proved(m) if proper else refused(m, "'t'") is None


def test_haldane_prior():
    def model(successes):
        m = cr.Model()
        p = m.param("p", cr.Beta(1, 1))
        m.factor("haldane", -np.log(p) - np.log(1 - p), role="prior")
        m.observe("y", cr.Binomial(4, p), successes)
        return m

    assert proved(model(1))
    refused(model(4), "'p' goes to 1")


def test_what_leaves_the_evidence_undefined():
    m = cr.Model()
    x = m.param("x", cr.Normal(0, 1))
    assert unnormalised_prior(m.joint) is None
    m.factor("tilt", -(x**4), role="prior")
    assert "'tilt'" in unnormalised_prior(m.joint)
    assert proved(m)
    m.param("m", cr.Flat())
    assert "improper prior on 'm'" in unnormalised_prior(m.joint)


@pytest.mark.parametrize("name", ["wells", "kidiq", "earnings"])
def test_reference_models_with_flat_priors(posteriordb, name):
    from benchmarks.models import MODELS

    posterior, build = MODELS[name]
    assert proved(build(posteriordb.data(posterior)))
