"""A change of units changes the answer by those units, or else the error says to change them."""

import numpy as np
import pytest

import credo as cr

X, NOISE = np.random.default_rng(0).normal(size=(2, 40))
Y = 1 + 2 * X + NOISE


def regression(of_y, of_x, flat, noise):
    m = cr.Model()
    a = m.param("a", cr.Flat() if flat else cr.Normal(0, 5 * of_y))
    b = m.param("b", cr.Flat() if flat else cr.Normal(0, 5 * of_y / of_x))
    sigma = {"known": None, "flat": cr.HalfFlat(), "proper": cr.HalfNormal(3 * of_y)}[noise]
    sigma = of_y if sigma is None else m.param("sigma", sigma)
    m.observe("y", cr.Normal(a + b * (X * of_x), sigma), Y * of_y)
    return m


def check_same_answer(of_y, of_x, flat, noise):
    usual, post = (cr.fit(regression(*units, flat, noise)) for units in [(1, 1), (of_y, of_x)])
    assert post.method == usual.method != "nuts"
    for name, unit in [("a", of_y), ("b", of_y / of_x)]:
        assert post[name].mean() / unit == pytest.approx(usual[name].mean(), rel=1e-6)
        assert post[name].std() / unit == pytest.approx(usual[name].std(), rel=1e-6)
        assert post[name].quantile(0.9) / unit == pytest.approx(usual[name].quantile(0.9), rel=1e-6)


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize("units", [(1e300, 1), (1e-300, 1), (1, 1e300), (1e140, 1e-140)])
def test_known_noise_at_any_scale(units, flat):
    check_same_answer(*units, flat, "known")


@pytest.mark.parametrize(("flat", "noise"), [(True, "flat"), (True, "proper"), (False, "proper")])
@pytest.mark.parametrize("units", [(1e100, 1), (1e-100, 1), (1, 1e200), (1, 1e-200)])
def test_unknown_noise(units, flat, noise):
    check_same_answer(*units, flat, noise)


@pytest.mark.parametrize(("flat", "noise"), [(True, "flat"), (True, "proper"), (False, "proper")])
@pytest.mark.parametrize("unit", [1e160, 1e-158, 1e-200, 1e300])
def test_beyond_the_limit_the_error_names_the_data(unit, flat, noise):
    with pytest.raises((cr.DataError, cr.ModelError), match=r"'y' holds numbers.*\n.*the units"):
        cr.fit(regression(unit, 1, flat, noise))


def test_a_tiny_floor_is_not_blamed_for_an_improper_posterior():
    m = cr.Model()
    mean = m.param("a", cr.Flat()) + m.param("b", cr.Flat())
    m.observe("y", cr.Normal(mean, m.param("sigma", cr.HalfNormal(1)) + 1e-300), Y)
    with pytest.raises(cr.ImproperPosteriorError):
        cr.fit(m)
