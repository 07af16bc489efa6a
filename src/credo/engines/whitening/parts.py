"""Whiten large crossed factors apart, since together their Cholesky factor is nearly dense.

Two such factors are almost independent once the fixed effects are taken out of them. So each part
gets a copy of the fixed effects, and the stand-in drops what is left between the parts. The model
sees the sum of the copies. Each further copy is constrained to its conditional mean given its
part, which makes the change of variables a shear.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.graph import Array

SHARED = -1
#: Two atoms are nested, not crossed, if they share at most so many cells for each of their entries.
_NESTED = 3


@dataclass(frozen=True)
class Parts:
    #: The part of each entry of the atoms, or SHARED.
    labels: Array

    @classmethod
    def whole(cls, width: int) -> Parts:
        return cls(np.zeros(width, int))

    @classmethod
    def uncrossed(cls, sizes: Array, shared: Array, rows: Array, columns: Array) -> Parts:
        """For atoms of these `sizes`, between whose entries the stand-in has these cells."""
        owner, count = np.repeat(np.arange(len(sizes)), sizes), len(sizes)
        cells = np.bincount(owner[rows] * count + owner[columns], minlength=count**2)
        cells = cells.reshape(count, count)
        nested = cells <= _NESTED * (sizes + sizes[:, None])
        labels = np.full(count, SHARED)
        for atom in (at for at in np.argsort(-sizes, kind="stable") if not shared[at]):
            fitting = (k for k in range(count) if nested[atom, labels == k].all())
            labels[atom] = next(fitting)
        return cls(labels[owner])

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def copied(self) -> Array:
        """The original of each copy. The copies come after all the atoms, part by part."""
        return np.tile(np.flatnonzero(self.labels == SHARED), self.count - 1)

    def cells(self, rows: Array, columns: Array) -> tuple[Array, Array, Array]:
        """The cells that are kept, among the atoms and their copies, and the source of each."""
        shared, found = self.labels == SHARED, []
        for part in range(self.count):
            inside, names = shared | (self.labels == part), np.arange(len(shared))
            if part:
                names[shared] = len(shared) + (part - 1) * shared.sum() + np.arange(shared.sum())
            at = np.flatnonzero(inside[rows] & inside[columns])
            found.append((names[rows[at]], names[columns[at]], at))
        rows, columns, sources = map(np.concatenate, zip(*found, strict=True))
        return rows, columns, sources
