"""Assertions and helpers that several test modules share."""

import numpy as np
from arviz_stats.base import array_stats

from credo.graph import evaluate


def assert_mean(draws, expected, errors=4.0):
    """The mean of (chain, draw, ...) draws lies within some Monte Carlo errors of `expected`."""
    series = np.moveaxis(np.asarray(draws, float), (0, 1), (-2, -1))
    z = (series.mean(axis=(-2, -1)) - expected) / array_stats.mcse(series, method="mean")
    assert np.all(np.abs(z) < errors), f"z-scores {z}"


def assert_moments(draws, mean, sd):
    """Both the mean and the variance, judged on the draws' own scale."""
    standard = (draws - np.asarray(mean)) / sd
    assert_mean(standard, 0.0)
    assert_mean(standard**2, 1.0)


def log_evidence(post):
    """What is left of the joint once every unknown has been integrated out."""
    return float(evaluate(post.plan.joint.log_density()))
