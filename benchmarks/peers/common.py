"""What the peers' models share: design matrices, made outside the timed fit, and one integrator."""

import numpy as np

from benchmarks import posteriordb
from benchmarks.catalogue import CATALOGUE

STEPS_PER_YEAR = 8
ELECTION_FACTORS = {"a": "age", "b": "edu", "c": "age_edu", "d": "state", "e": "region_full"}


def data(name):
    """posteriordb's data, with the design matrix `X` and response `y` of a regression."""
    d = posteriordb.data(CATALOGUE[name].posterior)
    match name:
        case "kidiq":
            return _design(d["kid_score"], *_interaction(d["mom_hs"], d["mom_iq"]))
        case "earnings":
            return _design(np.log(d["earn"]), *_interaction(d["height"], d["male"]))
        case "diamonds":
            return _design(d["Y"], *(d["X"] - d["X"].mean(axis=0)).T[1:])
        case "arK":
            y, order = d["y"], d["K"]
            return _design(y[order:], *(y[order - k : -k] for k in range(1, order + 1)))
        case "wells":
            far, toxic, school = (d[k] - d[k].mean() for k in ("dist", "arsenic", "educ"))
            far, school = far / 100, school / 4
            products = far * toxic, far * school, toxic * school
            return _design(d["switched"], far, toxic, school, *products)
        case "radon_all":
            return d | _design(d["log_radon"], d["log_uppm"], d["floor_measure"])
        case "election88":
            black, female = d["black"], d["female"]
            columns = np.ones(d["N"]), black, female, d["v_prev_full"], female * black
            return d | _design(d["y"], *columns)
        case "GLMM_Poisson":
            return _design(d["C"], *(d["year"] ** k for k in (1, 2, 3)))
        case "seeds":
            return _design(d["n"], d["x1"], d["x2"], d["x1"] * d["x2"]) | {"trials": d["N"]}
        case "lotka_volterra":
            return d | {"y": np.vstack([d["y_init"], d["y"]]), "steps": STEPS_PER_YEAR}
        case "dogs_log" | "dogs_nonhierarchical":
            shocks = np.cumsum(d["y"], axis=1) - d["y"]
            avoided, dog = np.arange(d["n_trials"]) - shocks, np.indices(shocks.shape)[0] + 1
            design = _design(d["y"].ravel(), avoided.ravel(), shocks.ravel())
            return design | {"n_dogs": d["n_dogs"], "dog": dog.ravel()}
        case "kronecker_gp":
            return d | {"distances": (d["x1"][:, None] - d["x1"]) ** 2}
    return d


def _interaction(a, b):
    return np.ones(len(a)), a, b, a * b


def _design(y, *columns):
    return {"N": len(y), "K": len(columns), "X": np.column_stack(columns).astype(float), "y": y}


def lotka_volterra_step(u, v, theta, exp):
    """One classical Runge–Kutta step of the log numbers of prey, `u`, and of predators, `v`."""
    h = 1 / STEPS_PER_YEAR

    def slope(u, v):
        return theta[0] - theta[1] * exp(v), theta[3] * exp(u) - theta[2]

    u1, v1 = slope(u, v)
    u2, v2 = slope(u + h / 2 * u1, v + h / 2 * v1)
    u3, v3 = slope(u + h / 2 * u2, v + h / 2 * v2)
    u4, v4 = slope(u + h * u3, v + h * v3)
    return u + h / 6 * (u1 + 2 * (u2 + u3) + u4), v + h / 6 * (v1 + 2 * (v2 + v3) + v4)
