"""Find numbers so large or so small that a failure says more about them than about the model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from credo.errors import DataError, ImproperPosteriorError, ModelError, NoOptimumError
from credo.graph import Array, Node, evaluate
from credo.graph.node import Level
from credo.graph.transform import known_frontier
from credo.model import Joint
from credo.numerics.norms import is_extreme

RESCALE = "Change the units, so that the data and the priors lie between 1e-30 and 1e30."


@contextlib.contextmanager
def blaming_extreme_numbers(joint: Joint) -> Iterator[None]:
    """Overflow can look like an improper posterior, or like a model that rules out its data."""
    try:
        yield
    except (ImproperPosteriorError, ModelError, NoOptimumError, np.linalg.LinAlgError) as error:
        if not (extreme := extreme_numbers(joint)):
            raise
        message = f"The fit failed, and {extreme}, which may be beyond its arithmetic.\n  {RESCALE}"
        if isinstance(error, ModelError):
            raise ModelError(f"{message}\n  The failure: {error}") from None
        raise DataError(message) from None


def extreme_numbers(joint: Joint) -> str | None:
    """A clause about the most extreme data or argument, if there is an extreme one."""
    found = [
        (abs(np.log(size)), size, where)
        for where, node in _numbers(joint)
        if node.kind == "float" and node.size and node.in_memory
        for sizes in [_sizes(evaluate(node))]
        for size in sizes[is_extreme(sizes)]
    ]
    if not found:
        return None
    _, size, where = max(found, key=lambda each: round(each[0] / 10))
    return f"{where} holds numbers {'as large as' if size > 1 else 'no larger than'} {size:.2g}"


def _numbers(joint: Joint) -> Iterator[tuple[str, Node]]:
    """Data come first. A lone number deep in a formula is left out: it is often a safety floor."""
    outcomes = [outcome for outcome in joint.outcomes if outcome.observed]
    yield from ((repr(each.name), each.node) for each in (*outcomes, *joint.inputs))
    dists = [(f"the distribution of {o.name!r}", o.dist) for o in outcomes]
    for where, dist in dists + [(f"the prior of {u.name!r}", u.prior) for u in joint.unknowns]:
        for node in known_frontier(dist.nodes):
            if node.shape or node.level is Level.DATA or node in dist.nodes:
                yield where, node


def _sizes(array: Array) -> Array:
    """The largest magnitude in a vector, or in each column."""
    return np.ravel(np.fmax.reduce(np.abs(np.atleast_1d(array)), axis=0))
