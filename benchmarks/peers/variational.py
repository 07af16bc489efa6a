"""The peers' approximations, each as a ladder of settings from the cheapest up.

The stochastic ones use a full-rank Gaussian and Adam, with a rate that falls to 0 along a cosine,
and minibatches on the large problem. A ladder yields (setting, compiling time, run).
"""

import itertools
import time

import numpy as np

DRAWS, BATCH = 4000, 4096
RATES = {"wells": (0.03, 0.01), "diamonds": (0.03, 0.01), "logistic": (0.003,)}


def attempts(system, name, d, seconds):
    """(setting, seconds with compiling, seconds without, [draws]), while another should fit in."""
    ladder = {"numpyro": _numpyro, "pymc": _pymc, "pathfinder": _pathfinder}[system]
    (_warm_pymc if system == "pymc" else _warm_jax)()
    for setting, compiling, run in ladder(name, d):
        draws, took = _timed(run)
        # A compiled function's first call is slow, which shows only in a short run.
        again = float(np.median([_timed(run)[1] for _ in range(3)])) if took < 0.1 else took
        yield setting, compiling + took, again, [{k: np.asarray(x)[None] for k, x in draws.items()}]
        seconds -= took
        if took > seconds:
            return


def _timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def _warm_jax():
    import jax
    import numpyro
    from numpyro.infer import util

    def model():
        numpyro.sample("a", numpyro.distributions.Normal(0, 1))

    numpyro.enable_x64()
    jax.jit(lambda key: util.initialize_model(key, model).param_info)(jax.random.PRNGKey(0))


def _warm_pymc():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("a")
    model.compile_dlogp()(model.initial_point())


def _schedules(name):
    return ((250 * 2**k, rate) for k in itertools.count() for rate in RATES[name])


def _numpyro_model(name, batch=None):
    import jax
    import numpyro
    from numpyro import distributions as dist

    from benchmarks.peers import numpyro_models

    numpyro.enable_x64()
    numpyro.enable_validation(False)

    def logistic(d):
        x, y = d["X"], d["y"]
        alpha = numpyro.sample("alpha", dist.Normal(0, 2.5))
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([x.shape[1]]).to_event(1))
        if batch:  # A plate's own subsampling shuffles all the rows at every step.
            rows = jax.random.randint(numpyro.prng_key(), (batch,), 0, len(y))
            x, y = x[rows], y[rows]
        terms = dist.BernoulliLogits(alpha + x @ beta).log_prob(y)
        numpyro.factor("y", len(d["y"]) / len(y) * terms.sum())

    return logistic if name == "logistic" else getattr(numpyro_models, name)


def _on_device(d):
    import jax

    return jax.block_until_ready(jax.device_put({key: d[key] for key in ("X", "y")}))


def _numpyro(name, d):
    import jax
    import optax
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_uniform

    model, arrays = _numpyro_model(name, BATCH), _on_device(d)

    def fit(key, arrays, steps, rate):
        start = init_to_uniform(radius=0.1)
        guide = autoguide.AutoMultivariateNormal(model, init_loc_fn=start, init_scale=0.05)
        adam = optax.adam(
            lambda step: rate * (1 + jax.numpy.cos(np.pi * step / steps)) / 2, b2=0.99
        )
        svi, data = SVI(model, guide, adam, Trace_ELBO(2)), d | arrays
        state = jax.lax.fori_loop(
            0, steps, lambda _, s: svi.update(s, data)[0], svi.init(key, data)
        )
        return guide.sample_posterior(key, svi.get_params(state), sample_shape=(DRAWS,))

    key = jax.random.PRNGKey(0)
    compiled, compiling = _timed(lambda: jax.jit(fit).lower(key, arrays, 1, 0.1).compile())
    for steps, rate in _schedules(name):

        def run(steps=steps, rate=rate):
            return jax.block_until_ready(compiled(key, arrays, steps, rate))

        yield f"SVI, {steps} steps from rate {rate}", compiling, run


def _pathfinder(name, d):
    import jax
    from blackjax.vi import pathfinder
    from numpyro.infer import init_to_uniform, util

    model, arrays, key = _numpyro_model(name), _on_device(d), jax.random.PRNGKey(0)
    # Every step of the path is tried on each draw for its ELBO, so a long path gets few.
    ladder = {
        "wells": [(15, 10, 5), (30, 20, 10), (50, 50, 25), (100, 100, 100)],
        "diamonds": [(300, 100, 5), (1000, 300, 5)],
        "logistic": [(60, 60, 2), (150, 150, 1)],
    }
    for steps, history, tries in ladder[name]:

        def fit(key, arrays, steps=steps, history=history, tries=tries):
            start = init_to_uniform(radius=0.1)
            info = util.initialize_model(key, model, init_strategy=start, model_args=(d | arrays,))
            state, _ = pathfinder.approximate(
                key, lambda x: -info.potential_fn(x), info.param_info.z, tries,
                maxiter=steps, maxcor=history, ftol=1e-14,
            )  # fmt: skip
            return jax.vmap(info.postprocess_fn)(pathfinder.sample(key, state, DRAWS)[0])

        compiled, compiling = _timed(lambda fit=fit: jax.jit(fit).lower(key, arrays).compile())

        def run(compiled=compiled):
            return jax.block_until_ready(compiled(key, arrays))

        yield f"BlackJAX, {steps} steps, history {history}, {tries} draws", compiling, run


def _pymc(name, d):
    import pymc as pm
    import pytensor

    from benchmarks.peers import pymc_models

    start = time.perf_counter()
    with pm.Model():
        if name == "logistic":
            x, y = pm.Minibatch(
                *(pytensor.shared(d[k], borrow=True) for k in "Xy"), batch_size=BATCH
            )
            eta = pm.Normal("alpha", 0, 2.5) + x @ pm.Normal("beta", 0, 2.5, shape=d["K"])
            pm.Bernoulli("y", logit_p=eta, observed=y, total_size=d["N"])
        else:
            getattr(pymc_models, name)(d)
        learning_rate = pytensor.shared(0.01)
        advi = pm.FullRankADVI(random_seed=0)
        adam = pm.adam(learning_rate=learning_rate)
        # Without the score, PyMC would reuse one random draw at every step.
        step = advi.objective.step_function(obj_optimizer=adam, score=True)
    group = advi.approx.groups[0]
    # Start as narrow as NumPyro does. The diagonal is stored before a softplus.
    rows, columns = np.tril_indices(group.ddim)
    group.params_dict["L_tril"].set_value(np.where(rows == columns, -3.0, 0.0))
    state = [
        (i.variable, i.variable.get_value()) for i in step.maker.inputs if i.update is not None
    ]
    moments = pytensor.function([], [group.mean, group.L])
    step(), moments()
    compiling = time.perf_counter() - start
    for steps, rate in _schedules(name):

        def run(steps=steps, rate=rate):
            for variable, value in state:
                variable.set_value(value)
            for done in range(steps):
                if done % 10 == 0:
                    learning_rate.set_value(rate * (1 + np.cos(np.pi * done / steps)) / 2)
                step()
            mean, factor = moments()
            flat = mean + np.random.default_rng(0).standard_normal((DRAWS, len(mean))) @ factor.T
            parts = {
                k: flat[:, at].reshape(-1, *shape) for k, at, shape, _ in group.ordering.values()
            }
            return {
                k.removesuffix("_log__"): np.exp(x) if "_log__" in k else x
                for k, x in parts.items()
            }

        yield f"ADVI, {steps} steps from rate {rate}", compiling, run
