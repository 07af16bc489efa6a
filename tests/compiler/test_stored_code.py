"""How Python calls hand-written loops, and how their machine code and that of kernels is kept."""

import os
import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from credo.compiler.build import build
from credo.compiler.jit import entry, normal, uniform
from credo.compiler.kernel import PROTOTYPE
from credo.errors import CredoError


class Line(NamedTuple):
    slope: float
    shift: int
    negated: bool


@entry
def apply(line: Line, x: np.ndarray, counts: np.ndarray) -> "tuple[float, int]":
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            x[i, j] = line.slope * x[i, j] + line.shift
            total += x[i, j]
    return -total if line.negated else total, counts[len(counts) - 1]


@entry
def draw(rng, out) -> "None":
    for i in range(len(out)):
        out[i] = normal(rng) if i % 2 else uniform(rng)


@entry
def refuse(x) -> "float":
    if x < 0:
        raise ValueError
    return x


def test_arguments_and_results_keep_their_values():
    x = np.arange(6.0).reshape(2, 3)
    assert apply(Line(0.5, np.int64(2), True), x, np.array([4, 9], np.int32)) == (-19.5, 9)
    assert_array_equal(x, [[2, 2.5, 3], [3.5, 4, 4.5]])


def test_a_strided_array_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        apply(Line(0.5, 2, True), np.ones((2, 3)).T, np.array([4], np.int32))


def test_draws_are_numpys():
    ours, theirs, out = np.random.default_rng(3), np.random.default_rng(3), np.empty(2000)
    draw(ours, out)
    assert_array_equal(
        out, [theirs.standard_normal() if i % 2 else theirs.random() for i in range(2000)]
    )
    assert ours.random() == theirs.random()


def test_an_exception_is_not_lost():
    assert refuse(2.5) == 2.5
    with pytest.raises(RuntimeError, match="refuse"):
        refuse(-1.0)


def run(script, folder, **environment):
    """What the script prints, and whether it imported Numba."""
    script += "\nimport sys; print('numba' in sys.modules)"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | environment
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    *printed, imported = done.stdout.split()
    return " ".join(printed), imported == "True"


def test_stored_code_is_used_only_while_it_is_whole_and_current(tmp_path):
    (tmp_path / "constants.py").write_text("SHIFT = 1")
    inner = "from credo.compiler.jit import helper\n@helper\ndef times(x): return {} * x"
    (tmp_path / "inner.py").write_text(inner.format(2))
    (tmp_path / "outer.py").write_text(
        "from credo.compiler.jit import entry\nfrom inner import times\n"
        "from constants import SHIFT\n@entry\ndef f(x) -> 'int': return times(x) + SHIFT"
    )

    def answer(cache="cache"):
        return run("import outer; print(outer.f(10))", tmp_path, NUMBA_CACHE_DIR=cache)

    assert [answer(), answer()] == [("21", True), ("21", False)]
    [stored] = tmp_path.glob("cache/*/*.code")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert answer() == ("21", True)
    (tmp_path / "inner.py").write_text(inner.format(3))
    assert answer() == ("31", True)
    (tmp_path / "constants.py").write_text("SHIFT = 2")
    assert answer() == ("32", True)
    assert answer(cache="inner.py/not a folder") == ("32", True)


def test_nothing_needs_numba_once_it_is_stored(tmp_path):
    script = """
import importlib, pkgutil, numpy as np, credo as cr
from credo.compiler import routines
for module in pkgutil.iter_modules(routines.__path__):
    importlib.import_module(f"{routines.__name__}.{module.name}")
assert all(map(routines.find, routines._registered))
m = cr.Model()
b = m.param("b", cr.Normal(0, 1), shape=3)
m.observe("y", cr.Poisson(np.exp(np.eye(3) @ b)), [1, 4, 2])
print([cr.fit(m, method, seed=1, progress=False)["b"].mean() for method in ("nuts", "vi")])
"""
    first, _ = run(script, tmp_path)
    assert run(script, tmp_path) == (first, False)


def test_numbas_debugging_switches_apply_to_the_users_code_alone(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from credo.compiler.jit import entry\n@entry\ndef f(x) -> 'float': return max(x[0], x[1])"
    )
    script = "import outer, numpy, numba; print(outer.f(numpy.ones(2)), numba.config.DISABLE_JIT)"
    switches = {"NUMBA_DISABLE_JIT": "1", "NUMBA_BOUNDSCHECK": "1"}
    assert run(script, tmp_path, NUMBA_CACHE_DIR="cache", **switches) == ("1.0 1", True)


