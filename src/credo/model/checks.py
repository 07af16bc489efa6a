"""What a declaration must satisfy, checked from its data alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.distributions.supports import Interval, Simplex
from credo.errors import DataError, ModelError, first_offender
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Shape,
    constant,
    evaluate,
    evaluate_all,
    plain,
    to_node,
    walk,
)
from credo.graph.expression import ROW_LABELS, pandas_index
from credo.graph.node import CONSTANT, DATA
from credo.graph.partitioned import Partitioned, is_partitioned
from credo.model.joint import Declaration, Derived, Dims, Input, Outcome, Unknown

_PIECE = 2**15
_SELECTING = ("where", "maximum", "minimum", "guard", "times")
_SPREADING = ("add", "subtract", "negative", "broadcast", "reshape")


def check_declaration(declaration: Declaration, earlier: Mapping[str, Declaration]) -> None:
    """Check what a declaration uses, its distribution's arguments and its observations."""
    name = declaration.name
    dist = getattr(declaration, "prior", None) or getattr(declaration, "dist", None)
    unbounded = set() if dist is None else set(dist.unbounded_nodes())
    simulated = isinstance(declaration, Derived) or (
        isinstance(declaration, Outcome) and not declaration.observed
    )
    for node in walk(declaration.nodes, unbounded.__contains__):
        used = earlier.get(node.attrs.get("name", "")) if not node.args else None
        if isinstance(used, Outcome) and not used.observed and not simulated:
            raise ModelError(f"{name!r} uses {used.name!r}, which has no values.")
        if isinstance(used, Input | Outcome) and "value" in node.attrs and node not in unbounded:
            check_finite(used.name, node.attrs["value"])
    if any(map(is_partitioned, walk(declaration.nodes))):
        return  # Each partition is checked when a fit reads it.
    if isinstance(declaration, Unknown | Outcome):
        check_arguments(name, dist)
        check_operands(name, dist, unbounded)
    if isinstance(declaration, Outcome) and declaration.observed:
        check_support(declaration)
        check_edges(declaration)
        if declaration.censored is not None:
            declaration.pieces()  # Raises for a family that has no log CDF.


def check_shape(name: str, shape: Shape, dist: Distribution) -> None:
    """The distribution must stretch to the variable's shape, never the other way round."""
    wanted, event = dist.shape, dist.event_shape
    fits = len(wanted) <= len(shape) and shape[len(shape) - len(event) :] == event
    if fits and all(n in (1, have) for n, have in zip(wanted[::-1], shape[::-1], strict=False)):
        return
    squeezed = [n for n in shape if n != 1] == [n for n in wanted if n != 1]
    raise DataError(
        f"{name!r} has shape {plain(shape)}, but its {dist.family} has shape {plain(wanted)}."
        + ("\n  One is a column and the other a vector: flatten the column." if squeezed else "")
    )


def check_arguments(name: str, dist: Any) -> None:
    """Arguments that are made of data must be valid."""
    if any(node.level is Level.DATA for node in dist.nodes):
        try:
            dist.check()
        except ModelError as error:
            inputs = [
                n.attrs["name"] for n in walk(dist.nodes) if n.level is Level.DATA and not n.args
            ]
            raise DataError(f"In {name!r}, from {', '.join(map(repr, inputs))}: {error}") from None


def check_operands(name: str, dist: Any, unbounded: Collection[Node]) -> None:
    """What unknowns are combined with must not make an argument NaN or infinite.

    An infinity is legitimate where a later step absorbs it, as in exp(eta + log(0)).
    """

    def absorbs(node: Node) -> bool:
        return not node.varies or node in unbounded or node.op.name in _SELECTING

    must_be_finite = set(dist.nodes)
    operands: dict[Node, bool] = {}
    for node in reversed(walk(dist.nodes, absorbs)):
        if absorbs(node):
            continue
        if node.op.name in _SPREADING and node in must_be_finite:
            must_be_finite.update(node.args)
        for arg in node.args:
            # Inputs are checked whole, and plain numbers are as the user meant them.
            if (
                not arg.varies
                and arg.kind == "float"
                and (arg.args or (arg.op is CONSTANT and arg.shape))
            ):
                strict = arg in must_be_finite or node.op.name in ("multiply", "matmul")
                operands[arg] = strict or operands.get(arg, False)
    for (node, strict), array in zip(operands.items(), evaluate_all(list(operands)), strict=True):
        if (
            not _surely_finite(array)
            and (bad := ~np.isfinite(array) if strict else np.isnan(array)).any()
        ):
            inputs = [repr(n.attrs["name"]) for n in walk([node]) if n.op is DATA]
            source = f"computed from {', '.join(inputs)}" if inputs else "from a plain array"
            raise DataError(
                f"{name!r} uses a value {source} that is not finite: "
                f"{first_offender('value', array, bad)}.\n  Drop these rows, or mend the values."
            )


