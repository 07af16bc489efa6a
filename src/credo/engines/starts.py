"""Find points where a density is finite, for parameters of any scale and restricted supports."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from credo.distributions.abilities import HasStart
from credo.errors import ModelError, first_offender
from credo.graph import (
    Array,
    Expr,
    Node,
    evaluate,
    evaluate_all,
    gradient,
    to_node,
    total,
    variables,
)
from credo.graph.node import walk
from credo.graph.ops.elementwise import guard, where
from credo.planner import Coordinates

if TYPE_CHECKING:
    from credo.distributions import Distribution
    from credo.planner.plan import Joint

#: The log density at a flat vector of free coordinates; -inf or NaN if it is no place to start.
Score = Callable[[Array], float]
_RADII = (1.0, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)
_TRIES, _BOLDER = 200, 1000
_guesses = WeakKeyDictionary[Coordinates, tuple[Array, Array]]()


@np.errstate(over="ignore")  # At a wrong scale, the log density can be near the least float.
def find_starts(
    coordinates: Coordinates,
    score: Score,
    count: int,
    rng: np.random.Generator,
    init: Mapping[Node, Array] | None = None,
) -> Array:
    """`count` scattered points of finite density. Unknowns in `init` start at the given values."""
    centre, width = prior_guess(coordinates, init or {})
    spread = np.fmin(width, 1.0)
    if not np.isfinite(best := score(centre)):
        centre = _search(coordinates, score, centre, spread, rng, bool(init))
        best = score(centre)
    starts = []
    for at in range(count):
        # As far out as is not absurdly worse than the centre, which it would be at a wrong scale.
        # After the first few, most are bolder and some range over the prior, to meet other modes.
        offset = (width if at > 3 and at % 4 == 3 else spread) * rng.uniform(-2, 2, len(centre))
        floor = best - (3 * abs(best) + 100 * (1 + len(centre))) * (
            _BOLDER if at > 3 and at % 4 else 1
        )
        points = (centre + radius * offset for radius in _RADII)
        starts.append(next((x for x in points if score(x) > floor), centre))
    return np.array(starts)


def prior_guess(coordinates: Coordinates, init: Mapping[Node, Array]) -> tuple[Array, Array]:
    """Free coordinates near each prior's mean, and the priors' widths in them (0 where given)."""
    if init:
        return _guess(coordinates, init)
    if coordinates not in _guesses:  # A moment may take quadrature, and a fit asks several times.
        _guesses[coordinates] = _guess(coordinates, {})
    return _guesses[coordinates]


def _guess(coordinates: Coordinates, init: Mapping[Node, Array]) -> tuple[Array, Array]:
    values: dict[Node, Array] = {}
    free: dict[Node, Array] = {}
    widths = []
    for unknown, leaf in zip(coordinates.joint.unknowns, coordinates.free, strict=True):
        given, inverse = unknown.node in init, coordinates.inverse(unknown)
        middle = "start" if isinstance(unknown.prior, HasStart) else "mean"
        guess = init[unknown.node] if given else _moment(unknown.prior, middle, values)
        value = np.broadcast_to(guess, unknown.shape)
        position = evaluate(inverse, values | {unknown.node: value})
        if given and not np.isfinite(position).all():
            raise ModelError(
                f"The start of {unknown.name!r} must lie strictly inside its support "
                f"({unknown.support.describe()})."
            )
        width = np.full(leaf.shape, 0.0 if given else 1.0)
        if not given and not unknown.prior.event_shape:
            if middle == "start":  # That is its median, and its sd would take quadrature.
                nearby = _moment(unknown.prior, "quantile", values, 0.54)
            else:
                nearby = value + 0.1 * _moment(unknown.prior, "std", values)
            with np.errstate(all="ignore"):
                step = 10 * np.abs(evaluate(inverse, values | {unknown.node: nearby}) - position)
            step = step if inverse is unknown.node else np.minimum(step, 2.0)
            width = np.where((step > 0) & (step < np.inf), step, 1.0)
        free[leaf] = np.where(np.isfinite(position), position, 0.0)
        values[unknown.node] = evaluate(coordinates.values[unknown.node], free)
        widths.append(width.ravel())
    return np.concatenate([x.ravel() for x in free.values()]), np.concatenate(widths)


def _moment(prior: Distribution, name: str, values: Mapping[Node, Array], *at: float) -> Array:
    """A moment of a prior at these values of its parents; NaN if it has none."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(getattr(prior.at(values), name)(*at))
    except ModelError:
        return np.array(np.nan)


