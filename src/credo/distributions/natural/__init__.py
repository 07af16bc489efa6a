"""Exponential families that users define, with their conjugate priors."""

from credo.distributions.natural.definition import Definition
from credo.distributions.natural.family import ExponentialFamily
from credo.distributions.natural.members import Natural, VectorNatural
from credo.distributions.natural.priors import ConjugatePrior, conjugate_prior