def test_code_built_under_other_settings_of_numbas_is_not_reused(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from credo.compiler.jit import entry\n@entry\ndef f(x) -> 'int': return 2 * x"
    )

    def compiled(**settings):
        found = run("import outer; print(outer.f(4))", tmp_path, NUMBA_CACHE_DIR=".", **settings)
        assert found[0] == "8"
        return found[1]

    assert [compiled(NUMBA_OPT="0"), compiled(), compiled(NUMBA_NUM_THREADS="1")] == [1, 1, 0]


@pytest.mark.parametrize("change", ["status", "arguments"])
def test_another_calling_convention_is_refused_and_nothing_is_kept(change, tmp_path, monkeypatch):
    from numba.core import callconv, ccallback

    from credo.compiler.jit import compiling

    if change == "status":
        monkeypatch.setattr(callconv, "RETCODE_OK", callconv.RETCODE_NONE)
    else:
        text = ccallback.CFunc.inspect_llvm
        monkeypatch.setattr(
            ccallback.CFunc, "inspect_llvm", lambda self: with_another_argument(text(self))
        )
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    compiling._check_known_answer.cache_clear()

    @entry
    def double(x) -> "float":
        return 2 * x

    with pytest.raises(CredoError, match="install an earlier Numba"):
        double(1.0)
    assert not list(tmp_path.iterdir())


def with_another_argument(instructions):
    return re.sub(r"(define [^(]*(range\([^)]*\) )?[^(]*@_ZN\w+\()", r"\1ptr %env, ", instructions)


def test_a_script_that_is_run_again_compiles_nothing(tmp_path):
    script = """
import numpy as np, credo as cr
from credo.compiler.jit import store
folders = store._folders
store._folders = lambda f: [store.Path(".")] if f is store.load_kernel else folders(f)
write, built = store._write, []
store._write = lambda path, code: built.append(path.parent.name) or write(path, code)
m = cr.Model()
b = m.param("secret", cr.Normal(0, 1), shape=3)
m.observe("y", cr.Gamma(3.0, np.exp(np.sort(b))), [1.5, 4.0, 2.71828], censored=[1, 0, 1])
print(cr.fit(m, "nuts", draws=200, seed=1, progress=False)["secret"].mean(), "kernels" in built)
"""
    first, second = (run(script, tmp_path, CREDO_KEEP_KERNELS="1")[0] for _ in range(2))
    assert first.endswith("True")
    assert second == first.replace("True", "False")
    for file in (tmp_path / "kernels").iterdir():
        assert b"secret" not in file.read_bytes()
        assert np.float64(2.71828).tobytes() not in file.read_bytes()


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """The folder of kept kernels."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CREDO_KEEP_KERNELS", "1")
    return tmp_path / "credo" / "kernels"


def times(factor):
    """3 × `factor`, by a kernel that this process does not remember."""
    code = build.__wrapped__(f"def kernel(x, out, table):\n    return x[0] * {factor:.1f}")
    x = np.array([3.0])
    return PROTOTYPE(code.address)(x.ctypes.data, None, None)


def test_a_damaged_or_misplaced_kernel_is_built_again(kernels):
    assert times(5) == 15
    [five] = kernels.iterdir()
    assert times(7) == 21
    [seven] = set(kernels.iterdir()) - {five}
    whole = five.read_bytes()
    for contents in (b"", whole[:-50], whole[:-1] + b"\xff", seven.read_bytes()):
        five.write_bytes(contents)
        assert times(5) == 15
        assert five.read_bytes() == whole


def test_the_kernels_that_were_used_longest_ago_are_forgotten(kernels, monkeypatch):
    monkeypatch.setattr("credo.compiler.jit.store._MOST_KERNELS", 2)
    files = []
    for factor in (5, 7):
        times(factor)
        files += set(kernels.iterdir()) - set(files)
        os.utime(files[-1], (factor, factor))
    times(5), times(9)
    assert [file.exists() for file in files] == [True, False]
    monkeypatch.setattr("credo.compiler.jit.store._MOST_BYTES", 10)
    assert times(11) == 33
    assert not list(kernels.iterdir())


def test_kernels_need_not_be_kept(kernels, monkeypatch, capsys):
    monkeypatch.setenv("CREDO_KEEP_KERNELS", "0")
    assert times(5) == 15
    assert not kernels.exists()
    monkeypatch.setenv("CREDO_KEEP_KERNELS", "1")
    kernels.parent.write_text("not a folder")
    assert times(5) == 15
    assert not capsys.readouterr().err
