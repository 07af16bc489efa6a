"""Families of distributions. Every name in `__all__` is also an attribute of `credo`."""

from credo.distributions import composite, multivariate, supports
from credo.distributions.base import Distribution
from credo.distributions.bounded import Beta, Uniform
from credo.distributions.categories import Categorical, Dirichlet, Multinomial
from credo.distributions.composite import *  # noqa: F403
from credo.distributions.counts import DiscreteUniform, Geometric, NegativeBinomial, Poisson
from credo.distributions.folded import HalfCauchy, HalfFlat, HalfNormal, HalfStudentT
from credo.distributions.gamma import ChiSquared, Exponential, Gamma, InverseGamma
from credo.distributions.integrated import SkewNormal, VonMises
from credo.distributions.multivariate import *  # noqa: F403
from credo.distributions.natural import ExponentialFamily
from credo.distributions.positive import LogNormal, Pareto, Weibull
from credo.distributions.real import Cauchy, Flat, Laplace, Logistic, Normal, StudentT
from credo.distributions.series import GaussianRandomWalk, MarkovChain, Recurrent
from credo.distributions.supports import Count, Integer, NonNegative, Positive, Probability, Real
from credo.distributions.trials import Bernoulli, BetaBinomial, Binomial

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ChiSquared",
    "Count",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "ExponentialFamily",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "Geometric",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Integer",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MarkovChain",
    "Multinomial",
    "NegativeBinomial",
    "NonNegative",
    "Normal",
    "Pareto",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Recurrent",
    "SkewNormal",
    "StudentT",
    "Uniform",
    "VonMises",
    "Weibull",
    "supports",
]
__all__ += composite.__all__
__all__ += multivariate.__all__
