"""The distribution that tempering starts from: for each block of coordinates, a mixture of t's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.engines.optimise.modes import Mode
from credo.engines.variational.gaussian import Gaussian, spanning
from credo.graph import Array

#: The share of the weight that is spread evenly, so that every component goes on being proposed.
_DEFENSIVE = 0.1
#: Components whose draws are this often taken for each other's are parts of one mode.
_OVERLAP = 0.05
#: So many modes get a component that spans them.
_MANY = 5
#: Entries that move this many standard deviations together share a block, up to so many.
_MOVED, _MOST_JOINED = 3.0, 32


class Packed(NamedTuple):
    """A `Reference` for compiled code. Each component's arrays are padded to the largest block."""

    #: The coordinates, block by block, and where each block's coordinates and components begin.
    order: Array
    first_coordinate: Array
    first_component: Array
    degrees: Array
    means: Array
    #: Lower triangular.
    factors: Array
    inverses: Array
    weights: Array
    #: The log of a component's weight times its density at its mean.
    log_peaks: Array


@dataclass(eq=False)
class Block:
    """A mixture over some coordinates. Its last component is as wide as the prior, and stays so."""

    at: Array
    components: list[Gaussian]
    weights: Array
    #: How many of the components, from the first, stand for modes.
    modes: int

    @property
    def degrees(self) -> int:
        """Enough that a component's radius varies little more than a Gaussian's."""
        return 4 + 2 * len(self.at)

    @property
    def log_peaks(self) -> Array:
        half, size = self.degrees / 2, len(self.at)
        peak = (
            math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(math.tau * half)
        )
        return np.log(self.weights) + peak - [each.log_volume for each in self.components]

    def responsibilities(self, points: Array) -> Array:
        """For each row, the probability that each component gave it."""
        x = points[:, self.at]
        squares = np.array([(each.whiten(x) ** 2).sum(axis=1) for each in self.components]).T
        logs = self.log_peaks - (self.degrees + len(self.at)) / 2 * np.log1p(squares / self.degrees)
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def refit(self, points: Array, defensive: float) -> None:
        """One step of EM, in which each component's present shape counts as some draws."""
        shares, x, size = self.responsibilities(points), points[:, self.at], len(self.at)
        counts, kept = shares.sum(axis=0), 10 + 2 * size + size**2 / 10
        for k in np.flatnonzero(counts[:-1] > 1):
            old, share = self.components[k], shares[:, k] / (kept + counts[k])
            z = old.whiten(x)
            mean = share @ z
            squares = (z.T * share) @ z + kept / (kept + counts[k]) * np.eye(size)
            root = np.linalg.cholesky(squares - np.outer(mean, mean))
            self.components[k] = Gaussian(old.place(mean), old.factor @ root)
        self.weights = (1 - defensive) * counts / len(x) + defensive / len(counts)

    def split(self, points: Array) -> None:
        """Cut each heavy mode's component in two, across the direction in which it fits worst."""
        owners, size = self.responsibilities(points).argmax(axis=1), len(self.at)
        weights = self.weights.tolist()
        for k in reversed(range(self.modes)):
            old = self.components[k]
            z = old.whiten(points[owners == k][:, self.at])
            if len(z) < max(20 * size, len(points) / 20):
                continue
            # Along a curved ridge or a funnel, the radius grows faster than a Gaussian's.
            along = z @ np.linalg.eigh((z.T * (z**2).sum(axis=1)) @ z)[1][:, -1]
            halves = np.array_split(z[np.argsort(along)], 2)
            roots = [np.linalg.cholesky(np.cov(x.T, ddof=0) + 0.1 * np.eye(size)) for x in halves]
            self.components[k : k + 1] = [
                Gaussian(old.place(x.mean(axis=0)), old.factor @ root)
                for x, root in zip(halves, roots, strict=True)
            ]
            weights[k : k + 1], self.modes = [weights[k] / 2] * 2, self.modes + 1
        self.weights = np.array(weights)


