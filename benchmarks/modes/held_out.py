"""The half of the battery that was written once the method was settled, and is reported apart."""

import itertools

import numpy as np
from scipy import special, stats

from benchmarks.modes.development import gaussian, scalars, spikes, uniform
from benchmarks.modes.problem import Problem, cells, columns, gridded, normal, weighted


def seasonal_counts():
    """A period and a phase, in 400 counts."""
    t, rng = np.arange(400.0), np.random.default_rng(11)
    y = rng.poisson(np.exp(0.5 + 0.25 * np.cos(2 * np.pi * t / 11.3 + 1)))

    def log_rate(period, phase, height, xp):
        return 0.5 + height * xp.cos(2 * np.pi * t / period + phase)

    def log_likelihood(x, xp):
        eta = log_rate(*columns(x, 3), xp)
        return (y * eta - xp.exp(eta)).sum(-1) - special.gammaln(y + 1).sum()

    return scalars(
        {"period": uniform(8, 20), "phase": uniform(-np.pi, np.pi), "height": uniform(0.1, 0.4)},
        lambda m, cr, *v: m.observe("y", cr.Poisson(np.exp(log_rate(*v, np))), y),
        log_likelihood,
        lambda v: [v["period"], np.cos(v["phase"]), v["height"]],
        [(8, 20, 600), (-np.pi, np.pi, 24), (0.1, 0.4, 12)],
    )


def spectral_line():
    """A narrow line of unknown place and width, beside a weaker one."""
    x, rng = np.linspace(0, 100, 300), np.random.default_rng(12)

    def line(place, width, xp):
        return 3 * xp.exp(-0.5 * ((x - place) / width) ** 2)

    y = line(23.4, 0.3, np) + line(71.2, 0.3, np) + 0.6 * rng.normal(size=300)
    return scalars(
        {"place": uniform(0, 100), "width": uniform(0.15, 0.6), "level": gaussian(0, 0.05)},
        lambda m, cr, p, w, level: m.observe("y", cr.Normal(level + line(p, w, np), 0.6), y),
        lambda v, xp: normal(y, v[..., 2:] + line(*columns(v, 2), xp), 0.6, xp).sum(-1),
        lambda v: [v["place"] > 50, v["width"]],
        [(0, 100, 2000), (0.15, 0.6, 12), (-0.15, 0.2, 9)],
    )


def range_only():
    """Beacons that are nearly in line place a target on either side of them."""
    east, north = np.array([0.0, 4, 9, 15]), np.array([0.0, 0.06, -0.04, 0.05])

    def ranges(x, y, bias, xp):
        return xp.sqrt((x - east) ** 2 + (y - north) ** 2) + bias

    seen = ranges(6, 5, 0.1, np) + np.random.default_rng(13).normal(0, 0.1, 4)
    return scalars(
        {"x": gaussian(0, 20), "y": gaussian(0, 20), "bias": gaussian(0, 0.2)},
        lambda m, cr, *v: m.observe("seen", cr.Normal(ranges(*v, np), 0.1), seen),
        lambda v, xp: normal(seen, ranges(*columns(v, 3), xp), 0.1, xp).sum(-1),
        lambda v: [v["y"] > 0, v["x"], v["bias"]],
        [(5.4, 6.6, 30), (-7, 7, 350), (-0.8, 0.8, 40)],
    )


def two_lines():
    """Robust regression on points from two crossing lines."""
    rng = np.random.default_rng(14)
    x = np.tile(rng.uniform(-3, 3, 10), 2)
    y = np.repeat([2.0, -1.5], 10) * x + 0.15 * rng.normal(size=20)

    def log_likelihood(v, xp):
        a, b, s = columns(v, 3)
        return (-xp.log(np.pi * s * (1 + ((y - a - b * x) / s) ** 2))).sum(-1)

    return scalars(
        {"a": gaussian(0, 10), "b": gaussian(0, 10), "s": uniform(0.2, 0.5)},
        lambda m, cr, a, b, s: m.observe("y", cr.StudentT(1, mu=a + b * x, sigma=s), y),
        log_likelihood,
        lambda v: [v["b"] > 0, v["a"], v["s"]],
        [(-3, 3, 150), (-3, 3, 240), (0.2, 0.5, 15)],
    )


