"""BLAS keeps to one thread during a fit, and gets its own number back."""

import os
import subprocess
import sys

import pytest

from credo.engines.threads import available_cores

SCRIPT = """
from threadpoolctl import threadpool_info
from credo.engines.threads import Crew, one_blas_thread

def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

with one_blas_thread(), Crew(1) as crew:
    with one_blas_thread():
        import scipy.linalg  # It brings a BLAS of its own.
    print(crew.run([counts])[0])
print(counts())
"""


@pytest.mark.skipif(available_cores() < 2, reason="BLAS has one thread anyway")
def test_a_library_that_loads_during_a_fit_is_limited_too():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert printed.split() == ["{1}", "{2}"]
