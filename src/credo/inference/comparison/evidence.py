"""The marginal likelihood on every route, and Bayes factors."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from credo.errors import InferenceWarning, ModelError, quoted
from credo.graph import Array, Expr, Node, evaluate_batch, to_node, variables
from credo.graph.ops.views import reshape
from credo.inference.fit import fit_joint
from credo.inference.fitted import Fit
from credo.inference.routes.exact import closed_form_evidence
from credo.inference.settings import Seed, Settings, entropy_of
from credo.model import Joint, Model
from credo.planner import Coordinates
from credo.planner.propriety import unnormalised_prior
from credo.planner.reparam import RECENTRE
from credo.results.comparison.same_data import require_same_data
from credo.results.result import Estimate

#: An error under this is not worth trying other coordinates for.
_GOOD_ERROR = 0.02
_CHAINS_DISAGREE = 1.05


@dataclass(frozen=True)
class BayesFactor(Estimate):
    """A ratio of marginal likelihoods. `log` holds its logarithm, which cannot overflow."""

    log: Estimate = field(kw_only=True)


def log_evidence(posterior: Fit, seed: Seed) -> Estimate:
    _require_normalised(posterior.joint)
    estimate = _estimate(posterior, seed)
    if problems := posterior.diagnostics.problems:
        message = f"The fit is unreliable, and so is its evidence. {problems[0]}"
        warnings.warn(message, InferenceWarning, stacklevel=3)
        estimate = replace(estimate, method=f"{estimate.method}, from an UNRELIABLE fit")
    if fixed := posterior.hyperparameters:
        given = f"given the fitted {quoted(fixed)}"
        estimate = replace(estimate, method=f"{estimate.method}, {given}")
    return estimate


def bayes_factor(a: Fit | Model, b: Fit | Model, *, seed: Seed = None) -> BayesFactor:
    """How much more probable the data are under `a` than under `b`. Models are fitted first."""
    for each in (a, b):
        if not isinstance(each, Fit | Model):
            raise ModelError(f"bayes_factor takes posteriors or models, not {type(each).__name__}.")
        _require_normalised(each.joint)
    require_same_data({"the first": a.joint, "the second": b.joint}, in_order=False)
    if any(isinstance(each, Fit) and each.hyperparameters for each in (a, b)):
        message = (
            "Empirical Bayes chose its hyperparameters to suit these data, which flatters that "
            "model. For a true Bayes factor, give them priors and use cr.fit."
        )
        warnings.warn(message, InferenceWarning, stacklevel=2)
    rng = np.random.default_rng(entropy_of(seed))
    fits = (
        x if isinstance(x, Fit) else fit_joint(x.joint, Settings(seed=entropy_of(rng)))
        for x in (a, b)
    )
    above, below = (log_evidence(each, None if seed is None else rng) for each in fits)
    method = " over ".join(dict.fromkeys([above.method, below.method]))
    log = Estimate(above.value - below.value, math.hypot(above.error, below.error), method)
    with np.errstate(over="ignore"):
        ratio = float(np.exp(log.value))
    return BayesFactor(ratio, ratio * log.error if log.error else 0.0, method, log=log)


def _require_normalised(joint: Joint) -> None:
    if culprit := unnormalised_prior(joint):
        raise ModelError(
            f"The evidence is undefined, because of {culprit}.\n"
            "  Use a proper prior, or compare predictions with post.loo()."
        )


def _estimate(posterior: Fit, seed: Seed) -> Estimate:
    result = posterior.result
    if result.log_integral is not None:
        return result.log_integral
    if posterior.method == "exact":
        return closed_form_evidence(posterior.plan)
    if posterior.method in ("vi", "laplace"):
        raise ModelError(
            "This approximation is too far from the posterior for importance sampling to give "
            "the evidence, and its ELBO (post.elbo()) is only a lower bound.\n"
            "  Fit with method='auto'."
        )
    if (rhat := result.diagnostics.max_rhat or 1.0) > _CHAINS_DISAGREE:
        raise ModelError(
            f"The chains disagree (R-hat is {rhat:.2f}), so their draws cannot give the evidence."
            "\n  Mend the fit first: see post.diagnostics."
        )
    return _bridged(posterior, posterior.settings.reseeded(seed))


def _bridged(posterior: Fit, settings: Settings) -> Estimate:
    from credo.engines.search.labels import of_one_labelling
    from credo.engines.variational.density import Density
    from credo.inference.routes.approximate.starting import crew_for
    from credo.results.comparison.bridge import bridge

    found, count = [], posterior.draw_count
    with crew_for(replace(settings, progress=False)) as crew:
        for joint, values in _forms(posterior):
            coordinates = Coordinates(joint)
            parts = evaluate_batch([coordinates.inverse(u) for u in joint.unknowns], values, count)
            points = np.hstack([part.reshape(count, -1) for part in parts])
            density = Density(coordinates.free, coordinates.log_density(), crew)
            chains = points.reshape(settings.chains, settings.draws, -1)
            rng = settings.rng("bridge")
            attempt = bridge(of_one_labelling(coordinates, density, points), chains, rng)
            found += [attempt] * attempt.overlaps
            if attempt.overlaps and attempt.error < _GOOD_ERROR:
                break
    if not found:
        raise ModelError(
            f"Bridge sampling cannot give the evidence: in {points.shape[1]} dimensions, the "
            f"{count} draws overlap too little with a Gaussian fitted to them.\n"
            f"  Fit with more draws, such as draws={10 * settings.draws}, or use post.loo()."
        )
    best = min(found, key=lambda attempt: attempt.error)
    return Estimate(best.log_integral, best.error, "bridge sampling")


def _forms(posterior: Fit) -> Iterator[tuple[Joint, Mapping[Node, Array]]]:
    """The joint that was sampled, with its draws; if that was non-centred, the centred too.

    The parts that a field or a series was split into are not stored, so it is taken whole.
    """
    plan, values = posterior.plan, dict(posterior.all_draws("Bridge sampling"))
    drawn = {node.attrs["name"] for node in values}
    while not drawn.issuperset(unknown.name for unknown in plan.joint.unknowns):
        plan = replace(plan, rewrites=plan.rewrites[:-1])
    if plan.rewrites and plan.rewrites[-1].rule == RECENTRE:
        standard = {unknown.name: unknown.node for unknown in plan.joint.unknowns}
        for step in plan.rewrites[-1].restores:
            assert isinstance(step.source, Node)
            z = standard[step.node.attrs["name"]]
            inverse = _solved_for(z, step.source, step.node)
            values[z] = evaluate_batch([inverse], values, posterior.draw_count)[0]
        yield plan.joint, values
        plan = replace(plan, rewrites=plan.rewrites[:-1])
    yield plan.joint, values


def _solved_for(z: Node, node: Node, value: Node) -> Node:
    """`z` in terms of the `value` of `node`, which shifts, scales and perhaps exponentiates it."""
    while node is not z:
        inner = next(arg for arg in node.args if z in variables([arg]))
        y, other = Expr(value), Expr(node.args[inner is node.args[0]] if node.args[1:] else inner)
        match node.op.name:
            case "add":
                value = to_node(y - other)
            case "multiply":
                value = to_node(y / other)
            case "exp":
                value = to_node(np.log(y))
            case "matmul" if inner is node.args[0]:
                value = to_node(y @ np.linalg.inv(other))
            case name:
                assert name == "reshape"
                value = reshape(value, inner.shape)
        node = inner
    return value
