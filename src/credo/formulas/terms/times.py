"""`ar(time, g)` and `rw(time, g)`: a latent series, or one for each group, on a grid of times."""

from __future__ import annotations

import abc
import ast

from credo import distributions as d
from credo.errors import DataError
from credo.formulas.notation.expressions import Variable
from credo.formulas.reading.inputs import Inputs, group_input
from credo.formulas.reading.times import grid_of, steps_of
from credo.formulas.reading.values import Evaluator, group_labels
from credo.formulas.terms.base import Scope, SpecialTerm
from credo.graph import Expr
from credo.model.rows.cells import cell

#: A series has a value at every time of its grid. So many are allowed, and so many more a row.
_MOST_VALUES, _MOST_FOR_A_ROW = 20_000, 30


class _Series(SpecialTerm):
    own_options: tuple[str, ...] = ()
    is_latent = True

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        given = [*call.args, *(self.options[x] for x in ("time", "gr") if x in self.options)]
        form = f"{self.function}(time) or {self.function}(time, group)"
        has_time = bool(call.args) or "time" in self.options
        self.require_form(has_time and len(given) <= 2, form, "time", "gr", *self.own_options)
        self.time, *self.groupings = map(Variable.of, given)
        self.covariates = [self.time]
        self.name_after(*(each.name for each in (self.time, *self.groupings)))
        self.dim = f"{self.name}_time"

    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        steps = steps_of(self.time, evaluator)
        inputs.numbers[group_input(self.dim)] = steps
        for each in self.groupings:
            inputs.groups[group_input(each.name)] = group_labels((each,), evaluator)

    @abc.abstractmethod
    def prior(self, sigma: Expr, scope: Scope) -> d.Distribution:
        """That of one series, with steps or innovations of this sd."""

    def declare(self, scope: Scope) -> Expr:
        parameters, model = scope.parameters, scope.parameters.model
        times, note = grid_of(self.time, scope.evaluator.memory)
        groups = [scope.index(each.name) for each in self.groupings]
        dims = (*(each.name for each in self.groupings), model.dimension(self.dim, times))
        size = len(times) * (len(model.coords[dims[0]]) if groups else 1)
        if size > _MOST_VALUES + _MOST_FOR_A_ROW * len(scope.evaluator.table):
            raise DataError(
                f"{self.name} would have {size:,} values, nearly all at times with no row. {note}\n"
                f"  Round the times, count from each group's start, or use gp({self.time.name})."
            )
        parameters.notes.append(note)
        if (index := group_input(self.dim)) not in model:
            model.index(index, scope.inputs.numbers[index], self.dim, new="draw")
        sigma = parameters.bounded(f"{self.name}_sigma", d.HalfStudentT(4, scope.scale.spread))
        series = parameters.latent(self.name, self.prior(sigma, scope), dims)
        return (
            Expr(cell(series.node, groups[0].node, model[index].node))
            if groups
            else series[model[index]]
        )


class Autoregression(_Series):
    def prior(self, sigma: Expr, scope: Scope) -> d.Distribution:
        rho = scope.parameters.bounded(f"{self.name}_rho", d.Uniform(-1, 1))
        return d.AR(rho[None], sigma=sigma)


class Walk(_Series):
    """It starts one step from 0, so the intercept is the level at which it sets out."""

    def prior(self, sigma: Expr, scope: Scope) -> d.Distribution:
        return d.GaussianRandomWalk(0, sigma, init_dist=d.Normal(0, sigma))
