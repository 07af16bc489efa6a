"""A model as immutable data: what the planner rewrites and a saved fit holds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from credo.columns import Label
from credo.distributions import Distribution
from credo.distributions.composite.truncated import log_between
from credo.errors import DataError, ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Shape,
    constant,
    evaluate,
    plain,
    substitute,
    take_rows,
    to_node,
    total,
    variable,
)
from credo.graph.arrays import owned_array
from credo.graph.ops.elementwise import times
from credo.graph.ops.views import broadcast, reshape

Dims = tuple[str | None, ...]
Labels = Sequence[Label]
#: The flag of each kind of censoring.
CENSORING = {"left": -1, "none": 0, "right": 1, "interval": 2}


def variable_for(name: str, shape: Shape, dist: Distribution) -> Node:
    return variable(name, shape, "int" if dist.support.discrete else "float")


def take_events(node: Node, event_ndim: int, shape: Shape, positions: Array) -> Node:
    """Some of an array of `shape` events, by flat position, as a graph that computes no others."""
    if node.ndim == event_ndim:
        return node
    event = node.shape[node.ndim - event_ndim :]
    full = broadcast(node, (*shape, *event))
    flat = full if len(shape) == 1 else reshape(full, (math.prod(shape), *event))
    taken = take_rows(flat, constant(positions.ravel()))
    return taken if positions.ndim == 1 else reshape(taken, (*positions.shape, *event))


@dataclass(frozen=True, eq=False)
class Declaration:
    """A named node. `dims` has a name, or None, for each of its axes."""

    name: str
    node: Node
    dims: Dims
    #: Whether a posterior lists it. If not, it can still be asked for by name.
    reported: bool = field(default=True, kw_only=True)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def distribution(self) -> Distribution | None:
        """The prior of an unknown, that of an outcome, or None."""
        return None

    @property
    def batch_shape(self) -> Shape:
        """The shape of its array of events."""
        dist = self.distribution
        return self.shape[: self.node.ndim - len(dist.event_shape if dist else ())]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Every graph that it holds."""
        own = [part for part in [*vars(self).values()] if isinstance(part, Node)]
        return own + self.distribution.nodes if self.distribution else own

    def describe(self) -> str:
        """One line, as it would stand in a paper."""
        axes = ", ".join(f"{dim or n}" for dim, n in zip(self.dims, self.shape, strict=True))
        name = f"{self.name}[{axes}]" if axes else self.name
        dist, role = self.distribution, type(self).__name__.lower()
        return f"{name} ~ {dist!r}  ({role})" if dist else f"{name}  ({role})"

    def with_nodes(self, new: Mapping[Node, Node]) -> Self:
        if all(new[node] is node for node in self.nodes):
            return self
        changes: dict[str, Any] = {}
        for name, part in [*vars(self).items()]:
            if isinstance(part, Node):
                changes[name] = new[part]
            elif isinstance(part, Distribution):
                changes[name] = part.map_arguments(lambda node, _: new[node])
        return replace(self, **changes)


D = TypeVar("D", bound=Declaration)


def graphs_of(declarations: Iterable[Declaration]) -> list[Node]:
    return [node for each in declarations for node in each.nodes]


@dataclass(frozen=True, eq=False)
class Unknown(Declaration):
    """A parameter. Its node is a variable."""

    prior: Distribution

    @property
    def distribution(self) -> Distribution:
        return self.prior

    def with_distribution(self, dist: Distribution) -> Self:
        return self if dist is self.prior else replace(self, prior=dist)

    @functools.cached_property
    def support(self) -> Any:
        return self.prior.symbolic.support

    def log_prior(self) -> Node:
        """One term for each event."""
        return self.prior.log_density(Expr(self.node)).node


@dataclass(frozen=True, eq=False)
class Input(Declaration):
    """Replaceable data. An index holds positions in the dimension `into`."""

    into: str | None = None
    new: Literal["error", "draw"] = "error"


@dataclass(frozen=True, eq=False)
class Derived(Declaration):
    """A quantity to report."""


@dataclass(frozen=True, eq=False)
class Factor(Declaration):
    """An extra term of the log density, summed over its entries."""

    role: Literal["prior", "likelihood"] = "likelihood"


