"""`risk` and `minimax_prior`: how far estimators fall from the truth, over repeated data sets."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Beta
from credo.errors import DataError, InferenceWarning, ModelError, first_offender
from credo.graph import Array, Node, constant, plain, substitute, variable
from credo.graph.arrays import owned_array
from credo.inference.fit import joint_of
from credo.inference.frequentist.data_sets import enumerate_all, sample
from credo.inference.frequentist.estimators import MAXIMA, SUMMARIES, Estimates, Estimators
from credo.inference.running.executing import Workers, executor_of
from credo.inference.settings import Seed, Settings, entropy_of, require_count
from credo.model import Joint, Model, Outcome
from credo.results.labels import as_list, scalar_names
from credo.results.simulation import with_observations

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

#: With and without a closed form: the most cases to sum over, and the data sets to simulate.
_CASES, _SIMULATIONS = {True: 50_000, False: 2_000}, {True: 4_000, False: 200}
_MOST_ENTRIES = 3e7
_COLUMNS = ["parameter", "truth", "estimator", "bias", "variance", "mse", "error"]


def minimax_prior(n: int) -> Beta:
    """The prior whose posterior mean has the least worst-case squared error in `n` trials."""
    require_count("n", n)
    return Beta(math.sqrt(n) / 2, math.sqrt(n) / 2)


def risk(
    model: Model,
    truth: Mapping[str, ArrayLike],
    estimators: str | Sequence[str] = ("mean", "mle"),
    *,
    simulations: int | None = None,
    seed: Seed = None,
    executor: Workers | None = None,
) -> pd.DataFrame:
    """A pandas table of the bias, variance and mean squared error of each estimator.

    `truth` maps unknowns to grids of true values, and every combination is used. Estimators are
    the posterior "mean", "median" and "mode", "mle" and "map". Finite outcomes are summed over
    exactly. Others are simulated, and `error` is then the standard error of `mse`. Data sets that
    must be fitted one by one go to the `executor`, if there is one.
    """
    import pandas as pd

    joint, kinds = joint_of(model), _checked_kinds(estimators)
    grids = _checked_grids(joint, truth)
    for name in truth if "mle" in kinds else ():
        if any(node.varies for node in joint[name].prior.nodes):
            raise ModelError(
                f"{name!r} has no MLE, since its prior has unknown arguments and mle integrates it "
                "out.\n  Leave 'mle' out of the estimators."
            )
    if simulations is not None:
        require_count("simulations", simulations, 2)
    settings = Settings(seed=entropy_of(seed), progress=False)
    points = [
        dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values())
    ]
    for point in points:
        _check_possible(joint, point)
    joint = _repeatable(joint, points[len(points) // 2], settings.rng("example"))
    fitter = Estimators(joint, list(truth), settings, executor_of(executor))
    entries = sum(outcome.node.size for outcome in joint.outcomes)
    most = min(_CASES[fitter.closed_form], int(_MOST_ENTRIES / entries))
    cases = enumerate_all(joint, most) if len(grids) == len(joint.unknowns) else None
    found = fitter.apply(kinds, cases.values) if cases else {}
    rows: list[dict[str, object]] = []
    for point in points:
        if cases is None:
            # The same random numbers at every truth, so that the curves are smooth.
            size = simulations or min(_SIMULATIONS[fitter.closed_form], max(most, 30))
            found = fitter.apply(kinds, sample(joint, point, size, settings.rng("data")))
        weights = cases.probabilities(point) if cases else None
        rows += _rows(joint, point, found, weights)
    if fitter.unreliable:
        message = f"{fitter.unreliable} of the fits behind this table failed their checks."
        warnings.warn(message, InferenceWarning, stacklevel=2)
    return pd.DataFrame(rows)


def _checked_kinds(estimators: str | Sequence[str]) -> list[str]:
    kinds: list[str] = as_list(estimators)
    if not kinds or any(kind not in SUMMARIES + MAXIMA for kind in kinds):
        raise ModelError(f"estimators must be among {SUMMARIES + MAXIMA}, not {estimators!r}.")
    return kinds


def _checked_grids(joint: Joint, truth: Mapping[str, ArrayLike]) -> dict[Node, Array]:
    if not isinstance(truth, Mapping) or not truth:
        raise ModelError("truth must map names to their true values, such as {'p': [0.1, 0.5]}.")
    grids = {}
    for name, values in truth.items():
        unknown = joint.unknown_named(name)
        array, shape = owned_array(values, name), plain(unknown.shape)
        grid = array[None] if array.shape == shape else array
        if grid.ndim == 0 or grid.shape[1:] != shape or not len(grid):
            raise DataError(
                f"{name!r} has shape {shape}, so its truth must have that shape, or be a list of "
                f"such values. It has shape {array.shape}."
            )
        if (bad := ~np.isfinite(grid)).any():
            raise DataError(f"The truth must be finite: {first_offender(name, grid, bad)} is not.")
        grids[unknown.node] = grid
    for unknown in joint.unknowns:
        if unknown.node not in grids and not unknown.prior.proper:
            raise ModelError(f"{unknown.name!r} has an improper prior, so it needs a truth too.")
    return grids


def _check_possible(joint: Joint, point: Mapping[Node, Array]) -> None:
    """A truth may lie outside the prior's support, but it must give the outcomes a distribution."""
    for outcome in joint.outcomes:
        try:
            outcome.dist.map_graph(lambda nodes: _known_at(nodes, point)).check()
        except ModelError as error:
            raise DataError(f"This truth is impossible for {outcome.name!r}: {error}") from None
    for unknown in joint.unknowns:
        whole = unknown.node in point and unknown.support.discrete
        if whole and (point[unknown.node] % 1).any():
            raise DataError(f"{unknown.name!r} is discrete, so its truth must be whole numbers.")