def _search(
    coordinates: Coordinates,
    score: Score,
    centre: Array,
    spread: Array,
    rng: np.random.Generator,
    given: bool,
) -> Array:
    """A point of finite density, when the guess is not one."""
    movable, sizes = spread > 0, [leaf.size for leaf in coordinates.free]
    if movable.any():
        if np.isfinite(score(x := _satisfy_guards(coordinates, centre, movable))):
            return x
        for attempt in range(_TRIES):
            # The entries of one unknown move together, since each may have the same obstacle.
            reach = 2.0 ** rng.uniform(-1, 1 + attempt / 10, len(sizes)) * rng.standard_normal(
                len(sizes)
            )
            x = np.where(attempt % 2 & movable, 0.0, centre)
            x = x + movable * (np.repeat(reach, sizes) + rng.uniform(-1, 1, len(x))) * (attempt > 1)
            if np.isfinite(score(x)):
                return x
    raise ModelError(
        (
            "The given start has zero density"
            if given
            else "No start with a finite density was found"
        )
        + f": {_diagnose(coordinates, centre)}\n  "
        + ("Change init=, or leave it out." if given else "Check the model there, or pass init=.")
    )


def _satisfy_guards(coordinates: Coordinates, start: Array, movable: Array) -> Array:
    """Push each violated inequality of the density towards holding, by projections."""
    violation = total([gap for node in walk([coordinates.log_density()]) for gap in _gaps(node)])
    roots, x = [violation, *gradient(violation, coordinates.free)], start
    for _ in range(_TRIES):
        gap, *parts = evaluate_all(roots, coordinates.split(x))
        grad = np.concatenate([part.ravel() for part in parts]) * movable
        if not (gap > 0 and 0 < grad @ grad < np.inf):
            break
        step = -1.5 * gap * grad / (grad @ grad)
        # A bound that is the exp of a coordinate makes the linear step far too long.
        while not (left := evaluate(violation, coordinates.split(x + step))) < gap:
            if not 1e-9 < np.abs(step).max() < np.inf:
                return x
            step = step / 2
        if left > (1 - 1 / _TRIES) * gap:  # It would never arrive, as when the gap is rounding.
            return x + step
        while not evaluate(violation, coordinates.split(x + step / 2)) > 0:
            step = step / 2
        x = x + step
    return x


def _gaps(node: Node) -> list[Node]:
    """How far each inequality that keeps this node from being -inf is from holding."""
    if node.op is guard:
        condition, sign = node.args[1], 1.0
    elif node.op is where and -np.inf in (branches := [arg.literal for arg in node.args[1:]]):
        condition, sign = node.args[0], -1.0 if branches[0] == -np.inf else 1.0
    else:
        return []

    def compares(test: Node) -> bool:
        return test.op.name.startswith("greater")

    tests = [test for test in walk([condition], compares) if test.varies and compares(test)]
    return [to_node(np.maximum(Expr(sign * (t.args[1] - t.args[0])), 0.0)) for t in tests]


def check_start(joint: Joint, point: Mapping[Node, Array]) -> None:
    """Refuse starting values that rule something out, whichever route will run."""
    if point and (fault := _ruled_out(joint, point)):
        raise ModelError(
            f"The given start has zero density: {fault}\n  Change init=, or leave it out."
        )


def _diagnose(coordinates: Coordinates, x: Array) -> str:
    point = {node: rows[0] for node, rows in coordinates.constrain(x[None]).items()}
    return (
        _ruled_out(coordinates.joint, point) or "the gradient at the priors' means is not finite."
    )


def _ruled_out(joint: Joint, point: Mapping[Node, Array]) -> str | None:
    """Name a term that `point` settles and makes impossible, its rows, and its unknowns' values."""
    for declaration, events, term, shape in (
        *((u, None, u.log_prior(), ()) for u in joint.unknowns),
        *((o, *piece, o.batch_shape) for o in joint.outcomes for piece in o.pieces()),
        *((f, None, f.node, ()) for f in joint.factors),
    ):
        used = variables([term])
        if (
            all(node in point for node in used)
            and (bad := ~(evaluate(term, point) > -np.inf)).any()
        ):
            if events is not None:
                bad = np.isin(np.arange(math.prod(shape)), events[bad]).reshape(shape)
            at = ", ".join(f"{node.attrs['name']} = {_short(point[node])}" for node in used)
            row = first_offender(declaration.name, evaluate(declaration.node, point), bad)
            return f"{at or 'any value'} rules out {declaration.name!r} in {row}."
    return None


def _short(value: Array) -> str:
    return f"{value:.6g}" if value.ndim == 0 else np.array2string(value, threshold=6, precision=4)
