"""Split a joint with many declarations into parts that can be planned one at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from credo.graph import Node
from credo.model import Joint, Unknown
from credo.model.joint import Declaration
from credo.planner.tuning import MOST_USERS_IN_A_PART
from credo.planner.usage import uses

Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Part:
    """Some unknowns, all that uses them, and the `shared` unknowns that those use too."""

    own: Joint
    shared: tuple[Unknown, ...]

    @property
    def joint(self) -> Joint:
        return replace(self.own, unknowns=self.shared + self.own.unknowns)


def connect(links: Iterable[Collection[Item]]) -> dict[Item, Item]:
    """For each item, one that stands for all that a chain of links ties it to."""
    parent: dict[Item, Item] = {}

    def root(item: Item) -> Item:
        while (above := parent.setdefault(item, item)) is not item:
            parent[item] = parent[above]
            item = above
        return item

    for link in links:
        roots = [root(item) for item in link]
        parent |= dict.fromkeys(roots, roots[0]) if roots else {}
    return {item: root(item) for item in parent}


def split(joint: Joint) -> tuple[Joint, list[Part]]:
    """What belongs to no part, with the shared unknowns; and each part that has observations."""
    declarations = joint.in_density
    counts = Counter(node for each in declarations for node in uses(each))
    shared = _with_ancestors(
        {node for node, n in counts.items() if n > MOST_USERS_IN_A_PART}, joint
    )
    links = {
        each: (uses(each) | {each.node} if isinstance(each, Unknown) else uses(each)) - shared
        for each in declarations
    }
    roots = connect(links.values())
    observed = {roots[node] for each in (*joint.outcomes, *joint.factors) for node in links[each]}
    members: dict[Node | None, list[Declaration]] = {None: []}
    for each in declarations:
        root = next((roots[node] for node in links[each]), None)
        members.setdefault(root if root in observed else None, []).append(each)
    rest = Joint(inputs=joint.inputs, coords=joint.coords).adding(*members.pop(None))
    place = {unknown.node: at for at, unknown in enumerate(joint.unknowns)}
    parts = []
    for own in (Joint(coords=joint.coords).adding(*found) for found in members.values()):
        used = {node for each in own.declarations for node in uses(each)} & shared
        used_in_order = sorted(map(place.__getitem__, _with_ancestors(used, joint)))
        parts.append(Part(own, tuple(joint.unknowns[at] for at in used_in_order)))
    return rest, parts


def _with_ancestors(nodes: set[Node], joint: Joint) -> set[Node]:
    found, stack = set(nodes), list(nodes)
    while stack:
        parents = uses(joint.unknown_of[stack.pop()]) - found
        found |= parents
        stack += parents
    return found


def joined(first: Joint, *others: Joint) -> Joint:
    """One joint with the declarations of all."""
    joints = (first, *others)
    return replace(
        first,
        unknowns=tuple(each for joint in joints for each in joint.unknowns),
        outcomes=tuple(each for joint in joints for each in joint.outcomes),
        factors=tuple(each for joint in joints for each in joint.factors),
    )


def after(joint: Joint, head: Joint) -> Joint:
    """The joint without as many of its first declarations as `head` has."""
    return replace(
        joint,
        unknowns=joint.unknowns[len(head.unknowns) :],
        outcomes=joint.outcomes[len(head.outcomes) :],
        factors=joint.factors[len(head.factors) :],
    )
