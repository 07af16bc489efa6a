"""The Gaussian terms of a joint: each says that a residual is noise of some scale."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import MvNormal, Normal
from credo.graph import (
    Array,
    Node,
    Ranges,
    Shape,
    constant,
    evaluate,
    substitute,
    total,
    value_range,
    variables,
)
from credo.graph.affine import ONE, Forms, LinearForm, linear_form
from credo.graph.flat import flat_positions
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg_solve as la
from credo.graph.ops.indexing import take
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import BROADCAST, RESHAPE, broadcast, expand, reshape
from credo.model import Outcome, Unknown
from credo.planner.gaussian import algebra

#: Exact types: a subclass may have another density.
GAUSSIAN = (Normal, MvNormal)


@dataclass(frozen=True, eq=False)
class ScaledPower:
    """`known * base ** power`, where `known` is positive. The base is None if all is known."""

    known: Node
    base: Node | None = None
    power: float = 1.0

    def raised(self, power: float) -> ScaledPower:
        return ScaledPower(ew.power(self.known, power), self.base, self.power * power)


def scaled_power(node: Node, ranges: Ranges) -> ScaledPower:
    """Split off a known factor and a power."""
    if not node.varies:
        return ScaledPower(node)
    op, args = node.op, node.args
    if op is BROADCAST or (op is RESHAPE and node.size == 1):
        return scaled_power(args[0], ranges)
    if op in (ew.multiply, ew.divide) and args[0].varies != args[1].varies:
        known, unknown = sorted(args, key=lambda arg: arg.varies)
        if (evaluate(known) > 0).all():
            inner = scaled_power(unknown, ranges)
            if op is ew.divide and unknown is args[1]:
                return replace(inner := inner.raised(-1), known=known * inner.known)
            return replace(inner, known=op(inner.known, known))
    power = args[1].literal if op is ew.power else {"sqrt": 0.5, "square": 2.0}.get(op.name)
    if power:
        inner = scaled_power(args[0], ranges)
        if value_range(inner.base or ONE, ranges).non_negative or (
            power == 0.5 and abs(inner.power) == 1
        ):
            return inner.raised(power)
    return ScaledPower(ONE, node)


@dataclass(frozen=True, eq=False)
class RowScale:
    """The scale of each row: `known * (base ** power).flat[which]`. Arrays may have length 1."""

    known: Array
    which: Array
    base: Node | None = None
    power: float = 1.0
    #: Whether the model keeps it above zero, so that a zero is only a limit or an underflow.
    positive: bool = False

    @property
    def node(self) -> Node | None:
        """The unknown part, for each of its classes."""
        return None if self.base is None else ew.power(self.base, self.power)

    def of(self, classes: Array) -> Node | None:
        node = self.node
        if node is None or node.size == 1:
            return node and algebra.flat(node)
        every = len(classes) == node.size and np.array_equal(classes, np.arange(node.size))
        return algebra.flat(node) if every else take(algebra.flat(node), constant(classes))


def _per_row(node: Node, shape: Shape) -> Array:
    array = np.asarray(evaluate(node), float)
    return array.ravel() if array.size == 1 else np.broadcast_to(array, shape).ravel()


def _scale(split: ScaledPower, shape: Shape) -> RowScale:
    known, base = _per_row(split.known, shape), split.base
    if base is None or base.size == 1:
        return RowScale(known, np.zeros(1, int), base and reshape(base, ()), split.power)
    first, *others = linear_form(broadcast(base, shape))
    if not others and len(first.index) == first.factor == 1 and (first.coef == 1).all():
        return RowScale(known, first.index[0], first.atom, split.power)
    which = np.broadcast_to(flat_positions(base.shape), shape).ravel()
    return RowScale(known, which, base, split.power)


@dataclass(frozen=True, eq=False)
class Term:
    """`value - mean = scale * (chol @ noise)`, with `chol` along the last axis if there is one."""

    source: Unknown | Outcome
    value: Node
    mean: Node
    scale: RowScale
    chol: Node | None = None
    #: How many times each row counts.
    weight: Array | None = None
    forms: Forms | None = None

    @property
    def rows(self) -> int:
        return self.value.size

    @property
    def count(self) -> float:
        return self.rows if self.weight is None else float(self.weight.sum())

    @property
    def unknown_chol(self) -> Node | None:
        return self.chol if self.chol is not None and self.chol.varies else None

    @functools.cached_property
    def form(self) -> LinearForm:
        """The residual, with a known correlation taken out."""
        residual = self.value - broadcast(self.mean, self.value.shape)
        if self.chol is not None and not self.chol.varies:
            residual = MATMUL(algebra.inverse(self.chol), expand(residual, -1))
        return linear_form(residual, self.forms)

    @functools.cached_property
    def atoms(self) -> list[Node]:
        return list(dict.fromkeys(piece.atom for piece in self.form))

    @property
    def scale_variables(self) -> list[Node]:
        return variables(node for node in (self.scale.base, self.chol) if node is not None)

    def log_constant(self) -> Node:
        """The log of the density's factor that is free of the residual and of `scale.node`."""
        logs = np.log(self.scale.known)
        if len(logs) == 1:
            known = self.count * logs[0]
        else:
            known = logs.sum() if self.weight is None else self.weight @ logs
        result = constant(-known - 0.5 * self.count * math.log(math.tau))
        if self.chol is None:
            return result
        copies = self.rows * self.chol.shape[-1] / self.chol.size
        return result - copies * sum_over(la.log_det_triangular(self.chol)) + self.validity()

    def validity(self) -> Node:
        """Zero, or -inf where an unknown `chol` is not a Cholesky factor."""
        return total([self.source.distribution._where_valid(0.0)] if self.unknown_chol else [])


