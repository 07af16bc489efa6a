"""Gaussian unknowns that are integrated out together."""

from __future__ import annotations

from dataclasses import dataclass

from credo.graph import Node, variables
from credo.graph.affine import ONE
from credo.model import Unknown
from credo.planner.gaussian.design import Columns, worth_columns
from credo.planner.gaussian.effects import GroupEffect
from credo.planner.gaussian.terms import Term


@dataclass(frozen=True, eq=False)
class System:
    """Unknowns that go together, and every term that holds them."""

    effects: tuple[GroupEffect, ...]
    coefficients: tuple[Unknown, ...]
    #: All terms but the effects' priors.
    terms: tuple[Term, ...]
    #: The atoms that are a linear map of a coefficient, and that coefficient.
    mapped: dict[Node, Node]

    @property
    def all_terms(self) -> list[Term]:
        return [*self.terms, *(effect.prior for effect in self.effects if effect.prior)]

    @property
    def removed(self) -> list[Node]:
        return [u.node for u in self.coefficients] + [e.layout.atom for e in self.effects]

    @property
    def kept_atoms(self) -> list[Node]:
        taken = {*self.removed, *self.mapped, *(a.atom for e in self.effects for a in e.atoms)}
        atoms = dict.fromkeys(atom for term in self.all_terms for atom in term.atoms)
        return [atom for atom in atoms if atom.varies and atom not in taken]

    @property
    def columns(self) -> Columns:
        """The coefficients, their mapped atoms, and the kept atoms that are worth columns."""
        terms, kept = self.all_terms, self.kept_atoms
        worth = [atom for atom in kept if worth_columns(atom, terms)]
        if len(worth) < len(kept):  # Every row is visited anyway, and a gather beats many columns.
            pieces = [piece for term in self.terms for piece in term.form]
            indexed = {piece.atom for piece in pieces if not piece.same_entries_in_each_row}
            worth = [atom for atom in worth if atom not in indexed]
        return Columns((*(u.node for u in self.coefficients), *self.mapped, *worth, ONE))

    @property
    def has_unknown_maps(self) -> bool:
        atoms = [*self.mapped, *(a.atom for effect in self.effects for a in effect.atoms)]
        return not set(variables(atoms)) <= set(self.removed)
