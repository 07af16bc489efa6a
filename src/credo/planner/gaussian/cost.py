"""Whether a system's shared coefficients cost less to integrate out than to sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from credo.graph import Node, variables
from credo.model import Outcome
from credo.planner.gaussian.design import spreads_out, worth_columns
from credo.planner.gaussian.system import System
from credo.planner.plan import Plan
from credo.planner.tuning import (
    COLUMN_LIMIT,
    FEW_COEFFICIENTS,
    MOST_FACTORISED,
    MOST_REVISITED_ENTRIES,
)


def too_wide(system: System, atoms: Mapping[Node, Sequence[Node]]) -> Node | None:
    """A coefficient whose `atoms` would need too many dense columns."""
    owner = {atom: u.node for u in system.coefficients for atom in (u.node, *atoms[u.node])}
    wide = [atom for atom in owner if atom.size > COLUMN_LIMIT]
    wide += [
        piece.atom
        for term in system.all_terms
        for piece in term.form
        if piece.atom in owner and piece.atom in atoms[owner[piece.atom]]
        if not piece.same_entries_in_each_row
        and not spreads_out(piece.atom.size, term.rows, wide=True)
    ]
    return owner[wide[0]] if wide else None


def beside_shrunk(system: System) -> list[Node]:
    """A few coefficients with a known prior, without which the others may have one basis."""
    nodes = {u.node for u in system.coefficients}
    plain = [t.value for t in system.terms if t.value in nodes and not t.scale_variables]
    few = 2 * sum(node.size for node in plain) < sum(node.size for node in nodes)
    return plain if few and not (system.effects or system.mapped) else []


def pays(system: System, plan: Plan, scalars_left: int) -> bool:
    terms, nodes = system.all_terms, {u.node for u in system.coefficients}
    size = sum(node.size for node in (*nodes, *system.mapped))
    by_rows = not all(worth_columns(atom, terms) for atom in system.kept_atoms)
    if (not by_rows and _has_one_basis(system)) or plan.method == "exact" or plan.keep:
        return size <= 2 * COLUMN_LIMIT
    outcomes = [term for term in terms if isinstance(term.source, Outcome)]
    by_rows |= any(t.scale.base and 4 * t.scale.base.size > t.rows for t in outcomes)
    # As in b * f(x, rate), where the unknowns that stay change the design in every row.
    by_rows |= any(atom.size > 4 * node.size for atom, node in system.mapped.items())
    if (
        size > MOST_FACTORISED
        or by_rows * size * sum(t.rows for t in terms) > MOST_REVISITED_ENTRIES
    ):
        return False
    if scalars_left <= 1 or (scalars_left == 2 and plan.method == "quadrature"):
        return True
    # A sampler gains only by losing a funnel, and there is none if the rows pin them down.
    shrunk = any(term.value in nodes and term.scale_variables for term in terms)
    shrunk |= not nodes.issuperset(variables(system.mapped))
    loose = sum(term.rows for term in outcomes) < 2 * size and not beside_shrunk(system)
    return shrunk and (loose or size <= FEW_COEFFICIENTS) and not (by_rows or system.effects)


def _has_one_basis(system: System) -> bool:
    """Whether one change of basis makes the coefficients independent at every scale."""
    terms = system.all_terms
    scales = {term.scale.node for term in terms}
    return (
        len(scales) <= 2
        and all(scale is None or scale.size == 1 for scale in scales)
        and not (system.has_unknown_maps or any(term.unknown_chol for term in terms))
        and (scales <= {None} or not any(effect.prior for effect in system.effects))
    )