@dataclass(frozen=True, eq=False)
class Outcome(Declaration):
    """Observations. Its node holds them, or is a variable if it serves simulation only."""

    dist: Distribution
    #: Which events were observed; None if all were. The others are NaN, or have no weight.
    present: Array | None = None
    #: For each event: its flag from `CENSORING`. None if all are exact.
    censored: Node | None = None
    #: How many times each event counts, as declared or after a rewrite. None if once.
    weight: Node | None = None
    #: An interval-censored event lies above its value, and is at most this.
    upper: Node | None = None

    @property
    def distribution(self) -> Distribution:
        return self.dist

    def with_distribution(self, dist: Distribution) -> Self:
        return self if dist is self.dist else replace(self, dist=dist)

    @property
    def observed(self) -> bool:
        return "value" in self.node.attrs or bool(self.node.args)

    @property
    def row_facts(self) -> dict[str, Node]:
        """Those that it has of the fields that say how each event was observed."""
        facts = {"censored": self.censored, "weight": self.weight, "upper": self.upper}
        return {name: node for name, node in facts.items() if node is not None}

    @property
    def counts(self) -> Array:
        """How many times each event counts, if that is known."""
        weights = 1.0 if self.weight is None else evaluate(self.weight)
        return np.broadcast_to(weights, plain(self.batch_shape))

    @property
    def is_censored(self) -> bool:
        """Whether any of its events is."""
        return self.censored is not None and bool(evaluate(self.censored).any())

    @property
    def has_moving_support(self) -> bool:
        """Whether an unknown bounds its values."""
        ends = self.dist.symbolic.support.bounds()
        return any(end is not None and to_node(end).varies for end in ends)

    @functools.cached_property
    def events_used(self) -> int:
        if self.present is not None:
            return int(self.present.sum())
        return math.prod(self.batch_shape) if self.observed else 0

    @property
    def used_events(self) -> Array:
        """The flat positions of the events that are not missing."""
        if self.present is not None:
            return np.flatnonzero(self.present)
        return np.arange(math.prod(self.batch_shape))

    def select(self, events: Array) -> Outcome:
        """Only some events, given by their flat positions, along one axis."""
        shape = self.batch_shape
        chosen = functools.partial(take_events, shape=shape or (1,), positions=events)
        values = self.node if shape else reshape(self.node, (1, *self.shape))
        return Outcome(
            self.name,
            chosen(values, len(self.dist.event_shape)),
            (None, *self.dims[len(shape) :]),
            self.dist.map_arguments(chosen),
            censored=self.censored and chosen(self.censored, 0),
            weight=self.weight and chosen(self.weight, 0),
            upper=self.upper and chosen(self.upper, 0),
        )

    def used(self) -> Outcome:
        """Without its missing events, which integrate to 1."""
        return self if self.present is None else self.select(self.used_events)

    def repeated(self, most: int) -> Outcome:
        """Its events as often as they count, or `most` of them that are in proportion."""
        if self.weight is None:
            return self.used()
        counts = np.where(True if self.present is None else self.present, self.counts, 0).ravel()
        size = int(np.clip(round(counts.sum()), 1, most))
        events = np.searchsorted(counts.cumsum(), (np.arange(size) + 0.5) * counts.sum() / size)
        return replace(self.select(events), weight=None)

    def pieces(self) -> list[tuple[Array | None, Node]]:
        """Pointwise log likelihoods, as (flat positions or None for all events, their terms)."""
        if not self.observed:
            return []
        if self.present is None and self.censored is None:
            return [(None, self._terms(0))]
        flags = 0 if self.censored is None else evaluate(self.censored)
        if self.upper is not None:
            flags = np.where((flags == 2) & np.isinf(evaluate(self.upper)), 1, flags)
        used = self.used_events
        kinds = np.broadcast_to(flags, self.batch_shape).ravel()[used]
        alike = {kind: used[kinds == kind] for kind in (0, 1, -1, 2)}
        return [(at, self.select(at)._terms(kind)) for kind, at in alike.items() if at.size]

    def _terms(self, flag: int) -> Node:
        """If every event is censored in the same way."""
        dist, value = self.dist, Expr(self.node)
        if flag == CENSORING["interval"] and self.upper is not None:
            terms = to_node(log_between(dist, value, Expr(self.upper)))
        else:
            terms = {0: dist.log_density, 1: dist.log_sf, -1: dist.log_cdf}[flag](value).node
        return terms if self.weight is None else times(self.weight, terms)


#: A declaration that has a distribution.
Random = Unknown | Outcome


