"""Simulation-based calibration, for any test file.

`make calibrate` runs every test with "calibrated" in its name again, at length.
"""

import os
from unittest import mock

import credo as cr
from credo.inference.frequentist import calibrate as module

#: The faults that `test_calibration.py` plants are caught in this many.
SIMULATIONS = int(os.environ.get("SIMULATIONS", "100"))


def calibration(model, method="auto", *, times=1, **options):
    """Subtler faults take several `times` the simulations."""
    return cr.calibrate(model, method, simulations=times * SIMULATIONS, seed=1, **options)


def assert_calibrated(model, route, *rewrites, **options):
    """Ranks are uniform, every fit took `route`, and some took each of `rewrites`."""
    fit_joint, applied = module.fit_joint, set()

    def noting_rewrites(*args):
        fit = fit_joint(*args)
        applied.update(fit.rewrites)
        return fit

    with mock.patch.object(module, "fit_joint", noting_rewrites):
        found = calibration(model, **options)
    assert found.ok, str(found)
    assert set(found.routes) == {route}, found.routes
    assert applied.issuperset(rewrites), applied
