"""Sparse positive definite matrices in graphs.

`quadratic` assembles one from sums of squares, `pattern` analyses where its factor has entries, and
`matrix` builds its determinant, solves and selected inverse from the `operations`.
"""

from credo.graph.sparse.matrix import SparsePositive
from credo.graph.sparse.pattern import Pattern, TooDense
from credo.graph.sparse.quadratic import NormalEquations, Quadratic, normal_equations

__all__ = [
    "NormalEquations",
    "Pattern",
    "Quadratic",
    "SparsePositive",
    "TooDense",
    "normal_equations",
]