def two_exponentials():
    """Two decays whose rates can change places, under priors that differ a little."""
    t, rng = np.geomspace(0.1, 20, 15), np.random.default_rng(15)

    def level(share, a, b, xp):
        return share * xp.exp(-xp.exp(a) * t) + (1 - share) * xp.exp(-xp.exp(b) * t)

    y = level(0.65, 0.7, -2.0, np) + 0.03 * rng.normal(size=15)
    return scalars(
        {"share": uniform(0, 1), "a": gaussian(-0.2, 1.5), "b": gaussian(-0.9, 1.5)},
        lambda m, cr, *v: m.observe("y", cr.Normal(level(*v, np), 0.03), y),
        lambda v, xp: normal(y, level(*columns(v, 3), xp), 0.03, xp).sum(-1),
        lambda v: [v["a"] > v["b"], v["share"]],
        [(0, 1, 80), (-4, 2, 110), (-4, 2, 110)],
    )


def regimes():
    """A hidden Markov chain with two exchangeable states, for three levels."""
    rng = np.random.default_rng(16)
    y = np.repeat([0.0, 3, -3, 0, -3, 3], 10) + 0.5 * rng.normal(size=60)

    def declare(m, cr):
        stay, mu = m.param("stay", cr.Beta(8, 2)), m.param("mu", cr.Normal(0, 50), shape=2)
        moves = stay * np.eye(2) + (1 - stay) * (1 - np.eye(2))
        m.observe(
            "y", cr.Normal(mu[m.param("z", cr.MarkovChain([0.5, 0.5], moves), shape=60)], 1.3), y
        )

    def log_likelihood(x, xp):
        stay, belief, total = x[..., :1], 0.5, 0.0
        for value in y:
            joint = belief * np.exp(normal(value, x[..., 1:], 1.3, np)) + 1e-300
            total = total + np.log(joint.sum(-1))
            belief = joint / joint.sum(-1, keepdims=True)
            belief = stay * belief + (1 - stay) * belief[..., ::-1]
        return total

    def questions(a, b):
        return [a + b > 0, np.abs(a - b)]

    def answer():
        ranges = [(0.5, 1, 30), (-4.5, 4.5, 60), (-4.5, 4.5, 60)]
        return gridded("sab", priors, log_likelihood, lambda v: questions(v["a"], v["b"]), ranges)

    priors = stats.beta(8, 2), stats.norm(0, 50), stats.norm(0, 50)
    return Problem(declare, lambda v: questions(*v["mu"].T), answer, priors, log_likelihood)


def two_changes():
    """Counts whose rate changes three times, with two change points to spend."""
    t = np.arange(60.0)
    y = np.random.default_rng(17).poisson(np.repeat([2.0, 7, 2, 7], 15))

    def declare(m, cr):
        first, second = m.param("first", cr.Uniform(0, 59)), m.param("second", cr.Uniform(0, 59))
        rates = m.param("rates", cr.Gamma(2, 0.5), shape=3)
        rate = np.where(t < first, rates[0], np.where(t < second, rates[1], rates[2]))
        m.observe("y", cr.Poisson(rate), y)

    def answer():
        first, second = np.meshgrid(t[:-1] + 0.5, t[:-1] + 0.5, indexing="ij")
        part = np.where(t < first[..., None], 0, np.where(t < second[..., None], 1, 2))
        logs = -special.gammaln(y + 1).sum() - 2 * np.log(59)
        for k in range(3):
            shape, rate = 2 + (part == k) @ y, 0.5 + (part == k).sum(-1)
            logs = logs + special.gammaln(shape) - shape * np.log(rate) + 2 * np.log(0.5)
        return weighted(logs, [first, second], np.full((2, logs.size), 1 / 12))

    def log_likelihood(x, xp):
        first, second, a, b, c = columns(x, 5)
        rate = xp.where(t < first, a, xp.where(t < second, b, c))
        return (y * xp.log(rate) - rate).sum(-1) - special.gammaln(y + 1).sum()

    priors = (*[stats.uniform(0, 59)] * 2, *[stats.gamma(2, scale=2)] * 3)
    return Problem(declare, lambda v: [v["first"], v["second"]], answer, priors, log_likelihood)


def factor_signs():
    """Two factors with 40 scores between them. Each can change sign, against its prior."""
    rng = np.random.default_rng(18)
    y = rng.normal(size=(2, 20)) * [[2.0], [1.5]] + 0.5 * rng.normal(size=(2, 20))

    def declare(m, cr):
        loading = m.param("loading", cr.Normal(0.25, 1), shape=2)
        scores = m.param("scores", cr.StudentT(1e6, mu=0, sigma=1), shape=(2, 20))
        m.observe("y", cr.Normal(loading[:, None] * scores, 0.5), y)

    def questions(a, b):
        return [a > 0, b > 0, np.abs(a)]

    def answer():
        loading, width = cells(-6, 6, 600)
        each = stats.norm.logpdf(y[:, None], 0, np.hypot(loading, 0.5)[:, None]).sum(-1)
        each += stats.norm.logpdf(loading, 0.25) + width
        grids = np.meshgrid(loading, loading, indexing="ij")
        return weighted(each[0][:, None] + each[1], questions(*grids))

    return Problem(declare, lambda v: questions(*v["loading"].T), answer)


