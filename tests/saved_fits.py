"""Fits that between them use each route and each kind of thing that a file can hold.

Run as a script, it writes those that the folder of the current format lacks. Never rewrite one.
"""

import datetime
import json
from pathlib import Path

import numpy as np

import credo as cr
from credo.results.storage.archive import FORMAT

FOLDER = Path(__file__).parent / "storage"
X = np.array([-1.31, -0.42, 0.17, 0.63, 1.09, 1.88, 2.45])
Y = np.array([-0.93, 0.11, 1.37, 1.21, 2.74, 3.02, 4.61])
GROUPS = ["north", "south", "north", "west", "south", "west", "north"]


class Rayleigh(cr.Distribution):
    sigma: cr.Positive
    support = cr.supports.positive

    def log_density(self, x):
        return np.log(x / self.sigma**2) - 0.5 * (x / self.sigma) ** 2

    def log_sf(self, x):
        return -0.5 * (x / self.sigma) ** 2

    def draw(self, rng, size):
        return self.sigma * np.sqrt(2 * rng.exponential(size=size))


def line(sigma=None):
    m = cr.Model(coords={"row": [f"patient-{at}" for at in range(len(X))]})
    x = m.data("x", X, dims="row")
    a, b = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10))
    sigma = 0.5 if sigma is None else m.param("sigma", sigma)
    mu = m.derive("mu", a + b * (x - x.mean()) / x.std())
    m.derive("explained", mu.var() / (mu.var() + sigma**2))
    m.derive("sum", a + b)
    m.observe("y", cr.Normal(mu, sigma), Y, dims="row")
    return m


def groups():
    m = cr.Model()
    g = m.index("g", GROUPS, into="region", new="draw")
    tau = m.param("tau", cr.HalfNormal(2))
    u = m.param("u", cr.Normal(1, tau), dims="region")
    m.observe("y", cr.Normal(u[g], 1), np.where(X == 0.17, np.nan, Y))
    return m


def own_family():
    m = cr.Model()
    x, b = m.data("x", X), m.param("b", cr.Normal(0, 1))
    m.observe("y", Rayleigh(np.exp(b * x)), abs(Y), censored=X > 2)
    return m


def counts():
    m = cr.Model(coords={"day": [datetime.date(2024, 1, day) for day in (1, 2)]})
    rate = m.param("rate", cr.Gamma(2, 1), dims="day")
    day = m.index("when", [m.coords["day"][at % 2] for at in range(7)], into="day")
    m.observe("y", cr.Poisson(rate[day]), [3, 0, 4, 1, 6, 2, 3])
    return m


def series():
    m = cr.Model()
    keep = m.param("keep", cr.Beta(2, 2))
    step = lambda level, y: keep * level + (1 - keep) * y  # noqa: E731
    m.observe("y", cr.Recurrent(lambda level: cr.StudentT(5, level, 1), step, 0.0), Y)
    return m


def _options(draws):
    return {"seed": 1, "draws": draws, "chains": 2}


NEW_X, NEW_G = {"x": [0.5, 3.0]}, {"g": ["west", "east"]}
#: By name: a function of the number of draws that gives the fit, and new rows to predict.
FITS = {
    "gaussian": (lambda n: cr.fit(line(), **_options(n)), NEW_X),
    "conjugate": (lambda n: cr.fit(counts(), **_options(n)), {"when": [datetime.date(2024, 1, 2)]}),
    "quadrature": (lambda n: cr.fit(groups(), **_options(n)), NEW_G),
    "nuts": (lambda n: cr.fit(line(cr.HalfNormal(1)), cr.NUTS(0.9), **_options(n)), NEW_X),
    "vi": (lambda n: cr.fit(line(), cr.VI("full_rank"), **_options(n)), NEW_X),
    "laplace": (lambda n: cr.fit(own_family(), "laplace", **_options(n)), NEW_X),
    "empirical": (lambda n: cr.empirical_bayes(groups(), "tau", **_options(n)), NEW_G),
    "updated": (
        lambda n: cr.fit(counts(), **_options(n)).update(
            {"when": [datetime.date(2024, 1, 1)], "y": [5]}
        ),
        {"when": [datetime.date(2024, 1, 1)]},
    ),
    "formula": (
        lambda n: cr.fit(
            cr.regression("y ~ scale(x) + g", {"y": Y, "x": X, "g": GROUPS}), **_options(n)
        ),
        {"x": [0.5], "g": ["west"]},
    ),
    "series": (lambda n: cr.fit(series(), **_options(n)), None),
}

if __name__ == "__main__":
    folder = FOLDER / f"format-{FORMAT}"
    folder.mkdir(exist_ok=True)
    for name, (fit, _) in FITS.items():
        if not (folder / f"{name}.json").exists():
            post = fit(10)
            post.save(folder / f"{name}.credo")
            post.save(folder / f"{name}-no-rows.credo", data=False)
            means = post.summary(*(u.name for u in post.joint.unknowns))["mean"].to_dict()
            (folder / f"{name}.json").write_text(json.dumps(means) + "\n")
