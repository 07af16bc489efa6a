"""SciPy's special functions. Importing them takes longer than a whole small fit, so those that
most fits need are computed here for small arrays. The arguments alone decide.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from credo.graph.fractions import beta_quantile, gamma_quantile, log_beta
from credo.graph.node import Array

#: The coefficients of (1 + 2 x) exp(x^2) erfc(x), in (x - 4) / (x + 4), for x >= 0.
ERFCX = (
    1.2329951186255526, -0.1396211168405625, 0.015379652102610162,
    0.0680970542546862, -0.10103906603585294, 0.09373283499865172, -0.06633036582050367,
    0.0371675155318432, -0.01619773397992426, 0.005031970032548695, -0.0007577737141838885,
    -0.00019925700412184812, 0.00015062311785162067, -2.4398117942079984e-05,
    -1.1225140354449629e-05, 5.707239573693316e-06, 2.9805960553224094e-07,
    -8.218020654813745e-07, 7.111912428013234e-08, 1.068344292674979e-07,
    -1.635738398213717e-08, -1.2544825403877473e-08, 1.5712153638342643e-09,
    9.655408225523027e-10,
)  # fmt: skip
#: The sizes up to which Python's own functions, entry by entry, and then NumPy's, are used.
_FEW, _MODERATE = 128, 2**14
_SHAPES, _SHARES = (0.25, 1000.0), (1e-6, 1 - 1e-6)


def _one_by_one(
    name: str, function: Callable[..., float], *ranges: tuple[float, float], most: int = 4
) -> Callable[..., Array]:
    """SciPy's function, or `function` for at `most` so many arguments within their `ranges`."""

    def either(*arguments: Array) -> Array:
        together = np.broadcast(*arguments)
        if together.size <= most:
            rows = [tuple(map(float, row)) for row in together]
            if all(a <= x <= b for row in rows for x, (a, b) in zip(row, ranges, strict=True)):
                return np.reshape([function(*row) for row in rows], together.shape)[()]
        return _from_scipy(name)(*arguments)

    return staticmethod(either)


def _normal_quantile(q: float) -> float:
    from statistics import NormalDist

    return NormalDist().inv_cdf(q)


class Special:
    """Acts as the module `scipy.special`."""

    # What the summary of a conjugate posterior needs.
    ndtri = _one_by_one("ndtri", _normal_quantile, (math.ulp(0), math.nextafter(1, 0)), most=8)
    betaincinv = _one_by_one("betaincinv", beta_quantile, _SHAPES, _SHAPES, _SHARES)
    betainccinv = _one_by_one(
        "betainccinv", partial(beta_quantile, upper=True), _SHAPES, _SHAPES, _SHARES
    )
    gammaincinv = _one_by_one("gammaincinv", gamma_quantile, _SHAPES, _SHARES)
    gammainccinv = _one_by_one(
        "gammainccinv", partial(gamma_quantile, upper=True), _SHAPES, _SHARES
    )
    betaln = _one_by_one("betaln", log_beta, _SHAPES, _SHAPES)
    poch = _one_by_one("poch", lambda a, k: math.gamma(a + k) / math.gamma(a), (2.5, 160), (-2, 2))

    def __getattr__(self, name: str) -> Callable[..., Array]:
        setattr(self, name, found := _from_scipy(name))
        return found

    def gammaln(self, x: Array) -> Array:
        x = np.asarray(x, float)
        if x.size > _FEW or not ((x > 0) & (x < 1e300)).all():
            return _from_scipy("gammaln")(x)
        return np.reshape([*map(math.lgamma, x.ravel().tolist())], x.shape)[()]

    @np.errstate(all="ignore")
    def log_ndtr(self, x: Array) -> Array:
        x = np.asarray(x, float)
        if x.size > _MODERATE:
            return _from_scipy("log_ndtr")(x)
        size = math.sqrt(0.5) * np.abs(x)
        if x.size <= _FEW and (size < 26).all():  # Further out, the tail underflows.
            tail = 0.5 * np.reshape([*map(math.erfc, size.ravel().tolist())], x.shape)
            return np.where(x < 0, np.log(tail), np.log1p(-tail))[()]
        place, series = 1 - 8 / (size + 4), np.zeros(x.shape)
        for coefficient in reversed(ERFCX):
            series *= place
            series += coefficient
        series /= 2 + 4 * size
        exponent = -0.5 * x * x
        return np.where(x < 0, np.log(series) + exponent, np.log1p(-series * np.exp(exponent)))[()]


def _from_scipy(name: str) -> Callable[..., Array]:
    return getattr(importlib.import_module("scipy.special"), name)