def check_finite(name: str, array: Array, allow_infinite: bool = False) -> None:
    """Inputs have no missing values."""
    if array.dtype.kind != "f" or _surely_finite(array):
        return
    if (missing := np.isnan(array)).any():
        raise DataError(
            f"{name!r} has a missing value: {first_offender(name, array, missing)}.\n"
            "  Only outcomes may be missing. Drop these rows, or fill them in."
        )
    if not allow_infinite and (infinite := np.isinf(array)).any():
        raise DataError(f"{name!r} must be finite: {first_offender(name, array, infinite)} is not.")


def _surely_finite(array: Array) -> bool:
    with np.errstate(all="ignore"):
        return isinstance(array, Partitioned) or bool(np.isfinite(array.sum()))


def check_row_order(name: str, values: Any, seen: dict[int, tuple[str, Any]]) -> None:
    """Rows are matched by position, so two pandas objects must not disagree about the order."""
    if isinstance(values, Node):
        index, what = ROW_LABELS.get(values), f"a plain series or frame in {name!r}"
    else:
        index, what = pandas_index(values), repr(name)
    if index is None:
        return
    first, expected = seen.setdefault(len(index), (what, index))
    if _is_reordered(index, expected):
        raise DataError(
            f"The same pandas index is in different orders in {what} and in {first}, and rows "
            "are matched by position.\n  Align them, or pass .to_numpy() if that is intended."
        )


def check_label_order(name: str, values: Any, dims: Dims, coords: Mapping[str, Any]) -> None:
    """A pandas object that carries the labels of a dimension must have them in its order."""
    axes = () if pandas_index(values) is None else values.axes
    for dim, index in zip(dims, axes, strict=False):
        # Row numbers that a sort left behind are not labels.
        labels = coords.get(dim or "", ())
        if labels != range(len(index)) and len(labels) == len(index):
            expected = index.reindex(list(labels))[0] if index.is_unique else index
            if _is_reordered(index, expected):
                raise DataError(
                    f"{name!r} has the labels of {dim!r} in another order, and values are matched "
                    f"by position.\n  Use .reindex(m.coords[{dim!r}]), or pass .to_numpy()."
                )


def _is_reordered(index: Any, expected: Any) -> bool:
    return not index.equals(expected) and index.isin(expected).all() and expected.isin(index).all()


def check_plain_arrays(name: str, nodes: Iterable[Node]) -> None:
    """Plain arrays have no missing values either."""
    for node in nodes:
        if node.op is CONSTANT and node.shape:
            try:
                check_finite("array", node.attrs["value"], allow_infinite=True)
            except DataError as error:
                raise DataError(
                    f"{name!r} uses a plain array of shape {node.shape}. {error}"
                ) from None


def present_events(name: str, values: Array, dist: Distribution) -> Array | None:
    """Which events were observed, or None if all were."""
    if values.dtype.kind != "f" or _surely_finite(values):
        return None
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"{name!r} must be finite: {first_offender(name, values, infinite)} is not."
        )
    missing, event_axes = np.isnan(values), tuple(range(-len(dist.event_shape), 0))
    absent = missing.all(axis=event_axes)
    if (partial := missing.any(axis=event_axes) & ~absent).any():
        raise DataError(
            f"{name!r} is {dist.family}, whose observations cannot be partly missing: "
            f"{first_offender(name, values, partial)} is."
        )
    return np.asarray(~absent) if absent.any() else None


