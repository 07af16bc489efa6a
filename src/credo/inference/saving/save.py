"""`post.save`.

A file holds the model as it was written and what the fit found, but no plan: plans are internal,
and planning again is cheap and gives the same posterior. docs/saved-fits.md has the format.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from credo.distributions import Distribution
from credo.errors import ModelError
from credo.graph import Array
from credo.inference.fitted import HEED_KEEP, Fit
from credo.inference.saving.contents import Contents
from credo.inference.saving.table import stored_table
from credo.inference.saving.without_rows import without_rows
from credo.model.joint import graphs_of
from credo.model.redacted import needs_redacted
from credo.results.approximation import Approximation
from credo.results.files import PathLike
from credo.results.restore import by_chain
from credo.results.storage import CannotSave, Writer, write_atomically
from credo.version import VERSION

_SOLVED_AGAIN = ("exact", "quadrature")
_SETTINGS = ("draws", "chains", "seed", "init", "rewrite", "keep", "thin")
#: Draws of an exact posterior with more entries than this are made again, not stored.
_MOST_EXACT_ENTRIES = 2**22


def save(posterior: Fit, path: PathLike, data: bool, disclose: bool) -> None:
    if not isinstance(data, bool | np.bool_):
        raise ModelError(f"data= must be True or False, not {type(data).__name__}.")
    if data and needs_redacted(*graphs_of(posterior.joint.declarations)):
        raise ModelError("This fit was loaded without its rows, so save it with data=False.")
    if data and not all(each.node.in_memory for each in posterior.joint.declarations):
        raise ModelError("Saving the rows would gather them from Dask, so save with data=False.")
    contents = _contents(posterior, data)
    laws: Mapping[str, Distribution | None] = {}
    if not data:
        contents, laws = without_rows(posterior, contents, disclose)
    elif posterior.method not in _SOLVED_AGAIN:
        laws = posterior.result.laws
    writer, stored = Writer(), {}
    document = {key: writer.encode(value) for key, value in vars(contents).items()}
    for name, law in laws.items():
        with contextlib.suppress(CannotSave):  # It is deduced again, or the draws answer for it.
            stored[name] = writer.encode(law)
    if data and posterior.recipe is not None and posterior.recipe.rows:
        table = stored_table(posterior.recipe.rows, posterior.recipe.roles)
        document["table"] = writer.encode(table)
    document |= {"laws": stored, "nodes": writer.nodes}
    write_atomically(path, document, writer.arrays, VERSION)


def _contents(posterior: Fit, data: bool) -> Contents:
    joint, result, settings = posterior.joint, posterior.result, posterior.settings
    size = posterior.draw_count * sum(unknown.node.size for unknown in joint.unknowns)
    redrawn = data and result.method == "exact" and size > _MOST_EXACT_ENTRIES
    return Contents(
        model=joint,
        has_rows=True,
        recipe=None if posterior.recipe is None else posterior.recipe.to_dict(),
        method=settings.route,
        options=None if isinstance(settings.method, str) else asdict(settings.method),
        settings={name: getattr(settings, name) for name in _SETTINGS},
        route=result.method,
        explanation=posterior.plan.explain(),
        notes=result.notes,
        diagnostics=result.diagnostics,
        draws={} if redrawn else _draws(posterior),
        independent=result.independent,
        statistics=result.statistics,
        log_integral=result.log_integral,
        approximation=result.details if isinstance(result.details, Approximation) else None,
        hyperparameters=posterior.hyperparameters,
    )


def _draws(posterior: Fit) -> dict[str, Array]:
    if posterior.settings.keep and posterior.method in HEED_KEEP:
        return dict(posterior.result.draws)
    values, chains = posterior.values, posterior.settings.chains
    return {u.name: by_chain(values[u.node], chains) for u in posterior.joint.unknowns}
