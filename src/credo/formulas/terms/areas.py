"""`car(area, 'map')`: an effect for each area of a map, which neighbours share in part (BYM2)."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from credo import distributions as d
from credo.columns import listed
from credo.errors import CredoError, ModelError
from credo.formulas.notation.expressions import Variable
from credo.formulas.reading.inputs import Inputs, group_input
from credo.formulas.reading.maps import read_map
from credo.formulas.reading.values import Evaluator
from credo.formulas.terms.base import Scope, SpecialTerm
from credo.graph import Expr


class Areas(SpecialTerm):
    """Every area of the map has an effect, so those without rows can be predicted too."""

    is_latent = True

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        match call.args:
            case [ast.Name() as area, ast.Constant(value=str() as name) | ast.Name(id=name)]:
                self.area, self.map = Variable.of(area), name
        self.require_form(hasattr(self, "map"), "car(area, 'map')")
        self.groupings = [self.area]
        self.name_after(self.area.name)
        self.dim = f"{self.key}_area"

    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        inputs.groups[group_input(self.dim)] = evaluator.seen_labels(self.area)

    def declare(self, scope: Scope) -> Expr:
        parameters, model, index = scope.parameters, scope.parameters.model, group_input(self.dim)
        if self.map not in scope.graphs:
            known = f" The maps are {listed(list(scope.graphs))}." * bool(scope.graphs)
            raise ModelError(f"{self.written} needs graphs={{{self.map!r}: W}}.{known}")
        rows = scope.inputs.groups[index]
        column = scope.evaluator.table.columns[self.area.name]
        given = scope.graphs[self.map]
        matrix, areas = read_map(self.map, given, column, rows)
        if not isinstance(given, Mapping) and not hasattr(given, "columns"):
            parameters.notes.append(
                f"The map {self.map!r} has no labels, so its rows are taken to be "
                f"{listed(areas[:3])}, ... of {self.area.name}, in that order."
            )
        sigma = parameters.bounded(f"{self.name}_sigma", d.HalfStudentT(4, scope.scale.spread))
        rho = parameters.bounded(f"{self.name}_rho", d.Beta(1, 1))
        try:
            if index not in model:
                model.index(index, rows, model.dimension(self.dim, areas))
            prior = d.BYM2(matrix, sigma, rho)
        except CredoError as error:
            raise type(error)(f"On the map {self.map!r}: {error}") from None
        return parameters.latent(self.name, prior, self.dim)[model[index]]