def censoring(name: str, flags: Array, shape: Shape) -> Array | None:
    """The censoring flags of an outcome, or None if every row is exact."""
    if flags.shape not in (shape, ()):
        raise DataError(
            f"{name!r} has shape {plain(shape)}, but `censored` has shape {flags.shape}."
        )
    if isinstance(flags, Partitioned):
        return flags
    if (bad := ~np.isin(flags, (-1, 0, 1))).any():
        raise DataError(
            f"`censored` of {name!r} must be 0 (exact), 1 (right) or -1 (left): "
            f"{first_offender('censored', flags, bad)} is not."
        )
    return np.broadcast_to(flags, plain(shape)).astype(np.int64) if flags.any() else None


def _surely_within(values: Array, support: Any) -> bool:
    """A quick look at long data, in pieces that stay in the cache. False says nothing."""
    if (
        not isinstance(support, Interval)
        or not isinstance(values, np.ndarray)
        or values.size < _PIECE
    ):
        return False
    ends = [(support.lower, -np.inf), (support.upper, np.inf)]
    lower, upper = (none if end is None else to_node(end).literal for end, none in ends)
    if lower is None or upper is None:
        return False
    lower = np.nextafter(lower, np.inf) if support.open_lower else lower
    upper = np.nextafter(upper, -np.inf) if support.open_upper else upper
    flat, may_be_fractional = values.reshape(-1), support.discrete and values.dtype.kind == "f"
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        if not (lower == -np.inf or lower <= piece.min()) or not (
            upper == np.inf or piece.max() <= upper
        ):
            return False
        if may_be_fractional and (np.floor(piece) != piece).any():
            return False
    return True


def check_support(outcome: Outcome) -> None:
    """The observations must be ones that the family can produce."""
    support, values = outcome.dist.symbolic.support, evaluate(outcome.node)
    if _surely_within(values, support):
        return
    exempt = False if outcome.present is None else ~outcome.present
    if outcome.censored is not None and not support.discrete:
        exempt = exempt | (evaluate(outcome.censored) != 0)
    for condition, why in support.rules(Expr(outcome.node)):
        node = to_node(condition)
        if not node.varies and not (ok := evaluate(node)).all() and (bad := ~(ok | exempt)).any():
            raise DataError(
                f"{outcome.name!r} is {outcome.dist.family}, so its observations must be "
                f"{support.describe()}: {first_offender(outcome.name, values, bad)} {why}."
            )


def check_edges(outcome: Outcome) -> None:
    """Refuse a value on the edge of the support if the density is 0 or infinite there.

    A Gamma's at 0 is finite only for a shape of exactly 1, which would pin an unknown shape to it.
    """
    support, values = outcome.dist.symbolic.support, evaluate(outcome.node)
    if isinstance(support, Simplex):
        on_edge, middle = (values == 0).any(axis=-1), 1 / values.shape[-1]
    elif isinstance(support, Interval) and not support.discrete:
        ends = [None if x is None else to_node(x).literal for x in (support.lower, support.upper)]
        if support.lower is None or ends[0] is None or not isinstance(values, np.ndarray):
            return
        on_edge = (
            values == ends[0] if ends[1] is None else (values == ends[0]) | (values == ends[1])
        )
        middle = ends[0] + 1 if ends[1] is None else (ends[0] + ends[1]) / 2
    else:
        return
    if outcome.censored is not None:
        on_edge = on_edge & (evaluate(outcome.censored) == 0)
    if not on_edge.any():
        return

    def stand_in(node: Node, _: int) -> Node:
        return constant(np.full(node.shape, 0.5)) if node.varies else node

    dist = outcome.dist.map_arguments(stand_in)
    # Where the stand-ins are not valid arguments, the density is not finite inside either.
    at_edge, inside = (
        np.isfinite(evaluate(to_node(dist.log_density(Expr(constant(x))))))
        for x in (values, np.full(values.shape, middle))
    )
    if (bad := on_edge & inside & ~at_edge).any():
        raise DataError(
            f"{outcome.name!r} is {dist.family}, whose density is 0 or infinite at the edge of its "
            f"support: {first_offender(outcome.name, values, bad)} lies there.\n"
            "  Declare rounded values as censored, or give exact zeros a probability (cr.Hurdle)."
        )
