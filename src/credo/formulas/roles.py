"""What each column does in a formula."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from credo.columns import Label, position
from credo.columns.roles import Roles
from credo.formulas.formula import Formula
from credo.formulas.notation.expressions import called, columns_of, contrast_of
from credo.formulas.reading.inputs import group_input


def roles_of(formula: Formula, levels: Mapping[str, list[Label]]) -> Roles:
    """`levels` are those of the factors, by the names of their variables."""
    incomplete = [variable for term in formula.specials for variable in term.incomplete]
    offsets = [variable for each in formula.predictors.values() for variable in each.offsets]
    linear = [variable for each in formula.predictors.values() for variable in each.covariates]
    effective = [v for v in (*formula.covariates, *incomplete) if v in linear or v not in offsets]
    changeable = columns_of([*effective, *offsets, *formula.response.inputs.values()])
    factors = {}
    for variable in (each for each in formula.covariates if each.name in levels):
        tree = variable.tree
        inner = tree.args[0] if isinstance(tree, ast.Call) and called(tree) == "C" else tree
        if isinstance(inner, ast.Name):
            own, base = levels[variable.name], contrast_of(tree)[1]
            factors[inner.id] = own, 0 if base is None else position(variable.name, own, base)
    latent = [variable for term in formula.specials for variable in term.groupings]
    needed = {*changeable, *columns_of(latent)}
    groups = {group_input(group.grouping) for group in formula.groups}
    return Roles(
        formula.input_columns,
        changeable,
        columns_of(effective),
        factors,
        [name for name in formula.input_columns if name not in needed],
        groups,
        groups | {group_input(variable.name) for variable in latent},
    )
