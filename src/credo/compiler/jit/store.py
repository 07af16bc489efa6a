"""Keep the machine code of hand-written functions on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import llvmlite

from credo.compiler.jit.deferred import fingerprint
from credo.compiler.machine import llvm

if TYPE_CHECKING:
    from numba.core.typing import Signature

_loaded: dict[tuple[Callable[..., object], str], llvm.LoadedCode] = {}
#: Numba's settings that change nothing in our code. Process pools set the second for each worker.
_HARMLESS = ("CACHE_DIR", "NUM_THREADS", "THREADING_LAYER", "CUDA", "DISABLE_JIT", "BOUNDSCHECK")


def address_of(
    function: Callable[..., object],
    layout: str,
    adapted: Callable[[], tuple[Signature, Callable[..., object]]],
) -> int:
    """Where the machine code of `function` is, for arguments of this `layout`.

    If it has to be compiled, `adapted` gives a C signature and the function to compile with it.
    `compiling.py` says how to call the result.
    """
    with llvm.building:
        if (function, layout) not in _loaded:
            platform = llvm.processor(), sys.platform, llvmlite.__version__, _numba_settings()
            key = repr((fingerprint(function), layout, platform)).encode()
            name = f"{function.__name__}_{hashlib.sha256(key).hexdigest()[:24]}"
            paths = [folder / f"{name}.code" for folder in _folders(function)]
            if not (loaded := next(filter(None, map(_load, paths)), None)):
                _say("Credo is compiling parts of itself, to keep for later runs.")
                from credo.compiler.jit.compiling import compile_function

                code = compile_function(adapted, name)
                loaded = llvm.load(code)
                if not any(_write(path, code.contents) for path in paths):
                    _say("It could not keep the result: set NUMBA_CACHE_DIR to a writable folder.")
            _loaded[function, layout] = loaded
        return _loaded[function, layout].address


def _numba_settings() -> list[tuple[str, str]]:
    """From the two places where Numba looks: the environment, and a file in the working folder."""
    settings = [
        (name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith("NUMBA_") and not name.removeprefix("NUMBA_").startswith(_HARMLESS)
    ]
    with contextlib.suppress(OSError):
        settings.append(("file", Path(".numba_config.yaml").read_bytes().hex()))
    return settings


@functools.cache
def _say(notice: str) -> None:
    """Once in a process."""
    print(notice, file=sys.stderr, flush=True)


def _folders(function: Callable[..., object]) -> list[Path]:
    """Where Numba itself would keep compiled code, best first. None is shared between users."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "credo")]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    beside = Path(function.__code__.co_filename).parent / "__pycache__"
    return [beside, cache / "credo"] if cache.is_absolute() else [beside]


def _load(path: Path) -> llvm.LoadedCode | None:
    """None unless the file is whole, since LLVM would crash on a part of one, and can be linked."""
    with contextlib.suppress(OSError, llvm.MissingSymbolError):
        checksum, _, contents = path.read_bytes().partition(b"\n")
        if checksum == hashlib.sha256(contents).hexdigest().encode():
            return llvm.load(llvm.MachineCode(contents, path.stem))
    return None


def _write(path: Path, contents: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(contents).hexdigest().encode() + b"\n" + contents)
    except OSError:
        return False
    return True
