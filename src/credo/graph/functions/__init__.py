"""NumPy's functions for expressions, in terms of operations. Importing a module enters its own."""

from credo.graph.functions import contractions, matrices, reductions, sequences, shapes
from credo.graph.functions.entrywise import UFUNCS, as_type, from_ufunc
from credo.graph.functions.table import FUNCTIONS
