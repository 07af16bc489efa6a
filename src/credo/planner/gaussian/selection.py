"""Choose what to integrate out: which unknowns can go, and which of them as group effects."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from credo.distributions import Flat
from credo.graph import Node, variables
from credo.graph.affine import Forms, linear_form, linearity
from credo.model import Outcome, Unknown
from credo.planner.discrete.states import few_states
from credo.planner.discrete.ties import is_tied
from credo.planner.domains import ranges_of
from credo.planner.gaussian import maps
from credo.planner.gaussian.cost import beside_shrunk, pays, too_wide
from credo.planner.gaussian.design import Layout, candidate_axes, worth_columns
from credo.planner.gaussian.effects import GroupEffect, grouping_of
from credo.planner.gaussian.system import System
from credo.planner.gaussian.terms import (
    Term,
    is_gaussian,
    obstacle,
    read_term,
)
from credo.planner.gaussian.variance import may_be_conjugate
from credo.planner.parts import connect
from credo.planner.plan import Plan
from credo.planner.reduced import ReducedFactor, written_name
from credo.planner.tuning import MOST_FACTORISED


class Selection:
    """The systems of a plan, and why each other unknown that might have gone stays."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.joint = plan, plan.joint
        self.reasons: dict[Node, str] = {}
        self.free = {
            u.node: u
            for u in self.joint.unknowns
            if (is_gaussian(u) or type(u.prior) is Flat) and u.node.size and u.name not in plan.keep
        }
        self._unknowns = self.joint.unknown_of
        self._ranges = ranges_of(self.joint)
        self._read = functools.cache(
            functools.partial(read_term, ranges=self._ranges, forms=Forms())
        )
        self._variables = functools.cache(lambda *nodes: variables(nodes))
        self._check_uses()
        while True:
            before = len(self.free)
            terms = self._terms()
            self._check_terms(terms)
            if len(self.free) == before:
                self.systems = [self._system(*part) for part in self._components(terms)]
            if len(self.free) == before:
                break

    def _keep(self, nodes: Sequence[Node], why: str) -> None:
        stack = [(node, why) for node in reversed(nodes)]
        while stack:
            node, why = stack.pop()
            if unknown := self.free.pop(node, None):
                self.reasons[node] = why and f"{unknown.name!r} {why}"
                why = why and f"enters the prior of {unknown.name!r}, which stays"
                stack += [(parent, why) for parent in variables(unknown.prior.nodes)]

    def _check_uses(self) -> None:
        """Keep whatever anything but a Gaussian mean depends on."""
        sources: list[Unknown | Outcome] = [*self.joint.outcomes, *self.joint.unknowns]
        for source in sources:
            used = [node for node in source.nodes if node is not source.node]
            name = repr(written_name(source))
            if not is_gaussian(source):
                self._keep(variables(used), f"enters {name}, which is {source.distribution.family}")
            elif fault := obstacle(source):
                self._keep(variables(used), f"enters {name}, which is {fault}")
            elif isinstance(source, Unknown) and source.node not in self.free:
                self._keep(variables(used), f"enters the prior of {name}, which stays")
            else:
                mean, spread = source.distribution.nodes
                self._keep(variables([spread]), f"enters the scale of {name}")
                found = [self._unknowns[node] for node in self._variables(mean, spread)]
                if labels := [u for u in found if self._is_summed_by_rows(u)]:
                    why = f"enters {name} with {labels[0].name!r}, which is summed row by row"
                    self._keep(self._variables(mean), why)
                self._note_priors(self._variables(mean))
        for factor in self.joint.factors:
            why = "" if isinstance(factor, ReducedFactor) else f"enters the factor {factor.name!r}"
            self._keep(variables([factor.node]), why)

    def _is_summed_by_rows(self, u: Unknown) -> bool:
        if not u.support.discrete or u.node.size <= 1:
            return False
        # Tied states are listed anyway, and then every unknown that goes saves a sampler's work.
        return not (few_states([u], self.joint, "exact") and is_tied(u, self.joint))

    def _note_priors(self, nodes: Sequence[Node]) -> None:
        """Name the other priors in a mean, but for the scales of non-centred effects."""
        for u in map(self._unknowns.__getitem__, nodes):
            is_scale = len(nodes) > 1 and u.node.size == 1 and self._ranges[u.node].non_negative
            if not (is_gaussian(u) or type(u.prior) is Flat or is_scale):
                self.reasons[u.node] = f"{u.name!r} has a {u.prior.family} prior"

    @property
    def _scalars_left(self) -> int:
        return sum(node.size for node in self._unknowns if node not in self.free)

    def _held(self, *nodes: Node) -> list[Node]:
        return [node for node in self._variables(*nodes) if node in self.free]

    def _terms(self) -> list[Term]:
        outcomes = [o for o in self.joint.outcomes if is_gaussian(o) and o.events_used]
        sources: list[Unknown | Outcome] = [
            o for o in outcomes if not obstacle(o) and self._links(o)
        ]
        return [self._read(s) for s in sources + [u for u in self.free.values() if is_gaussian(u)]]

    def _links(self, source: Unknown | Outcome) -> list[Node]:
        """The unknowns that tie a term to others: its free ones, and a conjugate variance."""
        mean, spread = source.distribution.nodes
        links = self._held(mean, source.node)
        few = 0 < len(self.free) <= MOST_FACTORISED
        if few and sum(node.size for node in self.free) <= MOST_FACTORISED:
            links += [n for n in self._variables(spread) if may_be_conjugate(self._unknowns[n])]
        return links

    def _check_terms(self, terms: Sequence[Term]) -> None:
        atoms = {
            atom: written_name(term.source) for term in terms for atom in term.atoms if atom.args
        }
        found = linearity(list(atoms))
        for atom, name in atoms.items():
            bent = [node for node, linear in found[atom].items() if not linear]
            self._keep(bent, f"enters the mean of {name!r} non-linearly")
        for atom, name in atoms.items():
            if len(found[atom]) > 1:
                held = [node for node in found[atom] if node in self.free]
                flat = [node for node in held if not is_gaussian(self.free[node])]
                why = f"is multiplied by another unknown in the mean of {name!r}"
                self._keep(flat, why)
                held = [node for node in held if node in self.free]
                self._keep(sorted(held, key=lambda node: node.size)[:-1], why)

    def _components(self, terms: Sequence[Term]) -> Iterator[tuple[list[Unknown], list[Term]]]:
        links = {term: self._links(term.source) for term in terms}
        roots = connect([*([node] for node in self.free), *links.values()])
        nodes: dict[Node, list[Node]] = defaultdict(list)
        given: dict[Node, set[Node]] = defaultdict(set)
        for node, root in roots.items():
            nodes[root].append(node)
        for term, linked in links.items():
            given[roots[linked[0]]].update(self._variables(*term.source.distribution.nodes))
        # Scalars given the same unknowns go in one step, however many a loop has declared.
        keys = {
            root: root
            if any(n.shape for n in own)
            else frozenset(given[root].difference(self.free))
            for root, own in nodes.items()
        }
        found: dict[object, tuple[list[Unknown], list[Term]]] = {}
        for node, unknown in self.free.items():
            found.setdefault(keys[roots[node]], ([], []))[0].append(unknown)
        for term, linked in links.items():
            if (key := keys[roots[linked[0]]]) in found:
                found[key][1].append(term)
        return iter(found.values())

    def _system(self, unknowns: list[Unknown], terms: list[Term]) -> System:
        atoms: dict[Node, list[Node]] = {u.node: [] for u in unknowns}
        for term in terms:
            for atom in term.atoms:
                for node in self._variables(atom):
                    if node in atoms and node is not term.value and atom not in atoms[node]:
                        atoms[node].append(atom)
        effects: list[GroupEffect] = []
        for unknown in sorted(unknowns, key=lambda u: u.node.size)[::-1]:
            for effect in self._effects(unknown, atoms[unknown.node]):
                if self._go_together([*effects, effect], terms):
                    effects.append(effect)
                    break
        grouped = {effect.layout.atom for effect in effects}
        shared = tuple(u for u in unknowns if u.node not in grouped)
        system = System(
            tuple(sorted(effects, key=lambda e: list(atoms).index(e.layout.atom))),
            shared,
            tuple(term for term in terms if term.value not in grouped),
            {atom: u.node for u in shared for atom in atoms[u.node] if atom is not u.node},
        )
        if (wide := too_wide(system, atoms)) is not None:
            self._keep([wide], "has too many entries that rows tie to other unknowns")
        elif shared and not pays(system, self.plan, self._scalars_left):
            staying = beside_shrunk(system) or [u.node for u in shared]
            self._keep(staying, "is cheaper to sample than to integrate out at every step")
        return system

    def _effects(self, unknown: Unknown, atoms: list[Node]) -> Iterator[GroupEffect]:
        """Each way to read an unknown as group effects."""
        prior = self._read(unknown) if is_gaussian(unknown) else None
        axes, direct = candidate_axes(unknown.node), atoms == [unknown.node]
        if prior and prior.chol is not None:
            axes = [0] if unknown.node.ndim == 2 else []
        if not direct and (prior is None or linear_form(prior.mean)):
            return
        for axis in axes if atoms else ():
            layout = Layout(unknown.node, axis)
            found = [maps.layout_of(atom, layout) for atom in atoms]
            if all(found):
                yield GroupEffect(layout, prior, tuple(filter(None, found)))

    def _go_together(self, effects: list[GroupEffect], terms: list[Term]) -> bool:
        nodes, grouping = {effect.layout.atom for effect in effects}, grouping_of(effects)
        priors = [effect.prior for effect in effects if effect.prior]
        others = [term for term in terms if term not in priors]
        if any(nodes.intersection(self._variables(prior.mean)) for prior in priors):
            return False
        if len(priors) < len(effects):  # Flat effects need all their rows in one R factor.
            touching = [term for term in others if grouping.touches(term)]
            alike = {t.scale.node if len(t.scale.which) == 1 else t for t in touching}
            others_in = System(tuple(effects), (), tuple(touching), {}).kept_atoms
            rowwise = not all(worth_columns(atom, touching) for atom in others_in)
            if priors or len(alike) > 1 or (len(touching) > 1 and rowwise):
                return False
        return grouping.fits(others)
