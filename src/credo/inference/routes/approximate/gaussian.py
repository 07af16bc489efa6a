"""From a fitted Gaussian to a checked result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution, LogNormal, Normal
from credo.engines.importance.proposal import distinct_draws
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array, Node
from credo.inference.routes.approximate.checking import check, check_note, problems
from credo.inference.routes.approximate.mending import mend
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.results.approximation import Approximation
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain, restore
from credo.results.result import Result

if TYPE_CHECKING:
    from credo.inference.routes.approximate.starting import Search


def gaussian_result(
    search: Search,
    q: Gaussian,
    family: str,
    notes: Sequence[str],
    faults: Sequence[str] = (),
    trace: Array | None = None,
    may_mend: bool = False,
) -> Result:
    plan, coordinates = search.plan, search.coordinates
    density, settings = search.density, search.settings

    def draw(count: int, rng: np.random.Generator) -> tuple[Array, dict[Node, Array]]:
        z = rng.standard_normal((count, density.size))
        points = q.place(z)
        return density.values(points) - q.log_density(z), coordinates.constrain(points)

    verdict = check(plan, draw, density.kernel.work, settings)
    mended = None
    if may_mend and verdict.faults and not (faults or verdict.far_off):
        mended = mend(density, q, settings.chains * settings.draws, settings.rng("mend"))
    if mended and search.unseen_faults(mended.matched, mended.check):
        mended = None
    faults = [] if mended else [*faults, *verdict.faults] or search.unseen_faults(q, verdict)
    names = [unknown.name for unknown in plan.joint.unknowns]
    means, scales = (
        dict(zip(names, coordinates.split(flat).values(), strict=True))
        for flat in (q.mean, q.scale)
    )
    factors = _marginals(coordinates, means, scales)
    trace = np.array([verdict.elbo.value]) if trace is None else trace
    declared = {unknown.node for unknown in plan.original.unknowns}
    unchanged = {u.name for u in plan.joint.unknowns if u.node in declared}
    result = Result(
        settings.route,
        (*notes, check_note(verdict)),
        Diagnostics(
            problems=problems(faults, family),
            pareto_k=verdict.k,
            gradient_evaluations=density.gradient_evaluations,
        ),
        laws={name: law for name, law in factors.items() if name in unchanged},
        log_integral=None if faults else verdict.log_integral,
        details=Approximation(
            family, means, scales, factors, q.entropy, verdict.elbo, trace, q.factor
        ),
    )
    if mended is None:
        values = draws_of(q, coordinates, settings)
        return replace(result, draws=restored_draws(plan, values, settings))
    size = settings.chains * settings.draws
    chosen, repeats = distinct_draws(mended.weights, size, settings.rng("draws"))
    values = coordinates.constrain(np.repeat(mended.points[chosen], repeats, axis=0))
    note = (
        f"It was a near miss: {verdict.faults[0]}. So the answer is resampled from "
        f"{len(mended.points):,} weighted draws of a Student-t around it, with a Pareto k of "
        f"{mended.check.k:.2f}."
    )
    ess = min(mended.effective_size, size**2 / np.square(repeats).sum())
    return replace(
        result,
        notes=(*result.notes, note),
        diagnostics=replace(result.diagnostics, pareto_k=mended.check.k, min_ess=float(ess)),
        draws=restored_draws(plan, values, settings),
        laws={},
        independent=False,
        statistics={"diverged": np.zeros((settings.chains, settings.draws))},  # As ArviZ expects.
        log_integral=mended.check.log_integral,
    )


def draws_of(q: Gaussian, coordinates: Coordinates, settings: Settings) -> dict[Node, Array]:
    z = settings.rng("draws").standard_normal((settings.chains * settings.draws, len(q.mean)))
    return coordinates.constrain(q.place(z))


def restored_draws(
    plan: Plan, values: Mapping[Node, Array], settings: Settings
) -> dict[str, Array]:
    count = settings.chains * settings.draws
    restored = restore(plan, values, count, settings.rng("restore"))
    return {u.name: by_chain(restored[u.node], settings.chains) for u in plan.original.unknowns}


def _marginals(
    coordinates: Coordinates, means: Mapping[str, Array], scales: Mapping[str, Array]
) -> dict[str, Distribution]:
    laws: dict[str, Distribution] = {}
    for unknown, free in zip(coordinates.joint.unknowns, coordinates.free, strict=True):
        name, value = unknown.name, coordinates.values[unknown.node]
        plain = value is free
        valid = np.isfinite(means[name] + scales[name]).all() and (scales[name] > 0).all()
        if valid and (plain or (value.op.name == "exp" and value.args[0] is free)):
            laws[name] = (Normal if plain else LogNormal)(means[name], scales[name])
    return laws
