"""`post.predict` and `prior_predictive`."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Mapping, Sized
from dataclasses import replace

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, Node, walk
from credo.inference.effects.groups import GroupEffects, Groups
from credo.inference.effects.tables import length_of, reader_of
from credo.inference.fit import joint_of
from credo.inference.fitted import Fit, FormulaRecipe
from credo.inference.settings import Data, Seed, Settings, entropy_of, require_count
from credo.inference.solver_check import checked_prediction
from credo.model import Joint, Model
from credo.model.rows import Predictive, Rows, predictive, read_rows
from credo.results.predictive import Prediction
from credo.results.predictive.draws import Simulator, label_hash
from credo.results.simulation import require_proper, require_simulable


def predict(
    posterior: Fit,
    data: Data | None,
    steps: int | None,
    seed: Seed,
    groups: Groups = "fitted",
    instead: Callable[[Predictive], tuple[Predictive, list[str]]] | None = None,
) -> Prediction:
    """`instead` turns what would be predicted into something else, with notes about it."""
    if steps is not None:
        require_count("steps", steps)
    seed = posterior.settings.reseeded(seed).seed
    effects = GroupEffects(posterior, groups)
    target = effects.predictive(_target(effects, data, steps))
    require_proper(target.joint.unknowns, "this prediction")
    notes = [f"UNRELIABLE fit: {problem}" for problem in posterior.diagnostics.problems[:1]]
    notes += effects.notes
    notes += _factor_notes(posterior.joint, target)
    if instead is not None:
        target, more = instead(target)
        notes += more
    if not target.joint.derived:
        raise next(iter(target.left_out.values()), None) or ModelError(
            " ".join(["The model has no outcome or derived quantity to predict.", *notes])
        )
    from_ends, salt = bool(steps) and posterior.has_ends, _checksum(target.rows)
    if data is not None:  # The fit checked an ODE's solver only at its own inputs.
        simulator = simulator_of(posterior, target, seed, salt)
        checked, more = checked_prediction(target.joint, simulator)
        target, notes = replace(target, joint=checked), notes + more
    simulator = simulator_of(posterior, target, seed, salt, from_ends)
    return Prediction(target, simulator, posterior.deduction, posterior.result.independent, notes)


def simulator_of(
    fit: Fit, target: Predictive, seed: Seed = None, salt: int = 0, from_ends: bool = False
) -> Simulator:
    for rewrite in fit.plan.rewrites if from_ends else ():
        target = replace(target, joint=rewrite.details.from_ends(target.joint))
    fitted, settings = functools.partial(_Fitted, fit, from_ends), fit.settings.reseeded(seed)
    return Simulator(target, fitted, settings.chains, settings.draws, [settings.seed, 1], salt)


class _Fitted(dict[Node, Array]):
    """A fit's draws of each variable. Long paths are not drawn if their ends will do."""

    def __init__(self, fit: Fit, from_ends: bool) -> None:
        super().__init__(fit.ends if from_ends else {})
        self._fit = fit

    def __missing__(self, node: Node) -> Array:
        return self._fit.all_draws("Prediction")[node]


def prior_predictive(
    model: Model, data: Data | None = None, *, draws: int = 1000, chains: int = 4, seed: Seed = None
) -> Prediction:
    """The unknowns, outcomes and derived quantities before any observation is seen."""
    settings = Settings(draws=draws, chains=chains, seed=entropy_of(seed))
    require_simulable(joint := joint_of(model))
    at, count = _rows(joint, model.recipe, data)
    target = predictive(at, count=count, from_prior=True)
    require_proper(target.joint.unknowns, "simulation")
    return Prediction(target, Simulator(target, dict, chains, draws, [settings.seed, 2]))


def _rows(
    joint: Joint, recipe: FormulaRecipe | None, data: Data | None
) -> tuple[Joint | Rows, int | None]:
    """The rows to predict, and their number if a formula has no inputs to tell it."""
    if data is None:
        return joint, None
    if recipe is None:
        return read_rows(joint, data, "predict"), None
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        data = {name: [value] for name, value in data.items()}
    column = next(iter(data.values()), None) if isinstance(data, Mapping) else data
    inputs = recipe.inputs(data)
    count = len(column) if not inputs and isinstance(column, Sized) else None
    return read_rows(joint, inputs, "predict"), count


def _target(effects: GroupEffects, data: Data | None, steps: int | None) -> Predictive:
    joint, recipe = effects.fit.joint, effects.fit.recipe
    if recipe is not None:
        joint = replace(
            joint, derived=tuple(x for x in joint.derived if x.name in recipe.predicted)
        )
        if data is None:  # A predictor with a model keeps its values, observed or imputed.
            joint = replace(joint, outcomes=(joint[recipe.predicted[0]],))
    if effects.indices and data is not None:
        reader = reader_of(effects.fit)
        table = reader.read(data)
        rows = read_rows(joint, reader.inputs(table, effects.unneeded()), "predict")
        target = predictive(rows, steps=steps, count=length_of(table))
    else:
        at, count = _rows(joint, recipe, data)
        target = predictive(at, steps=steps, count=count)
    predictors = {o.name for o in joint.outcomes if recipe and o.name not in recipe.predicted}
    derived = tuple(each for each in target.joint.derived if each.name not in predictors)
    return replace(target, joint=replace(target.joint, derived=derived))


def _checksum(rows: Rows) -> int:
    """Separate requests get separate noise, so that their draws can be combined."""
    total = label_hash(tuple(map(tuple, rows.new_groups.values()))) % 2**32
    for leaf in sorted(rows.values, key=lambda leaf: leaf.attrs["name"]):
        total = zlib.crc32(np.ascontiguousarray(rows.values[leaf]).tobytes(), total)
    return total


def _factor_notes(joint: Joint, target: Predictive) -> list[str]:
    """Refuse a factor that bears on something to be drawn, and name any other likelihood."""
    drawn = {unknown.name for unknown in target.joint.unknowns}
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
