"""Infinite cutpoints, which let ordinal items differ in their number of categories."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr

PADDED = np.array([[-1, 0.5, 2], [0.3, np.inf, np.inf], [-np.inf, 0, 1]])


def test_padding_has_no_probability():
    dist = cr.OrderedLogistic(0.4, PADDED)
    assert_allclose(dist.p[1], [*cr.OrderedLogistic(0.4, [0.3]).p, 0, 0])
    assert_allclose(dist.p[2], [0, *cr.OrderedLogistic(0.4, [0, 1]).p])
    draws = dist.sample(500, seed=1)
    assert (set(draws[:, 1]), set(draws[:, 2])) == ({0, 1}, {1, 2, 3})


@pytest.mark.parametrize("cutpoints", [[0, np.inf, 1], [0, 0, np.inf], [np.inf, -np.inf]])
def test_the_rest_must_still_increase(cutpoints):
    with pytest.raises(cr.ModelError, match="not increasing"):
        cr.OrderedLogistic(0, cutpoints)


def test_a_padded_model_is_the_model_of_separate_items():
    answers = cr.OrderedLogistic(0, PADDED[:2]).sample(60, seed=2)

    def model(padded):
        m = cr.Model()
        long = m.param("long", cr.Ordered(cr.Normal(0, 2)), shape=3)
        short, scale = (
            m.param("short", cr.Normal(0, 2), shape=1),
            m.param("s", cr.LogNormal(0, 0.2)),
        )
        if padded:
            cutpoints = np.stack([long, np.pad(short, (0, 2), constant_values=np.inf)])
            m.observe("y", cr.OrderedLogistic(0, scale * cutpoints), answers)
        else:
            m.observe("a", cr.OrderedLogistic(0, scale * long), answers[:, 0])
            m.observe("b", cr.OrderedLogistic(0, scale * short), answers[:, 1])
        return m

    found, expected = (cr.map_estimate(model(each)) for each in (True, False))
    for name in ("long", "short", "s"):
        assert_allclose(found[name], expected[name], 1e-5)
