"""Apply an estimator to many data sets: to all at once for a closed form or a single unknown."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from credo.distributions import MvNormal, MvStudentT, Normal, StudentT
from credo.errors import CredoError, ImproperPosteriorError, NoOptimumError
from credo.graph import (
    Array,
    Node,
    batch,
    data,
    dependents,
    evaluate_batch,
    gradient,
    substitute,
    total,
    variable,
)
from credo.graph.ops.views import pad_batched
from credo.inference.estimates.modes.problem import Problem
from credo.inference.estimates.point import joint_mode, likelihood_mode
from credo.inference.fit import fit_joint
from credo.inference.frequentist.one_unknown import Curves, scale_of
from credo.inference.running.executing import run_each
from credo.inference.settings import Settings
from credo.model import Joint, Outcome, Unknown
from credo.numerics.hessian import hessian_products
from credo.planner import Plan, apply_rules
from credo.planner.rules.conjugate import CONJUGATE_PRIOR
from credo.planner.unweighted import without_priors
from credo.results.marginals.marginal import Marginal

Drawn = TypeVar("Drawn", Unknown, Outcome)
SUMMARIES, MAXIMA = ("mean", "median", "mode"), ("mle", "map")
#: By name, with data sets along the first axis.
Estimates = dict[str, Array]
#: By name, one data set's estimate and its Monte Carlo error.
OneEstimate = dict[str, tuple[Array, Array | float]]


class Estimators:
    """Estimates of `names` from other values of the joint's outcomes, which are data leaves."""

    def __init__(
        self, joint: Joint, names: list[str], settings: Settings, executor: Executor | None = None
    ) -> None:
        self.joint, self.names, self.settings, self.executor = joint, names, settings, executor
        self.plan = apply_rules(Plan(joint, "exact"))
        self.closed_form = not self.plan.joint.unknowns
        #: The range of the only unknown, if every data set's posterior is a curve over it.
        self.scale = None if self.closed_form else scale_of(joint)
        #: The estimators whose shortcut has matched the users' verbs.
        self.verified: set[str] = set()
        #: How many fits have failed their checks.
        self.unreliable = 0

    def apply(
        self, kinds: list[str], sets: Mapping[Node, Array]
    ) -> dict[str, tuple[Estimates, Estimates]]:
        """For each estimator: its estimates (NaN where there is none) and their sampling noise."""
        size = len(next(iter(sets.values())))
        flat = np.hstack([array.reshape(size, -1) for array in sets.values()])
        _, first, inverse = np.unique(flat, axis=0, return_index=True, return_inverse=True)
        distinct = _DataSets(self, {node: array[first] for node, array in sets.items()}, len(first))
        found = {kind: distinct.estimates(kind) for kind in kinds}

        def repeated(part: Estimates) -> Estimates:
            return {name: array[inverse.ravel()] for name, array in part.items()}

        return {kind: (repeated(x), repeated(noise)) for kind, (x, noise) in found.items()}


def _estimate(
    kind: str, names: list[str], settings: Settings, joint: Joint, item: tuple[int, list[Array]]
) -> tuple[OneEstimate, bool]:
    """Estimates with their Monte Carlo errors, by the users' verbs, and whether to trust them."""
    at, arrays = item
    pairs = zip(joint.outcomes, arrays, strict=True)
    joint = joint.given({o.node: data(o.name, array, o.shape) for o, array in pairs})
    try:
        if kind in MAXIMA:
            point = (likelihood_mode if kind == "mle" else joint_mode)(joint)
            return {name: (point[name], 0.0) for name in names}, True
        posterior = fit_joint(joint, replace(settings, seed=settings.seed + at))
    except (NoOptimumError, ImproperPosteriorError):
        return {}, True
    found: OneEstimate = {x: (getattr(posterior[x], kind)(), posterior[x].mcse()) for x in names}
    return found, posterior.diagnostics.ok


