"""Compile hand-written kernels once, and keep them on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import event

#: Sums may be reordered. Nothing may assume that there is no NaN or infinity.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}

#: For functions that only other kernels call. They are cached as part of their callers.
helper: Any = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


@functools.cache
def _digest(folder: Path) -> str:
    """A hash of the kernels beside a function, and of what this package inlines into them."""
    inlined = ("groups", "jit", "instructions", "pointers", "primitives", "vector_math")
    sources = [path.read_bytes() for path in sorted(folder.glob("*.py"))]
    kernels = [source for source in sources if b"@helper" in source]
    kernels += [Path(__file__).with_name(f"{name}.py").read_bytes() for name in inlined]
    return hashlib.sha256(b"".join(kernels)).hexdigest()[:12]


def cached(function: Callable[..., Any], decorator: Callable[..., Any], **options: Any) -> Any:
    """Apply a Numba decorator, with a disk cache if there is anywhere to write one.

    Numba notices edits only in the function's own file, so its name carries a hash of the others.
    """
    function.__qualname__ = f"{function.__name__}_{_digest(Path(inspect.getfile(function)).parent)}"
    try:
        return decorator(cache=True, **OPTIONS | options)(function)
    except RuntimeError:  # Numba found no writable folder.
        return decorator(**OPTIONS | options)(function)


def entry(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It releases the interpreter's lock."""
    return cached(function, numba.njit, nogil=True, no_cfunc_wrapper=True)


@contextlib.contextmanager
def announcing(what: str) -> Iterator[None]:
    """Say so on stderr if anything in the block is compiled, not found in the cache."""

    class Notice(event.Listener):
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                print(f"Credo is building {what}. This happens once.", file=sys.stderr, flush=True)

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield
