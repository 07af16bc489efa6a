"""A column of times, as whole steps along an even grid."""

from __future__ import annotations

import datetime as dt
import re

import numpy as np

from credo.columns import Label
from credo.columns.labels import denoted, is_time
from credo.errors import DataError
from credo.formulas.notation.expressions import Variable
from credo.formulas.reading.values import Evaluator, Memory
from credo.graph import Array

#: A time may be off its grid by this share of a step, as 1949.083 is for February.
_ROUNDING = 0.05
_EPOCH = dt.datetime(1970, 1, 1)


def steps_of(time: Variable, evaluator: Evaluator) -> Array:
    """Each row's label on the grid of the fit, which goes on after the fitted times."""
    key, states = f"grid of {time.name}", evaluator.memory["state"]
    values, unit = _as_numbers(time, evaluator, states.get(key, {}).get("unit"))
    if evaluator.learning:
        states[key] = _grid(time.name, np.unique(values), unit)
    origin, step, labels = _remembered(time, evaluator.memory)
    positions = (values - origin) / step
    steps = np.round(positions)
    for bad, rule in (
        (abs(positions - steps) > _ROUNDING, f"is not on the grid, whose step is {step:g} {unit}"),
        (steps < 0, "is before the first that was fitted"),
    ):
        if bad.any():
            shown = evaluator.table.columns[time.name].values if unit else values
            raise DataError(
                f"The time {evaluator.table.offender(time.name, shown, bad)} {rule.strip()}.\n"
                f"  For any times, use s({time.name}) or gp({time.name}) in place of a series."
            )
    return labels.start + labels.step * steps.astype(np.int64)


def grid_of(time: Variable, memory: Memory) -> tuple[range, str]:
    """The labels of the fitted times, and a sentence about them."""
    _, step, labels = _remembered(time, memory)
    unit = memory["state"][f"grid of {time.name}"]["unit"]
    size = f"{step:g} {unit}".strip().removesuffix("s" * (step == 1))
    return labels, f"{time.name} is taken as {len(labels):,} times, in steps of {size}."


def _remembered(time: Variable, memory: Memory) -> tuple[float, float, range]:
    """The first time, the step, and labels: the times if they are whole, and else their count."""
    state = memory["state"].get(f"grid of {time.name}", {})
    try:
        origin, step, count = (float(str(state[name])) for name in ("origin", "step", "count"))
    except (KeyError, ValueError):
        raise DataError(f"The fit does not remember the times of {time.name!r}.") from None
    if state.get("unit") or origin % 1 or step % 1:
        return origin, step, range(int(count))
    return origin, step, range(int(origin), int(origin + count * step), int(step))


def _grid(name: str, distinct: Array, unit: str) -> dict[str, object]:
    gaps = np.diff(distinct)
    if not len(gaps):
        raise DataError(f"A series needs at least two times, but {name!r} has one.")
    whole = not (gaps % 1).any() and gaps.max() < 2**53
    least = np.gcd.reduce(gaps.astype(np.int64)) if whole else gaps.min()
    count = np.round(gaps / least).sum()
    step = float(np.ptp(distinct) / count)
    return {"origin": float(distinct[0]), "step": step, "count": int(count) + 1, "unit": unit}


def _as_numbers(time: Variable, evaluator: Evaluator, unit: object) -> tuple[Array, str]:
    """With their unit, if they are dates or levels. `unit` is that of the fit, if there is one."""
    column = evaluator.table.columns.get(time.name)
    if column is None or (column.numbers is not None and not unit):
        return evaluator.numbers(time), ""
    found = column.distinct
    if unit == "levels" or (unit is None and not all(map(is_time, found.levels))):
        evaluator.is_labelled(time)  # Raises for a stray word among numbers.
        if evaluator.learning:
            evaluator.require_order(time)
        return 1.0 * evaluator.labels(time).codes, "levels"
    if unit == "":
        return evaluator.numbers(time), ""
    dates = [_instant(time.name, label) for label in found.levels]
    # Days keep their time when the clocks change. Hours do not.
    daily = unit in ("months", "days") or (unit is None and len({x.time() for x in dates}) == 1)
    dates = [(x if daily or not x.tzinfo else x.astimezone(dt.UTC)) for x in dates]
    month_ends = all((date + dt.timedelta(1)).day == 1 for date in dates)
    monthly = month_ends or len({date.day for date in dates}) == 1
    if unit == "months" or (unit is None and daily and monthly):
        return np.array([12.0 * date.year + date.month for date in dates])[found.codes], "months"
    seconds = np.array([(x.replace(tzinfo=None) - _EPOCH).total_seconds() for x in dates])[
        found.codes
    ]
    return (seconds / 86400, "days") if daily else (seconds, "seconds")


def _instant(name: str, label: Label) -> dt.datetime:
    date = denoted(f"{label}-01" if re.fullmatch(r"\d{4}-\d\d", str(label)) else label)
    if not isinstance(date, dt.datetime):
        raise DataError(
            f"The time {label!r} of {name!r} cannot be placed. Write dates as 2024-03-31, or "
            "number the times."
        )
    return date
