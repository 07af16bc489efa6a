"""Bring back what a `Writer` encoded, trusting none of it."""

from __future__ import annotations

import datetime
import decimal
import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.distributions.custom.traced import traced_family
from credo.graph import Array, Axis, Expr, Node, constant, data, variable, variables
from credo.graph.node import DATA, VARIABLE, Kind
from credo.model import Joint, checks
from credo.model.joint import graphs_of
from credo.model.redacted import redacted
from credo.results.storage.operations import build, checked_shape
from credo.results.storage.typed import conforms
from credo.results.storage.vocabulary import FAMILIES, RECORDS

_annotations = functools.cache(typing.get_type_hints)


def _pandas() -> Any:
    import pandas as pd

    return pd


#: What each tag makes of its decoded parts.
_MAKERS: dict[str, Callable[..., Any]] = {
    "list": lambda *parts: list(parts),
    "tuple": lambda *parts: parts,
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "axis": lambda length, name: Axis(expect(length, int), expect(name, str)),
    "float": float,
    "range": range,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": datetime.timedelta,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
}


def expect(value: Any, kind: Any, what: str = "an entry") -> Any:
    if not conforms(value, kind):
        raise ValueError(f"{what} has the wrong type")
    return value


def _known(table: dict[str, Any], name: Any) -> Any:
    if name not in table:
        raise ValueError(f"this release of Credo knows no {name!r}")
    return table[name]


def _at(items: Sequence[Any], position: Any) -> Any:
    if not 0 <= expect(position, int) < len(items):
        raise ValueError("a reference leads nowhere")
    return items[position]


class Reader:
    def __init__(self, nodes: list[Any], arrays: Sequence[Array]) -> None:
        self._arrays = arrays
        self._nodes: list[Node] = []
        for entry in nodes:
            self._nodes.append(self._node(*entry))

    def read(self, encoded: Any, kind: Any = Any) -> Any:
        """The value, which must be of the type `kind`."""
        return expect(self._decode(encoded), kind)

    def _decode(self, encoded: Any) -> Any:
        if not isinstance(encoded, list):
            return expect(encoded, bool | int | float | str | None)
        match encoded:
            case ["node", position]:
                return _at(self._nodes, position)
            case ["expression", position]:
                return Expr(_at(self._nodes, position))
            case ["array", position]:
                return _at(self._arrays, position)
            case ["family", name, arguments]:
                return _distribution(name, self._named(arguments))
            case ["record", name, values]:
                return _record(name, self._named(values))
        return _known(_MAKERS, encoded[0])(*map(self._decode, encoded[1:]))

    def _named(self, encoded: dict[str, Any]) -> dict[str, Any]:
        return {name: self._decode(value) for name, value in encoded.items()}

    def _node(self, op: str, *parts: Any) -> Node:
        if op == "constant":
            [value] = parts
            return constant(self.read(value, np.ndarray | bool | float))
        if op not in ("variable", "withheld", "data"):
            args, attrs = parts
            return build(op, [_at(self._nodes, at) for at in args], self._named(attrs))
        name, shape, content = parts
        shape = checked_shape(self._decode(shape))
        if op == "withheld":
            return redacted(expect(name, str | None), shape, expect(content, Kind))
        if op == "variable":
            return variable(expect(name, str), shape, expect(content, Kind))
        if (array := self.read(content, np.ndarray)).shape != shape:
            raise ValueError(f"{name!r} does not have the shape that it claims")
        return data(expect(name, str), array, shape)


def _record(name: str, values: dict[str, Any]) -> Any:
    cls = _known(RECORDS, name)
    for key, value in values.items():
        expect(value, _known(_annotations(cls), key), f"{key} of {name}")
    record = cls(**values)
    if isinstance(record, Joint):
        _check_joint(record)
    return record


def _distribution(name: str, arguments: dict[str, Any]) -> Distribution:
    """Constructors convert between forms of the arguments. These are in their final one."""
    cls = traced_family(arguments["formulas"]) if name == "Traced" else _known(FAMILIES, name)
    if arguments.keys() != cls.domains.keys():
        raise ValueError(f"{name} takes other arguments")
    for key, domain in cls.domains.items():
        value = arguments[key]
        if domain is None:
            parts = value if isinstance(value, tuple) else [value]
            allowed = (int, Node, Distribution, type(None), *RECORDS.values())
            fits = all(isinstance(part, allowed) for part in parts)
        else:
            fits = isinstance(value, Node) and value.ndim >= domain.event_ndim
        if not fits:
            raise ValueError(f"{key} of {name} has the wrong type")
    dist = cls.__new__(cls)
    vars(dist).update(arguments={key: arguments[key] for key in cls.domains}, _sealed=True)
    checked_shape(dist.shape)
    return dist


def _check_joint(joint: Joint) -> None:
    """Its structure. The values were checked when it was declared."""
    declared = joint.declarations
    own = {each.node for each in (*joint.unknowns, *joint.outcomes)}
    if (
        any(len(each.dims) != each.node.ndim for each in declared)
        or any(unknown.node.op is not VARIABLE for unknown in joint.unknowns)
        or len({unknown.node for unknown in joint.unknowns}) < len(joint.unknowns)
        or any(each.node.op is not DATA for each in joint.inputs)
        or any(each.into not in (None, *joint.coords) for each in joint.inputs)
        or not own.issuperset(variables(graphs_of(declared)))
    ):
        raise ValueError("the model's declarations do not fit together")
    for unknown in joint.unknowns:
        checks.check_shape(unknown.name, unknown.shape, unknown.prior)
    for outcome in joint.outcomes:
        checks.check_shape(outcome.name, outcome.shape, outcome.dist)
        mask = outcome.present
        if mask is not None and (mask.dtype != bool or mask.shape != outcome.batch_shape):
            raise ValueError(f"the missing rows of {outcome.name!r} do not fit it")
