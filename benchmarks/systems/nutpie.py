"""PyMC, compiled by Numba and sampled by nutpie."""

import arviz_stats
import nutpie
import pymc as pm

from benchmarks.peers import common, pymc_models
from benchmarks.systems import CHAINS, Fit

METRICS = {"diagonal": "diag", "low-rank": "low_rank"}


def build(name, metric, draws):
    with pm.Model() as model:
        getattr(pymc_models, name)(common.data(name))
    compiled = nutpie.compile_pymc_model(model)

    def sample(seed):
        trace = nutpie.sample(
            compiled,
            draws=draws,
            chains=CHAINS,
            seed=seed,
            adaptation=METRICS[metric],
            save_warmup=False,
            progress_bar=False,
        )
        return Fit(
            lambda variable: trace.posterior[variable].values,
            trace.sample_stats["diverging"].values.sum(),
            lambda variables: arviz_stats.summary(trace, var_names=variables),
        )

    return sample