@dataclass(frozen=True, eq=False)
class Joint:
    """A joint density over unknowns and outcomes. Unknowns are in an order that priors respect."""

    unknowns: tuple[Unknown, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    factors: tuple[Factor, ...] = ()
    inputs: tuple[Input, ...] = ()
    derived: tuple[Derived, ...] = ()
    #: The labels of each named dimension that has some.
    coords: Mapping[str, Labels] = field(default_factory=dict)
    #: The declarations whose length is in the model as a plain number, so that it cannot change.
    fixed_lengths: tuple[str, ...] = ()
    #: The inputs of which a file without rows kept only sums, so that their values cannot change.
    folded_inputs: tuple[str, ...] = ()

    @property
    def declarations(self) -> tuple[Declaration, ...]:
        return (*self.inputs, *self.unknowns, *self.outcomes, *self.factors, *self.derived)

    @property
    def in_density(self) -> tuple[Declaration, ...]:
        """The declarations that can add to the log density."""
        return (*self.unknowns, *self.outcomes, *self.factors)

    @property
    def observed(self) -> list[Outcome]:
        """The outcomes that have values."""
        return [outcome for outcome in self.outcomes if outcome.observed]

    @property
    def groupings(self) -> set[str]:
        """The dimensions that an index looks up."""
        return {each.into for each in self.inputs if each.into}

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    @functools.cached_property
    def _by_name(self) -> dict[str, Declaration]:
        return {each.name: each for each in self.declarations}

    @functools.cached_property
    def unknown_of(self) -> dict[Node, Unknown]:
        return {unknown.node: unknown for unknown in self.unknowns}

    @functools.cached_property
    def random(self) -> dict[Node, Random]:
        """The unknowns and outcomes, by node."""
        declared: list[Random] = [*self.unknowns, *self.outcomes]
        return {each.node: each for each in declared}

    def unknown_named(self, name: str) -> Unknown:
        """For a name that a user gave."""
        if name not in (known := self._unknowns_by_name):
            raise ModelError(f"{name!r} is not one of the unknowns: {', '.join(known)}.")
        return known[name]

    @functools.cached_property
    def _unknowns_by_name(self) -> dict[str, Unknown]:
        return {unknown.name: unknown for unknown in self.unknowns}

    def prior_terms(self) -> list[Node]:
        return [u.log_prior() for u in self.unknowns] + self.factor_terms("prior")

    def likelihood_terms(self) -> list[Node]:
        pieces = [terms for outcome in self.outcomes for _, terms in outcome.pieces()]
        return pieces + self.factor_terms("likelihood")

    def factor_terms(self, role: str) -> list[Node]:
        return [factor.node for factor in self.factors if factor.role == role]

    def log_density(self) -> Node:
        """The log joint density as written: every constant kept, no Jacobian."""
        return total(self.prior_terms() + self.likelihood_terms())

    def point(self, values: Mapping[str, ArrayLike]) -> dict[Node, Array]:
        """Values of unknowns by name, as arrays of their shapes by node."""
        if not hasattr(values, "items"):
            raise ModelError(f"Values of unknowns must be a dict by name, not {values!r}.")
        point = {}
        for name, value in values.items():
            unknown = self.unknown_named(name)
            array, shape = owned_array(value, name), plain(unknown.shape)
            if array.shape not in (shape, ()):
                raise DataError(
                    f"{name!r} has shape {shape}, but its value has shape {array.shape}."
                )
            point[unknown.node] = np.broadcast_to(array, shape)
        return point

    def labels(self, declaration: Declaration) -> list[Labels]:
        """The labels along each axis: its dimension's, or else positions."""
        pairs = zip(declaration.dims, declaration.shape, strict=True)
        known = [(self.coords.get(dim or ""), n) for dim, n in pairs]
        return [range(n) if labels is None or len(labels) != n else labels for labels, n in known]

    def entry_name(self, declaration: Declaration, position: int) -> str:
        """Such as theta[A], for a flat position."""
        at = map(int, np.unravel_index(position, plain(declaration.shape)))
        labels = [str(axis[i]) for axis, i in zip(self.labels(declaration), at, strict=True)]
        return f"{declaration.name}[{', '.join(labels)}]" if labels else declaration.name

    def map_graph(self, transform: Callable[[list[Node]], list[Node]]) -> Joint:
        """Apply one transformation to every graph at once."""
        nodes = list(dict.fromkeys(graphs_of(self.declarations)))
        new = dict(zip(nodes, transform(nodes), strict=True))
        return self.map_declarations(lambda each: each.with_nodes(new))

    def map_declarations(self, change: Callable[[Declaration], Declaration]) -> Joint:
        groups = ("unknowns", "outcomes", "factors", "inputs", "derived")
        changes: dict[str, Any] = {g: tuple(map(change, getattr(self, g))) for g in groups}
        return replace(self, **changes)

    def without(self, removed: Iterable[Declaration]) -> Joint:
        """Without some of its unknowns, outcomes and factors."""
        gone = set(removed)
        return replace(self, unknowns=(), outcomes=(), factors=()).adding(
            *(each for each in self.in_density if each not in gone)
        )

    def adding(self, *added: Declaration) -> Joint:
        """With more unknowns, outcomes and factors, each after the others of its kind."""
        return replace(
            self,
            unknowns=(*self.unknowns, *(each for each in added if isinstance(each, Unknown))),
            outcomes=(*self.outcomes, *(each for each in added if isinstance(each, Outcome))),
            factors=(*self.factors, *(each for each in added if isinstance(each, Factor))),
        )

    def replacing(self, changes: Mapping[Declaration, Declaration]) -> Joint:
        """With other declarations in the places of some."""
        return self.map_declarations(lambda each: changes.get(each, each))

    def given(self, values: Mapping[Node, Node]) -> Joint:
        """The joint with expressions in place of some nodes. Unknowns among them are dropped."""
        kept = replace(self, unknowns=tuple(u for u in self.unknowns if u.node not in values))
        return kept.map_graph(lambda nodes: substitute(nodes, values))
