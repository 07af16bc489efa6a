"""Bring back what a `Writer` encoded, trusting none of it."""

from __future__ import annotations

import datetime
import decimal
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TypeGuard, cast

import numpy as np

from credo.distributions import Distribution
from credo.distributions.custom.traced import Formulas, traced_family
from credo.graph import Array, Axis, Expr, Node, constant, data, variable, variables
from credo.graph.node import DATA, VARIABLE, Kind
from credo.graph.ops.views import expand
from credo.model import Joint, checks
from credo.model.joint import graphs_of
from credo.model.redacted import redacted
from credo.results.storage.operations import build, checked_shape
from credo.results.storage.typed import Json, T, conforms, expect
from credo.results.storage.vocabulary import FAMILIES, RECORDS

_annotations: Callable[[type], Mapping[str, object]] = functools.cache(typing.get_type_hints)


def _pandas() -> ModuleType:
    import pandas as pd

    return pd


#: What each tag makes of its decoded parts.
_MAKERS: dict[str, Callable[..., object]] = {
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


def _known(table: Mapping[str, T], name: str) -> T:
    if name not in table:
        raise ValueError(f"this release of Credo knows no {name!r}")
    return table[name]


def _at(items: Sequence[T], position: object) -> T:
    if not 0 <= (at := expect(position, int)) < len(items):
        raise ValueError("a reference leads nowhere")
    return items[at]


class Reader:
    def __init__(self, nodes: Json, arrays: Sequence[Array]) -> None:
        self._arrays = arrays
        self._nodes: list[Node] = []
        for entry in expect(nodes, list):
            self._nodes.append(self._node(entry))

    def read(self, encoded: Json, kind: Callable[..., T]) -> T:
        """The value, which must be of the type `kind`."""
        return expect(self._decode(encoded), cast(type[T], kind))

    def fields(self, cls: type[T], document: Mapping[str, Json]) -> T:
        """A dataclass, from the document's entry for each of its fields."""
        return _record(cls, self._named({key: document[key] for key in _annotations(cls)}))

    def _decode(self, encoded: Json) -> object:
        match encoded:
            case bool() | int() | float() | str() | None:
                return encoded
            case ["node", position]:
                return _at(self._nodes, position)
            case ["expression", position]:
                return Expr(_at(self._nodes, position))
            case ["array", position]:
                return _at(self._arrays, position)
            case ["family", str(name), dict(arguments)]:
                return _distribution(name, self._named(arguments))
            case ["record", str(name), dict(values)]:
                return _record(_known(RECORDS, name), self._named(values))
            case [str(tag), *parts]:
                return _known(_MAKERS, tag)(*map(self._decode, parts))
        raise ValueError("an entry has the wrong type")

    def _named(self, encoded: Mapping[str, Json]) -> dict[str, object]:
        return {name: self._decode(value) for name, value in encoded.items()}

    def _node(self, entry: Json) -> Node:
        match entry:
            case ["constant", encoded]:
                if isinstance(value := self._decode(encoded), np.ndarray | int | float):
                    return constant(value)
            # The format's word for a redacted array is "withheld".
            case ["withheld", str() | None as name, shape, kind] if _is_kind(kind):
                return redacted(name, checked_shape(self._decode(shape)), kind)
            case ["variable", str(name), shape, kind] if _is_kind(kind):
                return variable(name, checked_shape(self._decode(shape)), kind)
            case ["data", str(name), shape, content]:
                array, claimed = self._decode(content), checked_shape(self._decode(shape))
                if not isinstance(array, np.ndarray) or array.shape != claimed:
                    raise ValueError(f"{name!r} does not have the shape that it claims")
                return data(name, array, claimed)
            case [str(op), list(args), dict(attrs)]:
                return build(op, [_at(self._nodes, at) for at in args], self._named(attrs))
        raise ValueError("a node has the wrong type")


def _is_kind(value: object) -> TypeGuard[Kind]:
    return conforms(value, Kind)


def _record(cls: type[T], values: Mapping[str, object]) -> T:
    for key, value in values.items():
        if not conforms(value, _known(_annotations(cls), key)):
            raise ValueError(f"{key} of {cls.__name__} has the wrong type")
    record = cls(**values)
    if isinstance(record, Joint):
        _check_joint(record)
    return record


def _distribution(name: str, arguments: Mapping[str, object]) -> Distribution:
    """Constructors convert between forms of the arguments. These are in their final one."""
    if name == "Traced":
        cls: type[Distribution] = traced_family(expect(arguments["formulas"], Formulas))
    else:
        cls = _known(FAMILIES, name)
    if name == "GaussianRandomWalk" and "order" not in arguments:  # It had no axis for time.
        timed = {key: expand(expect(arguments[key], Node), -1) for key in ("mu", "sigma")}
        arguments = {**arguments, **timed, "order": 1}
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
