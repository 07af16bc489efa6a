"""Where chains begin, once a survey has found the modes."""

from __future__ import annotations

import itertools

import numpy as np

from credo.engines.nuts.starting import to_the_bulk
from credo.engines.optimise.compiled import kernel_lbfgs
from credo.engines.search.shapes import Peak
from credo.engines.search.survey import Survey
from credo.engines.variational.gaussian import Gaussian, times_factor
from credo.graph import Array
from credo.planner import Plan
from credo.planner.reparam import scaled_effects

#: The part of the way to an inflated maximum from which a chain sets out.
_PART = 0.3


def chain_starts(
    survey: Survey, count: int, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Points and scales in the bulk of each weighty mode in turn. None if it found none."""
    if not (peaks := survey.peaks):
        return None
    starts, scales = np.empty((2, count, survey.density.size))
    inflated = not survey.signs.rugged and scaled_effects(Plan(survey.scatter.coordinates.joint))
    for at, peak in zip(range(count), itertools.cycle(peaks)):
        x = peak.x
        if peak.ridge and at:  # Its runs may not all be joined, so the chains begin far apart.
            ends = np.array([end.x for end in peak.endpoints])
            gaps = np.linalg.norm((ends[:, None] - starts[:at]) / survey.scatter.width, axis=2)
            x = ends[gaps.min(axis=1).argmax()]
        if inflated and peak.is_curved:
            starts[at], scales[at] = _short_of(survey, x, rng)
        else:
            starts[at], scales[at] = _in_bulk(survey, peak, x, rng)
    if survey.runaways > len(survey.endpoints):  # The mass may be in the mouth of their funnel.
        starts[-1] = survey.scatter.anchor
    return starts, scales


def _short_of(survey: Survey, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """On the way to a maximum at which the scales of non-centred effects are inflated.

    The density rises as those grow and the effects shrink, into a curved ridge that has no mass and
    that a chain may never leave. A point that lies towards it still has its signs.
    """
    scatter, density = survey.scatter, survey.density
    noise = rng.uniform(-0.3, 0.3, len(x)) * np.fmin(scatter.width, 1)
    start, stop = (
        scatter.anchor + _PART * (x - scatter.anchor) + noise,
        density.on_all_rows.crew.stop,
    )
    [end], _ = kernel_lbfgs(density.kernel.workspace(), start[None], to_the_bulk(len(x)), 0, stop)
    return (end.x, end.scale) if end.log_density > -np.inf else (x, scatter.width)


def _in_bulk(survey: Survey, peak: Peak, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    assert peak.factor is not None
    offset = times_factor(peak.factor, rng.standard_normal(len(x)))
    floor = peak.log_density - 10 - 2 * len(x)
    points = (x + offset * 0.3**steps for steps in range(6))
    x = next((each for each in points if survey.density.objective(each)[0] > floor), x)
    return x, Gaussian.of(x, peak.factor).with_family(full_rank=False).factor
