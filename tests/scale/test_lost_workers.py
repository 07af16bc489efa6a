"""Jobs go to an executor in batches. A batch that is lost is sent again, one job at a time."""

from concurrent.futures import BrokenExecutor, Executor, Future

import numpy as np
import pytest

import credo as cr

SETS = [{"y": [1] * k + [0] * (130 - k)} for k in range(130)]  # Three to a batch.


class Flaky(Executor):
    """Runs each task at once, but loses those whose turns are in `lost`."""

    def __init__(self, *lost):
        self.lost, self.submitted = lost, 0

    def submit(self, task):
        future = Future()
        if self.submitted in self.lost:
            future.set_exception(BrokenExecutor("The worker died."))
        else:
            future.set_result(task())
        self.submitted += 1
        return future


def means(executor):
    m = cr.Model()
    m.observe("y", cr.Bernoulli(m.param("p", cr.Beta(1, 1))), SETS[0]["y"])
    return cr.fit_many(m, SETS, extract=lambda post: post["p"].mean(), executor=executor, seed=1)


def test_the_jobs_of_a_lost_batch_are_run_again_in_order():
    found = means(executor := Flaky(1))
    np.testing.assert_allclose(list(found.values()), np.arange(1, 131) / 132)
    assert executor.submitted == 44 + 3


def test_a_job_that_is_lost_again_fails_alone():
    with pytest.warns(cr.InferenceWarning, match="The worker died"):
        found = means(Flaky(1, 45))
    assert list(found.errors) == [4]
    assert len(found) == 129
