"""Gaussian fields on the areas of a map, or on any sparse graph."""

from credo.distributions.spatial.intrinsic import BYM2, ICAR
from credo.distributions.spatial.markov_fields import CAR, GMRF
