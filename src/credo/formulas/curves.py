"""A non-linear mean: an expression of columns and of parameters that have formulas."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from credo.distributions import Distribution
from credo.errors import ModelError
from credo.formulas.notation.expressions import Variable, columns_in, operation, spelling
from credo.formulas.priors.parameters import Parameters
from credo.formulas.priors.scales import WIDTH, PriorScale, rounded
from credo.formulas.reading.design import Design
from credo.graph import Array, Expr, to_expression

_QUARTILES_OF_A_NORMAL = 1.349


def curve_input(variable: Variable) -> str:
    return f"values of {variable.name}"


def known_parts(tree: ast.expr, unknowns: Collection[str]) -> Iterator[Variable]:
    """The largest expressions of columns alone, which are read from the table."""
    names = columns_in(tree)
    if any(name in unknowns for name in names):
        for operand in () if isinstance(tree, ast.Name) else _operation(tree)[1]:
            yield from known_parts(operand, unknowns)
    elif names:
        yield Variable.of(tree)


def evaluated(tree: ast.expr, values: Mapping[str, Expr]) -> Expr:
    """`values` has the parameters and the known parts, by name."""
    if isinstance(tree, ast.Constant) and not isinstance(tree.value, str):
        return to_expression(float(tree.value))  # type: ignore[arg-type]
    if (name := tree.id if isinstance(tree, ast.Name) else spelling(tree)) in values:
        return values[name]
    function, operands = _operation(tree)
    return 1.0 * function(*(evaluated(operand, values) for operand in operands))


def scale_of_priors(fixed: Design | None, parameters: Parameters, observed: Array) -> PriorScale:
    """Only the user knows the units of such a parameter, so their priors scale its other terms."""
    blocks, name = fixed.blocks if fixed else (), parameters.prefix[:-1]
    if fixed is None or not all(parameters.is_given(block.name) for block in blocks):
        lacking = [b.name for b in blocks if not parameters.is_given(b.name)] or ["Intercept"]
        shown = ", ".join(f"'{name}_{each}': cr.Normal(..., ...)" for each in lacking)
        raise ModelError(
            f"{name!r} is a parameter of a non-linear mean, so it needs coefficients with priors "
            f"of your own: priors={{{shown}}}."
        )
    sizes = [
        np.mean(_size(parameters.given(block.name)) * block.of(fixed.geometry.sizes))
        for block in blocks
    ]
    return PriorScale(0.0, float(rounded(math.hypot(*sizes) / WIDTH)) or 1.0, observed)


def _size(prior: object) -> Array | float:
    """How far from 0 a coefficient might be. An improper prior does not say."""
    if not isinstance(prior, Distribution):
        return np.abs(np.asarray(prior, float))
    if not prior.proper or prior.event_shape:
        return 0.0
    low, middle, high = (prior.quantile(q) for q in (0.25, 0.5, 0.75))
    return np.asarray(np.hypot(middle, (high - low) / _QUARTILES_OF_A_NORMAL))


def _operation(tree: ast.expr) -> tuple[Callable[..., Expr], list[ast.expr]]:
    if found := operation(tree):
        return found
    raise ModelError(f"{spelling(tree)} cannot be applied to a parameter of a non-linear mean.")
