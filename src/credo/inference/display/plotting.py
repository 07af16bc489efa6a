"""Choose what to show, and hand plain results to `credo.plots`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from credo.errors import ModelError
from credo.inference.display import effects, references, times
from credo.inference.display.checking import observed_outcomes, predictive_check
from credo.inference.effects.effect import Effect
from credo.inference.effects.tables import By
from credo.inference.fitted import Fit
from credo.inference.settings import Data, require_one_of
from credo.plots import checks
from credo.plots.canvas import Panel, Target, grid_of, left_out, with_note
from credo.plots.density import draw_density
from credo.plots.draws import pairs_figure, trace_figure
from credo.plots.forest import forest
from credo.results.labels import as_list
from credo.results.marginals.marginal import Marginal, require_probability
from credo.results.quantities import Names

_KINDS = (
    *("auto", "density", "forest", "coefficients", "effects", "survival", "forecast"),
    *("predictive", "trace", "rank", "pairs", "elbo"),
)
#: How many panels, or scalars, a figure has room for.
_ROOM = {"trace": 8, "rank": 8, "pairs": 5}
_MOST_PANELS = 12


@dataclass(frozen=True)
class _Shown:
    marginal: Marginal
    #: The declaration that it is, or is the entry `at` of. None for any other marginal.
    name: str | None = None
    at: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.marginal.shape)

    def scalars(self) -> Iterator[_Shown]:
        if not self.marginal.shape:
            yield self
            return
        for at, labels in enumerate(itertools.product(*self.marginal.labels)):
            yield _Shown(self.marginal[labels], self.name, at)


def figure_of(
    posterior: Fit,
    name: Names | None,
    kind: str,
    prob: float,
    ax: Target = None,
    by: By = None,
    steps: int | None = None,
    data: Data | None = None,
) -> Figure:
    require_one_of("kind", kind, _KINDS)
    require_probability(prob)
    if by is not None and kind not in ("effects", "survival"):
        raise ModelError("by= is for kind='effects' and kind='survival'.")
    if (steps is not None or data is not None) and kind != "forecast":
        raise ModelError("steps= and data= are for kind='forecast'.")
    if isinstance(name, Effect) and kind == "auto":
        return name.plot(prob=prob, ax=ax)
    asked: list[str | Marginal] = [] if name is None else as_list(name)
    if kind == "elbo":
        q = posterior.approximation
        trace = functools.partial(checks.draw_elbo, trace=q.trace, final=q.elbo)
        return grid_of([Panel(trace)], ax=ax)
    if kind == "predictive":
        outcomes = observed_outcomes(posterior, asked)[:_MOST_PANELS]
        return grid_of([predictive_check(posterior, each, prob) for each in outcomes], ax=ax)
    if kind == "survival":
        outcome = observed_outcomes(posterior, asked)[-1]
        return grid_of([times.survival_curves(posterior, outcome, by, prob)], ax=ax)
    if kind == "forecast":
        return grid_of(times.forecasts(posterior, [*map(str, asked)], steps, data, prob), ax=ax)
    if kind == "coefficients":
        marginals = [_find(posterior, each).marginal for each in asked]
        return effects.coefficient_figure(marginals or effects.coefficients_of(posterior), prob, ax)
    if kind == "effects":
        names = [*map(str, asked)] or effects.predictors_of(posterior)
        found = list(effects.pictured_effects(posterior, names[:_MOST_PANELS], by))
        return effects.effects_figure(found, left_out(_MOST_PANELS, len(names)), prob, ax)
    return _of_marginals(posterior, asked, kind, prob, ax)


def _of_marginals(
    posterior: Fit, asked: Sequence[str | Marginal], kind: str, prob: float, ax: Target
) -> Figure:
    chosen = [_find(posterior, each) for each in asked] or _defaults(posterior)
    if not (chosen := [each for each in chosen if each.size]):
        raise ModelError("There is nothing to plot: the model has no unknowns.")
    count, room = len(chosen), _ROOM.get(kind, _MOST_PANELS)
    if kind not in ("auto", "forest"):
        count = sum(each.size for each in chosen)
        chosen = list(itertools.islice((s for each in chosen for s in each.scalars()), room))
    note = left_out(room, count)
    if kind in _ROOM:
        if kind == "pairs" and count < 2:
            raise ModelError("A plot of pairs needs at least two scalars.")
        diverged = posterior.result.statistics.get("diverged")
        draw = pairs_figure if kind == "pairs" else trace_figure
        scalars = [each.marginal for each in chosen]
        return with_note(draw(scalars, None if diverged is None else diverged > 0, ax), note)
    return grid_of([_panel(posterior, each, kind, prob) for each in chosen[:room]], note, ax)


def _defaults(posterior: Fit) -> list[_Shown]:
    """Scalars before arrays, and no derived quantity that is fixed or one for each row."""
    joint = posterior.joint
    rows = {outcome.shape[:1] for outcome in joint.outcomes if outcome.shape}
    derived = [
        each
        for each in joint.derived
        if each.name in posterior and each.node.varies
        if each.shape[:1] not in rows or each.shape in {u.shape for u in joint.unknowns}
    ]
    found = [
        _Shown(posterior[each.name], each.name)
        for each in (*joint.unknowns, *derived)
        if each.reported
    ]
    return sorted(found, key=lambda each: bool(each.marginal.shape))


def _find(posterior: Fit, wanted: str | Marginal) -> _Shown:
    if isinstance(wanted, Marginal):
        own = posterior.marginals.get(wanted.name) is wanted
        return _Shown(wanted, wanted.name if own else None)
    marginal, (name, labels) = posterior[wanted], posterior.locate(wanted) or (wanted, ())
    whole = posterior[name]
    if not labels or marginal.shape:
        return _Shown(marginal, None if labels else name)
    at = [axis.index(label) for axis, label in zip(whole.labels, labels, strict=True)]
    return _Shown(marginal, name, int(np.ravel_multi_index(at, whole.shape)))


def _panel(posterior: Fit, shown: _Shown, kind: str, prob: float) -> Panel:
    if shown.size == 1 and kind != "forest":
        shown = next(shown.scalars())
    marginal, name = shown.marginal, shown.name
    zero = posterior.recipe is not None and name in {
        each.name for each in effects.coefficients_of(posterior)
    }
    if marginal.shape and name is not None:
        unpooled = references.unpooled(posterior, name)
        return forest(marginal, prob, unpooled, references.prior_centre(posterior, name), zero)
    if marginal.shape or kind == "forest":
        return forest(marginal, prob, zero=zero)
    beliefs = references.beliefs(posterior, name, shown.at, marginal)
    return Panel(functools.partial(draw_density, beliefs=beliefs, prob=prob))
