"""Credo, with its defaults."""

import time

import credo as cr
from benchmarks import models, posteriordb
from benchmarks.systems import CHAINS, Fit


def build(name, metric, draws):
    posterior, declare = models.MODELS[name]
    model = declare(posteriordb.data(posterior))

    def sample(seed):
        called = time.time()
        post = cr.fit(model, draws=draws, chains=CHAINS, seed=seed, progress=False)
        checks = post.diagnostics
        before_sampling = ("plan", "compile" if "compile" in checks.seconds else "solve")
        ready = called + sum(checks.seconds.get(stage, 0) for stage in before_sampling)
        notes = {"route": post.method, "ok": checks.ok, "stages": dict(checks.seconds)}
        return Fit(
            lambda variable: post[variable].draws,
            checks.divergences,
            lambda _: post,
            notes | {"ready_at": ready},
        )

    return sample
