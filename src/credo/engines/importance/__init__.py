"""Adaptive importance sampling of a few hyperparameters, from values of their density alone."""

from credo.engines.importance.sampler import ImportanceSampler, NoProposal, least_effective_size

__all__ = ["ImportanceSampler", "NoProposal", "least_effective_size"]
