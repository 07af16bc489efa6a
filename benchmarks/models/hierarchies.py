"""Non-linear hierarchies, Gaussian processes, a map and a horseshoe.

The posteriors are those of posteriordb's Stan programs, quirks included.
"""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior
from credo.math import expit


@posterior("sat-hier_2pl")
def hier_2pl(d):
    m = cr.Model()
    mu, tau = m.param("mu", cr.Normal(0, [1, 5])), m.param("tau", cr.Exponential(0.1), shape=2)
    chol = tau[:, None] * m.param("L_Omega", cr.LKJCholesky(2, 4))
    xi = m.param("xi", cr.MvNormal(mu, chol=chol), shape=(d["I"], 2))
    alpha, beta = np.exp(m.derive("xi1", xi[:, 0])), m.derive("xi2", xi[:, 1])
    theta = m.param("theta", cr.Normal(0, 1), shape=d["J"])
    i, j = d["ii"] - 1, d["jj"] - 1
    m.observe("y", cr.Bernoulli(logit_p=alpha[i] * (theta[j] - beta[i])), d["y"])
    return m


def _history(d):
    """The shocks and the avoidances before each trial."""
    shocks = np.cumsum(d["y"], axis=1) - d["y"]
    return shocks, np.arange(d["n_trials"]) - shocks


@posterior("dogs-dogs_log")
def dogs_log(d):
    m = cr.Model()
    shocks, avoided = _history(d)
    beta = m.param("beta", cr.Uniform([-100, 0], [0, 100]))
    m.observe("y", cr.Bernoulli(logit_p=beta[0] * avoided + beta[1] * shocks), d["y"])
    return m


@posterior("dogs-dogs_nonhierarchical")
def dogs_nonhierarchical(d):
    m = cr.Model()
    shocks, avoided = _history(d)
    mu = m.param("mu_logit_ab", cr.Logistic(0, 1), shape=2)
    sigma = m.param("sigma_logit_ab", cr.HalfNormal(1), shape=2)
    L = m.param("L_logit_ab", cr.LKJCholesky(2, 2))
    ab = expit(mu + m.param("z", cr.Normal(0, 1), shape=(d["n_dogs"], 2)) @ (sigma[:, None] * L))
    m.observe("y", cr.Bernoulli(ab[:, :1] ** shocks * ab[:, 1:] ** avoided), d["y"])
    return m


def _motorcycle(m, d, smooth):
    mean = m.param("Intercept", cr.StudentT(3, -13, 36)) + smooth("")
    log_sd = m.param("Intercept_sigma", cr.StudentT(3, 0, 10)) + smooth("_sigma")
    m.observe("Y", cr.Normal(mean, np.exp(log_sd)), d["Y"])


@posterior("mcycle_gp-accel_gp")
def accel_gp(d):
    m = cr.Model()

    def smooth(of):
        sd = m.param(f"sdgp{of}_1", cr.HalfStudentT(3, 36))
        length = m.param(f"lscale{of}_1", cr.InverseGamma(1.124909, 0.0177))
        z = m.param(f"zgp{of}_1", cr.Normal(0, 1), shape=d[f"NBgp{of}_1"])
        decay = np.exp(-0.25 * (length * d[f"slambda{of}_1"][:, 0]) ** 2)
        return d[f"Xgp{of}_1"] @ (sd * np.sqrt(np.sqrt(2 * np.pi) * length) * decay * z)

    _motorcycle(m, d, smooth)
    return m


@posterior("synthetic_grid_RBF_kernels-kronecker_gp")
def kronecker_gp(d):
    """The covariance is a Kronecker product plus noise, which its factors' eigenvectors rotate."""
    m = cr.Model()
    var, bw = m.param("var1", cr.LogNormal(0, 1)), m.param("bw1", cr.HalfCauchy(2.5))
    noise = m.param("sigma1", cr.Truncated(cr.LogNormal(0, 1), lower=1e-5))
    L = m.param("L", cr.LKJCholesky(d["n2"], 2))
    near = var * np.exp(-bw * (d["x1"][:, None] - d["x1"]) ** 2) + 1e-5 * np.eye(d["n1"])
    (across, rows), (along, columns) = np.linalg.eigh(L @ L.T), np.linalg.eigh(near)
    rotated = cr.Normal(0, np.sqrt(np.outer(across, along) + noise))
    m.factor("y", rotated.log_density(rows.T @ d["y"] @ columns), role="likelihood")
    return m


@posterior("traffic_accident_nyc-bym2_offset_only")
def bym2(d):
    """The spatial part sums to zero exactly, where posteriordb's program has a tight penalty."""
    from scipy.sparse import coo_array  # Here, or every timed process would import it.

    m = cr.Model()
    links = coo_array((np.ones(d["N_edges"]), (d["node1"] - 1, d["node2"] - 1)), (d["N"],) * 2)
    sigma, rho = m.param("sigma", cr.HalfNormal(1)), m.param("rho", cr.Beta(0.5, 0.5))
    effect = m.param("effect", cr.BYM2(links + links.T, sigma, rho))
    m.observe("y", cr.Poisson(d["E"] * np.exp(m.param("beta0", cr.Normal(0, 1)) + effect)), d["y"])
    return m


@posterior("loss_curves-losscurve_sislob")
def losscurve_sislob(d):
    m = cr.Model()
    omega, theta, sd_LR = (m.param(k, cr.LogNormal(0, 0.5)) for k in ("omega", "theta", "sd_LR"))
    ratio = m.param(
        "LR", cr.LogNormal(m.param("mu_LR", cr.Normal(0, 0.5)), sd_LR), shape=d["n_cohort"]
    )
    power = (d["t_value"] / theta) ** omega
    grown = 1 - np.exp(-power) if d["growthmodel_id"] == 1 else power / (1 + power)
    cohort = d["cohort_id"] - 1
    premium, sd = d["premium"][cohort], m.param("loss_sd", cr.LogNormal(0, 0.7))
    m.observe(
        "loss", cr.Normal(ratio[cohort] * premium * grown[d["t_idx"] - 1], sd * premium), d["loss"]
    )
    return m


@posterior("prostate-logistic_regression_rhs")
def prostate(d):
    m = cr.Model()
    z = m.param("z", cr.Normal(0, 1), shape=d["d"])
    tau = m.param("tau", cr.HalfStudentT(d["nu_global"], 2 * d["scale_global"]))
    local = m.param("lambda", cr.HalfStudentT(d["nu_local"], 1), shape=d["d"])
    slab = d["slab_scale"] ** 2 * m.param(
        "caux", cr.InverseGamma(d["slab_df"] / 2, d["slab_df"] / 2)
    )
    beta = z * tau * np.sqrt(slab * local**2 / (slab + tau**2 * local**2))
    beta0 = m.param("beta0", cr.Normal(0, d["scale_icept"]))
    m.observe("y", cr.Bernoulli(logit_p=beta0 + d["x"] @ beta), d["y"])
    return m
