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
from credo.graph.ops import loop  # noqa: F401  (This operation is built on the transformations.)
from credo.graph.ranges import Range, Ranges, value_range
from credo.graph.summation import total
from credo.graph.transform import substitute

__all__ = [
    "Array",
    "Axis",
    "BatchEvaluator",
    "Expr",
    "Level",
    "Node",
    "Numeric",
    "Operand",
    "Range",
    "Ranges",
    "Shape",
    "Tensor",
    "batch",
    "constant",
    "data",
    "dependents",
    "evaluate",
    "evaluate_all",
    "evaluate_batch",
    "gradient",
    "is_affine",
    "map_rows",
    "plain",
    "row_sources",
    "substitute",
    "take_rows",
    "to_expression",
    "to_node",
    "total",
    "value_range",
    "variable",
    "variables",
    "walk",
]
