"""The map of one block of coordinates, and its fit to a Gaussian.

If the data give an effect v = s e the precision I and the natural mean h, then given its scale s
it is about normal, and e = s h / (1 + I s^2) + w / sqrt(1 + I s^2) makes w about standard whatever
s is. I = 0 is the non-centred form, and a large I the centred one. The map is exact for any I >= 0
and h; the fit only chooses good ones. Scales are relative to a typical one, so priors are standard.

The maps take expressions, or arrays with a leading axis of draws.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from credo.graph import Array, Node
from credo.math import solve_triangular

Constants = Mapping[str, Any]
#: Information that other unknowns multiply is not constant, so it is relied on only if three
#: groups in four have this much.
_OVERWHELMING = 50.0
_FAINT = 0.01  # Less information than this is as likely to be rounding error.


@dataclass(frozen=True)
class Gaussian:
    """A block's share of a quadratic fit to the log density, about `centre`."""

    #: Its precision: a matrix if the block is dense, else a row for each coordinate.
    own: Array
    #: Its precision with each of the earlier dense coordinates, whose centre is `earlier`.
    cross: Array
    gradient: Array
    centre: Array
    earlier: Array


@dataclass
class Block:
    """Coefficients that have no scale. They are sheared to follow the earlier blocks."""

    name: str
    leaves: list[Node]
    at: Array  # Their positions in the flat vector.
    scale: Node | None = None
    #: Whether it is fitted as a whole, and later blocks follow it.
    dense: bool = True
    earlier: int = 0
    is_multiplied: bool = False
    constants: dict[str, Array] = field(default_factory=dict)
    #: For each group, the share of its precision that comes from the data.
    centred: Array = 0.0
    group_size = 1

    def _identity(self) -> dict[str, Array]:
        return {"slopes": np.zeros((self.earlier, len(self.at)))}

    def reset(self) -> None:
        """Make the map the identity. The arrays stay the same objects, which a kernel watches."""
        self.set(**self._identity())

    def set(self, **values: Array) -> None:
        for name, value in values.items():
            self.constants.setdefault(name, np.array(value, float))[...] = value

    def relate(self, typical: Array) -> None:
        """Take this as the typical scale."""

    def effect(self, e: Any, scale: Any, k: Constants) -> Any:
        """What the data see, in units of the typical scale."""
        return e

    def forward(self, w: Any, shift: Any, scale: Any, k: Constants) -> tuple[Any, Any]:
        """e, and the terms of the log Jacobian. `shift` is what earlier blocks add to the mean."""
        return w + shift, 0.0

    def backward(self, e: Array, shift: Array, scale: Array, k: Constants) -> Array:
        return e - shift

    def fit(self, near: Gaussian) -> tuple[Array, Array]:
        """Set the constants. Returns `cross` and `gradient` in whitened coordinates."""
        size = np.abs(np.diag(near.own)) ** -0.5
        values, vectors = np.linalg.eigh(near.own * size * size[:, None])
        whiten = vectors * size[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-8))
        self.set(slopes=-(near.cross @ whiten) @ whiten.T)
        return near.cross @ whiten, near.gradient @ whiten

    def _trusted(self, information: Array) -> Array:
        """Where the fit is not concave, it says nothing."""
        if self.is_multiplied and np.mean(information >= _OVERWHELMING) < 0.75:
            information = np.zeros_like(information)
        information = np.where(information > _FAINT, information, 0.0)
        self.centred = information / (1 + information)
        return information


