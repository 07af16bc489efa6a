"""Plain data as JSON, a table of nodes and a list of arrays."""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from credo.distributions import Distribution
from credo.distributions.custom.traced import Traced, trace_family
from credo.errors import ModelError
from credo.graph import Array, Axis, Expr, Node, walk
from credo.graph.node import CONSTANT, DATA, VARIABLE
from credo.model import Joint
from credo.model.redacted import is_redacted
from credo.results.storage.typed import Json
from credo.results.storage.vocabulary import FAMILIES, RECORDS

_NAMES = {cls: name for name, cls in (*FAMILIES.items(), *RECORDS.items())}
_PANDAS_PARTS = {"Interval": ["left", "right", "closed"], "Period": ["ordinal", "freqstr"]}


class CannotSave(ModelError):
    """Something has no place in the format."""


def nodes_written(value: object) -> list[Node]:
    """Every node that a file would hold for it, those in traced functions too."""
    writer = Writer()
    writer.encode(value)
    return list(writer.positions)


class Writer:
    """`encode` gives JSON that refers to `nodes` and `arrays` by position."""

    def __init__(self) -> None:
        self.nodes: list[Json] = []
        self.arrays: list[Array] = []
        self.positions: dict[Node, int] = {}

    def encode(self, value: object) -> Json:
        """Whatever JSON lacks becomes a list of a tag and its parts."""
        if isinstance(value, Axis):
            return ["axis", int(value), value.name]
        if isinstance(value, np.number | np.bool_ | np.str_):
            value = value.item()
        if isinstance(value, float):
            return value if math.isfinite(value) else ["float", str(value)]
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, Node):
            return ["node", self._node(value)]
        if isinstance(value, Expr):
            return ["expression", self._node(value.node)]
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            self.arrays.append(np.asarray(value))
            return ["array", len(self.arrays) - 1]
        if isinstance(value, Distribution):
            return self._distribution(value)
        if type(value) in _NAMES:
            names = [f.name for f in fields(value)] if is_dataclass(value) else []
            if isinstance(value, Joint):  # So that releases without these fields can read it.
                optional = ("fixed_lengths", "folded_inputs")
                names = [name for name in names if name not in optional or getattr(value, name)]
            return ["record", _NAMES[type(value)], self._named(value, names)]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", *map(self.encode, value)]
        if isinstance(value, Mapping):
            return ["dict", *(self.encode(part) for pair in value.items() for part in pair)]
        return self._label(value)

    def _named(self, value: object, names: list[str]) -> dict[str, Json]:
        return {name: self.encode(getattr(value, name)) for name in names}

    def _label(self, value: object) -> Json:
        if isinstance(value, range):
            return ["range", value.start, value.stop, value.step]
        if isinstance(value, datetime.date | datetime.time):
            kind = next(
                k for k in ("datetime", "date", "time") if isinstance(value, getattr(datetime, k))
            )
            return [kind, value.isoformat()]
        if isinstance(value, datetime.timedelta):
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if isinstance(value, decimal.Decimal):
            return ["decimal", str(value)]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        kind = type(value).__name__
        if type(value).__module__.startswith("pandas") and kind in _PANDAS_PARTS:
            return [kind.lower(), *self._named(value, _PANDAS_PARTS[kind]).values()]
        raise CannotSave(
            f"A fit that holds a {kind} cannot be saved, since only code could bring it back.\n"
            "  Labels can be text, numbers, dates or tuples, and supports those of cr.supports."
        )

    def _distribution(self, dist: Distribution) -> Json:
        if type(dist) not in _NAMES and not isinstance(dist, Traced):
            if not dist.provides("log_density"):
                raise CannotSave(f"{dist.family} has no log density to save.")
            dist = trace_family(dist)
        arguments = {name: self.encode(value) for name, value in dist.arguments.items()}
        return ["family", _NAMES.get(type(dist), "Traced"), arguments]

    def _node(self, root: Node) -> int:
        for node in walk([root], self.positions.__contains__):
            if node not in self.positions:
                entry = self._entry(node)  # It adds the nodes among its attributes first.
                self.positions[node] = len(self.nodes)
                self.nodes.append(entry)
        return self.positions[root]

    def _entry(self, node: Node) -> list[Json]:
        name, encode = node.attrs.get("name"), self.encode
        if is_redacted(node) or node.op is VARIABLE:
            kind = "variable" if node.op is VARIABLE else "withheld"
            return [kind, name, encode(node.shape), node.kind]
        if node.op is DATA:
            return ["data", name, encode(node.shape), encode(np.asarray(node.attrs["value"]))]
        if node.op is CONSTANT:
            value = node.attrs["value"]
            return ["constant", encode(value if node.shape else value.item())]
        if node.op.internal:
            raise CannotSave(f"The operation {node.op.name!r} cannot be saved.")
        attrs = {key: encode(value) for key, value in node.attrs.items()}
        return [node.op.name, [self.positions[arg] for arg in node.args], attrs]
