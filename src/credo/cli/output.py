"""Results for other programs, and messages for people. Labels stay text in both."""

from __future__ import annotations

import csv
import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

import credo as cr
from credo.results.labels import printable

if TYPE_CHECKING:
    from credo.results.marginals.marginal import Marginal


def say(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def figures_of(marginal: Marginal) -> dict[str, list[float]]:
    """The mean, sd and 95% interval of each entry."""
    figures = marginal.mean(), marginal.std(), *marginal.interval(0.95)
    titles = "mean", "sd", "lower", "upper"
    return {title: np.ravel(x).tolist() for title, x in zip(titles, figures, strict=True)}


def print_csv(columns: Mapping[str, Sequence[object]]) -> None:
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    if not isinstance(value, str):
        return f"{value:.15g}" if isinstance(value, float) else value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def print_records(columns: Mapping[str, Sequence[object]]) -> None:
    rows = zip(*columns.values(), strict=True)
    _print_json([dict(zip(columns, row, strict=True)) for row in rows])


def print_posterior_json(posterior: cr.Posterior) -> None:
    recipe, table = posterior.recipe, posterior.summary()
    described = ("formula", "family", "notes", "priors") if recipe else ()
    _print_json(
        {
            **{name: getattr(recipe, name) for name in described},
            "method": posterior.method,
            "ok": posterior.diagnostics.ok,
            "diagnostics": {
                k: v for k, v in asdict(posterior.diagnostics).items() if k != "seconds"
            },
            "summary": dict(zip(table.index, table.to_dict("records"), strict=True)),
        }
    )


def _print_json(value: object) -> None:
    print(json.dumps(_finite(value), indent=1, allow_nan=False, default=str))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
