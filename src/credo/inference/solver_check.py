"""Check that the error of an ODE solver does not reach the answer, and tighten it if it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.graph import Array, Node, evaluate_batch
from credo.graph.ode.tightening import TIGHTER, solves_in, tightened
from credo.inference.fitted import HEED_KEEP, Fit
from credo.inference.settings import Settings
from credo.model import Joint
from credo.model.joint import graphs_of

_DRAWS = 100
#: The root mean square of the change in the log density, which bounds the move of every posterior
#: mean in standard deviations; and that of a derived quantity, in its own standard deviations.
_TOLERANCE = 0.03
#: What must be resolved in a quantity that does not vary, relative to its size.
_LEAST_SPREAD = 3e-3
_MOST_ROUNDS = 3


def with_tighter_solver(joint: Joint) -> Joint:
    """For work that takes few solves, and whose error nothing checks afterwards."""
    return joint.map_graph(tightened) if solves_in(graphs_of(joint.declarations)) else joint


def with_checked_solver(
    joint: Joint, settings: Settings, fit_of: Callable[[Joint, Settings], Fit]
) -> Fit:
    """The check needs every unknown, so those that `keep` leaves out are dropped only after it."""
    if not (keep := settings.keep):
        return _checked(joint, lambda each: fit_of(each, settings))
    extra = [unknown.name for unknown in joint.unknowns if unknown.name not in keep]
    fit = _checked(joint, lambda each: fit_of(each, replace(settings, keep=(*keep, *extra))))
    dropped = extra if fit.method in HEED_KEEP else ()
    draws = {name: x for name, x in fit.result.draws.items() if name not in dropped}
    return Fit(fit.plan, replace(fit.result, draws=draws), settings, fit.recipe)


def _checked(joint: Joint, fit_of: Callable[[Joint], Fit]) -> Fit:
    """Fit, and fit again with a tighter solver for as long as that would move the posterior."""
    from credo.compiler.failures import counting_failures

    notes: list[str] = []
    for remaining in range(_MOST_ROUNDS, -1, -1):
        with counting_failures() as counters:
            fit = fit_of(joint)
        cautions = _failures(sum(counters, np.zeros(2)))
        every = np.linspace(0, fit.draw_count - 1, min(_DRAWS, fit.draw_count)).astype(int)
        draws = {u.node: fit.values[u.node][every] for u in joint.unknowns}
        move, tighter = _solver_error(joint, draws, len(every))
        rtol = max(node.attrs["rtol"] for node in solves_in(graphs_of(joint.declarations)))
        found = f"moves the posterior by up to {move:.2g} standard deviations"
        found = found if np.isfinite(move) else "fails at some of the posterior's draws"
        notes.append(f"An ODE solver {TIGHTER} times as tight as rtol={rtol:g} {found}.")
        if move <= _TOLERANCE:
            return _noted(fit, notes, cautions)
        if not remaining:
            break
        notes[-1] += " So the model was fitted again with it."
        joint = tighter
    advice = " Name the times at which the slope changes abruptly in jumps=, or rescale the states."
    return _noted(fit, notes[:-1], cautions, [notes[-1] + advice])


def _solver_error(joint: Joint, draws: Mapping[Node, Array], size: int) -> tuple[float, Joint]:
    """How far a tighter solver moves the answer at some draws, and a joint that has one."""
    reference = joint.map_graph(tightened)
    expected = _answers(reference, draws, size)
    move = _move(_answers(joint, draws, size), expected)
    if move > _TOLERANCE:
        cheaper = joint.map_graph(lambda roots: tightened(roots, short_steps=False))
        if _move(_answers(cheaper, draws, size), expected) < move / 10 < np.inf:
            return move, cheaper
    return move, reference


def _answers(joint: Joint, draws: Mapping[Node, Array], size: int) -> list[Array]:
    """The log density, and then each derived quantity that needs the solver."""
    derived = [each.node for each in joint.derived if each.node.kind == "float"]
    solved = [node for node in derived if solves_in([node])]
    return evaluate_batch([joint.log_density(), *solved], draws, size)


@np.errstate(all="ignore")
def _move(found: Sequence[Array], expected: Sequence[Array]) -> float:
    moves = [np.sqrt(np.mean((found[0] - expected[0]) ** 2))]
    for own, right in zip(found[1:], expected[1:], strict=True):
        # Entries that have decayed to nothing beside the others need no digits.
        size = np.abs(np.nan_to_num(right, posinf=0, neginf=0))
        least = _LEAST_SPREAD * (size.mean(axis=0) + 1e-3 * size.max(initial=1e-300))
        same = (own == right) | (np.isnan(own) & np.isnan(right))
        errors = np.where(same, 0, own - right) / np.fmax(right.std(axis=0), least)
        moves.append(np.sqrt(np.mean(errors**2, axis=0)).max(initial=0))
    return float(np.nan_to_num(np.max(moves), nan=np.inf, posinf=np.inf))


def _failures(counts: Array) -> list[str]:
    failed, exhausted = map(int, counts)
    if not failed:
        return []
    return [
        f"{failed:,} solves of the ODE failed ({exhausted:,} of them at max_steps), the search for "
        "a start and any warm-up included. Those points were given no probability."
    ]


def _noted(
    fit: Fit, notes: Sequence[str], cautions: Sequence[str], problems: Sequence[str] = ()
) -> Fit:
    old = fit.diagnostics
    diagnostics = replace(
        old, problems=(*old.problems, *problems), cautions=(*old.cautions, *cautions)
    )
    result = replace(fit.result, notes=(*fit.result.notes, *notes), diagnostics=diagnostics)
    return Fit(fit.plan, result, fit.settings, fit.recipe)
