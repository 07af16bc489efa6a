"""Data far from zero keep their digits through an update."""

import numpy as np
import pytest

import credo as cr

DEVIATIONS = np.array([-1.0, 0, 1, 2, -2])


def unknown_scale(offset, y):
    m = cr.Model()
    mean, s = m.param("m", cr.Flat()), m.param("s", cr.HalfFlat())
    m.factor("jeffreys", -np.log(s), role="prior")
    m.observe("y", cr.Normal(mean, s), offset + y)
    return m


def known_scale(offset, y):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Normal(offset, 10)), 1), offset + y)
    return m


@pytest.mark.parametrize("split", [2, 3, 4])
def test_an_update_equals_one_fit(split):
    def updated(build):
        return cr.fit(build(1.7e9, DEVIATIONS[:split])).update({"y": 1.7e9 + DEVIATIONS[split:]})

    assert updated(unknown_scale)["m"].std() == pytest.approx(1, rel=1e-10)
    near_zero = cr.fit(known_scale(0, DEVIATIONS)).log_evidence().value
    assert updated(known_scale).log_evidence().value == pytest.approx(near_zero, rel=1e-9)
