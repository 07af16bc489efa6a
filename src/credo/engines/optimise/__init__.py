"""Maximise a log density of any scale or conditioning, given its value and gradient.

objective = GraphObjective(coordinates.free, coordinates.log_density())
optimum = maximise(objective, start)    # .x, .value, .converged, .factor
"""

from credo.engines.optimise.climb import climb
from credo.engines.optimise.newton import DENSE_LIMIT, Optimum, maximise
from credo.engines.optimise.objective import GraphObjective, Objective, kernel_objective, restrict

__all__ = [
    "DENSE_LIMIT",
    "GraphObjective",
    "Objective",
    "Optimum",
    "climb",
    "kernel_objective",
    "maximise",
    "restrict",
]
