"""The reference posteriors in NumPyro. Each function takes `common.data` of its name."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist
from numpyro.distributions import constraints

from benchmarks.peers.common import ELECTION_FACTORS


def _normal(name, mean, sd, *shape):
    return sample(name, dist.Normal(mean, sd).expand(shape))


def _flat(name, *shape, on=constraints.real):
    return sample(name, dist.ImproperUniform(on, (), shape))


def _half_t(name, nu, scale, *shape):
    x = _flat(name, *shape, on=constraints.positive)
    factor(f"{name}_prior", -(nu + 1) / 2 * jnp.log1p((x / scale) ** 2 / nu).sum())
    return x


def _restricted_normal(name, mean, sd, on):
    x = _flat(name, len(mean), on=on)
    factor(f"{name}_prior", dist.Normal(np.array(mean), np.array(sd)).log_prob(x).sum())
    return x


def eight_schools_noncentered(d):
    mu, tau = _normal("mu", 0, 5), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * _normal("theta_trans", 0, 1, d["J"]))
    sample("y", dist.Normal(theta, d["sigma"]), obs=d["y"])


def eight_schools_centered(d):
    theta = _normal("theta", _normal("mu", 0, 5), sample("tau", dist.HalfCauchy(5)), d["J"])
    sample("y", dist.Normal(theta, d["sigma"]), obs=d["y"])


def kidiq(d):
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(d["X"] @ _flat("beta", 4), sigma), obs=d["y"])


def earnings(d):
    sigma = _flat("sigma", on=constraints.positive)
    sample("y", dist.Normal(d["X"] @ _flat("beta", 4), sigma), obs=d["y"])


def diamonds(d):
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + d["X"] @ _normal("b", 0, 1, d["K"])
    sample("y", dist.Normal(mean, _half_t("sigma", 3, 10)), obs=d["y"])


def arK(d):
    mean = _normal("alpha", 0, 10) + d["X"] @ _normal("beta", 0, 10, d["K"])
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d["y"])


def garch(d):
    mu, alpha0 = _flat("mu"), _flat("alpha0", on=constraints.positive)
    alpha1 = sample("alpha1", dist.Uniform(0, 1))
    beta1 = deterministic("beta1", (1 - alpha1) * sample("share", dist.Uniform(0, 1)))
    factor("flat_on_the_triangle", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (d["y"] - mu) ** 2
    _, variances = lax.scan(lambda v, shock: (shock + beta1 * v, v), d["sigma1"] ** 2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=d["y"])


def low_dim_gauss_mix(d):
    mu = _restricted_normal("mu", [0.0, 0.0], 2.0, constraints.ordered_vector)
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    low, high = (dist.Normal(mu[k], sigma[k]).log_prob(d["y"]) for k in (0, 1))
    factor("y", jnp.logaddexp(jnp.log(theta) + low, jnp.log1p(-theta) + high).sum())


def gp_pois_regr(d):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    cov = alpha**2 * jnp.exp(-((d["x"][:, None] - d["x"]) ** 2) / (2 * rho**2))
    root = jnp.linalg.cholesky(cov + 1e-10 * np.eye(d["N"]))
    f = deterministic("f", root @ _normal("f_tilde", 0, 1, d["N"]))
    factor("k", (d["k"] * f - jnp.exp(f)).sum())


def hmm_example(d):
    first, second = (sample(f"theta{k}", dist.Dirichlet(np.ones(2))) for k in (1, 2))
    mu = _restricted_normal("mu", [3.0, 10.0], 1.0, constraints.positive_ordered_vector)
    emissions = -0.5 * (d["y"][:, None] - mu) ** 2
    peaks = lax.stop_gradient(emissions.max(axis=1, keepdims=True))

    def forward(predicted, emission):
        weights = predicted * emission
        return (weights[0] * first + weights[1] * second) / weights.sum(), weights.sum()

    _, totals = lax.scan(forward, jnp.ones(2), jnp.exp(emissions - peaks))
    factor("y", jnp.log(totals).sum() + peaks.sum())


def _solve(slope, y0, t0, times):
    """NaN if it fails. Forward mode is the quicker for so few parameters."""
    import diffrax

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: jnp.stack(slope(t, y))),
        diffrax.Tsit5(),
        float(t0),
        float(times[-1]),
        None,
        jnp.asarray(y0, float),
        saveat=diffrax.SaveAt(ts=np.asarray(times, float)),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
        adjoint=diffrax.ForwardMode(),
        throw=False,
    )
    return jnp.where(jnp.isfinite(solution.ys), solution.ys, jnp.nan)


#: The models that call `_solve`.
FORWARD_MODE = ("lotka_volterra", "sir", "one_comp_mm_elim_abs", "soil_incubation")


def lotka_volterra(d):
    a, b, c, e = _restricted_normal("theta", [1, 0.05] * 2, [0.5, 0.05] * 2, constraints.positive)
    start = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))
    z = _solve(lambda t, z: [(a - b * z[1]) * z[0], (e * z[0] - c) * z[1]], start, 0, d["ts"])
    sample("y", dist.LogNormal(jnp.log(jnp.vstack([start, z])), sigma), obs=d["y"])


def sir(d):
    scales = {"beta": 2.5, "gamma": 1, "xi": 25, "delta": 1}
    beta, gamma, xi, delta = (sample(k, dist.HalfCauchy(scale)) for k, scale in scales.items())

    def slope(t, y):
        new = beta * y[3] / (y[3] + 1e6) * y[0]
        return [-new, new - gamma * y[1], gamma * y[1], xi * y[1] - delta * y[3]]

    y = _solve(slope, d["y0"], 0, d["t"])
    new = -jnp.diff(y[:, 0], prepend=float(d["y0"][0]))
    factor("stoi_hat", (d["stoi_hat"] * jnp.log(new) - new).sum())
    sample("B_hat", dist.LogNormal(jnp.log(y[:, 3]), 0.15), obs=d["B_hat"])


def one_comp_mm_elim_abs(d):
    k_a, K_m, V_m, sigma = (sample(k, dist.HalfCauchy(1)) for k in ("k_a", "K_m", "V_m", "sigma"))

    def slope(t, c):
        return [(d["D"] * k_a * jnp.exp(-k_a * t) - V_m * c[0] / (K_m + c[0])) / d["V"]]

    level = _solve(slope, [0.0], d["t0"], d["times"])[:, 0]
    sample("C_hat", dist.LogNormal(jnp.log(level), sigma), obs=d["C_hat"])


def soil_incubation(d):
    k1, k2, a21, a12 = (sample(k, dist.HalfNormal(1)) for k in ("k1", "k2", "alpha21", "alpha12"))
    gamma, sigma = sample("gamma", dist.Beta(10, 1)), sample("sigma", dist.HalfCauchy(1))

    def slope(t, c):
        return [a12 * k2 * c[1] - k1 * c[0], a21 * k1 * c[0] - k2 * c[1]]

    total = d["totalC_t0"]
    pools = _solve(slope, total * jnp.stack([gamma, 1 - gamma]), d["t0"], d["ts"])
    sample("eCO2mean", dist.Normal(total - pools.sum(axis=1), sigma), obs=d["eCO2mean"])


def wells(d):
    sample("y", dist.BernoulliLogits(_flat("alpha") + d["X"] @ _flat("beta", 6)), obs=d["y"])


def radon_all(d):
    spread = sample("sigma_alpha", dist.HalfNormal(1))
    alpha = _normal("mu_alpha", 0, 10) + spread * _normal("alpha_raw", 0, 1, d["J"])
    mean = alpha[d["county_idx"] - 1] + d["X"] @ _normal("beta", 0, 10, 2)
    sample("y", dist.Normal(mean, sample("sigma_y", dist.HalfNormal(1))), obs=d["y"])


def election88(d):
    eta = d["X"] @ _normal("beta", 0, 100, 5)
    for name, group in ELECTION_FACTORS.items():
        sigma = sample(f"sigma_{name}", dist.Uniform(0, 100))
        eta += _normal(name, 0, sigma, d[f"n_{group}"])[d[group] - 1]
    sample("y", dist.BernoulliLogits(eta), obs=d["y"])


def irt_2pl(d):
    sd = {name: sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = _normal("theta", 0, sd["theta"], d["J"])
    a = deterministic("a", jnp.exp(_normal("log_a", 0, sd["a"], d["I"])))
    b = _normal("b", _normal("mu_b", 0, 5), sd["b"], d["I"])
    sample("y", dist.BernoulliLogits(a[:, None] * (theta - b[:, None])), obs=d["y"])


def GLMM_Poisson(d):
    beta = jnp.stack([sample(f"beta{k}", dist.Uniform(-10, 10)) for k in (1, 2, 3)])
    eps = _normal("eps", 0, sample("sigma", dist.Uniform(0, 5)), d["N"])
    eta = sample("alpha", dist.Uniform(-20, 20)) + d["X"] @ beta + eps
    factor("y", (d["y"] * eta - jnp.exp(eta)).sum())


def seeds(d):
    slopes = jnp.stack([_normal(f"alpha{k}", 0, 1000) for k in (1, 2, 12)])
    b = _normal("b", 0, sample("tau", dist.Gamma(0.001, 0.001)) ** -0.5, d["N"])
    eta = _normal("alpha0", 0, 1000) + d["X"] @ slopes + b
    sample("y", dist.BinomialLogits(eta, d["trials"]), obs=d["y"])


def dugongs(d):
    decay = jnp.exp(jnp.log(sample("lambda", dist.Uniform(0.5, 1))) * d["x"])
    mean = _normal("alpha", 0, 1000) - _normal("beta", 0, 1000) * decay
    sample("Y", dist.Normal(mean, sample("tau", dist.Gamma(1e-4, 1e-4)) ** -0.5), obs=d["Y"])


def ovarian(d):
    tau = _half_t("tau", d["nu_global"], 2 * d["scale_global"])
    local = tau * _half_t("lambda", d["nu_local"], 1, d["d"])
    caux = sample("caux", dist.InverseGamma(d["slab_df"] / 2, d["slab_df"] / 2))
    scale = local * lax.rsqrt(1 + local**2 / (d["slab_scale"] ** 2 * caux))
    eta = _normal("beta0", 0, d["scale_icept"]) + d["x"] @ (_normal("z", 0, 1, d["d"]) * scale)
    sample("y", dist.BernoulliLogits(eta), obs=d["y"])
