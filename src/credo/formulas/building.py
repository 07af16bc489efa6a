"""`regression`: from a formula and a table to a model."""

from __future__ import annotations

import json
from collections.abc import Mapping

from credo.distributions import Truncated
from credo.errors import DataError, ModelError
from credo.formulas.families import FAMILIES, Family, family_name, link_name
from credo.formulas.formula import parse
from credo.formulas.notes import notes_on_rows
from credo.formulas.predictors import Predictors
from credo.formulas.priors.parameters import Parameters, Prior
from credo.formulas.reading.observations import INPUTS, Observations
from credo.formulas.reading.table import Frame, column_names
from credo.formulas.reading.values import Evaluator
from credo.formulas.recipe import Recipe, fitting_table, kept_columns, require_missing_option
from credo.graph.expression import ROW_LABELS
from credo.graph.partitioned import is_dask
from credo.inference.habits import instead_of
from credo.model import Model


@instead_of(
    {
        "data": "The table is the second argument, frame.",
        "prior": "Write priors={'x': cr.Normal(0, 1)}.",
        "dropna na_action": "Write missing='drop'.",
        "nl": "Write nonlinear=True.",
        "weights": "Write them in the formula: 'y | weights(w) ~ x'.",
        "offset exposure": "Write it in the formula: 'y ~ x + offset(log(t))'.",
        "categorical": "Write C(column) in the formula.",
        "ziformula dispformula": "Add a part to the formula: 'y ~ x; psi ~ z; sigma ~ x'.",
        "noncentered center_predictors auto_scale REML": "Leave it out: nothing needs tuning.",
        "draws chains seed random_seed iter tune cores": "Fit the model with cr.fit(model, ...).",
    }
)
def regression(
    formula: str,
    frame: Frame,
    family: str = "gaussian",
    priors: Mapping[str, Prior] | None = None,
    missing: str = "error",
    *,
    link: str | None = None,
    nonlinear: bool = False,
    graphs: Mapping[str, object] | None = None,
) -> Model:
    """The model of a formula such as "y ~ x * f + (1 + x | g)", for a frame or a dict of columns.

    `priors` maps names (`Intercept`, `x`, `sigma`, `1|g_sigma`, `g_corr`) to distributions, or to
    numbers that fix them. A missing outcome is integrated out. A missing predictor is an error,
    unless `missing="drop"`.

    Families, with their other parameters. `link` is identity, log, logit, probit or cloglog.
      gaussian (sigma), student_t (sigma, nu), skew_normal (sigma, alpha), gamma (alpha),
      beta (kappa), bernoulli, binomial, beta_binomial (kappa), poisson, negative_binomial (alpha),
      ordinal, categorical, cox, lognormal (sigma), weibull (alpha), exponential; and with psi:
      zero_inflated_poisson, zero_inflated_negative_binomial, zero_inflated_binomial,
      hurdle_poisson, hurdle_negative_binomial, hurdle_gamma, hurdle_lognormal

    Outcomes
      y | trials(n), y | se(s), y | weights(w), y | cens(c, upper), y | trunc(lb=0, ub=u), joined
      by +; Surv(time, event), Surv(start, stop, event)

    Terms
      a + b, a:b, a * b, C(f), I(x**2), offset(x), poly(x, 2), ns(x, df=4), scale(x)
      (1 + x | g), (x || g)           group effects and frailties
      s(x), te(x, z), gp(x, z)        smooths
      mo(f), mi(x)                    a monotonic effect; a predictor with missing values
      ar(time, g), rw(time)           latent series
      car(area, 'map')                areas, with graphs={'map': W}

    Further parts
      "y ~ x; sigma ~ x"              a formula for any parameter of the family
      "y ~ a * exp(-b * t); a + b ~ 1"  with `nonlinear=True`, and priors for a_Intercept, ...
    """
    require_missing_option(missing)
    if not isinstance(graphs := {} if graphs is None else graphs, Mapping):
        raise ModelError("graphs must be a dict of maps by name, such as {'map': W}.")
    columns = column_names(frame)
    parsed = parse(formula, columns, nonlinear)
    family = family_name(family, parsed.response)
    link = link_name(link, family)
    if is_dask(frame):
        from credo.formulas.partitions import on_partitions

        def build(rows: Frame) -> Model:
            return regression(
                formula,
                rows,
                family,
                priors,
                missing,
                link=link,
                nonlinear=nonlinear,
                graphs=graphs,
            )

        return on_partitions(parsed, frame, build)
    evaluator = Evaluator(fitting_table(parsed, frame, missing))
    if not len(evaluator.table):
        raise DataError("The data have no rows.")
    spec, response = FAMILIES[family], parsed.response
    rows = Observations.read(spec.read(response, evaluator), response, evaluator)
    evaluator.weights = rows.facts.get("weights")
    parameters = Parameters(Model(), priors)
    sides = Predictors(parsed, evaluator, parameters, graphs)
    predicted = _declare(spec, link, rows, sides)
    parameters.require_all_used()
    if (index := evaluator.table.index) is not None:
        ROW_LABELS[parameters.model[response.name].node] = index[evaluator.table.kept]
    notes = *spec.notes(response, evaluator.memory), *notes_on_rows(sides, rows.observed)
    parameters.model.recipe = Recipe(
        formula,
        family,
        missing,
        tuple(name for name in columns if name in parsed.columns or name in formula),
        json.dumps(evaluator.memory),
        predicted,
        (*notes, *dict.fromkeys(parameters.notes)),
        tuple(parameters.lines.values()),
        link,
        bool(nonlinear),
        kept_columns(parsed, evaluator.table),
    )
    return parameters.model


def _declare(family: Family, link: str, rows: Observations, sides: Predictors) -> tuple[str, ...]:
    """Fill the model, and return the names that a prediction gives."""
    parameters, evaluator, response = sides.parameters, sides.evaluator, sides.formula.response
    model = parameters.model
    facts = {name: model.data(INPUTS[name], values) for name, values in rows.facts.items()}
    dist, quantities = family.declare(rows, link, sides)
    sides.require_all_used(
        [name for name in family.parameters if name != "sigma" or "se" not in facts]
    )
    if "lb" in facts or "ub" in facts:
        dist = Truncated(dist, facts.get("lb"), facts.get("ub"))
        parameters.notes.append(f"mu is the mean that {response.name} would have untruncated.")
    if "start" in facts:
        dist = Truncated(dist, facts["start"])
    censored, upper, weights = map(facts.get, ("censored", "upper", "weights"))
    try:
        y = family.in_own_values(rows.y, evaluator.memory)
        name = parameters.reserve(response.name)
        model.observe(name, dist, y, censored=censored, upper=upper, weights=weights)
    except DataError as error:
        if evaluator.table.kept.all():
            raise
        raise DataError(f"{error}\n  The rows that were dropped are not counted.") from None
    quantities |= sides.curve_parameters | sides.shown
    if "p" in (response.name, *parameters.lines):
        quantities.pop("p", None)
    if any(value.ndim > 1 for value in quantities.values()):
        model.dimension(f"{response.name}_dim", evaluator.memory["levels"][response.variable.name])
    for name, value in quantities.items():
        dims = (None, f"{response.name}_dim") if value.ndim > 1 else None
        parameters.derive(name, value, dims, report=False)
    return (response.name, *quantities)
