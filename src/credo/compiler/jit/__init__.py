"""Hand-written loops: Numba compiles them once, and later processes load them without Numba.

They work on memory that their caller owns, and they neither allocate nor raise.
"""

from credo.compiler.jit.deferred import helper
from credo.compiler.jit.entries import entry
from credo.compiler.jit.intrinsics import (
    call_kernel,
    mask_loops,
    normal,
    pointer_to,
    shifted,
    uniform,
)

__all__ = [
    "call_kernel",
    "entry",
    "helper",
    "mask_loops",
    "normal",
    "pointer_to",
    "shifted",
    "uniform",
]