def _factor(chol: Node, ranges: Ranges) -> tuple[ScaledPower, Node]:
    """A Cholesky factor as an unknown number times a known factor, if it is one."""
    matrix, power = chol, 1.0
    if matrix.op is la.CHOLESKY:
        matrix, power = matrix.args[0], 0.5
        if matrix.op is la.INVERSE_POSITIVE:
            matrix, power = matrix.args[0], -0.5
    if matrix.op in (ew.multiply, ew.divide):
        known, number = sorted(matrix.args, key=lambda arg: arg.varies)
        if number.varies and number.size == 1 and not known.varies:
            number = reshape(number, ())
            if matrix.op is ew.divide and known is matrix.args[0]:
                number = 1 / number
            unit = substitute([chol], {max(matrix.args, key=lambda arg: arg.varies): ONE})[0]
            if (evaluate(la.diagonal(unit)) > 0).all():
                return scaled_power(ew.power(number, power), ranges), unit
    return ScaledPower(ONE), chol


def obstacle(source: Unknown | Outcome) -> str | None:
    """Why a Gaussian outcome cannot be read as a term."""
    if isinstance(source, Outcome):
        if source.is_censored:
            return "censored"
        weight = source.weight
        if weight is not None and (weight.varies or source.dist.event_shape):
            return "weighted"
    return None


def is_gaussian(source: Unknown | Outcome) -> bool:
    return type(source.distribution) in GAUSSIAN


def read_term(source: Unknown | Outcome, ranges: Ranges, forms: Forms | None = None) -> Term:
    weight = None
    if isinstance(source, Outcome):
        used = source.used()
        dist, value = used.dist, used.node
        if used.weight is not None:
            weight = np.broadcast_to(evaluate(used.weight), value.shape).ravel().astype(float)
    else:
        dist, value = source.prior, source.node
    if isinstance(dist, Normal):
        split, chol = scaled_power(dist.arguments["sigma"], ranges), None
    else:
        split, chol = _factor(dist.arguments["chol"], ranges)
    positive = value_range(split.base or ONE, ranges).positive
    scale = replace(_scale(split, value.shape), positive=positive)
    return Term(source, value, dist.arguments["mu"], scale, chol, weight, forms)
