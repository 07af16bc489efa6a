"""Turn the sampler's points into draws of the quantities that a fit stores."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from credo.engines.nuts import Segment
from credo.engines.threads import Crew
from credo.graph import Array, Node, evaluate_batch
from credo.graph.flat import unflatten
from credo.inference.settings import Settings
from credo.planner import Plan
from credo.results.restore import by_chain, pooled, restore

if TYPE_CHECKING:
    from credo.engines.search.labels import Labelling

#: Where points are mapped piece by piece, this many numbers are held at a time.
_PIECE_ENTRIES = 2**21
_WORTH_THREADS = 300_000  # Numbers to redraw.


class Sampled(Protocol):
    """The coordinates that a sampler moves."""

    def constrain(self, points: Array) -> dict[Node, Array]:
        """The plan's unknowns at each row of `points`."""


class Store:
    """Keeps the sampler's points, and maps them when they are checked."""

    def __init__(self, plan: Plan, settings: Settings, coordinates: Sampled, crew: Crew) -> None:
        self.settings, self.coordinates, self.crew = settings, coordinates, crew
        self.plan = plan if settings.keep else _restored_at_once(plan)
        original = self.plan.original
        self.stored = [original[name] for name in settings.keep or ()] or list(original.unknowns)
        self.labels = {each.name: plan.original.labels(each) for each in self.stored}
        #: How many numbers a draw has.
        self.width = sum(each.node.size for each in self.stored)
        #: That in which exchangeable components are reported.
        self.labelling: Labelling | None = None

    def collect(self, draw: Callable[[int], Segment], length: int) -> Segment:
        return draw(length)

    def draws(self, segment: Segment) -> dict[str, Array]:
        """By name, the draws of a segment that `collect` gave."""
        values = self._values(segment.points, self.settings.rng("restore"))
        return dict(zip(self.labels, values, strict=True))

    def _values(self, points: Array, rng: np.random.Generator) -> list[Array]:
        """What is to be stored, at (chain, draw, coordinate) points."""

        def values(flat: Array, rng: np.random.Generator) -> list[Array]:
            kept = self.coordinates.constrain(flat)
            kept = self.labelling.relabelled(kept) if self.labelling else kept
            found = restore(self.plan, kept, len(flat), rng)
            return evaluate_batch([each.node for each in self.stored], found, len(flat))

        if points.shape[0] * points.shape[1] * self.width < _WORTH_THREADS:
            return [by_chain(each, len(points)) for each in values(pooled(points), rng)]
        arrays = [np.empty((*points.shape[:2], *e.shape), e.node.kind) for e in self.stored]

        def fill(chain: int, rng: np.random.Generator) -> None:
            for array, part in zip(arrays, values(points[chain], rng), strict=True):
                array[chain] = part

        rngs = rng.spawn(len(points))
        self.crew.run([functools.partial(fill, *each) for each in enumerate(rngs)])
        return [by_chain(pooled(array), len(points)) for array in arrays]


class KeptStore(Store):
    """Maps the points piece by piece, and holds the stored quantities in their place."""

    def __init__(self, plan: Plan, settings: Settings, coordinates: Sampled, crew: Crew) -> None:
        super().__init__(plan, settings, coordinates, crew)
        self._rng = settings.rng("restore")

    def collect(self, draw: Callable[[int], Segment], length: int) -> Segment:
        entries = self.settings.chains * sum(u.node.size for u in self.plan.original.unknowns)
        step = max(_PIECE_ENTRIES // entries, 1)
        points, statistics = np.empty((self.settings.chains, length, self.width)), []
        for at in range(0, max(length, 1), step):
            piece, start = draw(min(step, length - at)), 0
            statistics.append(Segment(points[:, :0], points[:, :0], piece.statistics))
            for x, each in zip(self._values(piece.points, self._rng), self.stored, strict=True):
                columns = slice(start, start := start + each.node.size)
                points[:, at : at + step, columns] = x.reshape(*x.shape[:2], each.node.size)
        return Segment(points, points[:, :0], functools.reduce(Segment.then, statistics).statistics)

    def draws(self, segment: Segment) -> dict[str, Array]:
        found = unflatten(pooled(segment.points), (each.node for each in self.stored))
        return {
            e.name: by_chain(found[e.node].astype(e.node.kind, copy=False), len(segment.points))
            for e in self.stored
        }


def _restored_at_once(plan: Plan) -> Plan:
    """Labels and hidden states, if nothing else was removed, can wait until they are asked for."""
    kept, declared = ({u.node for u in joint.unknowns} for joint in (plan.joint, plan.original))
    only_discrete = kept <= declared and all(node.kind == "int" for node in declared - kept)
    unknowns = tuple(u for u in plan.original.unknowns if u.node in kept)
    return Plan(replace(plan.original, unknowns=unknowns)) if only_discrete else plan
