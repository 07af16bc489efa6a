"""From generated source to machine code, once for each source in a process."""

from __future__ import annotations

import functools
import math
from typing import Any

import numba
from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager

from credo.compiler import routines
from credo.compiler.collector import collector_paused
from credo.compiler.primitives import PRIMITIVES
from credo.compiler.vector_math import FUNCTIONS

_FLOATS = types.CPointer(types.float64)
SIGNATURE = types.float64(_FLOATS, _FLOATS, types.CPointer(types.int64))


class _ScalarLoops(CompilerBase):
    """Numba's pipeline without the passes for closures, arrays and literals, which kernels lack."""

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("scalar loops")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step, step.name())
        manager.finalize()
        return [manager]


@functools.cache
@collector_paused()
def build(source: str) -> Any:
    """The Numba `cfunc` for a kernel's source."""
    scope: dict[str, Any] = {"__name__": "credo.generated", "math": math, "inf": math.inf}
    scope |= PRIMITIVES | FUNCTIONS
    exec(compile(source, "<credo kernel>", "exec"), scope)
    for name in scope["kernel"].__code__.co_names:
        if name not in scope and (routine := routines.find(name)) is not None:
            scope[name] = routine
    # A division by a loop's constant may become a product. Nothing else may be reordered.
    options = {"error_model": "numpy", "fastmath": {"contract", "arcp"}, "_nrt": False}
    return numba.cfunc(SIGNATURE, pipeline_class=_ScalarLoops, **options)(scope["kernel"])
