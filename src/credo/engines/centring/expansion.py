"""Fit the blocks' maps to the curvature of the density at one point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from credo.engines.centring.blocks import Block, Gaussian
from credo.engines.kernels import AnyKernel
from credo.graph import Array

_STEP = 1e-4  # Of a standard deviation, for differences of the gradient.


class Expansion:
    def __init__(self, kernel: AnyKernel, centre: Array, spread: Array) -> None:
        self._call, self._centre = kernel.workspace(), centre
        self._steps = _STEP * np.where(spread > 0, spread, 1e-3)
        self._gradient = self._gradient_at(centre)

    def fit(self, blocks: Sequence[Block]) -> None:
        """Give each block its Gaussian given the earlier blocks, with the later integrated out."""
        dense = np.concatenate([np.zeros(0, int), *(block.at for block in blocks if block.dense)])
        columns = np.array([np.divide(*self._response(at)) for at in dense])
        columns = columns.reshape(len(dense), len(self._centre))
        precision, pull = (columns[:, dense] + columns[:, dense].T) / 2, self._gradient[dense]
        for block in reversed(blocks):
            n = block.earlier
            if block.dense:
                parts = precision[n:, n:], precision[:n, n:], pull[n:]
            else:
                parts = self._by_group(block), columns[:, block.at], self._gradient[block.at]
            cross, gradient = block.fit(
                Gaussian(*parts, self._centre[block.at], self._centre[dense[:n]])
            )
            # Two large factors would each take away the same information, so only the largest does.
            if block.dense or block is blocks[-1]:
                precision, pull = precision[:n, :n] - cross @ cross.T, pull[:n] - cross @ gradient

    def _gradient_at(self, point: Array) -> Array:
        out = np.empty(len(point))
        self._call(point, out)
        return out

    def _response(self, at: Any, signs: Any = 1.0) -> tuple[Array, Array]:
        """Minus the change in the gradient when the coordinates `at` move, and how far they did."""
        point = self._centre.copy()
        point[at] += signs * self._steps[at]
        return self._gradient - self._gradient_at(point), (point - self._centre)[at]

    def _by_group(self, block: Block) -> Array:
        """Each group's curvature, from moving all at once. If they interact, only the prior's."""
        size = block.group_size
        at = block.at.reshape(-1, size)
        probes = np.empty((2, len(at), size, size))
        for probe, signs in zip(
            probes, np.random.default_rng(0).choice([-1.0, 1.0], (2, len(at))), strict=True
        ):
            for k in range(size):
                change, moved = self._response(at[:, k], signs)
                probe[:, :, k] = change[at] / moved[:, None]
        mean = probes.mean(axis=0)
        apart = np.mean(np.abs(probes[0] / mean - 1)[:, 0, 0] < 0.25) > 0.5
        return (mean if apart else np.broadcast_to(np.eye(size), mean.shape)).reshape(-1, size)
