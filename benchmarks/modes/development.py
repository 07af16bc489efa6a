"""The half of the battery that the method was developed on."""

import itertools

import numpy as np
from scipy import special, stats

from benchmarks.modes.problem import (
    Problem,
    cells,
    columns,
    gridded,
    linear_gaussian,
    normal,
    weighted,
)


def _sinusoid(t, y, shortest, longest, split, resolution):
    def declare(m, cr):
        angle = 2 * np.pi * t / m.param("period", cr.Uniform(shortest, longest))
        a, b = (m.param(name, cr.Normal(0, 5)) for name in "ab")
        noise = m.param("s", cr.HalfNormal(5))
        m.observe("y", cr.Normal(a * np.sin(angle) + b * np.cos(angle), noise), y)

    def questions(v):
        return [v["period"] < split, np.log(v["period"]), v["s"]]

    def answer():
        frequency, width = cells(1 / longest, 1 / shortest, resolution)
        s, height = cells(0.5 * y.std(), 1.5 * y.std(), 40) if len(y) > 100 else cells(0.3, 3, 60)
        angle = 2 * np.pi * frequency[:, None, None] * t
        logs = linear_gaussian(np.stack([np.sin(angle), np.cos(angle)], -1), y, 5, s)[0]
        logs += stats.halfnorm.logpdf(s, 0, 5) - np.log(longest - shortest) + width + height
        period, s = np.meshgrid(1 / frequency, s, indexing="ij")
        return weighted(logs + 2 * np.log(period), questions({"period": period, "s": s}))

    def log_likelihood(x, xp):
        period, a, b, s = columns(x, 4)
        angle = 2 * np.pi * t / period
        return normal(y, a * xp.sin(angle) + b * xp.cos(angle), s, xp).sum(-1)

    wide = stats.norm(0, 5)
    priors = stats.uniform(shortest, longest - shortest), wide, wide, stats.halfnorm(0, 5)
    return Problem(declare, questions, answer, priors, log_likelihood)


def two_cycles():
    t, noise = np.arange(200.0), np.random.default_rng(0).normal(size=200)
    y = 3 * np.sin(2 * np.pi * t / 7) + 2 * np.sin(2 * np.pi * t / 60) + noise
    return _sinusoid(t, y, 2, 100, 20, 12000)


def faint_cycle():
    """The signal is so weak that dozens of periods matter."""
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 300, 60))
    return _sinusoid(t, 0.7 * np.sin(t / 1.3) + rng.normal(size=60), 2, 50, 10, 8000)


def aliased_cycle():
    """Nightly observations cannot tell a frequency from its aliases."""
    rng = np.random.default_rng(2)
    t = np.arange(40) + rng.normal(0, 0.02, 40)
    return _sinusoid(t, 2 * np.sin(2 * np.pi * t / 3.3) + rng.normal(size=40), 0.5, 5, 2, 8000)


def scalars(priors, declare_outcome, log_likelihood, questions, ranges):
    """A problem that a grid answers. `priors` has, by name, a family, its arguments and SciPy's."""
    known = tuple(each[-1] for each in priors.values())

    def declare(m, cr):
        unknowns = [m.param(n, getattr(cr, family)(*a)) for n, (family, a, _) in priors.items()]
        declare_outcome(m, cr, *unknowns)

    def answer():
        return gridded(priors, known, log_likelihood, questions, ranges)

    return Problem(declare, questions, answer, known, log_likelihood)


def gaussian(mean, sd):
    return "Normal", (mean, sd), stats.norm(mean, sd)


def uniform(low, high):
    return "Uniform", (low, high), stats.uniform(low, high - low)


def far_cauchy():
    rng = np.random.default_rng(3)
    x = rng.normal(size=12)
    y = np.repeat([-300.0, 300.0], 6) + 0.5 * x + 0.5 * rng.normal(size=12)

    def log_likelihood(v, xp):
        a, b, s = columns(v, 3)
        return (-xp.log(np.pi * s * (1 + ((y - a - b * x) / s) ** 2))).sum(-1)

    def questions(v):
        return [v["a"] > 0, v["b"], v["s"]]

    priors = {"a": gaussian(0, 300), "b": gaussian(0, 1), "s": uniform(0.5, 1.5)}
    return scalars(
        priors,
        lambda m, cr, a, b, s: m.observe("y", cr.Cauchy(a + b * x, s), y),
        log_likelihood,
        questions,
        [(-330, 330, 3300), (-4, 4, 32), (0.5, 1.5, 8)],
    )


