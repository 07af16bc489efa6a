"""Name the entries of a quantity, and find them by label or position."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, TypeGuard, TypeVar, cast

import numpy as np

from credo.errors import ModelError, quoted

T = TypeVar("T")
Labels = Sequence[Sequence[Hashable]]
#: Along one axis: a position, a slice, or a list of positions.
Part = int | slice | list[int]
_WIDEST_NAME = 48
_BETWEEN_LABELS = re.compile(r",\s*|\]\[")


def as_list(given: T | Sequence[T]) -> list[T]:
    """What a user gave as one thing, or as a list or tuple of them."""
    return list(given) if isinstance(given, list | tuple) else [cast(T, given)]


def scalar_names(name: str, labels: Labels) -> list[str]:
    """The names theta[A], theta[B] and so on, in C order."""
    if not labels:
        return [name]
    return [f"{name}[{', '.join(at)}]" for at in itertools.product(*(map(str, a) for a in labels))]


def scalar_name(name: str, labels: Labels, at: Iterable[SupportsIndex]) -> str:
    return scalar_names(
        name, [[axis[operator.index(i)]] for axis, i in zip(labels, at, strict=True)]
    )[0]


def printable(text: str) -> str:
    """Text with its control characters escaped, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 13]}...{name[-10:]}"


def entry_named(text: str, labels: Mapping[str, Labels]) -> tuple[str, tuple[Hashable, ...]] | None:
    """The quantity and the labels that a printed name such as theta[A] stands for."""
    found = [
        (name, at)
        for name, axes in labels.items()
        if text.startswith(f"{name}[") and text.endswith("]")
        for at in _readings(text[len(name) + 1 : -1], axes)
    ]
    if not found and ("..." in text or "\\" in text):  # Printing shortened it, or escaped it.
        found = [
            (name, at)
            for name, axes in labels.items()
            if shortened(name)[:20].startswith(text[: min(len(name), 20)])
            for at, full in zip(itertools.product(*axes), scalar_names(name, axes), strict=True)
            if text in (shortened(full), printable(full))
        ]
    if len(found) > 1:
        raise ModelError(f"{text!r} names {len(found)} entries. Index the quantity by its labels.")
    return found[0] if found else None


def _readings(text: str, axes: Labels) -> Iterator[tuple[Hashable, ...]]:
    """Each way to read `text` as labels of the leading axes. Labels may hold commas themselves."""
    for label in axes[0] if axes else ():
        if text == (own := str(label)):
            yield (label,)
        elif text.startswith(own) and (gap := _BETWEEN_LABELS.match(text, len(own))):
            yield from ((label, *rest) for rest in _readings(text[gap.end() :], axes[1:]))


def located(name: str, labels: Labels, key: object) -> list[Part]:
    """A part for each of the leading axes that `key` covers."""
    if isinstance(key, str) and labels and key not in labels[0]:
        key = (entry_named(key, {name: labels}) or (name, key))[1]
    is_label = isinstance(key, tuple) and len(labels) == 1 and len(key) > 1
    parts = list(key) if isinstance(key, tuple) and not is_label else [key]
    if dots := [at for at, part in enumerate(parts) if part is ...]:
        parts[dots[0] : dots[0] + 1] = [slice(None)] * (len(labels) - len(parts) + 1)
    if len(parts) > len(labels):
        raise ModelError(f"{name!r} has {len(labels)} axes, so it cannot take the index {key!r}.")
    return [_along(name, axis, part) for axis, part in zip(labels, parts, strict=False)]


def _along(name: str, axis: Sequence[Hashable], key: Any) -> Part:
    if isinstance(key, slice):
        if not all(x is None or _is_whole(x) for x in (key.start, key.stop, key.step)):
            raise ModelError(f"A slice of {name!r} takes positions. Give labels as a list.")
        return key
    if isinstance(key, list | range) or (hasattr(key, "ndim") and key.ndim):
        if np.asarray(key).dtype == bool and np.shape(key) == (len(axis),):
            return np.flatnonzero(key).tolist()
        return [_position(name, axis, each) for each in key]
    return _position(name, axis, key)


def _is_whole(key: object) -> TypeGuard[int]:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _position(name: str, axis: Sequence[Hashable], key: object) -> int:
    """Whole numbers are positions, unless the labels are numbers too: then they are labels."""
    if isinstance(key, np.generic):
        key = key.astype("datetime64[us]").item() if key.dtype.kind == "M" else key.item()
    if key in axis:
        return axis.index(key)
    numbered = axis != range(len(axis)) and any(map(_is_whole, axis))
    if _is_whole(key) and -len(axis) <= key < len(axis) and (key < 0 or not numbered):
        return int(key) % len(axis)
    raise ModelError(
        f"{name!r} has no entry {key!r}. Its {len(axis)} labels are {quoted(axis, 12)}."
    )
