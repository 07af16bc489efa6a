"""Find the unknowns that are jointly Gaussian given the others, however a model is written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from credo.distributions import Flat
from credo.distributions.abilities import structure_of
from credo.distributions.gaussian_form import GaussianForm
from credo.graph import Node, dependents, is_affine, variables
from credo.graph.affine.parts import linear_group
from credo.graph.sparse import Quadratic
from credo.model import Joint, Outcome, Unknown
from credo.planner.plan import Plan
from credo.planner.reparam import with_loadings
from credo.planner.tuning import DEEPEST_HIERARCHY, FEWEST_EFFECTS
from credo.planner.usage import uses

Reader = Callable[[Unknown | Outcome], GaussianForm | None]


@dataclass(frozen=True, eq=False)
class LatentBlock:
    """Gaussian unknowns x, with log density -1/2 of the `quadratics` given the other unknowns.

    Outcomes that are not Gaussian add their log likelihood, which sees x through the `predictors`.
    """

    #: The plan's density, in which each x that has an unknown scale is non-centred.
    joint: Joint
    #: The unknowns of that joint that make up x. Each has the name of the one that it stands for.
    latents: tuple[Unknown, ...]
    #: Those of the plan, in terms of that joint's.
    values: dict[Node, Node]
    #: The quadratics of the latents' priors, and of the Gaussian outcomes.
    priors: tuple[Quadratic, ...]
    likelihoods: tuple[Quadratic, ...]
    #: Linear functions of x that are exactly zero.
    constraints: tuple[Node, ...]
    #: Every outcome of that joint that depends on x.
    outcomes: tuple[Outcome, ...]
    #: For each that is not Gaussian, nodes of its arguments that are affine in x, row by row.
    predictors: dict[Outcome, list[Node]]

    @property
    def quadratics(self) -> tuple[Quadratic, ...]:
        return self.priors + self.likelihoods

    @property
    def leaves(self) -> list[Node]:
        return [unknown.node for unknown in self.latents]

    @property
    def plan_values(self) -> dict[Node, Node]:
        """Every unknown of the plan, in terms of that joint's."""
        return {unknown.node: unknown.node for unknown in self.hyperparameters} | self.values

    @property
    def size(self) -> int:
        return sum(node.size for node in self.leaves)

    @property
    def hyperparameters(self) -> tuple[Unknown, ...]:
        """All the other unknowns, whose priors are free of x."""
        latents = set(self.latents)
        return tuple(unknown for unknown in self.joint.unknowns if unknown not in latents)


def find_block(plan: Plan, any_outcome: bool = False) -> LatentBlock | None:
    """The largest block. Unless `any_outcome`, it enters only Gaussian outcomes."""
    read = _unless_scaled_by_latents(plan) if any_outcome else form_as_declared
    free = _Search(plan.joint, plan.keep, any_outcome, read).free
    if not free:
        return None
    joint, values = with_loadings(plan.joint, _shallow(free))
    latents = tuple(joint[unknown.name] for unknown in free.values())
    leaves = {unknown.node for unknown in latents}
    outcomes = tuple(o for o in joint.outcomes if o.events_used and not leaves.isdisjoint(uses(o)))
    sources: list[Unknown | Outcome] = [*latents, *outcomes]
    forms = {source: read(source) for source in sources}
    return LatentBlock(
        joint,
        latents,
        {node: values.get(node, node) for node in free},
        tuple(each for u in latents if (form := forms[u]) for each in form.quadratics),
        tuple(each for o in outcomes if (form := forms[o]) for each in form.quadratics),
        tuple(form.constraints for u in latents if (form := forms[u]) and form.constraints),
        outcomes,
        {o: predictors_of(o.dist.nodes, leaves) for o in outcomes if forms[o] is None},
    )


def gaussian_unknowns(joint: Joint, keep: frozenset[str], read: Reader) -> dict[Node, Unknown]:
    """Those of the largest block, if only what `read` gives a form counts as Gaussian."""
    return _Search(joint, keep, False, read).free


def form_as_declared(source: Unknown | Outcome) -> GaussianForm | None:
    if isinstance(source, Unknown):
        if type(source.prior) is Flat:
            return GaussianForm(())
        return structure_of(source.prior).gaussian_form(source.node)
    used = source.used()
    if used.is_censored:
        return None
    form = structure_of(used.dist).gaussian_form(used.node)
    if form is None or used.weight is None:
        return form
    if used.dist.event_shape:
        return None
    weighted = (replace(each, weight=each.weight * used.weight) for each in form.quadratics)
    return replace(form, quadratics=tuple(weighted))


