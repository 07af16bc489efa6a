"""stanli, in its fast mode."""

from pathlib import Path

import stanli

from benchmarks.peers import common
from benchmarks.systems import CHAINS, Fit

METRICS = {"diagonal": "diag_e", "dense": "dense_e"}
SAME_PROGRAM = {"prostate": "ovarian"}


def build(name, metric, draws):
    source = Path(common.__file__).parent / "stan" / f"{SAME_PROGRAM.get(name, name)}.stan"
    model = stanli.Model(stan_file=source, data=common.data(name), fast_math=True)

    def sample(seed):
        fit = model.sample(
            chains=CHAINS, samples=draws, seed=seed, metric=METRICS[metric], refresh=0
        )
        return Fit(fit.draws, fit.divergences.sum(), lambda _: fit.summary())

    return sample
