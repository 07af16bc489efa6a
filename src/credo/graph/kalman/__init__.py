"""Linear Gaussian recursions in graphs: their paths, and the Kalman filter and smoother.

Every scalar is a node: an affine function of earlier nodes, plus noise that may be zero. So there
is no state vector to write out. `schedule` finds the few nodes that must be held at any one time.
"""

from credo.graph.kalman.network import Network, Recursion
from credo.graph.kalman.smoothing import Filter, Observations, entries, loadings
