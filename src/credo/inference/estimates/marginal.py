"""Maximise a marginal likelihood that has no closed form, to a small share of a standard error.

Small independent blocks of effects are integrated by quadrature, with more nodes until the estimate
stops moving. Otherwise Laplace's approximation, which is sparse for Gaussian effects, gives a first
estimate. Posterior draws of the effects check and correct it: by Fisher's identity, their mean
gradient is the marginal likelihood's.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.engines.optimise import DENSE_LIMIT
from credo.engines.optimise.blocks import LatentBlocks
from credo.engines.optimise.laplace import SparseLaplace
from credo.engines.optimise.marginalised import Marginalised
from credo.engines.optimise.modes import run_from
from credo.engines.threads import one_blas_thread
from credo.errors import ModelError, quoted
from credo.graph import Array, Expr, Node, constant, evaluate_batch, to_node, total
from credo.inference.estimates.modes.continuous import (
    Maximum,
    maximum_above,
    starts_of,
    surveyed_modes,
)
from credo.inference.estimates.modes.estimate import point_estimate
from credo.inference.estimates.modes.problem import Problem
from credo.inference.fit import fit_joint
from credo.inference.settings import Settings
from credo.model import Derived, Joint
from credo.planner.latent import find_block
from credo.planner.latent.expansion import Expansion, expand
from credo.planner.magnitudes import blaming_extreme_numbers
from credo.planner.plan import Plan
from credo.planner.reparam import remove_funnels, standardise
from credo.planner.ruggedness import allows_narrow_modes
from credo.planner.unweighted import without_priors
from credo.planner.usage import uses
from credo.results.point_estimate import PointEstimate

_ORDERS = (1, 3, 5, 9, 15, 25, 41, 67, 109, 175)
#: A rule may have this many nodes, or more if it then computes so few entries of the density.
_NODES, _ENTRIES = 175, 4e6
#: In standard errors: the error that quadrature aims for, and the most that an estimate may have.
_AIM, _ALLOWED = 0.002, 0.1
_ROUNDS, _DRAWS, _BATCHES = 12, 2000, 10


class MarginalSearch:
    """The maximum over all but the `latent` unknowns. Its `error` is in standard errors."""

    def __init__(self, joint: Joint, latent: Sequence[str], init: Mapping[Node, Array]) -> None:
        if discrete := [u.name for u in joint.unknowns if u.support.discrete]:
            raise ModelError(
                f"{list(latent)} have no closed form, and numerical integration cannot handle the "
                f"discrete {discrete}.\n  Use cr.fit."
            )
        # The integral is the same for location + scale * z, which also has a limit at scale 0.
        self.joint, self.latent = standardise(remove_funnels(Plan(joint)).joint), latent
        problem = self.problem = Problem(self.joint, latent)
        with blaming_extreme_numbers(self.joint), np.errstate(all="ignore"):
            [start] = starts_of(problem, 1, init)
            blocks = LatentBlocks(problem.free, problem.terms, problem.latent, start)
        most_nodes = max(_NODES, _ENTRIES / blocks.entries)
        orders = [
            order for order in _ORDERS if blocks.width * math.log(order) <= math.log(most_nodes)
        ]
        #: Quadrature needs a rule finer than its own, to check it by.
        self._orders = orders[1:] if len(orders) > 2 else orders[:1]
        self.by_quadrature, self.error = len(self._orders) > 1, np.inf
        self._objective: Marginalised | SparseLaplace
        if not self.by_quadrature and (expansion := self._expansion()):
            problem = self.problem = Problem(expansion.joint, latent)
            self._objective = SparseLaplace(problem.objective, problem.coordinates, expansion)
            [start] = starts_of(
                problem, 1, {x: init[x] for x in init if x not in expansion.field.leaves}
            )
        elif blocks.width <= DENSE_LIMIT:
            self._objective = Marginalised(problem.objective, blocks, start)
        else:
            raise ModelError(
                f"{list(latent)} have no closed form, and are too many for Laplace's "
                "approximation, since they depend on each other and are not sparse and Gaussian.\n"
                "  Name the effects that all groups share as hyperparameters too, or use cr.fit."
            )
        effects = [u for u in joint.unknowns if u.name in latent]
        if not init and allows_narrow_modes(joint, joint.log_density(), [u.node for u in effects]):
            start = self._best_start(
                start, {joint.unknown_of[x].name for u in effects for x in uses(u)}
            )
        self._start = start

    @np.errstate(all="ignore")
    def _best_start(self, start: Array, parents: Collection[str]) -> Array:
        """`start`, unless a mode of the joint density leads to a higher maximum of the marginal."""
        problem = self.problem
        # Without their priors, the effects' scales would grow for ever, so they stay as they start.
        is_scale = problem.coordinates.split(problem.logarithmic & ~problem.latent)
        at, tethers = problem.coordinates.split(start), []
        for unknown, leaf in zip(problem.unknowns, problem.free, strict=True):
            if unknown.name in parents:
                stiffness = problem.latent.sum() * is_scale[leaf]
                tethers.append(to_node(-stiffness * (Expr(leaf) - at[leaf]) ** 2))
        modes = surveyed_modes(problem, total([*problem.terms, *tethers]))
        ends = run_from(self._objective, problem.logarithmic, [start, *modes])
        best = max(ends, key=lambda end: end.log_density, default=ends[0])
        return best.start if best.log_density > ends[0].log_density + 0.01 else start

    def _expansion(self) -> Expansion | None:
        """That of the latents, if together they are a Gaussian block."""
        keep = frozenset(u.name for u in self.joint.unknowns if u.name not in self.latent)
        block = find_block(Plan(self.joint, keep=keep), any_outcome=True)
        if block is None or len(block.latents) < len(self.latent):
            return None
        if expansion := expand(block):
            self.joint = block.joint
        return expansion

    @one_blas_thread()  # More threads would only spin between the factor's panels.
    def maximise(self) -> None:
        objective, orders, x = self._objective, self._orders, self._start
        while True:
            objective.order = orders[0]
            with blaming_extreme_numbers(self.joint):
                self.mode = maximum_above(self.problem, objective, self._start, x)
            if self.mode.error and len(orders) > 3:  # A coarse rule may be at fault.
                orders = orders[2:]
                continue
            if self.mode.error:
                raise self.mode.error
            x, axes = self.mode.x, _axes(self.mode)
            values, gradients = [], []
            for objective.order in orders:
                value, gradient = objective(x)
                values.append(value)
                gradients.append(axes @ gradient)
                if len(values) > 1:
                    change = np.linalg.norm(gradients[-1] - gradients[-2])
                    self.error = max(float(change), abs(values[-1] - values[-2]) / 10)
                    if self.error < _AIM:
                        break
            if len(values) <= 2:
                break
            orders = orders[len(values) - 2 :]
        objective.order = orders[0]
        rule = f"adaptive Gauss-Hermite quadrature with {orders[0]} nodes a dimension"
        rule = rule if self.by_quadrature else "Laplace's approximation"
        self.method = f"by {rule} over {quoted(self.latent)}"

    def run(self, settings: Settings) -> bool:
        """Maximise, and correct by sampling if need be. Returns whether the error is then small."""
        self.maximise()
        if not self.error < _ALLOWED:
            self.correct(settings)
        return self.error < _ALLOWED

    def correct(self, settings: Settings) -> None:
        """Quasi-Newton steps on sampled gradients, until a step is lost in their noise."""
        x, axes = self.mode.x, _axes(self.mode)
        if not len(axes):  # Every scale is at 0, where Laplace's approximation is exact.
            self.error = 0.0
            return
        covariance, moves = np.eye(len(axes)), 0
        step = before = np.zeros(len(axes))
        sampling = Settings(draws=_DRAWS, threads=settings.threads)
        for seed in settings.rng("marginal").integers(2**62, size=_ROUNDS):
            score, noise, reliable = self._score(x, axes, replace(sampling, seed=int(seed)))
            if np.linalg.norm(step) > 10 * noise.max() and (curve := step @ (before - score)) > 0:
                turn = np.eye(len(axes)) - np.outer(step, before - score) / curve
                covariance = turn @ covariance @ turn.T + np.outer(step, step) / curve
            settled = (np.abs(score) < np.maximum(3 * noise, _ALLOWED / 2)).all()
            self.error = float(noise.max()) if settled and reliable else np.inf
            if not np.isfinite(score).all() or (settled and not moves):
                break
            step, before = covariance @ score, score
            step = step / max(np.abs(step @ axes)[self.problem.logarithmic].max(initial=0), 1)
            x, moves = x + step @ axes, moves + 1
            if settled:
                break
        self.method += f", {'corrected' if moves else 'checked'} by sampling"
        if moves:
            found = self.mode.found
            factor = (axes.T @ np.linalg.cholesky(covariance))[found.movable]
            found = replace(found, x=x, optimum=replace(found.optimum, factor=factor))
            self.mode = replace(self.mode, x=x, log_density=self._objective(x)[0], found=found)
        self.mode.notes.append("The log density and the standard errors are approximate.")

    def _score(self, x: Array, axes: Array, settings: Settings) -> tuple[Array, Array, bool]:
        """The marginal gradient along `axes`, its Monte Carlo error, and the sampler's verdict."""
        problem, count = self.problem, settings.chains * settings.draws
        fixed = [u for u in self.joint.unknowns if u.name not in self.latent]
        arrays = problem.at([problem.values[u.node] for u in fixed], x, np.zeros(len(x), bool))
        given = without_priors(self.joint, [u.name for u in fixed]).given(
            {u.node: constant(value) for u, value in zip(fixed, arrays, strict=True)}
        )
        post = fit_joint(replace(given, derived=()), settings)
        values = problem.coordinates.constrain(x[None])
        values = {node: np.repeat(value, count, axis=0) for node, value in values.items()}
        effects = [u for u in problem.unknowns if u.name in self.latent]
        values |= {u.node: post[u.name].draws.reshape(count, *u.shape) for u in effects}
        free = evaluate_batch(list(map(problem.coordinates.inverse, effects)), values, count)
        # The effects' own gradient has mean zero. Following their modes cancels most of the noise.
        directions, point = self._objective.along_modes(x, axes), x.copy()
        scores = np.empty((count, len(axes)))
        for at, draw in enumerate(np.hstack([each.reshape(count, -1) for each in free])):
            point[problem.latent] = draw
            scores[at] = directions @ problem.objective(point)[1]
        means = scores.reshape(settings.chains * _BATCHES, -1, len(axes)).mean(axis=1)
        noise = means.std(axis=0, ddof=1) / np.sqrt(len(means))
        return means.mean(axis=0), noise, post.diagnostics.ok

    def estimate(self, what: str, derived: Sequence[Derived] = ()) -> PointEstimate:
        return point_estimate(self.problem, self.mode, f"{what}, {self.method}", derived)


def _axes(mode: Maximum) -> Array:
    """As rows, whole vectors of one standard error each, which are uncorrelated."""
    found, factor = mode.found, mode.found.optimum.factor
    if factor is None:
        raise ModelError(f"At most {DENSE_LIMIT:,} hyperparameters can be estimated at once.")
    axes = np.zeros((len(factor), len(found.x)))
    axes[:, found.movable] = np.diag(factor) if factor.ndim == 1 else factor.T
    return axes
