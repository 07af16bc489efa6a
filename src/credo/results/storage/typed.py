"""Check a value from a file against a type annotation."""

from __future__ import annotations

import numbers
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

T = TypeVar("T")
#: What a document is made of.
Json = bool | int | float | str | None | Sequence["Json"] | Mapping[str, "Json"]
_ANYTHING = (Any, object, Hashable)


def expect(value: object, kind: type[T], what: str = "an entry") -> T:
    if not conforms(value, kind):
        raise ValueError(f"{what} has the wrong type")
    return cast(T, value)


def built(make: Callable[..., T], arguments: Mapping[str, object]) -> T:
    """From arguments whose names only the file knows. `make` must check them."""
    return make(**arguments)


def conforms(value: object, kind: object) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if kind in _ANYTHING:
        return True
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin in (Union, types.UnionType):
        return any(conforms(value, part) for part in parts)
    if isinstance(kind, type) and origin is None:
        if isinstance(value, bool):
            return kind is bool
        return isinstance(value, numbers.Real if kind is float else kind)
    if not (origin and isinstance(value, origin) and isinstance(value, Mapping | Sequence)):
        return False
    if isinstance(value, Mapping):
        return all(conforms(k, parts[0]) and conforms(v, parts[1]) for k, v in value.items())
    if origin in (Sequence, list) or parts[-1] is ...:
        return parts[0] in _ANYTHING or all(conforms(each, parts[0]) for each in value)
    return len(value) == len(parts) and all(map(conforms, value, parts))
