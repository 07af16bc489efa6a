"""What a fit that is saved with `data=False` keeps in place of its rows."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.distributions.numerical.tabulated import Stacked, Tabulated
from credo.graph import Array, evaluate, walk
from credo.graph.partitioned import is_partitioned
from credo.graph.transform import fold_known
from credo.inference.fitted import Fit
from credo.inference.update import as_prior
from credo.model import Joint
from credo.model.joint import graphs_of
from credo.model.withheld import Rows, is_withheld, needs_withheld, without_rows
from credo.numerics import tabulate_free
from credo.planner import Plan
from credo.planner.reduced import as_declared
from credo.results.comparison.closed_form import closed_form_evidence
from credo.results.marginals.marginal import Marginal


def entries_without_rows(posterior: Fit, draws: dict[str, Array]) -> dict[str, Any]:
    """The entries of a file that differ, given the draws of the unknowns."""
    rows = Rows.of(posterior.joint)
    joint = without_rows(posterior.joint, rows)
    # A derived quantity that sums over the rows keeps its draws. One that shows them cannot.
    summaries = [
        each.name
        for each, before in zip(joint.derived, posterior.joint.derived, strict=True)
        if each.name in posterior and before.node.varies
        if not (needs_withheld(each.node) and rows.run_along(each.shape))
        if not rows.are_picked_by(before.node)
    ]
    evidence = posterior.result.log_integral
    if evidence is None and posterior.method == "exact":
        evidence = closed_form_evidence(posterior.plan)
    return {
        "model": joint,
        "has_rows": False,
        "log_integral": evidence,
        "draws": draws | {name: posterior[name].draws for name in summaries},
        "condensed": _condensed(posterior.plan, rows),
    }


def _condensed(plan: Plan, rows: Rows) -> Joint | None:
    """An exact posterior as a joint of sufficient statistics, unless some of those are rows."""
    small = as_prior(plan)
    if small is None:
        return None
    small = replace(as_declared(small), coords={}).map_graph(fold_known)
    nodes = walk(graphs_of(small.declarations))
    held = [node for node in nodes if "value" in node.attrs]
    if any(node in rows.leaves or rows.run_along(node.shape) for node in held):
        return None
    written = set(walk(graphs_of(plan.original.declarations)))
    statistics = np.concatenate([[], *(evaluate(n).ravel() for n in held if n not in written)])
    # A factorisation of a single row may change its sign and its last digits.
    telling = np.sort(abs(statistics[statistics != np.round(statistics)]))
    for leaf in (leaf for leaf in rows.leaves if telling.size and not is_withheld(leaf)):
        if is_partitioned(leaf):  # It cannot be searched for those values.
            return None
        values = abs(1.0 * evaluate(leaf))
        below, above = (np.searchsorted(telling, values * (1 + gap)) for gap in (-1e-14, 1e-14))
        if np.any(below < above):
            return None
    return small


def retabulated(law: Distribution | None) -> Distribution | None:
    """Quadrature starts its search at values of the data, and its panels may show them."""
    if isinstance(law, Stacked):
        parts = tuple(map(retabulated, law.parts))
        return None if any(part is None for part in parts) else Stacked(parts, law.size)
    if not isinstance(law, Tabulated):
        return law
    old, levels = law.curve, np.linspace(0.001, 0.999, 99)
    # Where no tail was left over, the table ends.
    low, high = np.where(np.isnan(old.line.rate[0]), old.line.ends[0], [-np.inf, np.inf])

    def log_density(u: Array) -> Array:
        return np.where((u >= low) & (u <= high), old.log_free_density(u), -np.inf)

    with np.errstate(all="ignore"):
        quantiles = old.quantile(levels)
        new = tabulate_free(log_density, old.scale, old.scale.free(quantiles))
        same = np.allclose(new.cdf(quantiles), levels, rtol=0, atol=1e-6)
        same &= np.allclose(new.var(), old.var(), rtol=1e-5, atol=0, equal_nan=True)
    return Tabulated(new) if same else None


def marginals_without_rows(
    posterior: Fit, draws: Mapping[str, Array], laws: Mapping[str, Distribution | None]
) -> dict[str, Marginal]:
    """A derived quantity answers from what was stored for it, and is left out if nothing can."""
    marginals = dict(posterior.marginals)
    for each in posterior.joint.derived:
        if each.name in marginals and each.name in draws:
            old, stored = marginals[each.name], functools.partial(draws.__getitem__, each.name)
            law = laws.get(each.name) or (None if needs_withheld(each.node) else old.law)
            marginals[each.name] = Marginal(each.name, old.labels, stored, old.independent, law)
        elif needs_withheld(each.node):
            marginals.pop(each.name, None)
    return marginals
