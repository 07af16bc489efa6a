"""What Credo raises and warns, and the phrases that its messages share."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np


class CredoError(Exception):
    """The base of every error that Credo raises on purpose."""


class ModelError(CredoError):
    """The model, or what was asked of it, does not make sense."""


class DataError(CredoError):
    """The data break a rule of the model."""


class ImproperPosteriorError(CredoError):
    """The posterior does not integrate to a finite number."""


class NoOptimumError(CredoError):
    """The density has no finite maximum."""


class InferenceWarning(UserWarning):
    """A fit failed its checks, and the automatic repairs did not mend it."""


def quoted(names: Iterable[Any], most: int | None = None) -> str:
    """A list for a message: 'a', 'b', 'c'. Dots stand for all but the first `most`."""
    rest = iter(names)
    shown = ", ".join(map(repr, islice(rest, most)))
    return shown + (", ..." if list(islice(rest, 1)) else "")


def quoted_with_and(names: Iterable[Any]) -> str:
    """A list for a sentence: 'a', 'b' and 'c'."""
    every = list(names)
    return " and ".join(filter(None, [quoted(every[:-1]), quoted(every[-1:])]))


def counted(count: int, noun: str) -> str:
    """With a regular plural: "1 state", "1,200 states"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_offender(name: str, values: Any, bad: Any) -> str:
    """Name the first entry marked in `bad`: "row 1 (y[1] = 3.7)", and count the others."""
    bad = np.asarray(bad)
    at = np.unravel_index(int(np.argmax(bad)), bad.shape)
    value = _show(np.asarray(values)[at] if np.ndim(values) else values)
    if not at:
        return f"{name} = {value}"
    count = int(bad.sum())
    others = f", the first of {count} in {bad.size}" if count > 1 else ""
    return f"row {at[0]} ({name}[{', '.join(map(str, at))}] = {value}{others})"


def _show(value: Any) -> str:
    value = np.asarray(value)
    if value.ndim:
        return np.array2string(value, threshold=8, separator=", ")
    item = value.item()
    return f"{item:.15g}" if isinstance(item, float) else repr(item)
