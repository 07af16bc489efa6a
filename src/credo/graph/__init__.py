"""Immutable array expressions and their transformations."""

from credo.graph.affine import is_affine
from credo.graph.batching import BatchEvaluator, batch, evaluate_batch
from credo.graph.dependence import (
    dependents,
    map_rows,
    row_sources,
    take_rows,
    variables,
)
from credo.graph.differentiate import gradient
from credo.graph.evaluate import evaluate, evaluate_all
from credo.graph.expression import Expr, Numeric, Operand, Tensor, to_expression, to_node
from credo.graph.node import Array, Axis, Level, Node, Shape, constant, data, plain, variable, walk
from credo.graph.ops import loop
from credo.graph.ranges import Range, Ranges, value_range
from credo.graph.summation import total
from credo.graph.transform import substitute
