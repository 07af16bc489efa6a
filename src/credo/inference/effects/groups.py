"""`groups=`: a row's group effects as fitted, at zero, or averaged over the population of groups.

The last two start alike: each lookup of a fitted effect becomes a fresh variable for each row, with
the distribution of the population. That is then put at its centre, or integrated out.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from credo.distributions import Normal
from credo.distributions.traits import traits_of
from credo.errors import ModelError, quoted
from credo.graph import (
    Node,
    is_affine,
    map_rows,
    row_sources,
    substitute,
    to_node,
    variable,
    variables,
    walk,
)
from credo.graph.node import DATA
from credo.graph.ops.indexing import TAKE, take
from credo.graph.ops.views import broadcast, replaced
from credo.graph.transform import rebuilt
from credo.inference.effects.integration import integrated
from credo.inference.fitted import Fit
from credo.model import Derived, Input, Joint, Unknown
from credo.model.joint import graphs_of
from credo.model.rows import Predictive
from credo.model.rows.sources import distribution_along

Groups = Literal["fitted", "zero", "average"]


class GroupEffects:
    """The effects of one fit's groups, and what `groups` does with them."""

    def __init__(self, fit: Fit, groups: Groups) -> None:
        if not isinstance(groups, str) or groups not in ("fitted", "zero", "average"):
            raise ModelError(f"groups must be 'fitted', 'zero' or 'average', not {groups!r}.")
        self.fit, self.groups = fit, groups
        found = {} if groups == "fitted" else effects_by_index(fit)
        #: The names of the indices whose effects are replaced.
        self.indices = [index.name for index in found]
        self._effects = {each.node: each for effects in found.values() for each in effects}
        self._fresh: dict[tuple[Node, Node], Unknown] = {}
        #: What the user should know of the result.
        self.notes: list[str] = []
        if found:
            how = "are at zero" if groups == "zero" else "are averaged over their population"
            self.notes.append(f"The effects of {quoted(i.into for i in found)} {how}.")
        elif groups != "fitted":
            self.notes.append("The model has no group effects, so groups= changes nothing.")

    def unneeded(self) -> list[Input]:
        """The rows' indices that no longer matter. One does if its groups have predictors."""
        joint = self.fit.joint
        outcomes = [node for outcome in joint.outcomes for node in outcome.dist.nodes]
        roots = self._by_row([*outcomes, *(each.node for each in joint.derived)])
        used = set(walk([*roots, *graphs_of(self._fresh.values())]))
        self._fresh.clear()
        indices: list[Input] = [joint[name] for name in self.indices]
        return [i for i in indices if i.node not in used and joint.groupings.isdisjoint(i.dims)]

    def applied(self, node: Node) -> Node:
        """A quantity that has a value for each row, with the effects replaced."""
        return self._settled(self._by_row([node])[0])

    def predictive(self, target: Predictive) -> Predictive:
        """Where effects are averaged over, each row's outcome is drawn for a group of its own."""
        if not self.indices:
            return target
        joint = target.joint.map_graph(self._by_row)
        if self.groups == "zero":
            return replace(target, joint=joint.map_graph(self._centred))
        unknowns = (*self._fresh.values(), *joint.unknowns)
        derived: list[Derived] = [replace(d, node=self._settled(d.node)) for d in joint.derived]
        return replace(target, joint=replace(joint, unknowns=unknowns, derived=tuple(derived)))

    def _settled(self, node: Node) -> Node:
        fresh = list(self._fresh.values())
        if {each.node for each in fresh}.isdisjoint(variables([node])):
            return node
        if self.groups == "zero" or is_affine(node, {each.node for each in fresh}):
            return self._centred([node])[0]
        node, note = integrated(node, fresh, self.fit)
        self.notes += [note] if note and note not in self.notes else []
        return node

    def _centred(self, roots: list[Node]) -> list[Node]:
        for each in reversed(self._fresh.values()):
            roots = substitute(roots, {each.node: broadcast(_centre(each), each.shape)})
        return roots

    def _by_row(self, roots: Sequence[Node]) -> list[Node]:
        new: dict[Node, Node] = {}
        for node in walk(roots):
            new[node] = rebuilt(node, [new[arg] for arg in node.args])
            if node.op is TAKE and self._is_lookup(node):
                table, rows = node.args
                new[node] = self._looked_up(table, node.attrs["axis"] + table.ndim, rows)
        return [new[root] for root in roots]

    def _is_lookup(self, node: Node) -> bool:
        """Whether it takes group effects for the rows of an outcome."""
        table, positions = node.args
        if self._effects.keys().isdisjoint(variables([table])):
            return False
        names = [leaf.attrs["name"] for leaf in walk([positions]) if leaf.op is DATA]
        if not (indices := [name for name in names if name in self.indices]):
            return False
        if positions.ndim != 1 or positions.args[0].op not in (DATA, TAKE):
            raise ModelError(
                f"groups={self.groups!r} needs {indices[0]!r} to be the only index of its "
                "effects, as in u[g] or (u[g] * columns).sum(axis=1)."
            )
        joint = self.fit.joint
        return any(joint.groupings.isdisjoint(joint[name].dims) for name in indices)

    def _looked_up(self, table: Node, axis: int, rows: Node) -> Node:
        def source(node: Node, at: int) -> Node:
            if node in self._effects:
                return self._fresh_effect(self._effects[node], at, rows)
            if not self._effects.keys().isdisjoint(variables([node])):
                raise ModelError(
                    f"The group effects are combined with each other (through {node.op.name}), so "
                    f"groups={self.groups!r} has no meaning for them."
                )
            return take(node, rows, at)

        # The groups may lie within larger ones, whose lookups now belong to the rows too.
        return self._by_row([map_rows(table, source, rows.shape[0], axis)])[0]

    def _fresh_effect(self, effect: Unknown, axis: int, rows: Node) -> Node:
        if (effect.node, rows) not in self._fresh:
            if axis or not effect.batch_shape:
                raise ModelError(
                    f"groups={self.groups!r} needs the groups of {effect.name!r} to be "
                    "independent, and to lie along its first axis."
                )
            prior = distribution_along(effect, 0, functools.partial(self._looked_up, rows=rows))
            node = variable(effect.name, replaced(effect.shape, 0, rows.shape), effect.node.kind)
            self._fresh[effect.node, rows] = Unknown(
                effect.name, node, (None, *effect.dims[1:]), prior
            )
        return self._fresh[effect.node, rows].node


