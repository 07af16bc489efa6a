"""`post.save`.

A file holds the model as it was written and what the fit found, but no plan: plans are internal,
and planning again is cheap and gives the same posterior. docs/saved-fits.md has the format.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from credo.distributions import Distribution
from credo.errors import ModelError
from credo.graph import Array
from credo.inference.fitted import Fit
from credo.inference.saving.disclosure import Disclosure
from credo.inference.saving.without_rows import (
    entries_without_rows,
    without_rows,
)
from credo.model.joint import graphs_of
from credo.model.redacted import needs_redacted
from credo.results.approximation import Approximation
from credo.results.files import PathLike
from credo.results.restore import by_chain
from credo.results.storage import CannotSave, Writer, nodes_written, write_atomically
from credo.version import VERSION

_SOLVED_AGAIN = ("exact", "quadrature")
#: Draws of an exact posterior with more entries than this are made again, not stored.
_MOST_EXACT_ENTRIES = 2**22


def save(posterior: Fit, path: PathLike, data: bool, disclose: bool) -> None:
    if not isinstance(data, bool | np.bool_):
        raise ModelError(f"data= must be True or False, not {type(data).__name__}.")
    if data and needs_redacted(*graphs_of(posterior.joint.declarations)):
        raise ModelError("This fit was loaded without its rows, so save it with data=False.")
    if data and not all(each.node.in_memory for each in posterior.joint.declarations):
        raise ModelError("Saving the rows would gather them from Dask, so save with data=False.")
    writer, entries = Writer(), _entries(posterior, data)
    laws: Mapping[str, Distribution | None] = {}
    if data and posterior.method not in _SOLVED_AGAIN:
        laws = posterior.result.laws
    elif not data:
        draws = _draws(posterior)
        disclosure = Disclosure(posterior, draws)
        model = without_rows(disclosure.provenance)
        if not disclose:
            disclosure.check(model, nodes_written(model))
        changed, laws = entries_without_rows(posterior, draws, disclosure)
        entries |= {"model": model, **changed}
    document = {key: writer.encode(value) for key, value in entries.items()}
    document |= {"laws": {}, "nodes": writer.nodes}
    for name, law in laws.items():
        with contextlib.suppress(CannotSave):  # It is deduced again, or the draws answer for it.
            document["laws"][name] = writer.encode(law)
    write_atomically(path, document, writer.arrays, VERSION)


def _entries(posterior: Fit, data: bool) -> dict[str, object]:
    joint, result, settings = posterior.joint, posterior.result, posterior.settings
    if not data:  # Starting values are often the observations themselves.
        settings = replace(settings, init=None)
    size = posterior.draw_count * sum(unknown.node.size for unknown in joint.unknowns)
    redrawn = result.method == "exact" and size > _MOST_EXACT_ENTRIES
    return {
        "model": joint,
        "has_rows": True,
        "recipe": posterior.recipe and posterior.recipe.to_dict(),
        "method": settings.route,
        "options": None if isinstance(settings.method, str) else asdict(settings.method),
        "settings": {
            k: getattr(settings, k)
            for k in ("draws", "chains", "seed", "init", "rewrite", "keep", "thin")
        },
        "route": result.method,
        "explanation": posterior.plan.explain(),
        "notes": result.notes,
        "diagnostics": result.diagnostics,
        "draws": {} if redrawn else _draws(posterior),
        "independent": result.independent,
        "statistics": result.statistics,
        "log_integral": result.log_integral,
        "approximation": result.details if isinstance(result.details, Approximation) else None,
        "hyperparameters": posterior.hyperparameters,
        "condensed": None,
    }


def _draws(posterior: Fit) -> dict[str, Array]:
    if posterior.settings.keep and posterior.method == "nuts":
        return dict(posterior.result.draws)
    values, chains = posterior.values, posterior.settings.chains
    return {u.name: by_chain(values[u.node], chains) for u in posterior.joint.unknowns}
