"""Choose what to show, and hand plain results to `credo.plots`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.errors import ModelError, quoted
from credo.graph import evaluate, plain
from credo.inference.display import references
from credo.inference.fitted import Fit
from credo.model import Outcome
from credo.plots import checks
from credo.plots.canvas import Figure, Panel, grid_of, with_note
from credo.plots.density import Beliefs, draw_density
from credo.plots.draws import pairs_figure, trace_figure
from credo.plots.forest import forest
from credo.results.labels import as_list
from credo.results.marginals.marginal import Marginal
from credo.results.quantities import Names
from credo.results.restore import simulate

_KINDS = ("auto", "density", "forest", "trace", "rank", "pairs", "predictive", "elbo")
#: How many panels, or scalars, a figure has room for.
_ROOM = {"trace": 8, "rank": 8, "pairs": 5}
_MOST_PANELS = 12
_REPLICATES, _MOST_REPLICATED_ENTRIES = 400, 10**7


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


def figure_of(posterior: Fit, name: Names | None, kind: str, prob: float) -> Figure:
    if not isinstance(kind, str) or kind not in _KINDS:
        raise ModelError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}.")
    if not (isinstance(prob, float) and 0 < prob < 1):
        raise ModelError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")
    asked: list[str | Marginal] = [] if name is None else as_list(name)
    if kind == "elbo":
        q = posterior.approximation
        return grid_of([Panel(functools.partial(checks.draw_elbo, trace=q.trace, final=q.elbo))])
    if kind == "predictive":
        return grid_of([_check(posterior, each, prob) for each in _outcomes(posterior, asked)])
    chosen = [_find(posterior, each) for each in asked] or _defaults(posterior)
    if not (chosen := [each for each in chosen if each.size]):
        raise ModelError("There is nothing to plot: the model has no unknowns.")
    count, room = len(chosen), _ROOM.get(kind, _MOST_PANELS)
    if kind not in ("auto", "forest"):
        count = sum(each.size for each in chosen)
        chosen = list(itertools.islice((s for each in chosen for s in each.scalars()), room))
    note = f"The first {room} of {count:,}. Name others to see them." * (count > room)
    if kind in _ROOM:
        if kind == "pairs" and count < 2:
            raise ModelError("A plot of pairs needs at least two scalars.")
        diverged = posterior.result.statistics.get("diverged")
        draw = pairs_figure if kind == "pairs" else trace_figure
        scalars = [each.marginal for each in chosen]
        return with_note(draw(scalars, None if diverged is None else diverged > 0), note)
    return grid_of([_panel(posterior, each, kind, prob) for each in chosen[:room]], note)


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
    marginal, name = shown.marginal, shown.name
    if marginal.shape and name is not None:
        unpooled = references.unpooled(posterior, name)
        return forest(marginal, prob, unpooled, references.prior_centre(posterior, name))
    if marginal.shape or kind == "forest":
        return forest(marginal, prob)
    if name is None:
        beliefs = Beliefs(marginal, support=references.range_of(marginal))
    else:
        beliefs = references.beliefs(posterior, name, shown.at, marginal)
    return Panel(functools.partial(draw_density, beliefs=beliefs, prob=prob))


def _outcomes(posterior: Fit, names: Sequence[str | Marginal]) -> list[Outcome]:
    known = {each.name: each for each in posterior.joint.outcomes if each.events_used}
    if not known or any(not isinstance(name, str) or name not in known for name in names):
        own = quoted(known) or "none"
        raise ModelError(f"A predictive check takes observed outcomes. The model has {own}.")
    return [known[str(name)] for name in names or list(known)[:_MOST_PANELS]]


def _check(posterior: Fit, outcome: Outcome, prob: float) -> Panel:
    """Replicates from a few hundred draws, so that many rows need little memory."""
    outcome = outcome.used()
    observed = evaluate(outcome.node).astype(float).ravel()
    size = int(np.clip(_MOST_REPLICATED_ENTRIES // observed.size, 40, _REPLICATES))
    some = np.linspace(0, posterior.draw_count - 1, size).astype(int)
    values = {node: draws[some] for node, draws in posterior.values.items()}
    drawn = simulate(outcome.dist, outcome.node, values, size, posterior.settings.rng("check"))
    shared: dict[str, Any] = {"name": outcome.name, "prob": prob}
    shared["replicates"] = np.reshape(drawn, (size, -1)).astype(float)
    flags = np.zeros(()) if outcome.censored is None else evaluate(outcome.censored)
    flags = np.broadcast_to(flags, plain(outcome.shape)).ravel()
    if (flags < 0).any():
        raise ModelError(f"{outcome.name!r} is left-censored, so replicates would not compare.")
    if flags.any():
        survival = functools.partial(checks.draw_survival, times=observed, censored=flags > 0)
        return Panel(functools.partial(survival, **shared))
    return Panel(functools.partial(checks.draw_replicates, observed=observed, **shared))