class _DataSets:
    def __init__(self, owner: Estimators, sets: Mapping[Node, Array], size: int) -> None:
        self.owner, self.joint, self.sets, self.size = owner, owner.joint, sets, size
        self.leaves = {node: variable(node.attrs["name"], node.shape) for node in sets}
        self.values = {self.leaves[node]: array.astype(float) for node, array in sets.items()}

    def estimates(self, kind: str) -> tuple[Estimates, Estimates]:
        noise = {name: np.zeros((self.size, *self.joint[name].shape)) for name in self.owner.names}
        found = {name: zeros + np.nan for name, zeros in noise.items()}
        if (self.owner.closed_form or self.owner.scale) and self.size > 3:
            found |= self._checked_at_once(kind)
        lacking = np.any(
            [np.isnan(a).reshape(self.size, -1).any(axis=1) for a in found.values()], axis=0
        )
        rest = np.flatnonzero(lacking).tolist()
        for at, estimates in zip(rest, self._alone(kind, rest), strict=True):
            for name, (value, error) in estimates.items():
                found[name][at], noise[name][at] = value, error
        return found, noise

    def _alone(self, kind: str, sets: Iterable[int]) -> Iterator[OneEstimate]:
        owner = self.owner
        estimate = functools.partial(_estimate, kind, owner.names, owner.settings, owner.joint)
        items = [(at, [self.sets[o.node][at, ...] for o in owner.joint.outcomes]) for at in sets]
        for found, reliable in run_each(estimate, items, owner.executor):
            owner.unreliable += not reliable
            yield found

    def _checked_at_once(self, kind: str) -> Estimates:
        """These shortcuts do not hold for every model, so check some sets one by one."""
        owner, size = self.owner, self.size
        shortcut = self._maxima if kind in MAXIMA else self._summaries
        shortcut = self._along_curves if owner.scale else shortcut
        try:
            with np.errstate(all="ignore"):
                found = shortcut(kind)
        except (CredoError, ValueError, IndexError, KeyError):  # The graph has no batched form.
            return {}
        tolerance = 1e-5 if owner.scale else 1e-7
        for at in (
            {size // 2} if kind in owner.verified else {0, size // 3, 2 * size // 3, size - 1}
        ):
            [alone] = self._alone(kind, [at])
            for name, array in found.items():
                value = alone.get(name, (np.nan,))[0]
                if not (np.isnan(array[at]).any() or np.allclose(array[at], value, tolerance, 0)):
                    return {}
        owner.verified.add(kind)
        return found

    def _along_curves(self, kind: str) -> Estimates:
        names, scale = self.owner.names, self.owner.scale
        assert scale is not None
        joint = without_priors(self.joint, names) if kind == "mle" else self.joint
        [density] = substitute([joint.log_density()], self.leaves)
        curves = Curves(density, joint.unknowns[0].node, scale, self.values)
        return {names[0]: getattr(curves, "mode" if kind in MAXIMA else kind)()}

    def _summaries(self, kind: str) -> Estimates:
        plan, names = self.owner.plan, self.owner.names
        if all(type(plan.laws[name]) in (Normal, MvNormal, StudentT, MvStudentT) for name in names):
            return self._maxima("map")  # The centre of a Gaussian posterior is its joint mode.
        if any(rewrite.rule != CONJUGATE_PRIOR for rewrite in plan.rewrites):
            return {}
        laws, found = apply_rules(Plan(self._side_by_side(), "exact")).laws, {}
        for name in names:
            labels = [range(n) for n in (self.size, *self.joint[name].shape)]
            many = Marginal(name, labels, _no_draws, True, laws[name])
            found[name] = np.array(np.broadcast_to(getattr(many, kind)(), many.shape), float)
        return found

    def _side_by_side(self) -> Joint:
        """One joint that holds a copy of the model for each data set, as independent groups."""
        joint, size = self.joint, self.size
        new = {u.node: variable(u.name, (size, *u.shape), u.node.kind) for u in joint.unknowns}
        new |= {node: data(node.attrs["name"], array) for node, array in self.sets.items()}

        def copied(each: Drawn) -> Drawn:
            def widened(node: Node, event_ndim: int) -> Node:
                if not dependents([node], new):
                    return node
                return pad_batched(batch([node], new, size)[0], len(each.batch_shape) + event_ndim)

            wide = each.with_distribution(each.distribution.map_arguments(widened))
            return replace(wide, node=new[each.node], dims=(None, *each.dims))

        return Joint(
            tuple(map(copied, joint.unknowns)),
            tuple(map(copied, joint.outcomes)),
            tuple(replace(f, node=batch([f.node], new, size)[0]) for f in joint.factors),
        )

    def _maxima(self, kind: str) -> Estimates:
        """Newton's method on every data set at once. Those that it does not settle are NaN."""
        joint, everything = self.joint, [u.name for u in self.joint.unknowns]
        if kind == "mle" and any(node.varies for u in joint.unknowns for node in u.prior.nodes):
            return {}
        problem = Problem(without_priors(joint, everything) if kind == "mle" else joint)
        (density,) = substitute([total(problem.terms)], self.leaves)
        gradients, width = gradient(density, problem.free), len(problem.owner)
        if width > 30:
            return {}

        def gradient_at(x: Array) -> Array:
            parts = evaluate_batch(gradients, self.values | problem.coordinates.split(x), self.size)
            return np.hstack([part.reshape(self.size, -1) for part in parts])

        x = np.zeros((self.size, width))
        for _ in range(40):
            steps = 1e-5 * np.where(problem.logarithmic, 1, 1 + np.abs(x))
            moves = steps * np.eye(width)[:, None]
            _, products = hessian_products(lambda xs: np.array([*map(gradient_at, xs)]), x, moves)
            curvature = products.swapaxes(0, 1) / (2 * steps[:, :, None])
            sizes, axes = np.linalg.eigh(np.nan_to_num(curvature))
            along_axes = np.einsum("sij,si->sj", axes, gradient_at(x))
            move = np.einsum("sij,sj->si", axes, along_axes / np.abs(sizes))
            longest = np.abs(move * problem.logarithmic).max(axis=1, keepdims=True)
            x = x + np.nan_to_num(move / np.maximum(longest, 1))
            settled = (np.abs(move) < 1e-6 * steps).all(axis=1) & (
                sizes[:, 0] > 1e-12 * sizes[:, -1]
            )
            if settled.all():
                break
        nodes = [problem.values[joint[name].node] for name in self.owner.names]
        arrays = evaluate_batch(nodes, problem.coordinates.split(x), self.size)
        return {
            name: np.where(settled.reshape(-1, *[1] * (array.ndim - 1)), array, np.nan)
            for name, array in zip(self.owner.names, arrays, strict=True)
        }


def _no_draws() -> Array:
    raise KeyError("Only a law with formulas serves many data sets at once.")
