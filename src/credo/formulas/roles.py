"""What each column does in a formula."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from credo.columns import Label, position
from credo.columns.roles import Roles
from credo.formulas.formula import Formula
from credo.formulas.notation.expressions import Variable, columns_of, contrast_of, spelling
from credo.formulas.reading.inputs import group_input


def roles_of(formula: Formula, levels: Mapping[str, list[Label]]) -> Roles:
    """`levels` are those of the factors, by the names of their variables."""
    sides = formula.predictors.values()
    latent = [term for term in formula.specials if term.is_latent]
    shaped = [term for term in formula.specials if not term.is_latent]
    effective = [
        *(variable for each in sides for variable in each.covariates),
        *(
            variable
            for term in shaped
            for variable in (*term.covariates, *term.groupings, *term.incomplete)
        ),
        *formula.curve_inputs,
    ]
    known = [*(v for each in sides for v in each.offsets), *formula.response.inputs.values()]
    changeable = columns_of([*effective, *known])
    placed = columns_of(v for term in latent for v in (*term.covariates, *term.groupings))
    return Roles(
        formula.input_columns,
        changeable,
        columns_of(effective),
        dict(factor for variable in effective for factor in _factors(variable, levels)),
        [name for name in formula.input_columns if name not in (*changeable, *placed)],
        {group_input(group.grouping) for group in formula.groups},
        next(iter(columns_of(v for term in latent for v in term.covariates)), None),
    )


def _factors(
    variable: Variable, levels: Mapping[str, list[Label]]
) -> Iterator[tuple[str, tuple[list[Label], int]]]:
    """Its column, levels and reference, if it is a column that was read as a factor."""
    if column := variable.column:
        as_factor = spelling(ast.Call(ast.Name("C"), [ast.Name(column)], []))
        if own := levels.get(variable.name) or levels.get(as_factor):
            base = contrast_of(variable.tree)[1]
            yield column, (own, 0 if base is None else position(variable.name, own, base))
