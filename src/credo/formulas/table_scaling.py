"""Centre and scale by every row of a Dask frame.

These decide what the coefficients mean, and a sample's error would be many posterior sds.
"""

from __future__ import annotations

import ast
import functools
import json
import math
from collections.abc import Sequence
from dataclasses import replace

import dask
import numpy as np
from dask.delayed import Delayed

from credo.errors import DataError
from credo.formulas.notation.expressions import Variable, called, options, spelling
from credo.formulas.reading.table import Frame
from credo.formulas.reading.values import Evaluator
from credo.formulas.recipe import Recipe, fitting_table


def scaled_by_all_rows(recipe: Recipe, parts: Sequence[Delayed]) -> Recipe:
    """One pass for each call of `center` or `scale`, since one may hold another."""
    memory, formula = json.loads(recipe.memory), recipe.parsed
    variables = [formula.response.variable, *formula.covariates]
    inner_first = [node for each in variables for node in reversed([*ast.walk(each.tree)])]
    calls = [n for n in inner_first if isinstance(n, ast.Call) and called(n) in ("center", "scale")]
    for name, call in {spelling(call): call for call in calls}.items():
        of_part = dask.delayed(functools.partial(_moments, recipe, call.args[0]), pure=False)
        counts, means, squares = np.array(dask.compute(*map(of_part, parts))).T
        if not counts.any():
            break
        positional, named = options(call, 1)
        asked = {"center": True, "scale": called(call) == "scale"}
        asked_for = asked | dict(zip(asked, positional, strict=False)) | named
        state = memory["state"][name]
        if asked_for["center"] is True:
            state["center"] = float(np.average(means, weights=counts))
        if asked_for["scale"] is True:
            spread = squares.sum() + counts @ (means - (state["center"] or 0)) ** 2
            state["scale"] = math.sqrt(spread / (counts.sum() - state["ddof"]))
        recipe = replace(recipe, memory=json.dumps(memory))
    return recipe


def _moments(recipe: Recipe, tree: ast.expr, part: Frame) -> tuple[int, float, float]:
    """How many values a partition has, their mean, and their sum of squares about it."""
    try:
        table = fitting_table(recipe.parsed, part, recipe.missing)
        values = Evaluator(table, json.loads(recipe.memory)).numbers(Variable.of(tree))
    except DataError:  # Reading the rows will report it, and can say which row it is.
        return 0, 0.0, 0.0
    values = values[~np.isnan(values)]
    return (len(values), values.mean(), values.var() * len(values)) if len(values) else (0, 0, 0)
