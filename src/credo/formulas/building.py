"""`regression`: from a formula and a table to a model."""

from __future__ import annotations

import itertools
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from credo.columns import Label, listed
from credo.distributions import Distribution, Normal, Ordered
from credo.errors import DataError, ModelError
from credo.formulas import families
from credo.formulas.design import Design, design
from credo.formulas.groups import GroupEffects
from credo.formulas.parameters import Parameters, Prior, joined
from credo.formulas.recipe import (
    FIXED,
    OFFSET,
    TRIALS,
    Inputs,
    Recipe,
    fitting_table,
    group_input,
    require_missing_option,
    slopes_input,
)
from credo.formulas.scales import PriorScale
from credo.formulas.syntax import Formula, GroupTerm, parse
from credo.formulas.table import Frame, column_names
from credo.formulas.values import Evaluator
from credo.graph import Array, Expr
from credo.graph.partitioned import is_dask
from credo.math import expit
from credo.model import Model
from credo.model.dimensions import DimNames


def regression(
    formula: str,
    frame: Frame,
    family: str = "gaussian",
    priors: Mapping[str, Prior] | None = None,
    missing: str = "error",
) -> Model:
    """The model of a formula such as "y ~ x * f + (1 + x | g)", for a frame or a dict of columns.

    `priors` maps names (`Intercept`, `x`, `sigma`, `1|g_sigma`, `g_corr`) to distributions, or to
    numbers that fix them. A missing outcome is integrated out. A missing predictor is an error,
    unless `missing="drop"`.
    """
    require_missing_option(missing)
    columns = column_names(frame)
    parsed = parse(formula, columns)
    if is_dask(frame):
        from credo.formulas.partitions import on_partitions

        return on_partitions(
            parsed, frame, lambda rows: regression(formula, rows, family, priors, missing)
        )
    family = families.family_name(family, parsed.response)
    if family == "ordinal" and () not in parsed.terms:
        raise ModelError("The thresholds of an ordinal model are its intercepts: drop the 0 or -1.")
    evaluator = Evaluator(fitting_table(parsed, frame, missing))
    if not len(evaluator.table):
        raise DataError("The data have no rows.")
    parameters = Parameters(Model(), priors)
    inputs = Inputs.read(parsed, evaluator)
    predicted = _declare(parsed, family, evaluator, inputs, parameters)
    parameters.require_all_used()
    parameters.model.recipe = Recipe(
        formula,
        family,
        missing,
        tuple(name for name in columns if name in parsed.columns or name in formula),
        json.dumps(evaluator.memory),
        predicted,
        (*_notes(parsed, family, evaluator, inputs), *parameters.notes),
        tuple(parameters.lines.values()),
    )
    return parameters.model


def _declare(
    formula: Formula, family: str, evaluator: Evaluator, inputs: Inputs, parameters: Parameters
) -> tuple[str, ...]:
    """Fill the model, and return the names that a prediction gives."""
    model, response, spec = parameters.model, formula.response, families.FAMILIES[family]
    y = families.outcome(family, response, evaluator)
    _declare_inputs(model, formula, inputs)
    designs = {
        group: inputs.designs.get(slopes_input(group.name)) or design(group.terms, evaluator)
        for group in formula.groups
    }
    scale = _prior_scale(spec, y, inputs, designs)
    parts = []
    if formula.terms:
        fixed, ordinal = inputs.designs[FIXED], family == "ordinal"
        priors = scale.ordinal_coefficients(fixed, y) if ordinal else scale.coefficients(fixed)
        parts.append(_fixed_effects(fixed, *priors, family, parameters))
    parts += [GroupEffects(g, designs, scale, parameters).declare() for g in formula.groups]
    parts += [model[OFFSET]] if formula.offsets else []
    if not parts:
        raise ModelError("The formula has no terms. For the mean alone, write y ~ 1.")
    eta = sum(parts[1:], parts[0])
    mean = families.INVERSE_LINKS[spec.link](eta)
    others: dict[str, Expr | Array] = {
        name: parameters.positive(name, prior(y[scale.observed], scale.spread))
        for name, prior in spec.parameters.items()
    }
    derived: dict[str, tuple[Expr, DimNames]] = {"mu": (mean, None)}
    if family == "binomial":
        others["trials"] = model[TRIALS]
        derived = {"mu": (model[TRIALS] * mean, None), "p": (mean, None)}
    elif family == "ordinal":
        levels = evaluator.memory["levels"][response.variable.name]
        default = Normal(0 - scale.centre, priors[1][0])
        cuts = others["threshold"] = _thresholds(levels, default, parameters)
        above = expit(eta[:, None] - cuts)
        ones: Array = np.ones_like(above[:, :1])
        p = np.concatenate([ones, above], 1) - np.concatenate([above, 0 * ones], 1)
        scores = np.array(evaluator.memory.get("scores", range(len(levels))), float)
        others |= {"scores": scores} if "scores" in evaluator.memory else {}
        dims: DimNames = (None, model.dimension(f"{response.name}_dim", levels))
        derived = {"mu": (scores[0] + above @ np.diff(scores), None), "p": (p, dims)}
    parameters.reserve(response.name)
    try:
        observed = families.in_own_values(y, evaluator.memory)
        model.observe(response.name, spec.likelihood(eta, **others), observed)
    except DataError as error:
        if evaluator.table.kept.all():
            raise
        raise DataError(f"{error}\n  The rows that were dropped are not counted.") from None
    if "p" in (response.name, *parameters.lines):
        derived.pop("p", None)
    for name, (value, dims) in derived.items():
        parameters.derive(name, value, dims, report=False)
    return (response.name, *derived)


