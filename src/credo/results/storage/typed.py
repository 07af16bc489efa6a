"""Check a value from a file against a type annotation."""

from __future__ import annotations

import numbers
import types
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Union, get_args, get_origin


def conforms(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any:
        return True
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin in (Union, types.UnionType):
        return any(conforms(value, part) for part in parts)
    if origin is None:
        if isinstance(value, bool):
            return kind is bool
        return isinstance(value, numbers.Real if kind is float else kind)
    if not isinstance(value, origin):
        return False
    if origin in (Mapping, dict):
        return all(conforms(k, parts[0]) and conforms(v, parts[1]) for k, v in value.items())
    if origin in (Sequence, list) or parts[-1] is ...:
        return parts[0] is Any or all(conforms(each, parts[0]) for each in value)
    return len(value) == len(parts) and all(map(conforms, value, parts))
