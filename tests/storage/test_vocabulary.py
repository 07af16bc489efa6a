"""Names that files of format 1 may hold. More may be added, but none may go."""

import pytest

from credo.graph import constant
from credo.graph.node import OPS
from credo.results.storage.operations import build
from credo.results.storage.vocabulary import FAMILIES

ELEMENTWISE_OPERATIONS = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bessel_ratio ceil cos cosh
    digamma divide equal erf erfc exp expit expm1 floor greater greater_equal guard hypot
    isfinite lgamma log log1mexp log1p log_betainc log_gammainc log_gammaincc log_i0e log_ndtr
    log_rising logaddexp logical_and logical_not logical_or maximum may_vanish minimum multiply
    ndtr negative normal_hazard not_equal polygamma power rising_slope sign sin sinh softplus
    sqrt square stirling_error stirling_slope stop_gradient subtract tan tanh times where whole
"""
PUBLIC_FAMILIES = """
    Bernoulli Beta BetaBinomial Binomial Categorical Cauchy ChiSquared Dirichlet DiscreteUniform
    Exponential Flat Gamma GaussianRandomWalk Geometric HalfCauchy HalfFlat HalfNormal
    HalfStudentT Hurdle HurdleGamma HurdleLogNormal HurdleNegativeBinomial HurdlePoisson
    InverseGamma LKJCholesky LKJCorr Laplace LogNormal Logistic MarkovChain Mixture Multinomial
    MvNormal MvStudentT NegativeBinomial Normal Ordered OrderedLogistic Pareto Poisson Recurrent
    SkewNormal StudentT Truncated Uniform VonMises Weibull Wishart ZeroInflated
    ZeroInflatedBinomial ZeroInflatedNegativeBinomial ZeroInflatedPoisson ZeroSumNormal
"""


def test_no_operation_or_family_has_been_renamed():
    assert set(ELEMENTWISE_OPERATIONS.split()) <= set(OPS)
    assert set(PUBLIC_FAMILIES.split()) <= set(FAMILIES)


def test_a_file_cannot_name_the_compilers_own_operations():
    from credo.compiler.loops import groups, lower, stages

    for op in (stages.DECAY, lower.COPY, lower.DOT_ROWS, groups.ADD_GROUPS, OPS["variable"]):
        with pytest.raises(ValueError, match="no operation"):
            build(op.name, [constant(1.0)], {})
