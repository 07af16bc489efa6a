"""The families and records that a file may name.

A name here is part of the format, as are the arguments or fields that go with it. If one of these
classes changes, reading must still make sense of what earlier releases wrote.
"""

from __future__ import annotations

from types import ModuleType

from credo import distributions
from credo.distributions import supports
from credo.distributions.composite import cumulative, ordered, scored, zeros
from credo.distributions.custom import traced
from credo.distributions.families.categories import Tallies
from credo.distributions.families.finite import ShiftedCategorical
from credo.distributions.families.hazards import ProportionalHazards
from credo.distributions.natural import definition, members, priors
from credo.distributions.numerical import tabulated
from credo.distributions.series.base import Sequences
from credo.distributions.series.markov import VaryingMarkovChain
from credo.distributions.series.recurrent import Recurrence
from credo.distributions.spatial.matrices import SymmetricMatrices
from credo.distributions.supports import matrices as matrix_supports
from credo.model import joint
from credo.numerics import Curve
from credo.numerics.grid import Tail
from credo.numerics.lines import Lines
from credo.numerics.panels import Panels
from credo.numerics.scale import Scale
from credo.planner.gaussian.variance import PowerGamma
from credo.results.approximation import Approximation
from credo.results.diagnostics import Diagnostics
from credo.results.point_estimate import PointEstimate
from credo.results.result import Estimate


def _named(module: ModuleType, names: str) -> dict[str, type]:
    return {name.lstrip("_"): getattr(module, name) for name in names.split()}


#: Any other family is saved as its traced formulas.
FAMILIES: dict[str, type[distributions.Distribution]] = {
    **distributions.public_families(),
    **_named(ordered, "_Repeated"),
    **_named(cumulative, "Cumulative"),
    **_named(scored, "ScoredLogistic FractionalScoredLogistic"),
    **_named(members, "Natural VectorNatural"),
    **_named(priors, "ConjugatePrior VectorConjugatePrior"),
    **_named(tabulated, "Blend Finite Stacked Tabulated"),
    "PowerGamma": PowerGamma,
    "ProportionalHazards": ProportionalHazards,
    "ShiftedCategorical": ShiftedCategorical,
    "VaryingMarkovChain": VaryingMarkovChain,
}

RECORDS: dict[str, type] = {
    **_named(joint, "Joint Unknown Outcome Factor Input Derived"),
    **_named(supports, "Interval Simplex Vectors Increasing ZeroSum"),
    **_named(matrix_supports, "CholeskyFactors CorrelationFactors Covariances Correlations"),
    **_named(zeros, "_WithAnAtom"),
    **_named(definition, "Definition Traced _Box"),
    **_named(traced, "Formulas Noise"),
    **{cls.__name__: cls for cls in (Tallies, Sequences, Recurrence, SymmetricMatrices)},
    **{cls.__name__: cls for cls in (Approximation, Diagnostics, Estimate, PointEstimate)},
    **{cls.__name__: cls for cls in (Curve, Lines, Panels, Scale, Tail)},
}
