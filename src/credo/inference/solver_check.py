"""Check that the error of an ODE solver does not reach the answer, and tighten it if it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, Node, evaluate_batch, walk
from credo.graph.ode.tightening import TIGHTER, solves_in, tightened
from credo.graph.ops.ode import ODE
from credo.inference.fitted import Fit
from credo.inference.settings import Settings
from credo.model import Joint
from credo.model.joint import graphs_of

if TYPE_CHECKING:
    from credo.results.point_estimate import PointEstimate
    from credo.results.predictive.draws import Simulator

_DRAWS = 100
#: The root mean square of the change in the log density, which bounds the move of every posterior
#: mean in standard deviations; and that of a derived quantity, in its own standard deviations.
_TOLERANCE = 0.03
#: What must be resolved in a quantity that does not vary, relative to its size.
_LEAST_SPREAD = 3e-3
_MOST_ROUNDS = 3
_ADVICE = " Name the times at which the slope changes abruptly in jumps=, or rescale the states."


def solves_of(joint: Joint) -> list[Node]:
    return solves_in(node for each in joint.declarations for node in each.nodes)


def with_checked_solver(
    joint: Joint, settings: Settings, fit_of: Callable[[Joint, Settings], Fit]
) -> Fit:
    """Fit, and fit again with a tighter solver for as long as that would move the posterior."""
    if not solves_of(joint):
        return fit_of(joint, settings)
    from credo.compiler.failures import counting_failures

    notes: list[str] = []
    for remaining in range(_MOST_ROUNDS, -1, -1):
        with counting_failures() as counters:
            fit = fit_of(joint, settings)
        cautions = _failures(sum(counters, np.zeros(2)))
        every = _some_of(fit.draw_count)
        draws = {u.node: fit.values[u.node][every] for u in joint.unknowns}
        move, tighter = _solver_error(joint, draws, len(every))
        notes.append(_described(joint, move, "posterior"))
        if move <= _TOLERANCE:
            return fit.noting((), cautions, notes)
        if not remaining:
            break
        notes[-1] += " So the model was fitted again with it."
        joint = tighter
    return fit.noting([notes[-1] + _ADVICE], cautions, notes[:-1])


def checked_estimate(joint: Joint, estimate_of: Callable[[Joint], PointEstimate]) -> PointEstimate:
    """Estimate with ever tighter solvers, until two in a row agree."""
    found = estimate_of(joint)
    if not solves_of(joint):
        return found
    from credo.compiler.failures import counting_failures

    for _ in range(_MOST_ROUNDS + 1):
        with counting_failures() as counters:
            better = estimate_of(tighter := joint.map_graph(tightened))
        moves = [_moved(found[name], x, better.std_error[name]) for name, x in better.items()]
        finding = _described(joint, move := max(moves), "estimate")
        if move <= _TOLERANCE:
            return replace(better, notes=(*better.notes, *_failures(sum(counters, np.zeros(2)))))
        joint, found = tighter, better
    raise ModelError(f"{finding}\n {_ADVICE}")


def checked_prediction(joint: Joint, simulator: Simulator) -> tuple[Joint, list[str]]:
    """What is predicted, with a solver that is tight enough at its inputs, and notes if none is.

    `simulator` gives the draws that it starts from.
    """
    if not solves_of(joint):
        return joint, []
    roots = [node for node in graphs_of(joint.declarations) if solves_in([node])]
    every = _some_of(simulator.size)
    draws = {node: rows[every] for node, rows in simulator.given(roots).items()}
    found = evaluate_batch(roots, draws, len(every))
    for _ in range(_MOST_ROUNDS + 1):
        roots = tightened(roots)
        expected = evaluate_batch(roots, draws, len(every))
        finding = _described(joint, move := _move_of_quantities(found, expected), "prediction")
        joint, found = joint.map_graph(tightened), expected
        if move <= _TOLERANCE:
            break
    notes = [f"UNRELIABLE: {finding}{_ADVICE}"] * (move > _TOLERANCE)
    solved = evaluate_batch([n for n in walk(roots) if n.op is ODE], draws, len(every))
    if failed := sum(any(np.isnan(x[at]).any() for x in solved) for at in range(len(every))):
        notes.append(
            f"UNRELIABLE: The ODE could not be solved up to the last time in {failed} of the "
            f"{len(every)} draws that were tried. Its later states are NaN there."
        )
    return joint, notes


def _some_of(count: int) -> Array:
    return np.linspace(0, count - 1, min(_DRAWS, count)).astype(int)


def _described(joint: Joint, move: float, what: str) -> str:
    rtol = max(node.attrs["rtol"] for node in solves_of(joint))
    found = f"moves the {what} by up to {move:.2g} standard deviations"
    found = found if np.isfinite(move) else f"fails for some of the {what}"
    return f"An ODE solver {TIGHTER} times as tight as rtol={rtol:g} {found}."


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
    change = np.sqrt(np.mean((found[0] - expected[0]) ** 2))
    return max(
        float(change) if change >= 0 else np.inf, _move_of_quantities(found[1:], expected[1:])
    )


@np.errstate(all="ignore")
def _move_of_quantities(found: Sequence[Array], expected: Sequence[Array]) -> float:
    pairs = zip(found, expected, strict=True)
    return max((_moved(1.0 * own, 1.0 * x, x.std(axis=0), 0) for own, x in pairs), default=0.0)


@np.errstate(all="ignore")
def _moved(own: Array, right: Array, spread: Array, axis: int | tuple[()] = ()) -> float:
    """The largest error in units of `spread`, as a root mean square along any `axis` of draws."""
    # Entries that have decayed to nothing beside the others need no digits.
    size = np.abs(np.nan_to_num(right, posinf=0, neginf=0))
    least = _LEAST_SPREAD * (np.mean(size, axis) + 1e-3 * np.max(size, initial=1e-300))
    same = (own == right) | (np.isnan(own) & np.isnan(right))
    errors = np.where(same, 0, own - right) / np.fmax(spread, least)
    move = np.max(np.sqrt(np.mean(errors**2, axis)), initial=0)
    return float(np.nan_to_num(move, nan=np.inf, posinf=np.inf))


def _failures(counts: Array) -> list[str]:
    failed, exhausted = map(int, counts)
    if not failed:
        return []
    return [
        f"{failed:,} solves of the ODE failed ({exhausted:,} of them at max_steps), the search for "
        "a start and any warm-up included. Those points were given no probability."
    ]
