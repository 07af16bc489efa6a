"""New entries of a series or a Gaussian process, given the entries that were fitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from credo.columns import locate, read_column
from credo.distributions import Distribution, MvNormal, Normal
from credo.distributions.series.base import Series
from credo.distributions.series.recurrent import Recurrent
from credo.errors import DataError, ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    evaluate,
    row_sources,
    substitute,
    to_node,
    walk,
)
from credo.graph.node import CONSTANT
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.linalg_solve import CHOLESKY
from credo.graph.ops.views import RESHAPE, reshape
from credo.math import solve_triangular
from credo.model.joint import Joint, Labels, Outcome, Random, Unknown

#: Relative to the variances. It lets a new point coincide with another.
_JITTER = 1e-10
_MOST_STEPS = 100_000


def is_time(declared: Random, axis: int) -> bool:
    return isinstance(declared.distribution, Series) and axis == len(declared.batch_shape)


def time_labels(joint: Joint, dim: str, labels: Labels) -> range | None:
    """A dimension's labels, if they are even steps along which a series runs, and so can go on."""
    along = [(x, axis) for x in joint.unknowns for axis, own in enumerate(x.dims) if own == dim]
    if not any(is_time(*each) for each in along) or not all(type(x) is int for x in labels):
        return None
    first, last = cast(int, labels[0]), cast(int, labels[-1])
    even = range(first, last + 1, max((last - first) // max(len(labels) - 1, 1), 1))
    return even if list(even) == list(labels) else None


def with_later_times(name: str, column: object, times: range) -> tuple[Array, range]:
    """Each row's position, and the times up to the last of them, with none left out."""
    numbers = read_column(name, column).numbers
    last = times[-1] if numbers is None else np.nanmax(numbers, initial=times[-1])
    if not last < times[-1] + _MOST_STEPS * times.step:
        raise DataError(f"{name!r} goes more than {_MOST_STEPS:,} steps beyond the fitted times.")
    longer = range(times.start, int(last) + 1, times.step)
    return locate(name, column, longer)[0], longer


def continued(declared: Random, steps: int, carry: Callable[[Node, int], Node]) -> Distribution:
    """The next values of a series. `carry(root, axis)` moves an argument on to those times."""
    dist = declared.distribution
    assert isinstance(dist, Series)
    _require_complete(declared)
    if isinstance(dist, Recurrent):
        later = dist.given[len(dist.recurrence.carries) :]
        others = [n for n in later if n not in {*dist.varying_in_time.values()}]
        by_time = [n for n in others if any(a >= dist.event_shape[0] > 1 for a in n.shape)]
        if not all(a.varies for a in walk(by_time) if a.shape):
            raise ModelError(
                f"{declared.name!r} reads data with one value for each time, in a way that a "
                "forecast cannot follow.\n  Read it as x[t], where t is a carry that goes up by 1."
            )
    timed = {name: carry(x, dist.time_axis % x.ndim) for name, x in dist.varying_in_time.items()}
    return dist.continued(Expr(declared.node), steps, **timed)


def is_gaussian_process(declared: Random) -> bool:
    return type(declared.distribution) is MvNormal and declared.node.ndim == 1


def non_centred(node: Node, random: Mapping[Node, Random]) -> Unknown | None:
    """The Gaussian process that a column cholesky(K) @ z stands for, if z is standard normal."""
    if node.op is not MATMUL or node.args[0].op is not CHOLESKY or node.shape[1:] != (1,):
        return None
    chol, column = node.args
    z = random.get(column.args[0]) if column.op is RESHAPE else None
    if not isinstance(z, Unknown) or type(z.prior) is not Normal:
        return None
    if [each.literal for each in z.prior.nodes] != [0, 1]:
        return None
    return Unknown(z.name, reshape(node, node.shape[:1]), (None,), MvNormal(0, chol=Expr(chol)))


def mean_and_covariance(declared: Random) -> tuple[Node, Node]:
    dist = declared.distribution
    assert isinstance(dist, MvNormal)
    return dist.arguments["mu"], to_node(dist.symbolic.cov)


def conditioned(declared: Random, length: int, carry: Callable[..., Node]) -> MvNormal:
    """A Gaussian process at new inputs. `carry(root, axis, own)` moves one axis to them."""
    _require_complete(declared)
    dist, size = declared.distribution, declared.shape[0]
    mean, covariance = mean_and_covariance(declared)
    # An identity matrix stands for noise of each point's own, so give the points identities.
    points, others = constant(np.arange(size)), constant(size + np.arange(length))
    same = to_node(Expr(points)[:, None] == Expr(points))
    nuggets = {
        node: same * float(matrix[0, 0])
        for node, _ in row_sources(covariance)
        if node.op is CONSTANT and node.shape == (size, size)
        if np.array_equal(matrix := evaluate(node), matrix[0, 0] * np.eye(size))
    }
    cross = carry(substitute([covariance], nuggets)[0], 0, own={points: others})
    within = Expr(carry(cross, 1, own={points: others}))
    chol = Expr(dist.arguments["chol"])
    slopes = solve_triangular(chol, Expr(cross).T, lower=True)
    residual = solve_triangular(chol, Expr(declared.node - mean), lower=True)
    centre = Expr(carry(mean, 0)) + residual @ slopes
    return MvNormal(centre, cov=within * (1 + _JITTER * np.eye(length)) - slopes.T @ slopes)


def _require_complete(declared: Random) -> None:
    if isinstance(declared, Outcome) and declared.present is not None:
        raise ModelError(f"{declared.name!r} has missing values, so it cannot be continued.")