def _known_at(nodes: list[Node], point: Mapping[Node, Array]) -> list[Node]:
    return substitute(nodes, {node: constant(value) for node, value in point.items()})


def _repeatable(joint: Joint, point: Mapping[Node, Array], rng: np.random.Generator) -> Joint:
    """The joint with each outcome as a leaf that holds one simulated data set."""
    unrepeatable = [o.name for o in joint.outcomes if o.row_facts]
    if unrepeatable := unrepeatable + [f.name for f in joint.factors if f.role == "likelihood"]:
        raise ModelError(
            f"risk cannot simulate {unrepeatable[0]!r}: the model does not say how censoring, "
            "weights or the data in a factor came about."
        )
    outcomes: list[Outcome] = []
    for outcome in (o.used() for o in joint.outcomes):
        leaf = variable(outcome.name, outcome.shape) if outcome.node.args else outcome.node
        outcomes += [replace(outcome, node=leaf)] * bool(leaf.size)
    if not outcomes:
        raise ModelError("risk needs an outcome: declare one with m.observe(name, dist, shape=n).")
    joint = replace(joint, outcomes=tuple(outcomes), derived=())
    example = sample(joint, point, 1, rng)
    return with_observations(joint, {node: array[0, ...] for node, array in example.items()})


def _rows(
    joint: Joint,
    point: Mapping[Node, Array],
    found: Mapping[str, tuple[Estimates, Estimates]],
    weights: Array | None,
) -> Iterator[dict[str, object]]:
    chosen = [u for u in joint.unknowns if u.node in point]
    context = {f"truth_{u.name}": point[u.node].tolist() for u in chosen} if len(chosen) > 1 else {}
    for unknown in chosen:
        true = np.ravel(point[unknown.node])
        for at, label in enumerate(scalar_names(unknown.name, joint.labels(unknown))):
            for kind, parts in found.items():
                values, noise = (p[unknown.name].reshape(-1, len(true))[:, at] for p in parts)
                figures = _figures(values - true[at], noise, weights)
                yield dict(zip(_COLUMNS, (label, true[at], kind, *figures), strict=True)) | context


@np.errstate(all="ignore")
def _figures(misses: Array, noise: Array, weights: Array | None) -> tuple[float, ...]:
    """Bias, variance, mean squared error and its standard error."""
    if weights is None:
        squares = misses**2
        return misses.mean(), misses.var(), squares.mean(), squares.std(ddof=1) / len(misses) ** 0.5
    misses, noise, weights = (
        each[weights > 0] for each in (misses, noise, weights / weights.sum())
    )
    bias = weights @ misses
    error = 2 * np.linalg.norm((weights * misses * noise)[noise > 0])
    return bias, weights @ (misses - bias) ** 2, weights @ misses**2, float(error)
