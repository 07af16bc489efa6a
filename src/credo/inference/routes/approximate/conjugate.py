"""Mean field over a conditionally conjugate model, with a standard distribution for each factor."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from credo.distributions import Categorical, Distribution, MvNormal, Normal
from credo.engines.threads import one_blas_thread
from credo.engines.variational.coordinate import MeanField, ascend_factors
from credo.errors import ModelError
from credo.graph import Array, Node, constant, evaluate_batch, plain, walk
from credo.inference.routes.approximate.checking import UNSETTLED, check, check_note, problems
from credo.inference.settings import Settings
from credo.planner import Plan
from credo.planner.mean_field import Obstacle, read_conjugate
from credo.results.approximation import Approximation
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain
from credo.results.result import Estimate, Result

_ONE_LABELLING = (
    "The factors describe one labelling of the components. If others fit as well, the ELBO and "
    "the checks cover that one alone."
)


def solve(plan: Plan, settings: Settings) -> Result:
    if settings.init:
        raise ModelError("The conjugate family starts from the data, and takes no init=.")
    joint = plan.joint
    try:
        with one_blas_thread(), np.errstate(all="ignore"):
            structure = read_conjugate(joint)
            fit = ascend_factors(structure, settings.rng("starts"))
    except Obstacle as obstacle:
        raise ModelError(
            f"The conjugate family does not apply: {obstacle}.\n"
            "  Use cr.VI(family='mean_field'), method='vi' or method='auto'."
        ) from None
    factors = dict(_factors(fit))
    log_density = joint.log_density()

    def sample(count: int, rng: np.random.Generator) -> tuple[Array, dict[Node, Array]]:
        """log q, and draws."""
        draws = {node: factor.sample(count, rng) for node, factor in factors.items()}
        logs = sum(factors[n].log_density(x).reshape(count, -1).sum(1) for n, x in draws.items())
        return np.asarray(logs), {node: x.reshape(count, *node.shape) for node, x in draws.items()}

    def draw(count: int, rng: np.random.Generator) -> tuple[Array, dict[Node, Array]]:
        log_q, values = sample(count, rng)
        return evaluate_batch([log_density], values, count)[0] - log_q, values

    # NumPy takes some twenty times as long for each entry as a kernel does.
    work = 20 * sum(node.size for node in walk([log_density]) if node.varies)
    verdict = check(plan, draw, work, settings)
    faults = verdict.faults + ([] if fit.converged else [UNSETTLED])
    values = sample(settings.chains * settings.draws, settings.rng("draws"))[1]
    named = {u.name: factors[u.node] for u in joint.unknowns}
    shapes = {u.name: plain(u.shape) for u in joint.unknowns}
    trace = np.array(fit.trace) + structure.prior_constant + structure.likelihood_constant
    likelihood = sum(fit.expected(term) for term in structure.terms if term.is_likelihood)
    entropies = [factors[block.node].entropy().sum() for block in structure.blocks]
    listed = ", ".join(f"{name!r} {factor.family}" for name, factor in named.items())
    return Result(
        "vi",
        (
            f"Fitted factors ({listed}) by {len(trace)} sweeps of coordinate ascent.",
            check_note(verdict),
        ),
        Diagnostics(
            problems=problems(faults, "conjugate"),
            cautions=(_ONE_LABELLING,) if structure.labels else (),
            pareto_k=verdict.k,
        ),
        draws={u.name: by_chain(values[u.node], settings.chains) for u in joint.unknowns},
        laws={name: law for name, law in named.items() if plain(law.shape) == shapes[name]},
        log_integral=None if faults or structure.labels else verdict.log_integral,
        details=Approximation(
            "conjugate",
            {name: np.reshape(factor.mean(), shapes[name]) for name, factor in named.items()},
            {name: np.reshape(factor.std(), shapes[name]) for name, factor in named.items()},
            named,
            fit.plain_entropy + float(sum(entropies)),
            Estimate(float(trace[-1]), 0.0, "ELBO"),
            trace,
            expected_log_likelihood=likelihood + structure.likelihood_constant,
        ),
    )


def _factors(fit: MeanField) -> Iterator[tuple[Node, Distribution]]:
    """A correlated unknown with several axes has a factor over its flat entries."""
    for (node, span), spread in zip(fit.structure.gaussians.items(), fit.covariances, strict=True):
        mean = fit.mean[span]
        if spread.ndim == 1:
            yield node, Normal(mean.reshape(node.shape), np.sqrt(spread).reshape(node.shape))
        else:
            yield node, MvNormal(mean, cov=spread)
    for block, factor in fit.factors.items():
        yield block.node, block.form.distribution(tuple(map(constant, factor.a)))
    for label, chances in fit.chances.items():
        if label.node is not None:
            yield label.node, Categorical(chances.reshape(*label.shape, label.classes))