class Scaled(Block):
    """Independent effects. A few that share a scale are centred along their eigenvectors."""

    @property
    def _rotates(self) -> bool:
        return self.dense and self.scale is not None and self.scale.size == 1 < len(self.at)

    def _identity(self) -> dict[str, Array]:
        size = len(self.at)
        basis = {"basis": np.eye(size)} if self._rotates else {}
        unit = {} if self.constants else {"unit": np.ones(self.scale.size if self.scale else 1)}
        return (
            super()._identity()
            | {"precision": np.zeros(size), "mean": np.zeros(size)}
            | basis
            | unit
        )

    def relate(self, typical: Array) -> None:
        self.set(unit=1 / typical)

    def effect(self, e: Any, scale: Any, k: Constants) -> Any:
        return k["unit"] * scale * e

    def _parts(self, shift: Any, scale: Any, k: Constants) -> tuple[Any, Any]:
        s = k["unit"] * scale
        shrink = 1 / np.sqrt(1 + k["precision"] * s**2)
        return shrink, shrink * s * (k["mean"] + shift)

    def forward(self, w: Any, shift: Any, scale: Any, k: Constants) -> tuple[Any, Any]:
        shrink, offset = self._parts(shift, scale, k)
        e = shrink * (w + offset)
        return (e @ k["basis"] if self._rotates else e), np.log(shrink)

    def backward(self, e: Array, shift: Array, scale: Array, k: Constants) -> Array:
        shrink, offset = self._parts(shift, scale, k)
        return (e @ k["basis"].T if self._rotates else e) / shrink - offset

    def fit(self, near: Gaussian) -> tuple[Array, Array]:
        cross, gradient, centre = near.cross, near.gradient, near.centre
        if self._rotates:
            own, vectors = np.linalg.eigh(near.own)
            self.set(basis=vectors.T)
            cross, gradient, centre = cross @ vectors, gradient @ vectors, centre @ vectors
        else:
            own = np.diag(near.own) if self.dense else near.own[:, 0]
        information = self._trusted(own - 1)
        mean = gradient + (1 + information) * centre + near.earlier @ cross
        self.set(
            precision=information, mean=mean * (information > 0), slopes=-cross * (information > 0)
        )
        root = np.sqrt(np.maximum(own, 1))
        return cross / root, gradient / root


class Correlated(Block):
    """A vector of effects L e for each group, with one matrix L for all."""

    @property
    def _shape(self) -> tuple[int, ...]:
        size = int(self.scale.shape[0]) if self.scale else 1
        return len(self.at) // size, size

    @property
    def group_size(self) -> int:  # type: ignore[override]
        return self._shape[1]

    def _identity(self) -> dict[str, Array]:
        groups, size = self._shape
        unit = {} if self.constants else {"unit": np.eye(size)}
        fresh = {"precision": np.zeros((groups, size, size)), "mean": np.zeros(groups * size)}
        return super()._identity() | fresh | unit

    def relate(self, typical: Array) -> None:
        self.set(unit=np.linalg.inv(typical.reshape(self.group_size, -1)))

    def _matrix(self, scale: Any, k: Constants) -> Any:
        return k["unit"] @ scale.reshape(*scale.shape[:-1], self.group_size, self.group_size)

    def _rows(self, flat: Any) -> Any:
        return flat.reshape(*flat.shape[:-1], *self._shape)

    def effect(self, e: Any, scale: Any, k: Constants) -> Any:
        return (self._rows(e) @ np.swapaxes(self._matrix(scale, k), -1, -2)).reshape(e.shape)

    def _parts(self, shift: Any, scale: Any, k: Constants) -> tuple[Any, Any]:
        s = self._matrix(scale, k)
        each = s[..., None, :, :]
        root = np.linalg.cholesky(
            np.eye(self.group_size) + np.swapaxes(each, -1, -2) @ k["precision"] @ each
        )
        return root, solve_triangular(
            root, (self._rows(k["mean"] + shift) @ s)[..., None], lower=True
        )

    def forward(self, w: Any, shift: Any, scale: Any, k: Constants) -> tuple[Any, Any]:
        root, offset = self._parts(shift, scale, k)
        e = solve_triangular(root, self._rows(w)[..., None] + offset, trans=1, lower=True)
        return e.reshape(w.shape), -np.log(np.diagonal(root, axis1=-2, axis2=-1))

    def backward(self, e: Array, shift: Array, scale: Array, k: Constants) -> Array:
        root, offset = self._parts(shift, scale, k)
        return (np.swapaxes(root, -1, -2) @ self._rows(e)[..., None] - offset).reshape(e.shape)

    def fit(self, near: Gaussian) -> tuple[Array, Array]:
        own = near.own.reshape(*self._shape, -1)
        values, vectors = np.linalg.eigh((own + own.mT) / 2)
        information = self._trusted(values - 1)

        def times(diagonal: Array, flat: Array) -> Array:
            """Apply the matrices that have these eigenvalues."""
            matrices = (vectors * diagonal[:, None, :]) @ vectors.mT
            return (matrices @ self._rows(flat)[..., None]).reshape(flat.shape)

        mean = near.gradient + times(1 + information, near.centre) + near.earlier @ near.cross
        precision = (vectors * information[:, None, :]) @ vectors.mT
        self.set(
            precision=precision,
            mean=times(information > 0, mean),
            slopes=-times(information > 0, near.cross),
        )
        inverse_root = np.maximum(values, 1) ** -0.5
        return times(inverse_root, near.cross), times(inverse_root, near.gradient)
