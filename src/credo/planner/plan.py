"""A plan: the exact rewrites applied to a model, and the smaller joint that they leave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from credo.distributions import Distribution
from credo.graph import Node, substitute, variables
from credo.model import Joint
from credo.planner.details import Coefficients, Details, GaussianDetails, Substitution


@dataclass(frozen=True, eq=False)
class Restore:
    """How to get a variable back: draw it from a distribution, or compute it.

    `source` may use the unknowns that its rewrite keeps, and the variables restored before it.
    """

    node: Node
    source: Distribution | Node


@dataclass(frozen=True, eq=False)
class Rewrite:
    """One exact step: p(kept, removed, y) = joint(kept, y) p(removed | kept, y), constants kept.

    A step that removes an unknown with an improper prior must refuse if its integral is infinite.
    """

    rule: str
    #: What it did, in the user's names. It may run to several lines.
    description: str
    joint: Joint
    #: The removed unknowns, and any helper variables, in the order in which to draw them.
    restores: tuple[Restore, ...] = ()
    #: By name, the marginal of a removed unknown given only those that `joint` keeps.
    laws: Mapping[str, Distribution] = field(default_factory=dict)
    details: Details = field(default_factory=Details)

    @property
    def gaussian(self) -> GaussianDetails | None:
        """Its details, if it integrated out Gaussian unknowns and knows their joint law."""
        return self.details if isinstance(self.details, GaussianDetails) else None

    def gaussian_for(self, *nodes: Node) -> GaussianDetails | None:
        """The same, if `nodes` use something that it removed, and otherwise only what it kept.

        What an earlier rewrite removed may depend on these unknowns, so it cannot be a given.
        """
        if self.gaussian is None:
            return None
        gone = set(variables(nodes)) - {unknown.node for unknown in self.joint.unknowns}
        return self.gaussian if gone and gone <= {step.node for step in self.restores} else None


@dataclass(frozen=True)
class Declined:
    """Why a rule does not apply where a user might expect it to."""

    rule: str
    reason: str


@dataclass(frozen=True, eq=False)
class Plan:
    original: Joint
    #: The method that was asked for. A rule that does not pay still applies if "exact" needs it.
    method: str = "auto"
    #: Names that no rule may remove or reparameterise, such as those to be optimised.
    keep: frozenset[str] = frozenset()
    rewrites: tuple[Rewrite, ...] = ()
    declined: tuple[Declined, ...] = ()
    #: Whether a rule may form normal equations, which lose digits that QR would keep.
    sparse: bool = True

    @property
    def joint(self) -> Joint:
        """What is left for an engine. It has no derived quantities and no simulated outcomes."""
        if self.rewrites:
            return self.rewrites[-1].joint
        observed = tuple(outcome for outcome in self.original.outcomes if outcome.observed)
        if len(observed) == len(self.original.outcomes) and not self.original.derived:
            return self.original
        return replace(self.original, outcomes=observed, derived=())

    @property
    def restores(self) -> list[Restore]:
        """Every removed variable, in an order in which they can be drawn."""
        return [step for rewrite in reversed(self.rewrites) for step in rewrite.restores]

    @property
    def leading(self) -> Coefficients | None:
        """What an engine may draw as it goes, so that the other removed variables can wait."""
        return self.rewrites[-1].details.leading if self.rewrites else None

    @property
    def laws(self) -> dict[str, Distribution]:
        """The marginals of removed unknowns that depend only on the unknowns that are left."""
        left = {unknown.node for unknown in self.joint.unknowns}
        latest = {name: law for rewrite in self.rewrites for name, law in rewrite.laws.items()}
        return {name: law for name, law in latest.items() if left.issuperset(variables(law.nodes))}

    def in_parts(self, node: Node) -> Node:
        """The same expression, in the unknowns that took the place of any that were split."""
        for rewrite in (each for each in self.rewrites if isinstance(each.details, Substitution)):
            values = {s.node: s.source for s in rewrite.restores if isinstance(s.source, Node)}
            [node] = substitute([node], values)
        return node

    def then(self, rewrite: Rewrite) -> Plan:
        return replace(self, rewrites=(*self.rewrites, rewrite))

    @property
    def reasons(self) -> str:
        """Why each rule declined, as further lines of an error's message."""
        return "".join(f"\n  {each.rule}: {each.reason}" for each in self.declined)

    def explain(self) -> list[str]:
        done = [f"{rewrite.rule}: {rewrite.description}" for rewrite in self.rewrites]
        return done + [f"Declined {each.rule}: {each.reason}" for each in self.declined]
