"""Maximise a log density of any scale or conditioning, given its value and gradient.

objective = GraphObjective(coordinates.free, coordinates.log_density())
optimum = maximise(objective, start)    # .x, .value, .converged, .factor
"""

from credo.engines.optimise.newton import DENSE_LIMIT, Optimum, maximise
from credo.engines.optimise.objective import GraphObjective, kernel_objective, restrict
from credo.numerics.lbfgs import Objective
