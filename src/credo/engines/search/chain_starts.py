"""Where chains begin, once a survey has found the modes."""

from __future__ import annotations

import itertools

import numpy as np

from credo.engines.search.shapes import Peak
from credo.engines.search.survey import Survey
from credo.engines.variational.gaussian import Gaussian, times_factor
from credo.graph import Array


def chain_starts(
    survey: Survey, count: int, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Points and scales in the bulk of each weighty mode in turn. None if it found none."""
    if not (peaks := survey.peaks):
        return None
    starts, scales = np.empty((2, count, survey.density.size))
    for at, peak in zip(range(count), itertools.cycle(peaks)):
        x = peak.x
        if peak.ridge and at:  # Its runs may not all be joined, so the chains begin far apart.
            ends = np.array([end.x for end in peak.endpoints])
            gaps = np.linalg.norm((ends[:, None] - starts[:at]) / survey.scatter.width, axis=2)
            x = ends[gaps.min(axis=1).argmax()]
        starts[at], scales[at] = _in_bulk(survey, peak, x, rng)
    if survey.runaways > len(survey.endpoints):  # The mass may be in the mouth of their funnel.
        starts[-1] = survey.scatter.anchor
    return starts, scales


def _in_bulk(survey: Survey, peak: Peak, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    assert peak.factor is not None
    offset = times_factor(peak.factor, rng.standard_normal(len(x)))
    floor = peak.log_density - 10 - 2 * len(x)
    points = (x + offset * 0.3**steps for steps in range(6))
    x = next((each for each in points if survey.density.objective(each)[0] > floor), x)
    return x, Gaussian.of(x, peak.factor).with_family(full_rank=False).factor
