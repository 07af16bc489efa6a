"""Draws of a prediction, made when asked for, and of many rows a block at a time."""

from __future__ import annotations

import datetime
import functools
import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution
from credo.graph import Array, Node, constant, evaluate_batch, plain, take_rows, variable, variables
from credo.graph.ops.views import replaced
from credo.model import Unknown
from credo.model.rows import Predictive
from credo.model.rows.sources import arguments_along, distribution_along
from credo.results.labels import located
from credo.results.marginals.empirical import Empirical
from credo.results.marginals.marginal import Marginal
from credo.results.restore import by_chain, simulate

if TYPE_CHECKING:
    from credo.results.chains.convergence import Convergence

_BLOCK_ENTRIES = 2**20


def label_hash(label: Hashable) -> int:
    """A number that equal labels share, in every process."""

    def spelled(part: Hashable) -> Hashable:
        if isinstance(part, tuple):
            return tuple(map(spelled, part))
        if isinstance(part, datetime.date):
            return "date", part.isoformat()
        return int(part) if isinstance(part, float | int) and part % 1 == 0 else part

    return int.from_bytes(hashlib.sha256(ascii(spelled(label)).encode()).digest()[:16])


class Simulator:
    """Each block of each variable has a random stream of its own, so order does not matter.

    The stream of a new group's effect depends on `seed` and its label alone, so that every request
    agrees about it. Other streams also depend on `salt`.
    """

    def __init__(
        self,
        target: Predictive,
        fitted: Callable[[], Mapping[Node, Array]],
        chains: int,
        draws: int,
        seed: Sequence[int],
        salt: int = 0,
    ) -> None:
        self.chains, self.size = chains, chains * draws
        self._drawn = {u.node: (at, u) for at, u in enumerate(target.joint.unknowns)}
        self._target, self._fitted, self._seed, self._salt = target, fitted, seed, salt
        self._values: dict[Node, Array] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_values": {}, "_lock": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def blocks(self, node: Node) -> list[range]:
        """The rows of each block. A small quantity, or a single event, has none."""
        event = self._drawn[node][1].prior.event_shape if node in self._drawn else ()
        if node.ndim == len(event) or node.size * self.size <= _BLOCK_ENTRIES:
            return []
        rows = int(node.shape[0])
        step = max(1, _BLOCK_ENTRIES * rows // (node.size * self.size))
        return [range(start, min(start + step, rows)) for start in range(0, rows, step)]

    def whole(self, node: Node) -> Array:
        if node not in self._drawn:
            return evaluate_batch([node], self.given([node]), self.size)[0]
        with self._lock:
            if node not in self._values:
                self._values[node] = self._joined(node)
            return self._values[node]

    def _joined(self, node: Node) -> Array:
        if node in self._target.effects:
            return self._by_label(self._drawn[node][1], *self._target.effects[node])
        if not (blocks := self.blocks(node)):
            return self._draw(node, self._drawn[node][1].prior, node, 0)
        first = self.block(node, blocks[0])
        whole = np.empty((self.size, *plain(node.shape)), first.dtype)
        for rows in blocks:
            part = self.block(node, rows) if rows.start else first
            whole = whole.astype(np.result_type(whole, part), copy=False)
            whole[:, rows.start : rows.stop] = part
        return whole

    def _by_label(self, effect: Unknown, axis: int, dim: str) -> Array:
        labels, shape = tuple(self._target.rows.new_groups[dim]), plain(effect.shape)
        given = self.given(effect.prior.nodes)

        def stream(label: Hashable) -> np.random.Generator:
            return np.random.default_rng([label_hash((effect.name, dim, label)), *self._seed])

        batch = effect.batch_shape
        if axis >= len(batch):  # A Gaussian process over groups draws them all together.
            key = labels[0] if len(labels) == 1 else labels
            return simulate(effect.prior, effect.node, given, self.size, stream(key))
        one, shared = replaced(shape, axis, (1,)), not arguments_along(effect, axis)
        parts: list[Array] = []
        for at, label in enumerate(labels):
            if not (shared and parts):
                dist = _at(effect, constant(np.array([at])), axis).over(given, self.size, one)
            parts.append(dist.draw(stream(label), (self.size, *one[: len(batch)])))
        return np.concatenate(parts, axis + 1)

    def block(self, node: Node, rows: range) -> Array:
        if node in self._values:
            return self._values[node][:, rows.start : rows.stop]
        chosen = constant(np.arange(rows.start, rows.stop))
        if node not in self._drawn:
            return self.whole(take_rows(node, chosen))
        dist = _at(self._drawn[node][1], chosen, 0)
        return self._draw(node, dist, variable("rows", (len(rows), *node.shape[1:])), rows.start)

    def _draw(self, node: Node, dist: Distribution, like: Node, start: int) -> Array:
        rng = np.random.default_rng([self._drawn[node][0], start, self._salt, *self._seed])
        return simulate(dist, like, self.given(dist.nodes), self.size, rng)

    def given(self, roots: Sequence[Node]) -> dict[Node, Array]:
        used = variables(roots)
        return {n: self.whole(n) if n in self._drawn else self._fitted()[n] for n in used}


def _at(unknown: Unknown, positions: Node, axis: int) -> Distribution:
    """The distribution of some of its entries along an axis."""
    return distribution_along(unknown, axis, lambda root, at: take_rows(root, positions, at))


class ManyRows(Marginal):
    """A marginal whose draws are too many to hold unless they are asked for."""

    simulator: Simulator
    node: Node

    def _blocks(self) -> Iterator[tuple[range, Array]]:
        return (
            (rows, self.simulator.block(self.node, rows))
            for rows in self.simulator.blocks(self.node)
        )

    def _ask(self, question: str, *args: Array) -> Array:
        if self.exact or question not in ("mean", "var", "std", "quantile", "cdf", "pdf"):
            return super()._ask(question, *args)
        axis, answers = -len(self.shape), []
        for rows, draws in self._blocks():
            own = args
            if question in ("cdf", "pdf"):
                x = np.broadcast_to(args[0], np.broadcast_shapes(np.shape(args[0]), self.shape))
                own = (np.take(x, rows, axis),)
            with np.errstate(all="ignore"):
                answers.append(getattr(Empirical(draws), question)(*own))
        return np.concatenate(answers, axis)

    def mcse(self) -> Array:
        if self.exact or not self.independent:
            return super().mcse()
        return self.std() / np.sqrt(self.simulator.size)

    @functools.cached_property
    def convergence(self) -> Convergence:
        from credo.results.chains.convergence import Convergence, convergence

        parts = [
            astuple(convergence(by_chain(x, self.simulator.chains))) for _, x in self._blocks()
        ]
        return Convergence(*map(np.concatenate, zip(*parts, strict=True)))

    def __getitem__(self, key: object) -> Marginal:
        part, (first, *rest) = super().__getitem__(key), located(self.name, self.labels, key)
        wanted = np.arange(self.shape[0])[first]

        def draw() -> Array:
            blocks = self.simulator.blocks(self.node)
            which, place = np.divmod(wanted, len(blocks[0]))
            needed, rank = np.unique(which, return_inverse=True)
            drawn = [self.simulator.block(self.node, blocks[at]) for at in needed.tolist() or [0]]
            array = np.concatenate(drawn, axis=1)
            for axis, own in reversed(list(enumerate([rank * len(blocks[0]) + place, *rest], 1))):
                array = array[(slice(None),) * axis + (own,)]
            return by_chain(array, self.simulator.chains)

        part._draw = draw
        return part
