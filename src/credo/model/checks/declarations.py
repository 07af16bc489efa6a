"""What a declaration uses must exist, fit its shape, and be finite."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from credo.distributions import Distribution
from credo.errors import DataError, ModelError, first_offender, quoted
from credo.graph import Array, Level, Node, Shape, evaluate_all, plain, walk
from credo.graph.arrays import surely_finite
from credo.graph.node import CONSTANT, DATA
from credo.model.checks.observations import (
    check_edges,
    check_row_facts,
    check_support,
    refuse_infinite,
)
from credo.model.imputation import is_filled
from credo.model.joint import Declaration, Derived, Input, Outcome, Unknown

_SELECTING = ("where", "maximum", "minimum", "guard", "times")
_SPREADING = ("add", "subtract", "negative", "broadcast", "reshape")


class Cleared:
    """Nodes beneath which nothing can be wrong, so that a long chain is walked only once."""

    def __init__(self) -> None:
        #: Every named leaf is an unknown, or finite values in memory.
        self.leaves: set[Node] = set()
        #: Whatever is combined with unknowns is finite.
        self.operands: set[Node] = set()


def check_declaration(
    declaration: Declaration, earlier: Mapping[str, Declaration], cleared: Cleared | None = None
) -> None:
    """Check what a declaration uses, its distribution's arguments and its observations."""
    name, dist, cleared = declaration.name, declaration.distribution, cleared or Cleared()
    unbounded = set(dist.unbounded_nodes() if dist else ())
    if isinstance(declaration, Outcome) and declaration.upper is not None:
        unbounded.add(declaration.upper)
    _check_leaves(declaration, earlier, unbounded, cleared.leaves)
    if not all(node.in_memory for node in declaration.nodes):
        return  # Each partition is checked when a fit reads it.
    if dist:
        check_arguments(name, dist)
        _check_operands(name, dist, unbounded, cleared.operands)
    if isinstance(declaration, Outcome) and declaration.observed:
        check_row_facts(declaration)
        check_support(declaration)
        check_edges(declaration)
        if declaration.censored is not None:
            declaration.pieces()  # Raises for a family that has no log CDF.


def _check_leaves(
    declaration: Declaration,
    earlier: Mapping[str, Declaration],
    unbounded: Collection[Node],
    cleared: set[Node],
) -> None:
    """The inputs and outcomes that it uses must have finite values, unless they are bounds."""
    simulated = isinstance(declaration, Derived) or (
        isinstance(declaration, Outcome) and not declaration.observed
    )
    for node in walk(declaration.nodes, lambda x: x in cleared or x in unbounded or is_filled(x)):
        if node in cleared or is_filled(node):
            continue
        if node.args or "name" not in node.attrs:
            if cleared.issuperset(node.args):
                cleared.add(node)
            continue
        used = None if node.attrs["name"] == declaration.name else earlier.get(node.attrs["name"])
        if isinstance(used, Outcome) and not used.observed and not simulated:
            raise ModelError(f"{declaration.name!r} uses {used.name!r}, which has no values.")
        has_values = isinstance(used, Input | Outcome) and "value" in node.attrs
        if has_values and node not in unbounded:
            check_finite(node.attrs["name"], node.attrs["value"])
            cleared.add(node)
        elif isinstance(used, Unknown):
            cleared.add(node)


def check_shape(name: str, shape: Shape, dist: Distribution) -> None:
    """The distribution must broadcast to the variable's shape, never the other way round."""
    wanted, event = dist.shape, dist.event_shape
    fits = len(wanted) <= len(shape) and shape[len(shape) - len(event) :] == event
    if fits and all(n in (1, have) for n, have in zip(wanted[::-1], shape[::-1], strict=False)):
        return
    squeezed = [n for n in shape if n != 1] == [n for n in wanted if n != 1]
    raise DataError(
        f"{name!r} has shape {plain(shape)}, but its {dist.family} has shape {plain(wanted)}."
        + ("\n  One is a column and the other a vector: flatten the column." if squeezed else "")
    )


def check_arguments(name: str, dist: Distribution) -> None:
    """Arguments that are made of data must be valid."""
    if any(node.level is Level.DATA for node in dist.nodes):
        try:
            dist.check()
        except ModelError as error:
            inputs = [
                n.attrs["name"] for n in walk(dist.nodes) if n.level is Level.DATA and not n.args
            ]
            raise DataError(f"In {name!r}, from {quoted(inputs)}: {error}") from None


def _check_operands(
    name: str, dist: Distribution, unbounded: Collection[Node], cleared: set[Node]
) -> None:
    """What unknowns are combined with must not make an argument NaN or infinite.

    An infinity is legitimate where a later step absorbs it, as in exp(eta + log(0)).
    """

    def absorbs(node: Node) -> bool:
        return not node.varies or node in cleared or node in unbounded or node.op.name in _SELECTING

    must_be_finite = set(dist.nodes)
    operands: dict[Node, bool] = {}
    steps = [node for node in walk(dist.nodes, absorbs) if not absorbs(node)]
    for node in reversed(steps):
        if node.op.name in _SPREADING and node in must_be_finite:
            must_be_finite.update(node.args)
        if node.op.name == "divide" and node in must_be_finite and not node.args[1].varies:
            operands[1 / node.args[1]] = True
        for arg in node.args:
            # Inputs are checked whole, and plain numbers are as the user meant them.
            is_checked = not arg.args and (arg.op is not CONSTANT or not arg.shape)
            if not arg.varies and arg.kind == "float" and not is_checked:
                strict = arg in must_be_finite or node.op.name in ("multiply", "matmul")
                operands[arg] = strict or operands.get(arg, False)
    arrays = zip(operands, evaluate_all(list(operands)), strict=True)
    doubtful = {node: array for node, array in arrays if not surely_finite(array)}
    if not doubtful:
        cleared.update(steps)
    for node, array in doubtful.items():
        if (bad := ~np.isfinite(array) if operands[node] else np.isnan(array)).any():
            inputs = [repr(n.attrs["name"]) for n in walk([node]) if n.op is DATA]
            source = f"computed from {', '.join(inputs)}" if inputs else "from a plain array"
            raise DataError(
                f"{name!r} uses a value {source} that is not finite: "
                f"{first_offender('value', array, bad)}.\n  Drop these rows, or mend the values."
            )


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


def check_finite(name: str, array: Array, allow_infinite: bool = False) -> None:
    """Inputs have no missing values."""
    if array.dtype.kind != "f" or surely_finite(array):
        return
    if (missing := np.isnan(array)).any():
        raise DataError(
            f"{name!r} has a missing value: {first_offender(name, array, missing)}.\n"
            "  Only outcomes may be missing. Drop these rows, fill them in, or give the values a "
            "distribution with m.observe, so that they are imputed."
        )
    if not allow_infinite:
        refuse_infinite(name, array)
