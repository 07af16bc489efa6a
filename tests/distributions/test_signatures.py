"""Each family shows its real arguments to `inspect`, `help` and a type checker."""

import inspect
import pydoc
import re
import subprocess
import sys

import numpy as np
import pytest

import credo as cr
from credo.distributions import public_families


class Rayleigh(cr.Distribution):
    sigma: cr.Positive
    shift: cr.Real = 0.0

    def log_density(self, x):
        return np.log(x - self.shift) - 0.5 * ((x - self.shift) / self.sigma) ** 2


class Tilted(Rayleigh):
    tilt: cr.Real


class Handwritten(cr.Distribution):
    def __init__(self, rate, *, power=2):
        self.rate, self.power = rate, power


def arguments(family):
    return {p.name: p.default for p in inspect.signature(family).parameters.values()}


def test_signatures_have_names_and_defaults():
    required = inspect.Parameter.empty
    assert arguments(cr.Weibull) == {"alpha": required, "beta": required}
    assert arguments(cr.Normal) == {"mu": 0.0, "sigma": None, "tau": None}
    assert arguments(Tilted) == {"sigma": required, "shift": 0.0, "tilt": required}
    assert arguments(Handwritten) == {"rate": required, "power": 2}
    assert "Rayleigh(sigma" in pydoc.plain(pydoc.render_doc(Rayleigh))


@pytest.mark.parametrize("family", public_families().values())
def test_no_family_hides_its_arguments(family):
    assert not {"self", "args", "kwargs"} & set(arguments(family))


PROGRAM = """
import credo as cr
from credo.graph import Expr

class Rayleigh(cr.Distribution):
    sigma: cr.Positive
    shift: cr.Real = 0.0

    def log_density(self, x: Expr) -> Expr:
        return x / self.sigma

cr.Weibull(1, beta=[2, 3]).log_density(0.5).sum()
cr.Normal(0, tau=cr.Model().param("tau", Rayleigh(2)))
cr.Weibull(1, scale=2)  # Wrong.
cr.Normal(0, sd=1)  # Wrong.
cr.HurdleGamma(0.5, shape=2)  # Wrong.
Rayleigh()  # Wrong.
"""


def test_a_type_checker_knows_the_arguments(tmp_path):
    pytest.importorskip("mypy")
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    wrong = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if "# Wrong" in line}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", said))) == wrong, said
