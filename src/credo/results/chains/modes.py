"""Say where a posterior's modes are and what they weigh, given each draw's mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from credo.graph import Array
from credo.results.labels import Labels, scalar_name
from credo.results.marginals.tables import number

#: The name under which the checks see `membership`. No variable can have it.
MODE = "the weight of mode"
_LEAST_WEIGHT, _MOST_LISTED, _MOST_SCALARS = 0.005, 5, 2
#: A lighter mode has too few draws for an R-hat. The heavier ones' checks cover it.
_LEAST_CHECKED = 0.05
#: How far the log density must dip between two modes.
_VALLEY = 1.5


def _listed(modes: Array) -> list[int]:
    weights = np.bincount(modes[modes >= 0]) / modes.size
    return [k for k in np.argsort(-weights)[:_MOST_LISTED] if weights[k] >= _LEAST_WEIGHT]


def membership(modes: Array) -> Array:
    """For each (chain, draw), whether it is in each of the heavier modes."""
    checked = [k for k in _listed(modes) if _LEAST_CHECKED < (modes == k).mean() < 0.995]
    return (modes[..., None] == checked).astype(float)


def between_valleys(log_density: Callable[[Array], Array], draws: Array) -> Array:
    """For each draw of a scalar, how many deep valleys of its density lie below it."""
    ordered = np.sort(draws)[:: max(len(draws) // 100, 1)]
    x = np.sort(np.append(ordered, (ordered[1:] + ordered[:-1]) / 2))
    cuts, top, bottom, at = [], -np.inf, np.inf, 0.0
    for place, value in zip(x, np.maximum(log_density(x), -1e300), strict=True):
        if bottom < min(top, value) - _VALLEY:
            cuts.append(at)
            top = -np.inf
        if value > top:
            top, bottom = value, value
        elif value < bottom:
            bottom, at = value, place
    return np.searchsorted(cuts, draws)


def describe_modes(
    draws: Mapping[str, Array], labels: Mapping[str, Labels], modes: Array
) -> Iterator[str]:
    """A sentence, if several modes have weight. It places them by the scalars that differ most."""
    if len(listed := _listed(modes)) < 2:
        return
    scalars = []
    for name, values in draws.items():
        if values.size:
            parts = [values[modes == k] for k in listed]
            centres = np.array([np.median(part, axis=0) for part in parts])
            spreads = np.array([part.std(axis=0) for part in parts])
            with np.errstate(all="ignore"):
                apart = np.nan_to_num(centres.std(axis=0) / spreads.mean(axis=0), posinf=0)
            at = np.unravel_index(apart.argmax(), apart.shape)
            own = zip(centres[(..., *at)], spreads[(..., *at)], strict=True)
            title = scalar_name(name, labels[name], at)
            scalars.append((apart[at], [f"{title} = {number(c, s or 1.0)}" for c, s in own]))
    scalars.sort(key=lambda pair: -pair[0])
    shown = [texts for apart, texts in scalars if apart >= scalars[0][0] / 3][:_MOST_SCALARS]
    weights = [(modes == k).mean() for k in listed]
    places = [
        f"{weight:.0%} near {' and '.join(texts)}"
        for weight, *texts in zip(weights, *shown, strict=True)
    ]
    if (rest := 1 - sum(weights)) >= _LEAST_WEIGHT:
        places.append(f"{rest:.0%} elsewhere")
    yield f"The posterior has several modes, so a mean may lie between them: {'; '.join(places)}."
