"""What compiled code assumes of the platform: its symbols, its C library, memory and forks."""

import ctypes
import gc
import math
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from llvmlite import binding

from credo.compiler import Kernel
from credo.compiler.build import build
from credo.compiler.machine import llvm, symbols
from credo.errors import CredoError
from credo.graph import Expr, variable

#: The back end joins the sine and cosine, and on Windows probes so large a stack.
WAVES = """
declare double @llvm.sin.f64(double)
declare double @llvm.cos.f64(double)
define double @f(double %x) {
  %room = alloca [4096 x double]
  store volatile double %x, ptr %room
  %s = call afn double @llvm.sin.f64(double %x)
  %c = call afn double @llvm.cos.f64(double %x)
  %y = fadd double %s, %c
  ret double %y
}"""


def calling(name):
    text = "declare double @{0}(double)\ndefine double @f(double %x) {{\n"
    text += "%y = call double @{0}(double %x)\nret double %y\n}}"
    with llvm.parsed(text.format(name)) as module:
        return llvm.assemble(module, "f", "f")


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("unknown-linux-gnu", {"sincos"}),
        ("apple-macosx13", {"__sincos_stret"}),
        ("pc-windows-msvc-elf", {"__chkstk", "sin", "cos"}),
    ],
)
def test_calls_that_the_back_end_adds_are_seen(system, expected):
    triple = f"{binding.get_process_triple().split('-')[0]}-{system}"
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(triple).create_target_machine(codemodel="default")
    module = binding.parse_assembly(WAVES)
    module.triple = triple
    assert expected <= set(symbols.undefined(target.emit_object(module))) <= expected | {"_fltused"}


def test_a_missing_function_is_an_error_and_not_a_crash():
    with pytest.raises(CredoError, match="calls no_such_function"):
        llvm.load(calling("no_such_function"))


def test_the_c_library_does_not_depend_on_what_others_registered():
    code, before = calling("cbrt"), symbols.find("cbrt")
    binding.add_symbol("cbrt", symbols.find("sqrt"))  # As Numba registers its own.
    try:
        loaded = llvm.load(code)
    finally:
        binding.add_symbol("cbrt", before)
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(loaded.address)(64) == 4


def test_machine_code_lives_as_long_as_something_can_call_it():
    x = variable("x")
    kernel = Kernel([x], np.tan(np.cosh(Expr(x))).node)
    engine, space = weakref.ref(build(kernel.source).engine), kernel.workspace()
    build.cache_clear()
    del kernel
    gc.collect()
    assert space(np.array([0.3]), np.empty(1)) == pytest.approx(math.tan(math.cosh(0.3)))
    del space
    gc.collect()
    assert engine() is None


def test_modules_and_engines_in_reference_cycles_are_freed_safely():
    script = """
import gc
from credo.compiler.machine import llvm
gc.disable()
for _ in range(20):
    with llvm.parsed("define double @f(double %x) {ret double %x}") as module:
        cycle = [module, llvm.load(llvm.assemble(module, "f", "f"))]
    cycle.append(cycle)
gc.collect()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
def test_a_child_can_compile_though_another_thread_was_compiling():
    script = """
import itertools, os, signal, threading
from credo.compiler.build import build
source = "def kernel(x, out, table):\\n    return lgamma(x[0] * {})"
busy, done = threading.Event(), threading.Event()
def keep_compiling():
    for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
        build(source.format(n + 0.5))
        busy.set()
threading.Thread(target=keep_compiling).start()
statuses = []
for _ in range(3):
    busy.clear(), busy.wait()
    if not os.fork():
        signal.alarm(20)
        os._exit(not build(source.format(0.25)).address)
    statuses.append(os.wait()[1])
done.set()
print(statuses)
"""
    done = subprocess.run([sys.executable, "-c", script], text=True, capture_output=True)
    assert done.stdout.strip() == "[0, 0, 0]", done.stderr
