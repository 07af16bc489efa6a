"""Adaptive importance sampling of a few hyperparameters, from values of their density alone."""

from credo.engines.importance.sampler import ImportanceSampler, NoProposal

__all__ = ["ImportanceSampler", "NoProposal"]
