"""Laplace's approximation of a latent Gaussian model, at the peak of the marginal of its scales.

The joint density peaks where the scales vanish, if anywhere. So the latents are integrated out
first, and the Gaussian then lets them follow the other unknowns linearly, as TMB's does.
"""

from __future__ import annotations

import math

import numpy as np

from credo.engines.optimise import kernel_objective, maximise, restrict
from credo.engines.optimise.laplace import SparseLaplace
from credo.engines.optimise.objective import INTEGRAL_NOISE
from credo.engines.starts import prior_guess
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array, Node, evaluate_batch, substitute
from credo.graph.ops.remote import remote_functions
from credo.inference.routes.approximate.checking import WIDEST, check, check_note, problems
from credo.inference.routes.approximate.gaussian import restored_draws
from credo.inference.routes.approximate.starting import crew_for
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.planner.latent import LatentBlock, find_block
from credo.planner.latent.expansion import expand
from credo.planner.latent.separation import scales_of
from credo.planner.ruggedness import allows_narrow_modes
from credo.results.approximation import Approximation
from credo.results.diagnostics import Diagnostics
from credo.results.result import Result

#: The marginal is read at so many standard deviations along each axis, for tails that draws miss.
_SLICE = np.arange(-12.0, 7.0)
_ENTROPY_DRAWS = 200


def solve(plan: Plan, settings: Settings) -> Result | None:
    """None unless the plan has Gaussian effects with unknown scales, whose marginal has a peak."""
    block = find_block(plan, any_outcome=True)
    if not block or not scales_of(block) or not (expansion := expand(block)):
        return None
    coordinates = Coordinates(expansion.joint)
    log_density = coordinates.log_density()
    narrow = allows_narrow_modes(plan.original, log_density, block.values)
    if narrow or remote_functions([log_density]):
        return None
    with crew_for(settings) as crew:
        density = Density(coordinates.free, log_density, crew)
        marginal = SparseLaplace(kernel_objective(density.kernel), coordinates, expansion)
        init, hyper = plan.original.point(settings.init), ~marginal.latent
        x = prior_guess(coordinates, init)[0]
        x = max(x, x * ~coordinates.logarithmic, key=lambda start: marginal(start)[0])
        logs = coordinates.logarithmic[hyper]
        peak = maximise(restrict(marginal, x, hyper), x[hyper], logs, noise=INTEGRAL_NOISE)
        x[hyper] = peak.x
        if not peak.converged or peak.factor is None or (mode := marginal.mode(x)) is None:
            return None
        q = _Nested(block, marginal, mode, Gaussian.of(peak.x, peak.factor))

        def draw(count: int, rng: np.random.Generator) -> tuple[Array, dict[Node, Array]]:
            points, log_q = q.draw(count, rng)
            return density.values(points) - log_q, q.constrain(points)

        verdict = check(plan, draw, density.kernel.work, settings)
        faults = verdict.faults or q.long_tails()
        ratios, values = draw(settings.chains * settings.draws, settings.rng("draws"))
    plain, count = Coordinates(plan.joint), len(ratios)
    parts = evaluate_batch([plain.inverse(u) for u in plan.joint.unknowns], values, count)
    free = dict(zip((u.name for u in plan.joint.unknowns), parts, strict=True))
    some = {leaf: part[:_ENTROPY_DRAWS] for leaf, part in zip(plain.free, parts, strict=True)}
    [log_p] = evaluate_batch([plain.log_density()], some, min(count, _ENTROPY_DRAWS))
    note = (
        f"Integrated out {block.size:,} effects by Laplace's method with a sparse Cholesky factor, "
        f"and fitted a Gaussian to the peak of the other {hyper.sum():,} unconstrained coordinates."
    )
    return Result(
        settings.route,
        (note, check_note(verdict)),
        Diagnostics(problems=problems(faults, "laplace"), pareto_k=verdict.k),
        draws=restored_draws(plan, values, settings),
        log_integral=None if faults else verdict.log_integral,
        details=Approximation(
            "laplace",
            {name: np.asarray(each.mean(axis=0)) for name, each in free.items()},
            {name: np.asarray(each.std(axis=0)) for name, each in free.items()},
            {},
            float(np.mean(ratios[: len(log_p)] - log_p)),
            verdict.elbo,
            np.array([verdict.elbo.value]),
        ),
    )


class _Nested:
    """A Gaussian over the other unknowns, and one over the latents given those."""

    def __init__(
        self, block: LatentBlock, marginal: SparseLaplace, mode: Array, outer: Gaussian
    ) -> None:
        self._marginal, self._mode, self._outer = marginal, mode, outer
        axes = np.zeros((len(outer.mean), len(mode)))
        axes[:, ~marginal.latent] = outer.place(np.eye(len(axes))) - outer.mean
        self._axes = marginal.along_modes(mode, axes)
        nodes = substitute(list(block.plan_values.values()), marginal.coordinates.values)
        self._values = dict(zip(block.plan_values, nodes, strict=True))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points, and their log densities."""
        z, latent = rng.standard_normal((count, len(self._axes))), self._marginal.latent
        normals = rng.standard_normal((count, latent.sum()))
        deviations, log_densities = self._marginal.deviations(self._mode, normals)
        points = self._mode + z @ self._axes
        points[:, latent] += deviations
        return points, log_densities + self._outer.log_density(z)

    def constrain(self, points: Array) -> dict[Node, Array]:
        """The plan's unknowns."""
        free = self._marginal.coordinates.split(points)
        arrays = evaluate_batch(list(self._values.values()), free, len(points))
        return dict(zip(self._values, arrays, strict=True))

    def long_tails(self) -> list[str]:
        coordinates, hyper = self._marginal.coordinates, np.flatnonzero(~self._marginal.latent)
        names = np.repeat(
            [x.attrs["name"] for x in coordinates.free], [x.size for x in coordinates.free]
        )
        for at, axis in zip(hyper, self._axes, strict=True):
            logs = np.array([self._marginal(self._mode + t * axis)[0] for t in _SLICE])
            weights = np.exp(logs - logs.max())
            if not math.sqrt(weights @ _SLICE**2 / weights.sum()) < WIDEST:
                return [f"the posterior of {str(names[at])!r} has a long tail, which it leaves out"]
        return []
