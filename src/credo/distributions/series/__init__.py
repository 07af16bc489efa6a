"""Families whose one event is a whole series."""

from credo.distributions.series.arima import AR, ARIMA
from credo.distributions.series.markov import MarkovChain
from credo.distributions.series.recurrent import Recurrent
from credo.distributions.series.state_space import StateSpace
from credo.distributions.series.walks import GaussianRandomWalk, Seasonal

__all__ = [
    "AR",
    "ARIMA",
    "GaussianRandomWalk",
    "MarkovChain",
    "Recurrent",
    "Seasonal",
    "StateSpace",
]
