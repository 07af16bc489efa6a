"""What a posterior is drawn beside: its prior, its likelihood, and estimates without pooling."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution
from credo.distributions.inversion import ends
from credo.distributions.members import pick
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
from credo.model import Unknown
from credo.model.withheld import needs_withheld
from credo.plots.density import Beliefs, Function
from credo.results.analytic import entrywise
from credo.results.marginal import Marginal
from credo.results.restore import simulate

if TYPE_CHECKING:
    from credo.inference.posterior import Posterior

_PRIOR_DRAWS, _MOST_PRIOR_ENTRIES = 4000, 2 * 10**7
#: The share of each tail in which a density estimated from draws is too noisy to divide.
_NOISY_TAIL = 0.005


@np.errstate(all="ignore")
def beliefs(posterior: Posterior, name: str, at: int, marginal: Marginal) -> Beliefs:
    """Those about the scalar `marginal`, which is at the flat position `at` of `name`."""
    joint = posterior.joint
    unknown, support = joint[name], (-np.inf, np.inf)
    if not isinstance(unknown, Unknown):
        return Beliefs(marginal, support=range_of(marginal))
    alone, prior = sum(each.node.size for each in joint.unknowns) == 1, None
    with contextlib.suppress(CredoError):  # The plot does without a prior that cannot be found.
        prior, support = _marginal_prior(posterior, unknown, at)
    if prior is None:
        support = range_of(marginal)
    terms = _likelihood(posterior)
    if alone and terms is not None:
        log_likelihood = functools.partial(_along, terms, unknown.node)
    elif prior is not None and posterior.diagnostics.rows_used:
        trusted = marginal.exact and posterior.method not in ("vi", "laplace")
        tail = 1e-7 if trusted else _NOISY_TAIL
        span = marginal.quantile([tail, 1 - tail])
        log_likelihood = functools.partial(_log_ratio, marginal, prior, span)
    else:
        log_likelihood = None
    return Beliefs(marginal, prior, bool(unknown.prior.proper), log_likelihood, alone, support)


def range_of(marginal: Marginal) -> tuple[float, float]:
    low, high = marginal.quantile([0, 1])
    return float(low), float(high)


def _likelihood(posterior: Posterior) -> Node | None:
    with contextlib.suppress(CredoError):
        node = total(posterior.joint.likelihood_terms())
        return node if node.varies and not needs_withheld(node) else None
    return None


def _along(terms: Node, node: Node, x: Array) -> Array:
    return evaluate_batch([terms], {node: x.reshape(-1, *node.shape)}, len(x))[0]


def _log_ratio(marginal: Marginal, prior: Function, span: Array, x: Array) -> Array:
    """The marginal likelihood is the marginal posterior over the marginal prior."""
    logs, inside = np.full(x.shape, np.nan), (x >= span[0]) & (x <= span[1])
    if inside.any():
        logs[inside] = np.log(marginal.pdf(x[inside])) - np.log(prior(x[inside]))
    return logs


def _marginal_prior(
    posterior: Posterior, unknown: Unknown, at: int
) -> tuple[Function | None, tuple[float, float]]:
    """The mean of its conditional density over draws of its ancestors, and its support."""
    joint, needed = posterior.joint, {unknown.node}
    for each in reversed(joint.unknowns):
        needed |= set(variables(each.prior.nodes)) if each.node in needed else set()
    ancestors = [u for u in joint.unknowns if u.node in needed and u is not unknown]
    # A factor or an unnormalised prior further down reweights its ancestors too.
    odd = [u for u in joint.unknowns if not (u.prior.proper and getattr(u.prior, "normalised", 1))]
    tilted = joint.factor_terms("prior") or any(variables(u.prior.nodes) for u in odd)
    size = min(_PRIOR_DRAWS, _MOST_PRIOR_ENTRIES // sum(node.size for node in needed))
    if tilted or any(u in odd for u in ancestors) or size < 200:
        return None, (-np.inf, np.inf)
    rng, values = posterior.settings.rng("prior"), dict[Node, Array]()
    for each in ancestors:
        values[each.node] = simulate(each.prior, each.node, values, size, rng)
    count = size if ancestors else 1
    law = entrywise(unknown.prior.over(values, count, unknown.shape))
    if law is None:
        draws = simulate(unknown.prior, unknown.node, values, size, rng).reshape(1, size, -1)
        sampled = Marginal(unknown.name, [], lambda: draws[..., at], True)
        return sampled.pdf, (-np.inf, np.inf)
    parts = pick(law, (count, *plain(unknown.shape)), at + unknown.node.size * np.arange(count))
    lower, upper = ends(parts)
    return functools.partial(_mean_density, parts), (float(lower.min()), float(upper.max()))


def _mean_density(parts: Distribution, x: Array) -> Array:
    return np.nanmean(parts.pdf(x[:, None]), axis=1)


def _medians(posterior: Posterior, nodes: list[Node]) -> dict[Node, Array]:
    """Every entry is a value that was drawn, so that a discrete one stays whole."""
    return {
        node: np.quantile(posterior.values[node], 0.5, axis=0, method="nearest") for node in nodes
    }


def prior_centre(posterior: Posterior, name: str) -> float | None:
    """The value that all entries are shrunk towards, if a hierarchical prior has just one."""
    unknown = posterior.joint[name]
    if isinstance(unknown, Unknown) and (parents := variables(unknown.prior.nodes)):
        with contextlib.suppress(CredoError):
            centres = np.unique(unknown.prior.at(_medians(posterior, parents)).mean())
            return float(centres[0]) if len(centres) == 1 and np.isfinite(centres[0]) else None
    return None


@np.errstate(all="ignore")
def unpooled(posterior: Posterior, name: str) -> Array | None:
    """Each entry's maximum likelihood estimate, with the other unknowns at their medians.

    It is NaN for an entry that has none, and None unless each row informs a single entry.
    """
    node, terms = posterior.joint[name].node, _likelihood(posterior)
    if terms is None or node.kind != "float" or not node.varies or node.size < 2:
        return None
    free = variable("unpooled", node.shape)
    [terms] = substitute([terms], {node: free})
    others = _medians(posterior, [each for each in variables([terms]) if each is not free])
    [terms] = substitute([terms], {each: constant(value) for each, value in others.items()})
    if not terms.varies:
        return None
    [slopes] = fold_known(gradient(terms, [free]))

    def slope(x: Array) -> Array:
        return evaluate(slopes, {free: x})

    lower, middle, upper = np.quantile(posterior[name].draws, [0.1, 0.5, 0.9], axis=(0, 1))
    here, positions = slope(middle), np.arange(node.size).reshape(middle.shape)
    for bit in range((node.size - 1).bit_length()):  # Any two entries differ in some bit.
        moved = (positions >> bit) & 1 == 1
        if not np.allclose(slope(np.where(moved, upper, middle))[~moved], here[~moved]):
            return None
    # Bisect for the point where the likelihood stops rising, or stops being defined.
    near, far = middle, middle + 50 * (upper - lower) * np.sign(here)
    rises_on = slope(far) * here > 0
    for _ in range(24):
        between = (near + far) / 2
        rising = slope(between) * here > 0
        near, far = np.where(rising, between, near), np.where(rising, far, between)
    # A slope that has merely underflowed marks no maximum.
    found = ~rises_on & (here != 0) & ((slope(far) * here < 0) | (abs(slope(near) / here) > 1e-6))
    return np.where(found, near, np.nan) if found.any() else None
