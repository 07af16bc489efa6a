"""A mean that fits its data exactly leaves no noise, and the likelihood has a pole there.

With n rows and a design of rank r it grows as scale^-(n - r), which even a proper prior on the
scale may fail to hold down.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from credo.errors import ImproperPosteriorError
from credo.graph import Array, Node, evaluate, evaluate_batch, variables
from credo.graph.affine import ONE, LinearForm, linear_form
from credo.graph.ops.views import broadcast
from credo.model import Joint, Outcome
from credo.numerics.norms import ROUNDING
from credo.planner.propriety.cone import exact_solution, rank
from credo.planner.propriety.outcomes import KEEP_NOISE, mean_and_noise, observations
from credo.planner.reduced import ReducedOutcome
from credo.planner.tuning import LARGEST_DESIGN, MOST_COLUMNS, SPARE_ROWS

_MOST_ENTRIES, _CLOSE = 2**20, 100 * ROUNDING


def _with_unknown_noise(joint: Joint) -> list[tuple[Outcome, Node, Node]]:
    outcomes = [o.used() for o in joint.outcomes if o.events_used and mean_and_noise(o)]
    return [(o, *found) for o in outcomes if (found := mean_and_noise(o)) and found[1].varies]


def check_noise(joint: Joint) -> tuple[str, ...]:
    """Refuse an exact fit that is proved improper. Return cautions about those left undecided."""
    cautions = []
    for outcome, mean, noise in _with_unknown_noise(joint):
        if not isinstance(outcome, ReducedOutcome) and _fits_exactly(outcome, mean):
            from credo.planner.propriety.scales import holds_noise_down

            names = [node.attrs["name"] for node in variables([noise])]
            cautions += [
                f"The mean of {outcome.name!r} can fit it exactly, and the prior on {name!r} may "
                f"not make up for that. If it does not, these numbers mean nothing. {KEEP_NOISE}"
                for name in names
                if not holds_noise_down(joint, name)
            ]
    return tuple(cautions)


def check_drawn_noise(joint: Joint, values: Mapping[Node, Array]) -> None:
    """For a mean of any form, once tabulated: rounding stops the noise just short of zero."""
    for outcome, mean, noise in _with_unknown_noise(joint):
        if not set(used := variables([noise])) <= set(values):
            continue
        count = min(len(values[used[0]]), 25, 1 + _MOST_ENTRIES // noise.size)
        spread = evaluate_batch([noise], {node: values[node][:count] for node in used}, count)[0]
        target = observations(outcome).reshape(outcome.shape)
        rounded = spread.max(axis=0) < ROUNDING * np.abs(target)
        if rounded.any() and set(variables([mean])) <= set(values):
            # A wild outlier dwarfs the noise too, but the mean is nowhere near it.
            fitted = evaluate(mean, {node: draws[0] for node, draws in values.items()})
            rounded = rounded & (np.abs(fitted - target) < _CLOSE * np.abs(target))
        if rounded.any():
            raise ImproperPosteriorError(
                f"The posterior is improper, or within rounding of it: the model can fit "
                f"{outcome.name!r} exactly, and leave no noise for "
                f"{used[0].attrs['name']!r}.\n  {KEEP_NOISE}"
            )


def _fits_exactly(outcome: Outcome, mean: Node) -> bool:
    """Whether the mean can match more rows than it has freedom for. A few rows mostly refute it."""
    size = outcome.node.size
    form = linear_form(broadcast(mean, outcome.shape))
    shared = {p.atom for p in form if p.same_entries_in_each_row}
    if (width := sum(atom.size for atom in shared)) > min(size, MOST_COLUMNS):
        return False
    target = observations(outcome)
    for spare in (*SPARE_ROWS, size):
        rows = _telling_rows(form, size, width + spare)
        if (design := _design(form, rows, len(rows) - 1)) is not None:
            matrix, offset = design
            if exact_solution(matrix, target[rows] - offset) is None:
                return False
            if len(rows) == size:
                return rank(matrix) < outcome.counts.sum()
        elif spare != SPARE_ROWS[0] or len(rows) == size:
            break
    return False


def _telling_rows(form: LinearForm, size: int, count: int) -> Array:
    """So many rows, from the largest groups of the widest effect, which share most columns."""
    indexed = [piece for piece in form if not piece.same_entries_in_each_row]
    if count >= size or not indexed:
        return np.arange(min(count, size))
    group = max(indexed, key=lambda piece: piece.atom.size).index[0]
    members = np.bincount(group)
    return np.argpartition(group - len(members) * members[group], count)[:count]


def _design(form: LinearForm, rows: Array, most: int) -> tuple[Array, Array] | None:
    """The columns that some rows use, unless there are more than `most`; and their known part."""
    offset, starts, width = np.zeros(len(rows)), dict[Node, int](), 0
    columns, entries = [np.zeros((0, len(rows)), int)], [np.zeros((0, len(rows)))]
    for piece in form:
        index, coef = (a.take(rows, axis=1, mode="clip") for a in (piece.index, piece.coef))
        if piece.atom is ONE:
            offset += piece.factor * coef.sum(axis=0)
            continue
        if piece.atom not in starts:
            starts[piece.atom], width = width, width + piece.atom.size
        columns.append(starts[piece.atom] + index)
        entries.append(piece.factor * coef)
    column, entry = np.concatenate(columns), np.concatenate(entries)
    used = np.bincount(column.ravel(), minlength=width) > 0
    count = int(used.sum())
    if count > min(most, MOST_COLUMNS) or count * len(rows) > LARGEST_DESIGN:
        return None
    cells = (used.cumsum() - 1)[column] + count * np.arange(len(rows))
    matrix = np.bincount(cells.ravel(), entry.ravel(), count * len(rows)).reshape(len(rows), count)
    return (matrix, offset) if np.isfinite(matrix).all() and np.isfinite(offset).all() else None
