"""NumPyro in double precision, with the chains in parallel."""

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS

from benchmarks.peers import common, numpyro_models
from benchmarks.systems import CHAINS, Fit

numpyro.set_host_device_count(CHAINS)
numpyro.enable_x64()
numpyro.enable_validation(False)

WARM_UP = 1000


def build(name, metric, draws):
    kernel = NUTS(
        getattr(numpyro_models, name),
        dense_mass=metric == "dense",
        forward_mode_differentiation=name in numpyro_models.FORWARD_MODE,
    )
    return compile_chains(kernel, common.data(name), draws)


def compile_chains(kernel, data, draws):
    """Compile whole chains ahead of time: `MCMC.run` would trace them again on every call."""

    def chain(key):
        mcmc = MCMC(kernel, num_warmup=WARM_UP, num_samples=draws, progress_bar=False)
        mcmc.run(key, data)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    def keys(seed):
        return jax.random.split(jax.random.PRNGKey(seed), CHAINS)

    chains = jax.pmap(chain).lower(keys(0)).compile()

    def sample(seed):
        values, diverged = jax.tree.map(np.asarray, chains(keys(seed)))

        def summary(variables):
            numpyro.diagnostics.print_summary({name: values[name] for name in variables})
            return ""

        return Fit(values.__getitem__, diverged.sum(), summary)

    return sample
