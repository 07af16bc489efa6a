"""Make the stored references. Run this with the peers' interpreter."""

import argparse
import json

import numpy as np
import numpyro
from numpyro.infer import NUTS

from benchmarks import accuracy
from benchmarks.catalogue import CATALOGUE
from benchmarks.peers import common, numpyro_models
from benchmarks.reference import forms
from benchmarks.systems import CHAINS
from benchmarks.systems.numpyro import WARM_UP, compile_chains

#: Draws a chain, target acceptance, and whether the metric is dense.
RUNS = {
    "wells": (10_000, 0.9, True),
    "dugongs": (25_000, 0.995, True),
    "seeds": (15_000, 0.99, False),
    "GLMM_Poisson": (10_000, 0.95, True),
    "irt_2pl": (5_000, 0.95, False),
    "radon_all": (5_000, 0.9, False),
    "election88": (2_500, 0.95, False),
    "ovarian": (2_000, 0.95, False),
}
SEED = 100


def make(name):
    count, target_accept, dense = RUNS[name]
    module = forms if hasattr(forms, name) else numpyro_models
    kernel = NUTS(getattr(module, name), target_accept_prob=target_accept, dense_mass=dense)
    fit = compile_chains(kernel, common.data(name), count)(SEED)
    draws = {variable: fit.draws(variable) for variable in CATALOGUE[name].parameters}
    run = {
        "command": f"python -m benchmarks.reference {name}",
        "system": f"NumPyro {numpyro.__version__}",
        "model": f"{module.__name__}.{name}",
        "chains": CHAINS,
        "warm_up": WARM_UP,
        "draws": count,
        "target_accept": target_accept,
        "dense": dense,
        "seed": SEED,
        "divergences": int(fit.divergences),
        "largest_rhat": round(accuracy.largest_rhat(draws.values()), 4),
        "least_ess": round(accuracy.least_ess(draws.values())),
        "as_logarithms": CATALOGUE[name].heavy_tailed,
    }
    moments = {
        variable: _rounded(accuracy.moments(name, variable, x)) for variable, x in draws.items()
    }
    text = f'{{"run": {json.dumps(run, indent=1)},\n"moments": {json.dumps(moments)}}}\n'
    (accuracy.STORED / f"{name}.json").write_text(text)
    print(json.dumps(run), flush=True)


def _rounded(moments):
    significant = np.vectorize(lambda x, digits: float(f"{x:.{digits}g}"))
    return {key: significant(x, 6 if key == "value" else 3).tolist() for key, x in moments.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=RUNS)
    for model in parser.parse_args().models:
        make(model)
