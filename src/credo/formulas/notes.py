"""What a regression decided on the user's behalf, or what might surprise them."""

from __future__ import annotations

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from credo.columns import listed
from credo.formulas.predictors import Predictors
from credo.formulas.reading.inputs import group_input
from credo.graph import Array


def notes_on_rows(sides: Predictors, observed: Array) -> Iterator[str]:
    formula, evaluator, inputs = sides.formula, sides.evaluator, sides.inputs
    known, kept = evaluator.memory["levels"], evaluator.table.kept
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
    for factor in (each for each in formula.covariates if each.name in known):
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
    designs = filter(None, map(sides.fixed, formula.predictors))
    if any(fixed.on_rows(observed).geometry.is_collinear() for fixed in designs):
        yield "Note: the predictors are collinear, so only their priors tell some effects apart."
