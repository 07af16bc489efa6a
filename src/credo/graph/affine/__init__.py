"""The affine structure of an expression.

`parts` says whether it is a + B u and gives a and B u as graphs. `form` folds all that is known in
B into sparse arrays. `design` completes that to B itself, whose entries may be unknown.
"""

from credo.graph.affine.design import SparseDesign, sparse_design
from credo.graph.affine.form import ONE, Forms, LinearForm, Piece, linear_form
from credo.graph.affine.parts import (
    dense_design,
    is_affine,
    is_linear,
    linear_parts,
    linearity,
    offset_of,
)
