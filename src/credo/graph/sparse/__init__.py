"""Sparse positive definite matrices in graphs.

`quadratic` assembles one from sums of squares, `ordering` and `pattern` analyse its factor, and
`matrix` builds its determinant, solves and selected inverse from the `operations`.
"""

from credo.graph.sparse.matrix import SparsePositive
from credo.graph.sparse.ordering import TooDense
from credo.graph.sparse.pattern import Pattern
from credo.graph.sparse.quadratic import NormalEquations, Quadratic, normal_equations
