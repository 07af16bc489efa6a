"""What a posterior is drawn beside: its prior, its likelihood, and estimates without pooling."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions.numerical.inversion import ends
from credo.distributions.numerical.members import pick
from credo.errors import CredoError
from credo.graph import (
    Array,
    Node,
    constant,
    evaluate,
    evaluate_batch,
    gradient,
    plain,
    substitute,
    total,
    variable,
    variables,
)
from credo.graph.transform import fold_known
from credo.inference.fitted import Fit
from credo.model import Joint, Unknown
from credo.model.redacted import needs_redacted
from credo.planner.usage import is_normalised
from credo.plots.density import Beliefs, Function
from credo.results.marginals.analytic import entrywise
from credo.results.marginals.marginal import Marginal
from credo.results.restore import simulate
from credo.results.simulation import simulate_joint

_PRIOR_DRAWS, _MOST_PRIOR_ENTRIES = 50_000, 10**7
#: The share of each tail in which a density estimated from draws is too noisy to divide.
_NOISY_TAIL = 0.005


@dataclass(frozen=True)
class _Prior:
    pdf: Function
    support: tuple[float, float]
    #: If `pdf` is an estimate, where it is steady enough to divide by.
    span: tuple[float, float] | None = None


@np.errstate(all="ignore")
def beliefs(posterior: Fit, name: str | None, at: int, marginal: Marginal) -> Beliefs:
    """Those about the scalar `marginal`, which is at the flat position `at` of `name`."""
    joint, prior = posterior.joint, None
    found = Beliefs(marginal, support=tuple(marginal.quantile([0, 1]).tolist()))
    if name is None or not isinstance(unknown := joint[name], Unknown):
        return found
    with contextlib.suppress(CredoError):  # The plot does without a prior that cannot be found.
        prior = _marginal_prior(posterior, unknown, at)
    alone = sum(each.node.size for each in joint.unknowns) == 1
    found = replace(found, alone=alone)
    if prior is not None:
        proper = bool(unknown.prior.proper)
        found = replace(found, prior=prior.pdf, proper=proper, support=prior.support)
    if alone and (terms := _likelihood(joint)) is not None:
        return replace(found, log_likelihood=functools.partial(_along, terms, unknown.node))
    if prior is None or not (posterior.diagnostics.rows_used or joint.factors):
        return found
    rough = not marginal.exact or posterior.method in ("vi", "laplace") or prior.span is not None
    tail = _NOISY_TAIL if rough else 1e-7
    span = np.clip(marginal.quantile([tail, 1 - tail]), *(prior.span or prior.support))
    ratio = functools.partial(_log_ratio, marginal, prior.pdf, span)
    return replace(found, log_likelihood=ratio, rough=rough)


def _likelihood(joint: Joint) -> Node | None:
    with contextlib.suppress(CredoError):
        node = total(joint.likelihood_terms())
        return node if node.varies and not needs_redacted(node) else None
    return None


def _along(terms: Node, node: Node, x: Array) -> Array:
    return evaluate_batch([terms], {node: x.reshape(-1, *node.shape)}, len(x))[0]


def _log_ratio(marginal: Marginal, prior: Function, span: Array, x: Array) -> Array:
    """The marginal likelihood is the marginal posterior over the marginal prior."""
    logs, inside = np.full(x.shape, np.nan), (x >= span[0]) & (x <= span[1])
    if inside.any():
        logs[inside] = np.log(marginal.pdf(x[inside])) - np.log(prior(x[inside]))
    return logs


def _marginal_prior(posterior: Fit, unknown: Unknown, at: int) -> _Prior | None:
    """Its own density if that has known arguments, and otherwise an estimate from draws."""
    joint, needed = posterior.joint, {unknown.node}
    for each in reversed(joint.unknowns):
        needed |= set(variables(each.prior.nodes)) if each.node in needed else set()
    ancestors = [u for u in joint.unknowns if u.node in needed and u is not unknown]
    # A factor or an unnormalised prior further down reweights its ancestors too.
    odd = [u for u in joint.unknowns if not is_normalised(u.prior)]
    tilted = joint.factor_terms("prior") or any(variables(u.prior.nodes) for u in odd)
    size = min(_PRIOR_DRAWS, _MOST_PRIOR_ENTRIES // sum(node.size for node in needed))
    if tilted or any(u in odd for u in ancestors) or size < 200:
        return None
    rng = posterior.settings.rng("prior")
    values = simulate_joint(Joint(tuple(ancestors)), size, rng)
    count, support = size if ancestors else 1, (-np.inf, np.inf)
    if (law := entrywise(unknown.prior.over(values, count, unknown.shape))) is not None:
        parts = pick(law, (count, *plain(unknown.shape)), at + unknown.node.size * np.arange(count))
        lower, upper = ends(parts)
        support = float(lower.min()), float(upper.max())
        if not ancestors:
            return _Prior(parts.pdf, support)
    draws = simulate(unknown.prior, unknown.node, values, size, rng).reshape(1, size, -1)[..., at]
    sampled = Marginal(unknown.name, [], lambda: draws, True)
    return _Prior(sampled.pdf, support, tuple(sampled.quantile([_NOISY_TAIL, 1 - _NOISY_TAIL])))


def _medians(posterior: Fit, nodes: list[Node]) -> dict[Node, Array]:
    """Every entry is a value that was drawn, so that a discrete one stays whole."""
    return {
        node: np.quantile(posterior.values[node], 0.5, axis=0, method="nearest") for node in nodes
    }


def prior_centre(posterior: Fit, name: str) -> float | None:
    """The value that all entries are shrunk towards, if a hierarchical prior has just one."""
    unknown = posterior.joint[name]
    if isinstance(unknown, Unknown) and (parents := variables(unknown.prior.nodes)):
        with contextlib.suppress(CredoError):
            centres = np.unique(unknown.prior.at(_medians(posterior, parents)).mean())
            return float(centres[0]) if len(centres) == 1 and np.isfinite(centres[0]) else None
    return None


def _domain(terms: Node, free: Node, inside: Array) -> tuple[float, float]:
    """Rates end at 0, and probabilities at 1 too."""

    def ends_at(bound: float, side: int) -> bool:
        beyond = evaluate(terms, {free: np.full(inside.shape, bound + side / 2)})
        return bool(np.all((bound - inside) * side > 0) and not np.isfinite(beyond))

    return 1e-300 if ends_at(0, -1) else -np.inf, 1 - 1e-15 if ends_at(1, 1) else np.inf


@np.errstate(all="ignore")
def unpooled(posterior: Fit, name: str) -> Array | None:
    """Each entry's maximum likelihood estimate, with the other unknowns at their medians.

    It is NaN for an entry that has none, and None unless each row informs a single entry.
    """
    node = posterior.joint[name].node
    if node.kind != "float" or not node.varies or node.size < 2 or needs_redacted(node):
        return None
    if np.allclose(posterior[name].draws.sum(axis=-1), 1):  # No share can move alone.
        return None
    free = variable("unpooled", node.shape)
    if (terms := _likelihood(posterior.joint.given({node: free}))) is None:
        return None
    others = _medians(posterior, [each for each in variables([terms]) if each is not free])
    [terms] = substitute([terms], {each: constant(value) for each, value in others.items()})
    if not terms.varies:
        return None
    [derivatives] = fold_known(gradient(terms, [free]))

    def score(x: Array) -> Array:
        return evaluate(derivatives, {free: x})

    lower, middle, upper = np.quantile(posterior[name].draws, [0.1, 0.5, 0.9], axis=(0, 1))
    here, positions = score(middle), np.arange(node.size).reshape(middle.shape)
    for bit in range((node.size - 1).bit_length()):  # Any two entries differ in some bit.
        moved = (positions >> bit) & 1 == 1
        shifted = middle + moved * (upper - middle)
        if not np.allclose(score(shifted)[~moved], here[~moved]):
            return None
    # Bisect for the point where the likelihood stops rising, or its domain ends.
    near, far = middle, middle + 50 * (upper - lower) * np.sign(here)
    reach, far = far, np.clip(far, *_domain(terms, free, middle))
    rises_on = (score(far) * here > 0) & (far == reach)
    for _ in range(24):
        between = (near + far) / 2
        rising = score(between) * here > 0
        near, far = np.where(rising, between, near), np.where(rising, far, between)
    # A score that has merely underflowed marks no maximum.
    found = ~rises_on & (here != 0) & ((score(far) * here < 0) | (abs(score(near) / here) > 1e-6))
    return np.where(found, near, np.nan) if found.any() else None
