"""Families whose one event is a whole series."""

from credo.distributions.series.markov import GaussianRandomWalk, MarkovChain
from credo.distributions.series.recurrent import Recurrent

__all__ = ["GaussianRandomWalk", "MarkovChain", "Recurrent"]