def pulse():
    """A level shifts and later shifts back, and the model has one change point."""
    t, rng = np.arange(120.0), np.random.default_rng(4)
    y = 1.5 * ((t > 35) & (t < 85)) + rng.normal(size=120)

    def declare(m, cr):
        change = m.param("change", cr.Uniform(0, 119))
        before, after = (m.param(name, cr.Normal(0, 3)) for name in ("before", "after"))
        mean = np.where(t > change, after, before)
        m.observe("y", cr.StudentT(1e6, mu=mean, sigma=m.param("s", cr.HalfNormal(2))), y)

    def answer():
        change, (s, width) = t[:-1] + 0.5, cells(0.7, 2, 60)
        later = t > change[:, None, None]
        logs = linear_gaussian(np.stack([~later, later], -1) * 1.0, y, 3, s)[0]
        logs += stats.halfnorm.logpdf(s, 0, 2) + width - np.log(119)
        change, s = np.meshgrid(change, s, indexing="ij")
        return weighted(logs, [change > 60, change, s])

    def log_likelihood(x, xp):
        change, before, after, s = columns(x, 4)
        return normal(y, xp.where(t > change, after, before), s, xp).sum(-1)

    priors = stats.uniform(0, 119), stats.norm(0, 3), stats.norm(0, 3), stats.halfnorm(0, 2)
    return Problem(
        declare, lambda v: [v["change"] > 60, v["change"], v["s"]], answer, priors, log_likelihood
    )


def flip_flop():
    """Absorption and elimination can change places, if the volume follows."""
    t, rng = np.array([0.5, 1, 2, 3, 4, 6, 8, 12]), np.random.default_rng(5)

    def log_level(ka, ke, volume, xp):
        ratio = (xp.exp(-xp.exp(ke) * t) - xp.exp(-xp.exp(ka) * t)) / (xp.exp(ka) - xp.exp(ke))
        return xp.log(ratio) + ka - volume

    y = log_level(0.3, -1.5, 0.0, np) + 0.15 * rng.normal(size=8)
    return scalars(
        {"ka": gaussian(0, 1), "ke": gaussian(-1, 1), "volume": gaussian(-0.5, 1)},
        lambda m, cr, *v: m.observe("y", cr.Normal(log_level(*v, np), 0.15), y),
        lambda x, xp: normal(y, log_level(*columns(x, 3), xp), 0.15, xp).sum(-1),
        lambda v: [v["ka"] > v["ke"], v["volume"]],
        [(-2.5, 2.5, 120), (-2.51, 2.5, 120), (-3.5, 1, 100)],
    )


def length_scales():
    """A Gaussian process explains the data by wiggles, or by a trend and noise."""
    rng = np.random.default_rng(6)
    x = np.sort(rng.uniform(0, 10, 25))
    y = np.sin(x / 2) + 0.45 * np.sin(5 * x) + 0.2 * rng.normal(size=25)
    squares = (x[:, None] - x) ** 2

    def covariance(length, height, noise):
        signal = np.exp(2 * height - 0.5 * squares * np.exp(-2 * length))
        return signal + np.exp(2 * noise) * np.eye(25)

    def log_likelihood(v, xp):
        K = covariance(*(each[..., None] for each in columns(v, 3)))
        fit = np.linalg.solve(K, y[:, None])[..., 0] @ y
        return -0.5 * (fit + np.linalg.slogdet(2 * np.pi * K)[1])

    return scalars(
        {"length": gaussian(0, 1), "height": gaussian(0, 0.5), "noise": gaussian(-1, 0.7)},
        lambda m, cr, *v: m.observe("y", cr.MvNormal(np.zeros(25), covariance(*v)), y),
        log_likelihood,
        lambda v: [v["length"] > -0.3, v["noise"]],
        [(-3, 3.6, 88), (-2, 2, 28), (-3.5, 0.5, 44)],
    )


