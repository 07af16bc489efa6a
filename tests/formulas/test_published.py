"""Published analyses agree with R, whose figures `python -m benchmarks.analyses --store` keeps."""

import pytest

import credo as cr
from benchmarks.analyses import ANALYSES, agreement, stored

#: R takes its estimates of group scales as known. With few groups that understates the errors.
GROUPED = ("kidney", "bcg", "sleep", "orange", "theoph")


@pytest.mark.parametrize("name", [n for n, x in ANALYSES.items() if "glmmTMB" not in x.table])
def test_estimates_and_errors(name):
    posterior = cr.fit(ANALYSES[name].model(ANALYSES[name].frame()), seed=1)
    assert posterior.diagnostics.ok and not posterior.diagnostics.cautions
    assert name != "nafld" or posterior.method == "importance"
    most_gap, most_ratio = (0.6, 1.8) if name in GROUPED else (0.3, 1.1)
    for coefficient, (gap, ratio) in agreement(posterior, stored()[name]).items():
        assert abs(gap) < most_gap and 0.9 < ratio < most_ratio, coefficient
