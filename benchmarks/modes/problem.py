"""A problem of the battery, and the NumPy that finds its answer without Credo."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Answer:
    log_evidence: float
    #: The posterior mean and standard deviation of each of the problem's `questions`.
    means: np.ndarray
    sds: np.ndarray


@dataclass(frozen=True)
class Problem:
    #: Declares it in a `cr.Model`, given that model and the module `credo`.
    declare: Callable
    #: From draws by name, with the draws along the first axis, to a list of quantities.
    questions: Callable
    answer: Callable[[], Answer]
    #: For the peers: each scalar's prior from SciPy, and the log likelihood of one point, or of
    #: rows of points. It uses only the array functions of its second argument.
    priors: tuple = ()
    log_likelihood: Callable | None = None


def weighted(log_terms, values, variances=None):
    """The answer from terms that sum to the evidence, and each question's value in each term."""
    log_terms = np.ravel(log_terms)
    weights, values = special.softmax(log_terms), np.array([np.ravel(v) for v in values], float)
    means = values @ weights
    within = 0 if variances is None else np.array(variances) @ weights
    spread = (values - means[:, None]) ** 2 @ weights
    return Answer(special.logsumexp(log_terms), means, np.sqrt(spread + within))


def cells(low, high, count):
    """Midpoints, and the log of their cells' width."""
    edges = np.linspace(low, high, count + 1)
    return (edges[1:] + edges[:-1]) / 2, np.log(edges[1] - edges[0])


def gridded(names, priors, log_likelihood, questions, ranges):
    """The midpoint rule over (low, high, count) of each scalar."""
    axes, widths = zip(*itertools.starmap(cells, ranges), strict=True)
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
    parts = np.array_split(points, 1 + len(points) // 5000)
    logs = np.concatenate([log_likelihood(part, np) for part in parts]) + sum(widths)
    logs += sum(prior.logpdf(x) for prior, x in zip(priors, points.T, strict=True))
    return weighted(logs, questions(dict(zip(names, points.T, strict=True))))


def linear_gaussian(X, y, prior_sds, noise):
    """The log evidence, and the posterior means and variances of the coefficients.

    `X` is (..., row, column), and the other two broadcast against its leading axes.
    """
    noise = np.asarray(noise, float)
    gram, moment = np.swapaxes(X, -1, -2) @ X, np.swapaxes(X, -1, -2) @ y
    prior_sds = np.asarray(prior_sds, float) * np.ones(X.shape[-1])
    outer = prior_sds[..., None] * prior_sds[..., None, :]
    precision = gram * outer / noise[..., None, None] ** 2 + np.eye(X.shape[-1])
    covariance = np.linalg.inv(precision) * outer
    moment = moment / noise[..., None] ** 2
    mean = (covariance @ moment[..., None])[..., 0]
    misfit = y @ y / noise**2 - (mean * moment).sum(-1) + np.linalg.slogdet(precision)[1]
    log_evidence = -misfit / 2 - len(y) * np.log(noise * np.sqrt(2 * np.pi))
    return log_evidence, mean, np.diagonal(covariance, 0, -2, -1)


def normal(y, mean, sd, xp):
    """The log density of each entry."""
    return -0.5 * ((y - mean) / sd) ** 2 - xp.log(sd) - 0.5 * np.log(2 * np.pi)


def columns(x, count):
    """The scalars of a point or of rows of points, each ready to broadcast against the data."""
    return [x[..., at : at + 1] for at in range(count)]