def _centre(effect: Unknown) -> Node:
    traits = traits_of(effect.prior)
    if traits.location_scale and traits.peak == (location := traits.location_scale[0]):
        return effect.prior.arguments[location]  # It is there even if the mean is not.
    return to_node(effect.prior.symbolic.mean())


def effects_by_index(fit: Fit) -> dict[Input, list[Unknown]]:
    """The indices of groups, and the unknowns that each looks up.

    A formula says which they are. In any other model an index is one if it has new="draw", or if
    its entries are independent draws from a population that is itself unknown.
    """
    joint, stated = fit.joint, None if fit.recipe is None else fit.recipe.roles.group_inputs
    nodes = walk(graphs_of((*joint.in_density, *joint.derived)))
    lookups = [node for node in nodes if node.op is TAKE and node.args[0].varies]
    found = {}
    for index in (each for each in joint.inputs if each.into):
        tables = [n for n in lookups if index.node in walk([n.args[1]])]
        unknowns = dict.fromkeys(
            joint.unknown_of[source]
            for n in tables
            for source, _ in row_sources(n.args[0], n.attrs["axis"] + n.args[0].ndim)
            if source in joint.unknown_of
        )
        if stated is not None:
            effects = list(unknowns) if index.name in stated else []
        else:
            effects = [u for u in unknowns if index.new == "draw" or _is_pooled(u, joint, nodes)]
        if effects:
            found[index] = effects
    return found


def _is_pooled(effect: Unknown, joint: Joint, nodes: Collection[Node]) -> bool:
    """Whether its prior is unknown, or is a standard normal that an unknown scales."""
    if not effect.batch_shape:
        return False
    if variables(effect.prior.nodes):
        return True
    if type(effect.prior) is not Normal or [n.literal for n in effect.prior.nodes] != [0, 1]:
        return False
    products = (node.args for node in nodes if node.op.name in ("multiply", "matmul"))
    return any(
        variables([own]) == [effect.node] and scale.varies and not _runs_along_rows(scale, joint)
        for pair in products
        for own, scale in (pair, pair[::-1])
    )


def _runs_along_rows(node: Node, joint: Joint) -> bool:
    return any(outcome.shape[:1] == node.shape[:1] != () for outcome in joint.outcomes)
