"""What a fit that is saved with `data=False` keeps in place of its rows."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from credo.distributions import Distribution
from credo.distributions.numerical.tabulated import Stacked, Tabulated
from credo.graph import (
    Array,
    Node,
    constant,
    dependents,
    evaluate,
    substitute,
    variable,
    variables,
    walk,
)
from credo.graph.ops.indexing import NONZERO
from credo.graph.transform import fold_known
from credo.inference.fitted import Fit
from credo.inference.routes.exact import closed_form_evidence
from credo.inference.saving.contents import Contents
from credo.inference.saving.disclosure import Disclosure
from credo.inference.saving.provenance import Provenance
from credo.inference.update import as_prior
from credo.model import Joint
from credo.model.joint import Labels, graphs_of
from credo.model.redacted import needs_redacted, redacted
from credo.numerics import tabulate_free
from credo.planner.reduced import as_declared
from credo.results.marginals.marginal import Marginal
from credo.results.storage import nodes_written


def without_rows(
    fit: Fit, contents: Contents, disclose: bool
) -> tuple[Contents, dict[str, Distribution | None]]:
    """The contents of a file without the rows, and the laws that loading could not find again."""
    disclosure = Disclosure(fit, contents.draws)
    provenance = disclosure.provenance
    model = _redacted_joint(provenance)
    if not disclose:
        disclosure.check(model, nodes_written(model))
    draws = dict(contents.draws) | {
        each.name: fit[each.name].draws
        for each in fit.joint.derived
        if each.name in fit and each.node.varies and provenance.is_summary(each.node)
    }
    evidence = fit.result.log_integral
    if evidence is None and fit.method == "exact":
        evidence = closed_form_evidence(fit.plan)
    contents = replace(
        contents,
        model=model,
        has_rows=False,
        settings={**contents.settings, "init": {}},  # A start is often the observations themselves.
        draws=draws,
        log_integral=evidence,
        condensed=_condensed(fit, disclosure),
    )
    # Draws blur a row that informs an unknown alone, or is in its prior. A formula would show it.
    hinted = () if fit.method == "exact" else disclosure.hints
    unknowns = fit.joint.unknowns
    blurred = {u.node for u in unknowns if u.name in hinted or provenance.has_private_prior(u)}
    lawful = [name for name in draws if blurred.isdisjoint(variables([fit.joint[name].node]))]
    return contents, {name: retabulated(fit[name].law) for name in lawful}


def _redacted_joint(provenance: Provenance) -> Joint:
    """Stand-ins take the place of what is left out, and constants that of its summaries."""

    def strip(roots: list[Node]) -> list[Node]:
        new = {}
        for node in dependents(roots, provenance.redacted):
            if node in provenance.redacted or node.op is NONZERO:  # Its shape needs its mask.
                new[node] = redacted(node.attrs.get("name"), node.shape, node.kind)
            elif not node.varies and provenance.pools(node) and not needs_redacted(node):
                value = evaluate(node)
                new[node] = constant(value.astype(int) if node.kind == "int" else value)
        return substitute(roots, new)

    joint = provenance.joint.map_graph(strip)
    outcomes = tuple(replace(outcome, present=None) for outcome in joint.outcomes)
    folded = (*joint.folded_inputs, *sorted(_inputs_read(provenance.joint) - _inputs_read(joint)))
    coords = _needed_labels(provenance)
    return replace(joint, outcomes=outcomes, coords=coords, folded_inputs=folded)


def _inputs_read(joint: Joint) -> set[str]:
    used = set(walk(graphs_of((*joint.in_density, *joint.derived))))
    return {each.name for each in joint.inputs if each.node in used}


def _needed_labels(provenance: Provenance) -> dict[str, Labels]:
    """Those of reported quantities, of an outcome's columns, and of groups that are looked up."""
    joint, rows = provenance.joint, provenance.rows
    used = set(walk(graphs_of((*joint.in_density, *joint.derived))))
    summaries = [each for each in joint.derived if provenance.is_summary(each.node)]
    dims = {dim for each in (*joint.unknowns, *summaries) for dim in each.dims}
    dims |= {each.into for each in joint.inputs if each.node in used}
    for each in (*joint.outcomes, *joint.derived):
        columns = enumerate(each.dims[1:], 1)
        dims |= {dim for at, dim in columns if not provenance.axes.of(each.node, [at]) & rows}
    unused = {i.into: range(len(joint.coords[i.into])) for i in joint.inputs if i.into}
    return unused | {dim: labels for dim, labels in joint.coords.items() if dim in dims}


def _condensed(fit: Fit, disclosure: Disclosure) -> Joint | None:
    """An exact posterior as a joint of sufficient statistics, if each of those pools rows."""
    provenance, joint = disclosure.provenance, fit.joint
    counts = [outcome.events_used for outcome in joint.outcomes if outcome.events_used]
    if (small := as_prior(fit.plan)) is None or disclosure.hints or 1 in counts:
        return None
    if any(map(provenance.has_private_prior, joint.unknowns)):
        return None
    # Rows in Dask cannot be searched for copies.
    if not all(node.in_memory for node in graphs_of(joint.outcomes)):
        return None
    unreduced = walk(graphs_of(small.declarations), lambda node: not node.varies and not node.shape)
    if not provenance.redacted.isdisjoint(unreduced):
        return None
    small = replace(as_declared(small), coords={}).map_graph(fold_known)
    pooled = sum(outcome.events_used for outcome in small.outcomes) < max(sum(counts), 1)
    return small if pooled and not disclosure.copies(walk(graphs_of(small.declarations))) else None


def retabulated(law: Distribution | None) -> Distribution | None:
    """Quadrature starts its search at values of the data, and its panels may show them."""
    if isinstance(law, Stacked):
        parts = tuple(part for part in map(retabulated, law.parts) if part is not None)
        return Stacked(parts, law.size) if len(parts) == len(law.parts) else None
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
            law = laws.get(each.name) or (None if needs_redacted(each.node) else old.law)
            new = marginals[each.name] = Marginal(
                each.name, old.labels, stored, old.independent, law
            )
            leaf = variable(each.name, old.shape, each.node.kind)
            node = leaf if needs_redacted(each.node) else each.node
            new.expressions = functools.partial(posterior.expressions, node)
        elif needs_redacted(each.node):
            marginals.pop(each.name, None)
    return marginals
