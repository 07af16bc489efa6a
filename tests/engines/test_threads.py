"""What a fit does to the threads around it: BLAS, and the one that Ctrl-C reaches."""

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


ENDLESS_FIT = """
import signal, threading, credo as cr
from credo.engines.nuts import Sampler

draw = Sampler.draw

def interrupted(sampler, length, thin):
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    return draw(sampler, length, 10**9)

m = cr.Model()
m.param("x", cr.Gamma(2, 1), shape=3)
Sampler.draw = interrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    cr.fit(m, "nuts", seed=1)
except KeyboardInterrupt:
    Sampler.draw = draw
    print(cr.fit(m, "nuts", seed=1).diagnostics.ok)
"""


@pytest.mark.skipif(os.name != "posix", reason="It sends a signal to a thread")
def test_ctrl_c_stops_the_chains_and_leaves_the_process_usable():
    printed = subprocess.check_output([sys.executable, "-c", ENDLESS_FIT], text=True, timeout=120)
    assert printed.split() == ["True"]
