"""Partial centring: the map of one set of coordinates, and its fit to a Gaussian.

If the data give an effect v = s e the precision I and the natural mean h, then given its scale s
it is about normal, and e = s h / (1 + I s^2) + w / sqrt(1 + I s^2) makes w about standard whatever
s is. I = 0 is the non-centred form, and a large I the centred one. The map is exact for any I >= 0
and h; the fit only chooses good ones. Scales are relative to a typical one, so priors are standard.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from credo.graph import Array, Node
from credo.math import solve_triangular

#: A map's arrays by name. Like the other arguments they may be expressions, or else those have a
#: leading axis of draws.
Constants = Mapping[str, Array]
#: Less information than this is as likely to be rounding error.
_FAINT = 0.01
#: What the centred form adds to I. It is finite, so that a scale near zero still has no funnel.
_CENTRED_PRECISION = 100.0


class Form(enum.Enum):
    """Where the likelihood is not about Gaussian in each group, an extreme may beat the fit."""

    FITTED, NONCENTRED, CENTRED = range(3)


class Quadratic(NamedTuple):
    """One map's share of a second-order expansion of the log density about `centre`."""

    #: Its precision: a matrix if the map is dense, else a row for each coordinate.
    own: Array
    #: Its precision with each of the earlier dense coordinates, whose centre is `earlier`.
    cross: Array
    gradient: Array
    centre: Array
    earlier: Array


@dataclass
class Shear:
    """The map of coefficients that have no scale: they shift linearly with the earlier maps."""

    name: str
    leaves: list[Node]
    #: Their positions in the flat vector.
    at: Array
    scale: Node
    #: Whether it is fitted as a whole, so that later maps can shift with it.
    dense: bool = True
    #: How many dense coordinates come before it.
    earlier: int = 0
    form: Form = Form.FITTED
    #: Whether rows involve several groups each, so that no group has a precision of its own.
    interacts: bool = False
    #: The arrays stay the same objects, because a kernel is bound to them.
    constants: dict[str, Array] = field(default_factory=dict)
    #: For each group, the share of its precision that is put down to the data.
    centred: Array = field(default_factory=lambda: np.zeros(1))

    @property
    def group_size(self) -> int:
        return 1

    def set(self, **values: Array) -> None:
        for name, value in values.items():
            self.constants.setdefault(name, np.array(value, float))[...] = value

    def reset(self, typical_scale: Array) -> None:
        """Make the map the identity, and measure scales relative to this one."""
        self.set(slopes=np.zeros((self.earlier, len(self.at))))

    def effect(self, e: Array, scale: Array, k: Constants) -> Array:
        """What the data see, in units of the typical scale."""
        return e

    def forward(self, w: Array, shift: Array, scale: Array, k: Constants) -> tuple[Array, Array]:
        """e, and the terms of the log Jacobian. `shift` is what earlier maps add to the mean."""
        return w + shift, np.zeros(())

    def backward(self, e: Array, shift: Array, scale: Array, k: Constants) -> Array:
        return e - shift

    def fit(self, near: Quadratic) -> tuple[Array, Array]:
        """Set the constants. Returns `cross` and `gradient` in whitened coordinates."""
        size = np.abs(np.diag(near.own)) ** -0.5
        values, vectors = np.linalg.eigh(near.own * size * size[:, None])
        whiten = vectors * size[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-8))
        self.set(slopes=-(near.cross @ whiten) @ whiten.T)
        return near.cross @ whiten, near.gradient @ whiten

    def _pseudo_data(self, near: Quadratic) -> tuple[Array, Array, Array]:
        """I, h and the slopes of h in the earlier coordinates, where `own` is a diagonal."""
        own, cross, gradient, centre, earlier = near
        # Where the likelihood is not concave, its curvature says nothing about the posterior.
        used = (own - 1 > _FAINT) & (self.form is not Form.NONCENTRED)
        precision, slopes = used * (own - 1), used * -cross
        mean = used * (gradient + own * centre)
        if self.form is Form.CENTRED:  # As if it were observed closely, at its posterior mean.
            slopes = slopes - _CENTRED_PRECISION * cross * (own - 1) / ((own - 1) ** 2 + _FAINT**2)
            precision, mean = precision + _CENTRED_PRECISION, mean + _CENTRED_PRECISION * centre
        self.centred = precision / (1 + precision)
        return precision, mean - earlier @ slopes, slopes