def spikes(X, y, spike, slab, chance):
    size = X.shape[1]

    def declare(m, cr):
        prior = cr.Mixture([1 - chance, chance], [cr.Normal(0, spike), cr.Normal(0, slab)])
        m.observe("y", cr.Normal(X @ m.param("b", prior, shape=size), 1), y)

    def answer():
        included = np.array(list(itertools.product([0, 1], repeat=size)))
        logs, means, variances = linear_gaussian(X, y, np.where(included, slab, spike), 1)
        logs += np.log(np.where(included, chance, 1 - chance)).sum(axis=1)
        return weighted(logs, means.T, variances.T)

    return Problem(declare, lambda v: v["b"].T, answer)


def spike_and_slab():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(80, 12)) + 0.6 * rng.normal(size=(80, 1))
    return spikes(X, X[:, :4] @ [1, -0.4, 0.3, 0.2] + rng.normal(size=80), 1e-5, 2, 0.4)


def rival_predictors():
    """Spikes and a vague slab, where either of two nearly equal predictors would do."""
    rng = np.random.default_rng(20)
    X = rng.normal(size=(150, 8))
    X[:, 1] = X[:, 0] + 0.08 * rng.normal(size=150)
    return spikes(X, X[:, :3] @ [0.5, 0.5, 0.33] + rng.normal(size=150), 1e-3, 20, 0.2)


def either_basis():
    """Any two of four predictors would do, since two are the sum and difference of the others."""
    rng = np.random.default_rng(8)
    X = rng.normal(size=(150, 10))
    X[:, :2] = X[:, 2:4] @ [[0.7, 0.7], [0.7, -0.7]] + 0.02 * rng.normal(size=(150, 2))
    return spikes(X, X[:, 2:4] @ [2, 1] + rng.normal(size=150), 1e-3, 20, 0.2)


def bumps(size, centres, sds, weights):
    """Spherical Gaussians as a likelihood, under a Normal(0, 5) prior."""
    sds, centres = np.array(sds), np.array(centres) * np.ones((len(sds), size))

    def log_likelihood(x, xp):
        terms = [
            normal(x, c, s, xp).sum(-1) + np.log(w)
            for c, s, w in zip(centres, sds, weights, strict=True)
        ]
        return xp.logaddexp(*terms)

    def declare(m, cr):
        x = m.param("x", cr.Normal(0, 5), shape=size)
        m.factor("bumps", log_likelihood(x, np), role="likelihood")

    def answer():
        total = np.hypot(5, sds)[:, None]
        logs = np.log(weights) + stats.norm.logpdf(centres, 0, total).sum(axis=1)
        means, variances = (25 * centres / total**2)[:, 0], (5 * sds / total[:, 0]) ** 2
        squares = 2 * variances**2 + 4 * means**2 * variances
        return weighted(logs, [means, means**2 + variances], [variances, squares])

    priors = (stats.norm(0, 5),) * size
    return Problem(
        declare, lambda v: [v["x"][:, 0], v["x"][:, 0] ** 2], answer, priors, log_likelihood
    )


def unequal_bumps():
    return bumps(10, [[-2], [3]], [1, 0.6], [1, 1.5])


def spike_over_slab():
    return bumps(8, [[0], [0]], [0.01, 1], [1, 1])


def three_clusters():
    """Two exchangeable components, for three clusters."""
    rng = np.random.default_rng(8)
    y = np.repeat([-4.0, 0.0, 4.1], 20) + 0.3 * np.tile(rng.normal(size=20), 3)

    def declare(m, cr):
        p, mu = m.param("p", cr.Beta(2, 2)), m.param("mu", cr.Normal(0, 10), shape=2)
        m.observe("y", cr.Mixture([p, 1 - p], cr.Normal(mu, 1)), y)

    def log_likelihood(x, xp):
        p, a, b = columns(x, 3)
        terms = xp.log(p) + normal(y, a, 1.0, xp), xp.log(1 - p) + normal(y, b, 1.0, xp)
        return xp.logaddexp(*terms).sum(-1)

    def questions(a, b):
        return [a + b > 0, np.abs(a - b)]

    def answer():
        ranges = [(0, 1, 30), (-5.5, 5.5, 100), (-5.5, 5.5, 100)]
        return gridded("pab", priors, log_likelihood, lambda v: questions(v["a"], v["b"]), ranges)

    priors = stats.beta(2, 2), stats.norm(0, 10), stats.norm(0, 10)
    return Problem(declare, lambda v: questions(*v["mu"].T), answer, priors, log_likelihood)


