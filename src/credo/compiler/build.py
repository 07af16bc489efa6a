"""From generated source to machine code, once for each source in a process."""

from __future__ import annotations

import functools
import itertools

from credo.compiler import routines
from credo.compiler.machine import llvm
from credo.compiler.machine.translate import translate

_numbers = itertools.count()


@functools.cache
def build(source: str) -> int:
    """The address of a kernel, which takes `(x, out, table)` as pointers and returns a float."""
    instructions = translate(source, routines.find)
    return llvm.load(llvm.assemble(instructions, "kernel", f"kernel{next(_numbers)}"))
