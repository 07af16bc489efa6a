"""`fit_many`: one model, fitted to each of many data sets."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from credo.errors import DataError, InferenceWarning, ModelError
from credo.graph import row_sources
from credo.graph.shipping import Shipped
from credo.inference.fit import fit_joint, joint_of, settings_for
from credo.inference.fitted import FormulaRecipe
from credo.inference.posterior import Posterior
from credo.inference.running.executing import Workers, attempt_each, executor_of
from credo.inference.running.memory import has_room, total_memory
from credo.inference.running.progress import Progress
from credo.inference.settings import Data, Method, Seed, Settings, entropy_of
from credo.model import Joint, Model
from credo.model.joint import graphs_of
from credo.model.rows import read_rows, replace_rows
from credo.model.rows.sources import per_row_arguments
from credo.results.quantities import Names

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
_OPTIONS = ("draws", "chains", "init", "threads", "rewrite", "keep", "thin", "device")


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Mapping[Hashable, T]):
    """By the key or position of its data set, each posterior, or what `extract` made of it."""

    results: Mapping[Hashable, T]
    #: What each data set that could not be fitted raised.
    errors: Mapping[Hashable, Exception]
    #: The problems of each fit that failed its checks.
    unreliable: Mapping[Hashable, tuple[str, ...]]

    def __getitem__(self, key: Hashable) -> T:
        if key in self.errors:
            raise self.errors[key]
        return self.results[key]

    def __contains__(self, key: object) -> bool:
        return key in self.results

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def summary(self, *names: Names, prob: float = 0.95) -> pd.DataFrame:
        """One pandas table of all the posteriors' summaries, with the data sets' keys outermost."""
        import pandas as pd

        fits = {key: each for key, each in self.items() if isinstance(each, Posterior)}
        if not fits or len(fits) < len(self):
            raise ModelError("There are no posteriors to summarise: see .errors, or extract=.")
        return pd.concat({key: each.summary(*names, prob=prob) for key, each in fits.items()})

    def __repr__(self) -> str:
        lines = [f"Fitted {len(self):,} of {len(self) + len(self.errors):,} data sets."]
        for key, error in list(self.errors.items())[:1]:
            first = f"{key!r}, with {type(error).__name__}: {error}"
            lines.append(f"{len(self.errors):,} failed (see .errors). The first is {first}")
        for key, problems in list(self.unreliable.items())[:1]:
            count = f"{len(self.unreliable):,} are unreliable (see .unreliable)"
            lines.append(f"{count}. The first is {key!r}: {' '.join(problems[:1])}")
        return "\n".join(lines)


def fit_many(
    model: Model | Callable[..., Model],
    datasets: Iterable[object],
    method: Method = "auto",
    *,
    extract: Callable[[Posterior], object] | None = None,
    executor: Workers | None = None,
    seed: Seed = None,
    progress: bool | None = None,
    **options: Any,
) -> Fits[Any]:
    """Fit each of `datasets`: a list, a dict, or a pandas `groupby`. `options` are those of `fit`.

    `model` is a function from a data set to a model; or a model, whose outcomes and inputs each
    data set (a dict or a frame) replaces by name. With `extract`, only what it makes of each
    posterior is kept. A seed gives the same results on any `executor`.
    """
    if strangers := [name for name in options if name not in _OPTIONS]:
        raise ModelError(
            f"fit_many has no option {strangers[0]!r}. It takes {', '.join(_OPTIONS)}."
        )
    Settings(method, **{k: v for k, v in options.items() if k in ("draws", "chains", "threads")})
    sets, results, errors, unreliable = _by_key(datasets), {}, {}, {}
    source: Any = model
    if not callable(model):
        joint = joint_of(model)
        source = Shipped((joint, model.recipe), graphs_of(joint.declarations))
        if model.recipe is None:
            _check_inputs(joint, sets)
    seeds = np.random.default_rng(entropy_of(seed)).integers(2**63, size=len(sets)).tolist()
    one = functools.partial(_fit_one, source, method, {"threads": 1} | options, extract)
    items = list(zip(sets.values(), seeds, strict=True))
    stored = 0
    with Progress(progress) as bar:
        for key, found in zip(sets, attempt_each(one, items, executor_of(executor)), strict=True):
            if isinstance(found, Exception):
                errors[key] = found.with_traceback(None)  # Its frames would hold the whole fit.
                continue
            results[key], problems = found
            if problems is not None:
                unreliable[key] = problems
            if isinstance(kept := results[key], Posterior):
                stored += _stored_bytes(kept)
                _require_room(stored / len(results), len(sets))
            bar.show("Fitting", len(results) + len(errors), len(sets))
    fits = Fits(results, errors, unreliable)
    if errors or unreliable:
        warnings.warn(repr(fits), InferenceWarning, stacklevel=2)
    return fits


def _by_key(datasets: Any) -> dict[Hashable, Data]:
    if isinstance(datasets, Mapping) or hasattr(datasets, "ngroups"):
        return dict(datasets.items() if isinstance(datasets, Mapping) else iter(datasets))
    if isinstance(datasets, str) or hasattr(datasets, "columns") or not np.iterable(datasets):
        raise DataError(
            f"Give a list, dict or groupby of data sets, not {type(datasets).__name__}."
        )
    return dict(enumerate(datasets))


def _check_inputs(joint: Joint, sets: Mapping[Hashable, Data]) -> None:
    """Pairing one data set's outcomes with the template's own rows is right only by design."""
    per_row = {
        source
        for outcome in joint.outcomes
        for argument in per_row_arguments(outcome)
        for source, _ in row_sources(argument)
    }
    for name in [each.name for each in joint.inputs if each.node in per_row]:
        has = {key: name in _names_in(values) for key, values in sets.items()}
        if sets and not any(has.values()):
            message = (
                f"No data set gives {name!r}, so each is paired with the model's own rows of it. "
                "If they do share it, give it in each."
            )
            warnings.warn(message, InferenceWarning, stacklevel=3)
        elif lacking := [key for key in sets if not has[key] and _names_in(sets[key])]:
            raise DataError(
                f"The data set {lacking[0]!r} gives no {name!r}, though others do, and each row "
                "needs a value."
            )


def _names_in(values: Data) -> list[str]:
    keys = values if isinstance(values, Mapping) else ()
    return list(getattr(values, "column_names", getattr(values, "columns", keys)))


def _fit_one(
    source: Shipped[tuple[Joint, FormulaRecipe | None]] | Callable[..., Model],
    method: Method,
    options: Mapping[str, Any],
    extract: Callable[[Posterior], object] | None,
    item: tuple[Data, int],
) -> tuple[object, tuple[str, ...] | None]:
    values, seed = item
    if isinstance(source, Shipped):
        joint, recipe = source.value
        table = values if recipe is None else recipe.observations(values)[0]
        recipe = recipe and recipe.with_rows(values)
        joint = replace_rows(read_rows(joint, table, "replace"))
    else:
        model = source(values)
        joint, recipe = joint_of(model), model.recipe
    settings = settings_for(joint, method, seed=seed, progress=False, **options)
    posterior = Posterior.of(fit_joint(joint, settings, recipe))
    problems = None if posterior.diagnostics.ok else tuple(posterior.diagnostics.problems)
    return posterior if extract is None else extract(posterior), problems


def _stored_bytes(posterior: Posterior) -> int:
    result = posterior.result
    return sum(each.nbytes for each in (*result.draws.values(), *result.statistics.values()))


def _require_room(each: float, count: int) -> None:
    if not has_room(each * count):
        raise ModelError(
            f"The draws of {count:,} fits take {each * count / 1e9:,.1f} GB, but there are "
            f"{total_memory() / 1e9:,.1f} GB of memory.\n  Keep only what you need of each "
            "(extract=lambda post: post['b'].mean()), or use keep= or thin=."
        )