def bilinear_counts():
    """The product of a loading and a score, whose signs only the priors tell apart."""
    rng = np.random.default_rng(9)
    y = rng.poisson(np.exp(2 + 1.2 * rng.normal(size=(20, 1))), (20, 3))

    def declare(m, cr):
        loading, score = m.param("loading", cr.Normal(0.3, 1)), cr.Normal(0, 1)
        rate = np.exp(2 + loading * m.param("score", score, shape=20))
        m.observe("y", cr.Poisson(rate[:, None]), y)

    def answer():
        (loading, width), (score, height) = cells(-4, 4, 400), cells(-6, 6, 1200)
        rate = np.exp(2 + loading[:, None] * score)
        logs = stats.norm.logpdf(loading, 0.3) + width
        for row in y:
            terms = row.sum() * np.log(rate) - 3 * rate - special.gammaln(row + 1).sum()
            logs += special.logsumexp(terms + stats.norm.logpdf(score) + height, axis=1)
        return weighted(logs, [loading > 0, np.abs(loading)])

    def log_likelihood(x, xp):
        eta = 2 + x[..., :1] * x[..., 1:]
        return (y.sum(1) * eta - 3 * xp.exp(eta)).sum(-1) - special.gammaln(y + 1).sum()

    priors = (stats.norm(0.3, 1), *[stats.norm()] * 20)
    return Problem(
        declare,
        lambda v: [v["loading"] > 0, np.abs(v["loading"])],
        answer,
        priors,
        log_likelihood,
    )


def prior_conflict():
    """Counts contradict an intercept's prior, unless the groups' effects all take their side."""
    rng = np.random.default_rng(10)
    y = rng.poisson(np.exp(3 + 0.15 * rng.normal(size=(45, 1))), (45, 3))

    def declare(m, cr):
        level, tau = m.param("level", cr.Normal(0, 0.195)), m.param("tau", cr.LogNormal(-1, 1))
        effects = m.param("effects", cr.Normal(0, tau), shape=45)
        m.observe("y", cr.Poisson(np.exp(level + effects[np.repeat(range(45), 3)])), y.ravel())

    def answer():
        (level, a), (log_tau, b), (eta, c) = cells(-1, 4, 400), cells(-4, 2, 90), cells(2, 4, 300)
        rows = np.exp(stats.poisson.logpmf(y[..., None], np.exp(eta)).sum(axis=1) + c)
        level, log_tau = np.meshgrid(level, log_tau, indexing="ij")
        spread = np.exp(normal(eta, level[..., None], np.exp(log_tau)[..., None], np))
        logs = np.log(spread @ rows.T + 1e-300).sum(axis=-1) + a + b
        logs += stats.norm.logpdf(level, 0, 0.195) + stats.norm.logpdf(log_tau, -1)
        return weighted(logs, [log_tau > 0, level])

    return Problem(declare, lambda v: [v["tau"] > 1, v["level"]], answer)


def bumps_in_fifty():
    signs = np.resize([1.0, -1.0], 50)
    return bumps(50, [2 * signs, -2 * signs], [1, 0.7], [1, 1])


def echo():
    """The delay of a ringing pulse is known only to within whole cycles."""
    t, rng = np.linspace(0, 20, 200), np.random.default_rng(22)

    def pulse(delay, height, xp):
        return height * xp.exp(-0.5 * ((t - delay) / 3) ** 2) * xp.cos(7 * (t - delay))

    y = pulse(8.3, 0.8, np) + 0.7 * rng.normal(size=200)
    return scalars(
        {"delay": uniform(0, 20), "height": gaussian(0, 2), "noise": uniform(0.3, 1.5)},
        lambda m, cr, d, h, noise: m.observe("y", cr.Normal(pulse(d, h, np), noise), y),
        lambda v, xp: normal(y, pulse(*columns(v, 2), xp), v[..., 2:], xp).sum(-1),
        lambda v: [v["delay"], v["height"] > 0, v["noise"]],
        [(3, 14, 1100), (-1.6, 1.6, 40), (0.5, 0.95, 15)],
    )


PROBLEMS = (
    two_cycles, faint_cycle, aliased_cycle, far_cauchy, pulse, flip_flop, length_scales,
    spike_and_slab, unequal_bumps, spike_over_slab, three_clusters, bilinear_counts,
    prior_conflict, bumps_in_fifty, echo, rival_predictors, either_basis,
)  # fmt: skip
