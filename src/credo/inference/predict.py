"""`post.predict` and `prior_predictive`."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph import walk
from credo.inference.fit import joint_of
from credo.inference.fitted import Fit, FormulaRecipe
from credo.inference.settings import Data, Seed, Settings, entropy_of, require_count
from credo.model import Joint, Model
from credo.model.future import Future, future_of
from credo.results.predictive import Prediction
from credo.results.predictive.draws import Simulator, label_hash
from credo.results.simulation import require_proper, require_simulable


def predict(posterior: Fit, data: Data | None, steps: int | None, seed: Seed) -> Prediction:
    if steps is not None:
        require_count("steps", steps)
    joint, settings = posterior.joint, posterior.settings
    future = _future(joint, posterior.recipe, data, steps=steps)
    require_proper(future.joint.unknowns, "this prediction")
    notes = [f"UNRELIABLE fit: {problem}" for problem in posterior.diagnostics.problems[:1]]
    notes += _factor_notes(joint, future)
    if not future.joint.derived:
        raise next(iter(future.withheld.values()), None) or ModelError(
            " ".join(["The model has no outcome or derived quantity to predict.", *notes])
        )
    simulator = Simulator(
        future,
        functools.partial(posterior.all_draws, "Prediction"),
        settings.chains,
        settings.draws,
        [settings.seed if seed is None else entropy_of(seed), 1],
        salt=_checksum(future) if seed is None else 0,
    )
    return Prediction(future, simulator, posterior.deduction, posterior.result.independent, notes)


def prior_predictive(
    model: Model, data: Data | None = None, *, draws: int = 1000, chains: int = 4, seed: Seed = None
) -> Prediction:
    """The unknowns, outcomes and derived quantities before any observation is seen."""
    settings = Settings(draws=draws, chains=chains, seed=entropy_of(seed))
    return prior_of(joint_of(model), settings, data, model.recipe)


def prior_of(
    joint: Joint, settings: Settings, data: Data | None = None, recipe: FormulaRecipe | None = None
) -> Prediction:
    """The prior predictive of a joint."""
    require_simulable(joint)
    future = _future(joint, recipe, data, from_prior=True)
    require_proper(future.joint.unknowns, "simulation")
    seed = [settings.seed, 2]
    return Prediction(future, Simulator(future, dict, settings.chains, settings.draws, seed))


def _future(
    joint: Joint, recipe: FormulaRecipe | None, data: Data | None, **options: Any
) -> Future:
    if recipe is None:
        return future_of(joint, data, **options)
    if not options.get("from_prior"):
        joint = replace(
            joint, derived=tuple(d for d in joint.derived if d.name in recipe.predicted)
        )
    if data is None:
        return future_of(joint, **options)
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        data = {name: [value] for name, value in data.items()}
    inputs = recipe.inputs(data)
    columns: list[Any] = list(data.values()) if isinstance(data, Mapping) else [data]
    count = None if inputs or not columns else len(columns[0])
    return future_of(joint, inputs, count=count, **options)


def _checksum(future: Future) -> int:
    """Separate requests get separate noise, so that their draws can be combined."""
    total = label_hash(tuple(map(tuple, future.new_groups.values()))) % 2**32
    for name in sorted(future.given):
        total = zlib.crc32(np.ascontiguousarray(future.given[name]).tobytes(), total)
    return total


def _factor_notes(joint: Joint, future: Future) -> list[str]:
    """Refuse a factor that bears on something to be drawn, and name any other likelihood."""
    drawn = {unknown.name for unknown in future.joint.unknowns}
    notes = []
    for factor in joint.factors:
        used = set(walk([factor.node]))
        # A prior may be scaled by the data without saying anything about them.
        parts = joint.unknowns if factor.role == "prior" else (*joint.unknowns, *joint.outcomes)
        if hit := [each.name for each in parts if each.name in drawn and each.node in used]:
            raise ModelError(
                f"The factor {factor.name!r} changes the distribution of {hit[0]!r}, so that "
                "cannot be simulated.\n  Put it in the distribution, for instance with "
                "cr.Truncated or a subclass of cr.Distribution."
            )
        if factor.role == "likelihood":
            notes.append(f"The factor {factor.name!r} shaped the fit, but cannot be simulated.")
    return notes
