"""Equivalent forms of the posteriors in which NUTS can be trusted."""

import jax.numpy as jnp
import numpy as np
from numpyro import deterministic, handlers, sample
from numpyro import distributions as dist
from numpyro.infer.reparam import LocScaleReparam

from benchmarks.peers import numpyro_models
from benchmarks.peers.common import ELECTION_FACTORS


def non_centred(model, *names):
    return handlers.reparam(model, config={name: LocScaleReparam(0) for name in names})


seeds = non_centred(numpyro_models.seeds, "b")
GLMM_Poisson = non_centred(numpyro_models.GLMM_Poisson, "eps")
irt_2pl = non_centred(numpyro_models.irt_2pl, "theta", "log_a")


def election88(d):
    """Equal rows merged, effects non-centred, and their means folded into the intercept.

    The data see only `level`, the intercept plus each factor's mean effect. Its parts are drawn
    from their priors and then moved to add up to it, which is exact for normal variables.
    """
    groups = [d[group] - 1 for group in ELECTION_FACTORS.values()]
    _, rows, cell = np.unique(
        np.column_stack([d["X"], *groups]), axis=0, return_index=True, return_inverse=True
    )
    slopes = sample("slopes", dist.Normal(0, 100).expand([4]))
    intercept = 100 * sample("intercept_raw", dist.Normal())
    effects, variances = {}, {}
    for name, group in ELECTION_FACTORS.items():
        sigma, size = sample(f"sigma_{name}", dist.Uniform(0, 100)), d[f"n_{group}"]
        effects[name] = sigma * sample(f"{name}_raw", dist.Normal().expand([size]))
        variances[name] = sigma**2 / size
    variance = 100**2 + sum(variances.values())
    level = sample("level", dist.Normal(0, jnp.sqrt(variance)))
    shift = (level - intercept - sum(x.mean() for x in effects.values())) / variance
    deterministic("beta", jnp.append(intercept + 100**2 * shift, slopes))
    eta = level + d["X"][rows, 1:] @ slopes
    for (name, effect), group in zip(effects.items(), groups, strict=True):
        deterministic(name, effect + variances[name] * shift)
        eta += (effect - effect.mean())[group[rows]]
    sample("y", dist.BinomialLogits(eta, np.bincount(cell)), obs=np.bincount(cell, d["y"]))