class Reference:
    """Its blocks are independent. One block of all coordinates proposes whole modes."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = [block for block in blocks if len(block.at)]

    def refit(self, points: Array) -> None:
        for block in self.blocks:
            block.refit(points, _DEFENSIVE / len(self.blocks))

    def refine(self, points: Array) -> None:
        """Fit the first block with more components."""
        for _ in range(2):
            self.blocks[0].split(points)
            for _ in range(3):
                self.refit(points)

    def packed(self) -> Packed:
        blocks = self.blocks
        sizes, counts = [len(b.at) for b in blocks], [len(b.weights) for b in blocks]
        means = np.zeros((sum(counts), max(sizes)))
        factors, inverses = np.zeros((2, *means.shape, max(sizes)))
        for k, each in enumerate(each for block in blocks for each in block.components):
            size = len(each.mean)
            means[k, :size], factors[k, :size, :size] = each.mean, each.factor
            inverses[k, :size, :size] = (
                np.linalg.inv(each.factor / each.scale[:, None]) / each.scale
            )
        return Packed(
            np.concatenate([block.at for block in blocks]),
            np.cumsum([0, *sizes]),
            np.cumsum([0, *counts]),
            np.array([block.degrees for block in blocks]),
            means,
            factors,
            inverses,
            np.concatenate([block.weights for block in blocks]),
            np.concatenate([block.log_peaks for block in blocks]),
        )


def block_for(
    at: Array, modes: dict[Mode, float], broad: Gaussian, extra: Sequence[Gaussian] = ()
) -> Block:
    """The marginals of `modes`, which have these shares, then any `extra` ones and `broad`'s."""
    components, weights = list[Gaussian](), list[float]()
    for mode, share in modes.items() if len(at) else ():
        assert mode.factor is not None
        new = Gaussian.of(mode.x[at], mode.factor[at])
        whole = len(at) == len(mode.x)
        twins = (k for k, old in enumerate(components) if not whole and _alike(old, new))
        if (twin := next(twins, None)) is None:
            components.append(new)
            weights.append(share)
        else:
            weights[twin] += share
    others = [*extra, Gaussian(broad.mean[at], np.diag(broad.scale[at]))]
    if len(components) >= _MANY:  # They often stand on a plateau.
        others.insert(0, spanning(components))
    shares = np.array(weights + [0.0] * len(others)) + 2 * _DEFENSIVE / len(components + others)
    return Block(at, components + others, shares / shares.sum(), len(components))


def joined(groups: Sequence[Array], modes: Sequence[Mode]) -> list[Array]:
    """Groups of coordinates, merged where one cannot leave the first mode without the others.

    The heaviest of `modes` comes first. The first in which an entry has moved shows what must
    move with it. The first group is the coordinates that have no label.
    """
    points = np.array([mode.x for mode in modes])
    scales = np.array([np.linalg.norm(m.factor, axis=1) for m in modes if m.factor is not None])
    moved = np.abs(points - points[0]) > _MOVED * np.minimum(scales, scales[0])
    owner = np.empty(points.shape[1], int)
    for number, at in enumerate(groups):
        owner[at] = number
    has_label = owner > 0
    for together in moved[np.unique(moved[:, has_label].argmax(axis=0))]:
        if 0 < ((merged := np.isin(owner, owner[together])) & has_label).sum() <= _MOST_JOINED:
            owner[merged] = owner[together].min()
    return [np.flatnonzero(owner == number) for number in range(len(groups))]


def _alike(a: Gaussian, b: Gaussian) -> bool:
    size = len(a.mean)
    near = (a.whiten(b.mean) ** 2).sum() < 2 * size
    return bool(near and abs(a.log_volume - b.log_volume) < math.sqrt(size))


def mode_numbers(block: Block, points: Array) -> Array:
    """For each draw, its mode's number: 0 for the heaviest, and -1 where it is in none."""
    shares = block.responsibilities(points)
    own = shares[:, : block.modes]
    if not own.size:
        return np.full(len(points), -1)
    counts = own.sum(axis=0)
    linked = own.T @ own > _OVERLAP * np.minimum.outer(counts, counts)
    linked &= np.minimum.outer(counts, counts) > 1
    groups = np.arange(len(counts))
    for _ in groups:  # Each takes the least number among those that it is linked to.
        lowest = np.where(linked, groups, groups[:, None]).min(axis=1)
        if (lowest == groups).all():
            break
        groups = lowest
    ranks = np.argsort(np.argsort(-np.bincount(groups, counts)))
    return np.append(ranks[groups], -1)[shares.argmax(axis=1).clip(max=block.modes)]
