"""The dates that follow some others."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence

from credo.columns.labels import Label, plain


def later_dates(labels: Sequence[Label], count: int) -> list[Label] | None:
    """The next dates or periods, if these rise at a frequency that pandas knows, such as months."""
    is_period = bool(labels) and type(labels[0]).__name__ == "Period"
    if len(labels) < 3 or not (is_period or all(isinstance(each, dt.date) for each in labels)):
        return None
    import pandas as pd

    if is_period:
        periods = pd.period_range(labels[0], periods=len(labels) + count)
        return list(periods[-count:]) if list(periods[:-count]) == list(labels) else None
    zone = getattr(labels[-1], "tzinfo", None)
    dates = pd.to_datetime(list(labels), utc=zone is not None)
    frequency = pd.DatetimeIndex(dates, freq="infer").freq
    if frequency is None or not dates.is_monotonic_increasing:
        return None
    later = pd.date_range(dates[-1], periods=count + 1, freq=frequency)[1:]
    later = later.tz_convert(zone) if zone else later
    return list(map(plain, later if isinstance(labels[-1], dt.datetime) else later.date))