def _unless_scaled_by_latents(plan: Plan) -> Reader:
    """A Normal outcome whose scale is a Gaussian field, as a volatility is, is like any other."""
    long = (u for u in plan.joint.unknowns if u.node.size >= FEWEST_EFFECTS)
    fields = {u.name for u in long if u.name not in plan.keep and form_as_declared(u)}

    def read(source: Unknown | Outcome) -> GaussianForm | None:
        form = form_as_declared(source)
        if form and isinstance(source, Outcome):
            scales = variables(each.weight for each in form.quadratics)
            return None if any(leaf.attrs["name"] in fields for leaf in scales) else form
        return form

    return read


def _shallow(free: dict[Node, Unknown]) -> list[str]:
    """The arrays to non-centre. Along a chain, that would tie each link to all before it."""
    depths: dict[Node, int] = {}
    for node, unknown in free.items():
        depths[node] = 1 + max((depths.get(parent, 0) for parent in uses(unknown)), default=0)
    return [u.name for n, u in free.items() if n.size > 1 and depths[n] <= DEEPEST_HIERARCHY]


def bends(roots: Sequence[Node], leaves: Iterable[Node]) -> tuple[set[Node], list[Node]]:
    """The nodes under `roots` that are affine in the leaves, and the others that depend on them."""
    affine, bent = set(leaves), dict[Node, None]()
    for node in dependents(roots, affine):
        if node.args and (bent.keys() & node.args or linear_group(node, affine) is None):
            bent[node] = None
        else:
            affine.add(node)
    return affine, list(bent)


def predictors_of(roots: Sequence[Node], leaves: Iterable[Node]) -> list[Node]:
    affine, bent = bends(roots, leaves)
    ends = [*roots, *(arg for node in bent for arg in node.args)]
    return [node for node in dict.fromkeys(ends) if node in affine]


class _Search:
    """Starts from every Gaussian or flat unknown, and gives up those that cannot belong."""

    def __init__(self, joint: Joint, keep: frozenset[str], any_outcome: bool, read: Reader) -> None:
        form = functools.cache(read)
        self.free = {
            u.node: u
            for u in joint.unknowns
            if u.node.size and u.name not in keep and (own := form(u))
            if all(is_affine(each.residual, {u.node}) for each in own.quadratics)
        }
        for unknown in joint.unknowns:
            if unknown.node not in self.free:
                self._give_up(unknown.prior.nodes)
        self._give_up(factor.node for factor in joint.factors)
        observed = [outcome.used() for outcome in joint.outcomes if outcome.events_used]
        others = [outcome for outcome in observed if form(outcome) is None]
        if not any_outcome:
            self._give_up(node for outcome in others for node in outcome.nodes)
        sources: list[Unknown | Outcome] = [*self.free.values(), *observed]
        residuals = []
        for source in sources:
            if own := form(source):
                rest = source.distribution.nodes
                for location in own.locations:
                    rest.remove(location)
                self._give_up([*rest, *(each.weight for each in own.quadratics)])
                residuals += [each.residual for each in own.quadratics]
        while self.free and (
            self._straighten(residuals, lambda _: False)
            or any(self._straighten(o.dist.nodes, _by_rows(o)) for o in others)
        ):
            pass

    def _give_up(self, nodes: Iterable[Node]) -> bool:
        """Whatever these depend on stays, and so does whatever its prior depends on."""
        before, waiting = len(self.free), variables(nodes)
        while waiting:
            if unknown := self.free.pop(waiting.pop(), None):
                waiting += uses(unknown)
        return len(self.free) < before

    def _straighten(self, roots: Sequence[Node], may_bend: Callable[[Node], bool]) -> bool:
        """Give up some of what the roots are not affine in, if there is any."""
        affine, bent = bends(roots, self.free)
        curved, factors = list[Node](), list[Node]()
        for node in bent:
            groups = node.op.linear_in
            linear = range(len(node.args)) if groups == "all" else {i for g in groups for i in g}
            faulty = {at: x for at, x in enumerate(node.args) if x in affine and not may_bend(x)}
            curved += [arg for at, arg in faulty.items() if at not in linear]
            factors += sorted(faulty.values(), key=self._entries)[:1]
        # In exp(s) * z, giving up s is enough. In a * z, the one with fewer entries goes.
        return self._give_up(curved) or self._give_up(factors[:1])

    def _entries(self, node: Node) -> int:
        return sum(leaf.size for leaf in variables([node]) if leaf in self.free)


def _by_rows(outcome: Outcome) -> Callable[[Node], bool]:
    rows = outcome.batch_shape
    return lambda node: node.shape[: len(rows)] == rows
