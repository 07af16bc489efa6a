"""Made-up data for ten models from fields that posteriordb does not cover. Indices count from 1."""

import numpy as np

SIMULATED = {}


def simulated(simulate):
    SIMULATED[simulate.__name__] = lambda: simulate(np.random.default_rng(0))
    return simulate


def _expit(x):
    return 1 / (1 + np.exp(-x))


@simulated
def occupancy(rng):
    sites, visits = 300, 4
    X = np.column_stack([np.ones(sites), rng.normal(size=(sites, 2))])
    wind = rng.normal(size=(sites, visits))
    present = rng.random(sites) < _expit(X @ [0.3, 1.0, -0.6])
    y = present[:, None] & (rng.random(wind.shape) < _expit(-0.2 - 0.7 * wind))
    return {"S": sites, "V": visits, "X": X, "wind": wind, "y": y.astype(int)}


@simulated
def football(rng):
    teams = 20
    home, away = np.nonzero(1 - np.eye(teams))
    attack, defence = rng.normal(0, [[0.3], [0.2]], (2, teams))
    scored = rng.poisson(np.exp(0.35 + attack[home] - defence[away]))
    conceded = rng.poisson(np.exp(0.1 + attack[away] - defence[home]))
    sizes = {"T": teams, "N": len(home)}
    return sizes | {"home": home + 1, "away": away + 1, "scored": scored, "conceded": conceded}


@simulated
def volatility(rng):
    h = np.zeros(500)
    for t in range(1, len(h)):
        h[t] = 0.95 * h[t - 1] + 0.25 * rng.normal()
    return {"T": len(h), "y": rng.normal(0, np.exp((h - 1) / 2))}


@simulated
def floods(rng):
    t = np.linspace(-1, 1, 100)
    return {
        "N": len(t),
        "t": t,
        "y": 50 + 4 * t + 12 * np.expm1(0.15 * rng.gumbel(size=100)) / 0.15,
    }


@simulated
def marketing(rng):
    weeks, channels = 156, 4
    spend = rng.gamma(1, 1, (weeks, channels)) * (rng.random((weeks, channels)) < 0.6)
    stock = spend.copy()
    for t in range(1, weeks):
        stock[t] += [0.2, 0.4, 0.6, 0.7] * stock[t - 1]
    mean = 5 + stock / (stock + np.array([1, 2, 1.5, 3])) @ [2, 1, 1.5, 3]
    return {"T": weeks, "C": channels, "spend": spend, "y": rng.normal(mean, 0.3)}


@simulated
def q_learning(rng):
    trials, people = 100, 20
    rate, sharpness = _expit(rng.normal(-1, 0.6, people)), rng.lognormal(1.2, 0.4, people)
    q, who = np.zeros((2, people)), np.arange(people)
    choice, reward = np.zeros((2, trials, people), int)
    for t in range(trials):
        choice[t] = rng.random(people) < _expit(sharpness * (q[1] - q[0]))
        reward[t] = rng.random(people) < np.where(choice[t] == t // 25 % 2, 0.75, 0.25)
        q[choice[t], who] += rate * (reward[t] - q[choice[t], who])
    return {"T": trials, "P": people, "choice": choice, "reward": reward}


@simulated
def galaxies(rng):
    true = rng.normal(2, 0.6, 200)
    sx, sy = rng.uniform(0.1, 0.4, (2, len(true)))
    y = rng.normal(1 + 1.5 * true, np.hypot(0.25, sy))
    return {"N": len(true), "x": rng.normal(true, sx), "y": y, "sx": sx, "sy": sy}


@simulated
def lee_carter(rng):
    ages, years = 20, 30
    k = np.r_[0, np.cumsum(rng.normal(-0.4, 0.3, years - 1))]
    rate = np.exp(np.linspace(-7, -2, ages)[:, None] + rng.dirichlet([20] * ages)[:, None] * k)
    exposure = rng.uniform(2e4, 1e5, rate.shape)
    return {"A": ages, "T": years, "exposure": exposure, "deaths": rng.poisson(exposure * rate)}


@simulated
def factors(rng):
    scores = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 300)
    of = np.repeat([0, 1], 3)
    y = rng.normal(3 + rng.uniform(0.6, 1.1, 6) * scores[:, of], rng.uniform(0.5, 0.8, 6))
    return {"N": len(y), "J": len(of), "factor": of + 1, "y": y}


@simulated
def travel_mode(rng):
    cost, time = rng.gamma(4, 0.25, (2, 1000, 4))
    utility = [0, 0.5, -0.3, 0.2] - 1.2 * cost - 0.8 * time + rng.gumbel(size=cost.shape)
    return {"N": len(cost), "J": 4, "cost": cost, "time": time, "y": utility.argmax(axis=1) + 1}
