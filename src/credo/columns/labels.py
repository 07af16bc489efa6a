"""Single labels: their plain Python form, their spelling, and the value that they stand for."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
import unicodedata
from collections.abc import Hashable, Iterable
from decimal import Decimal

import numpy as np

from credo.errors import quoted

Label = Hashable

#: Whether each of these words, in any case, means success.
TRUTHS = {"no": False, "yes": True, "false": False, "true": True}
NUMERAL = re.compile(r"\s*[-+]?(\d{1,40}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?\s*")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)? ?(Z|[-+][\d:]+)?)?")
_DURATION = re.compile(r"(?:(-?\d{1,8}) days?,? \+?)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){{1,2}}|\d{{4}}-(0\d|1[0-2])"
    rf"|\d\d?[- ]{_MONTH}[- ](\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})([T ]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def listed(labels: Iterable[Label]) -> str:
    return quoted(labels, 20)


def plain(label: object) -> Label:
    """Without NumPy's types. A narrow float keeps the digits that it prints, as in 0.1."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        coarse = label.astype(f"{label.dtype.kind}8[us]")  # Python has no nanoseconds.
        return coarse.item() if coarse == label or np.isnat(label) else str(label)
    if isinstance(label, np.floating) and not label.is_integer():
        return float(str(label))
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer() and abs(label) < 2**53:
        return int(label)
    if (
        isinstance(label, dt.datetime)
        and label.tzinfo
        and (offset := label.utcoffset()) is not None
    ):
        # Within one zone, Python takes the hour that repeats in autumn for the same hour.
        return label.astimezone(dt.timezone(offset))
    return label


def spelled(label: Label) -> str:
    """As text. A date is spelled alike whether or not its type has a time of day."""
    return str(label).removesuffix(" 00:00:00") if isinstance(label, dt.datetime) else str(label)


def folded(label: Label) -> str:
    """Its spelling in one Unicode form. Only yes, no, true and false lose their case."""
    text = unicodedata.normalize("NFC", spelled(label))
    return text.lower() if text.lower() in TRUTHS else text


def storable(label: Label) -> Label:
    """As JSON can hold it. What becomes text is still matched by the value that it stands for."""
    kept = isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label))
    return label if kept else spelled(label)


def is_time(label: Label) -> bool:
    """Whether it is a date, a time or a duration, or text that looks like a date."""
    if isinstance(label, dt.date | dt.time | dt.timedelta):
        return True
    return bool(_DATE_LIKE.fullmatch(str(label))) or type(label).__name__ == "Period"


def denoted(label: Label) -> Label:
    """The number, instant or duration that it stands for in any type, or else its text."""
    if isinstance(label, str):
        text = folded(label.strip())
        if NUMERAL.fullmatch(text):
            return denoted(Decimal(text))
        if _ISO_DATE.fullmatch(text):
            with contextlib.suppress(ValueError):
                return dt.datetime.fromisoformat(text)
        if duration := _DURATION.fullmatch(text):
            days, hours, minutes, seconds = map(float, duration.groups("0"))
            return dt.timedelta(days, seconds, minutes=minutes, hours=hours)
        return {"true": 1, "false": 0}.get(text, text)
    if isinstance(label, Decimal | float) and np.isfinite(float(label)):
        # 15 digits are what a float keeps through arithmetic or a spreadsheet.
        return int(label) if label == int(label) else float(f"{label:.15g}")
    if isinstance(label, int | dt.datetime):
        return label
    if isinstance(label, dt.date):
        return dt.datetime.combine(label, dt.time())
    if isinstance(label, bytes):
        return denoted(label.decode(errors="replace"))
    return denoted(spelled(label))


def aliases(label: Label) -> set[Label]:
    """Two labels that share one of these may be one label in two types."""
    value = denoted(label)
    if isinstance(value, float) and abs(value) < 2**24:
        narrow = np.float32(value)
        if denoted(float(narrow)) == value:  # 0.10000000149 is what a float32 makes of 0.1.
            return {value, plain(narrow)}
    return {value}


def in_type_of(levels_are: type, label: Label) -> Label:
    """A new label in the type of the levels that it joins, if that loses nothing."""
    if levels_are is str:
        return spelled(label)
    value = denoted(label)
    return value if type(value) is levels_are and spelled(value) == spelled(label) else label