class Independent(Shear):
    """Effects s e. A few that share a scale are centred along their precision's eigenvectors."""

    @property
    def _rotates(self) -> bool:
        return self.dense and self.scale.size == 1 < len(self.at)

    def reset(self, typical_scale: Array) -> None:
        super().reset(typical_scale)
        size = len(self.at)
        self.set(unit=1 / typical_scale, precision=np.zeros(size), mean=np.zeros(size))
        if self._rotates:
            self.set(basis=np.eye(size))

    def effect(self, e: Array, scale: Array, k: Constants) -> Array:
        return k["unit"] * scale * e

    def _parts(self, shift: Array, scale: Array, k: Constants) -> tuple[Array, Array]:
        s = k["unit"] * scale
        shrink = 1 / np.sqrt(1 + k["precision"] * s**2)
        return shrink, shrink * s * (k["mean"] + shift)

    def forward(self, w: Array, shift: Array, scale: Array, k: Constants) -> tuple[Array, Array]:
        shrink, offset = self._parts(shift, scale, k)
        e = shrink * (w + offset)
        return (e @ k["basis"] if self._rotates else e), np.log(shrink)

    def backward(self, e: Array, shift: Array, scale: Array, k: Constants) -> Array:
        shrink, offset = self._parts(shift, scale, k)
        return (e @ k["basis"].T if self._rotates else e) / shrink - offset

    def fit(self, near: Quadratic) -> tuple[Array, Array]:
        own, cross, gradient, centre, earlier = near
        if self._rotates:
            own, vectors = np.linalg.eigh(own)
            self.set(basis=vectors.T)
            cross, gradient, centre = cross @ vectors, gradient @ vectors, centre @ vectors
        else:
            own = np.diag(own) if self.dense else own[:, 0]
        precision, mean, slopes = self._pseudo_data(
            Quadratic(own, cross, gradient, centre, earlier)
        )
        self.set(precision=precision, mean=mean, slopes=slopes)
        root = np.sqrt(np.maximum(own, 1))
        return cross / root, gradient / root


@dataclass
class Correlated(Shear):
    """A vector of effects L e for each group, with one matrix L for all."""

    #: Whether L is lower triangular. The precision is then factorised in reverse order, so that
    #: where the data are strong L cancels. Otherwise w would turn with L.
    lower: bool = True

    def _ordered(self, x: Array) -> Array:
        return x[..., ::-1] if self.lower else x

    @property
    def group_size(self) -> int:
        return int(self.scale.shape[0])

    def reset(self, typical_scale: Array) -> None:
        super().reset(typical_scale)
        size = self.group_size
        self.set(
            unit=np.linalg.inv(typical_scale.reshape(size, size)),
            precision=np.zeros((len(self.at) // size, size, size)),
            mean=np.zeros(len(self.at)),
        )

    def _matrix(self, scale: Array, k: Constants) -> Array:
        return k["unit"] @ scale.reshape(*scale.shape[:-1], self.group_size, self.group_size)

    def _rows(self, flat: Array) -> Array:
        return flat.reshape(*flat.shape[:-1], len(self.at) // self.group_size, self.group_size)

    def effect(self, e: Array, scale: Array, k: Constants) -> Array:
        return (self._rows(e) @ np.swapaxes(self._matrix(scale, k), -1, -2)).reshape(e.shape)

    def _parts(self, shift: Array, scale: Array, k: Constants) -> tuple[Array, Array]:
        s = self._ordered(self._matrix(scale, k))
        each = s[..., None, :, :]
        root = np.linalg.cholesky(
            np.eye(self.group_size) + np.swapaxes(each, -1, -2) @ k["precision"] @ each
        )
        mean = self._rows(k["mean"] + shift) @ s
        return root, solve_triangular(root, mean[..., None], lower=True)

    def forward(self, w: Array, shift: Array, scale: Array, k: Constants) -> tuple[Array, Array]:
        root, offset = self._parts(shift, scale, k)
        moved = self._ordered(self._rows(w))[..., None] + offset
        e = self._ordered(solve_triangular(root, moved, trans=1, lower=True)[..., 0])
        return e.reshape(w.shape), -np.log(np.diagonal(root, axis1=-2, axis2=-1))

    def backward(self, e: Array, shift: Array, scale: Array, k: Constants) -> Array:
        root, offset = self._parts(shift, scale, k)
        w = root.mT @ self._ordered(self._rows(e))[..., None] - offset
        return self._ordered(w[..., 0]).reshape(e.shape)

    def fit(self, near: Quadratic) -> tuple[Array, Array]:
        own = near.own.reshape(-1, self.group_size, self.group_size)
        values, vectors = np.linalg.eigh((own + own.mT) / 2)

        def rotated(flat: Array, matrices: Array) -> Array:
            return (matrices @ self._rows(flat)[..., None]).reshape(flat.shape)

        cross, gradient, centre = (rotated(each, vectors.mT) for each in near[1:4])
        diagonal = Quadratic(values.ravel(), cross, gradient, centre, near.earlier)
        precision, mean, slopes = self._pseudo_data(diagonal)
        precision = (vectors * self._rows(precision)[:, None, :]) @ vectors.mT
        self.set(precision=precision, mean=rotated(mean, vectors), slopes=rotated(slopes, vectors))
        root = np.sqrt(np.maximum(diagonal.own, 1))
        return cross / root, gradient / root
