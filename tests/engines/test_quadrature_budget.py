"""Quadrature gives up on a density that it cannot resolve."""

import pytest

import credo as cr
from credo.inference.routes import quadrature


def test_forced_quadrature_stops_on_rounding_noise(monkeypatch):
    monkeypatch.setattr(quadrature, "_MOST_EVALUATIONS", 10**6)
    m = cr.Model()
    shape, rate = (m.param(name, cr.HalfCauchy(1)) for name in "ab")
    m.observe("y", cr.Gamma(shape, rate), [2.0])
    with pytest.raises(cr.ModelError, match="too rough for quadrature"):
        cr.fit(m, "quadrature")