def squared_effects():
    """Ten unknowns that the data see only through their squares: 1,024 modes."""
    y = np.random.default_rng(19).uniform(2, 5, 10)

    def declare(m, cr):
        m.observe("y", cr.Normal(m.param("x", cr.Normal(0.4, 2), shape=10) ** 2, 0.3), y)

    def answer():
        x, width = cells(-4, 4, 2000)
        logs = stats.norm.logpdf(x, 0.4, 2) + stats.norm.logpdf(y[:, None], x**2, 0.3) + width
        each = [weighted(row, [x]) for row in logs]
        means, sds = (np.ravel([getattr(a, name) for a in each]) for name in ("means", "sds"))
        return type(each[0])(sum(a.log_evidence for a in each), means, sds)

    priors = (stats.norm(0.4, 2),) * 10
    return Problem(
        declare, lambda v: v["x"].T, answer, priors, lambda x, xp: normal(y, x**2, 0.3, xp).sum(-1)
    )


def neighbouring_markers():
    """Spikes and slabs on 13 genotypes, each of which mostly repeats the one before it."""
    rng = np.random.default_rng(30)
    X = rng.binomial(2, 0.4, (200, 13)).astype(float)
    for at in range(1, 13):
        X[:, at] = np.where(rng.random(200) < 0.93, X[:, at - 1], X[:, at])
    X -= X.mean(axis=0)
    return spikes(X, X[:, [3, 9]] @ [0.7, -0.6] + rng.normal(size=200), 1e-4, 3, 0.1)


def moving_average():
    """A coefficient and its reciprocal give the same autocorrelations."""
    shocks = np.random.default_rng(21).normal(size=121)
    y = shocks[1:] + 0.55 * shocks[:-1]
    # The covariance is tridiagonal and Toeplitz, so sines are its eigenvectors.
    angles = np.pi * np.arange(1, 121) / 121
    rotated = np.sin(np.outer(np.arange(1, 121), angles)).T @ y * np.sqrt(2 / 121)

    def log_likelihood(x, xp):
        ma, sigma = columns(x, 2)
        return normal(rotated, 0, sigma * xp.sqrt(1 + ma**2 + 2 * ma * np.cos(angles)), xp).sum(-1)

    return scalars(
        {"ma": gaussian(0, 2), "sigma": uniform(0.1, 2)},
        lambda m, cr, ma, sigma: m.observe("y", cr.ARIMA(ma=ma, sigma=sigma), y),
        log_likelihood,
        lambda v: [v["ma"] > 1, v["sigma"]],
        [(0, 6, 600), (0.1, 2, 300)],
    )


def latent_classes():
    """Two imperfect tests, and no gold standard: the ill and the well can change places."""
    counts = np.array([[38, 6, 9, 147], [121, 14, 17, 48]])  # Both, first, second and neither.

    def chances(first, second, hit, alarm):
        return [
            [p * hit ** (2 - k) * (1 - hit) ** k + (1 - p) * alarm ** (2 - k) * (1 - alarm) ** k
             for k in (0, 1, 1, 2)]
            for p in (first, second)
        ]  # fmt: skip

    def log_likelihood(x, xp):
        pairs = zip(counts.ravel(), itertools.chain(*chances(*columns(x, 4))), strict=True)
        orders = special.gammaln(201) * 2 - special.gammaln(counts + 1).sum()
        return sum(n * xp.log(p) for n, p in pairs).sum(-1) + orders

    def observe(m, cr, *v):
        m.observe("y", cr.Multinomial(200, np.stack(list(map(np.stack, chances(*v))))), counts)

    leaning = "Beta", (1, 1.5), stats.beta(1, 1.5)
    return scalars(
        {"first": leaning, "second": uniform(0, 1), "hit": uniform(0, 1), "alarm": uniform(0, 1)},
        observe,
        log_likelihood,
        lambda v: [v["hit"] > v["alarm"], v["second"]],
        [(0, 1, 36), (0, 1, 36), (0, 1, 64), (0, 1, 64)],
    )


PROBLEMS = (
    seasonal_counts, spectral_line, range_only, two_lines, two_exponentials, regimes,
    two_changes, factor_signs, squared_effects, neighbouring_markers, moving_average,
    latent_classes,
)  # fmt: skip