def _declare_inputs(model: Model, formula: Formula, inputs: Inputs) -> None:
    for name, each in inputs.designs.items():
        model.data(name, each.matrix)
    for grouping in dict.fromkeys(group.grouping for group in formula.groups):
        rows = inputs.groups[group_input(grouping)]
        model.index(group_input(grouping), rows, model.dimension(grouping, rows.levels), new="draw")
    for name, values in inputs.numbers.items():
        model.data(name, values)


def _prior_scale(
    spec: families.Family, y: Array, inputs: Inputs, designs: Mapping[GroupTerm, Design]
) -> PriorScale:
    observed = ~np.isnan(y)
    trials = np.broadcast_to(inputs.numbers.get(TRIALS, 1), y.shape)
    pilot = spec.pilot(y[observed], trials[observed]) if spec.pilot else None
    groups = [(inputs.groups[group_input(g.grouping)].codes, each) for g, each in designs.items()]
    scale = PriorScale.of(spec.link, y, inputs.numbers.get(OFFSET, 0.0), pilot)
    return scale.for_terms(inputs.designs.get(FIXED), groups)


def _fixed_effects(
    fixed: Design, centres: Array, widths: Array, family: str, parameters: Parameters
) -> Expr:
    model = parameters.model
    coefficients = [
        parameters.declare(
            block.name,
            Normal(block.of(centres).flat[0], block.of(widths)[()]),
            parameters.dims_of(block.name, block),
        )
        for block in fixed.blocks[family == "ordinal" :]
    ]
    x = model[FIXED]
    if family == "ordinal":
        return x[:, 1:] @ joined(coefficients) if coefficients else 0 * x[:, 0]
    return x @ joined(coefficients)


def _thresholds(levels: list[Label], default: Normal, parameters: Parameters) -> Expr:
    labels = [f"{low}|{high}" for low, high in itertools.pairwise(levels)]
    dim = parameters.model.dimension("threshold_dim", labels)
    prior = parameters.prior("threshold", default)
    if isinstance(prior, Distribution) and not isinstance(prior, Ordered):
        prior = Ordered(prior)
    return parameters.declare_as("threshold", prior, (dim,))


def _notes(formula: Formula, family: str, evaluator: Evaluator, inputs: Inputs) -> Iterator[str]:
    """What was decided on the user's behalf, or might surprise them."""
    response, known, kept = formula.response, evaluator.memory["levels"], evaluator.table.kept
    if (levels := known.get(response.variable.name)) and family == "bernoulli":
        yield f"Success is {response.name} = {levels[families.success(response, levels)]!r}."
    elif levels:
        numbering = "" if "scores" in evaluator.memory else ", numbered from 0"
        yield f"The levels of {response.name} are {listed(levels)}{numbering}."
    if not kept.all():
        yield (
            f"{kept.sum()} of {kept.size} rows were used; the rest had a missing predictor and "
            "were dropped."
        )
    groups = {g.grouping: inputs.groups[group_input(g.grouping)].levels for g in formula.groups}
    for name, levels in (known | groups).items():
        spellings = defaultdict(list)
        for level in levels:
            spellings[
                unicodedata.normalize("NFKC", str(level)).strip().rstrip(".").casefold()
            ].append(level)
        if alike := next((each for each in spellings.values() if len(each) > 1), None):
            yield f"Note: {listed(alike)} count as different levels of {name}."
    observed = ~np.isnan(families.outcome(family, response, evaluator))
    for factor in (each for each in formula.predictors if each.name in known):
        found = evaluator.labels(factor)
        counts = np.bincount(found.codes, minlength=len(found.levels))
        if unused := list(itertools.compress(found.levels, counts == 0)):
            yield f"Note: no row has the declared level {listed(unused)} of {factor.name}."
        seen = np.bincount(found.codes[observed], minlength=len(found.levels))
        if unseen := list(itertools.compress(found.levels, (counts > 0) & (seen == 0))):
            yield (
                f"Note: no outcome is observed at level {listed(unseen)} of {factor.name}, so "
                "comparisons with it rest on the priors alone."
            )
    if (fixed := inputs.designs.get(FIXED)) and fixed.on_rows(observed).geometry.is_collinear():
        yield "Note: the predictors are collinear, so only their priors tell some effects apart."
