"""Keep the machine code of hand-written functions on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite

from credo.compiler.jit.deferred import OPTIONS, fingerprint
from credo.compiler.machine import llvm

_building = threading.RLock()
_addresses: dict[tuple[Any, str], int] = {}


def address_of(function: Any, kinds: str, adapted: Callable[[], tuple[Any, Any]]) -> int:
    """Where the machine code of `function` is, for arguments of these `kinds`.

    If it has to be compiled, `adapted` gives a C signature and the function to compile with it.
    The code has Numba's calling convention: two pointers come first, to a word for the result and
    a word for an exception, and it returns a 32-bit status, which is 0 on success.
    """
    with _building:
        if (function, kinds) not in _addresses:
            key = fingerprint(function), kinds, llvm.processor(), sys.platform, llvmlite.__version__
            name = f"{function.__name__}_{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
            paths = [folder / f"{name}.code" for folder in _folders(function)]
            code = next(filter(None, map(_read, paths)), None)
            if code is None or llvm.missing(code):
                code = _compile(adapted, name)
                if not any(_write(path, code) for path in paths):
                    _say("It could not keep the result: set NUMBA_CACHE_DIR to a writable folder.")
            _addresses[function, kinds] = llvm.load(code)
        return _addresses[function, kinds]


def _compile(adapted: Callable[[], tuple[Any, Any]], name: str) -> llvm.MachineCode:
    import numba

    _say("Credo is compiling parts of itself, to keep for later runs.")
    with _without_debugging(numba.config):
        signature, function = adapted()
        compiled = numba.cfunc(signature, **OPTIONS)(function)
    # The C wrapper reports errors through Numba's library, so keep only the function inside it.
    inner = compiled.native_name.removeprefix("cfunc.")
    return llvm.assemble(compiled.inspect_llvm(), inner, name, optimise=False)


@contextlib.contextmanager
def _without_debugging(config: Any) -> Iterator[None]:
    """Switches meant for a user's own code would stop ours compiling, or be stored with it."""
    before = config.DISABLE_JIT, config.BOUNDSCHECK
    config.DISABLE_JIT, config.BOUNDSCHECK = 0, None
    try:
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK = before


@functools.cache
def _say(notice: str) -> None:
    """Once in a process."""
    print(notice, file=sys.stderr, flush=True)


def _folders(function: Any) -> list[Path]:
    """Where Numba itself would keep compiled code, best first. None is shared between users."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "credo")]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    beside = Path(function.__code__.co_filename).parent / "__pycache__"
    return [beside, cache / "credo"] if cache.is_absolute() else [beside]


def _read(path: Path) -> llvm.MachineCode | None:
    """None unless the file is whole: LLVM would crash on a part of one."""
    try:
        checksum, rest = path.read_bytes().split(b"\n", 1)
    except (OSError, ValueError):
        return None
    if checksum != hashlib.sha256(rest).hexdigest().encode():
        return None
    header, contents = rest.split(b"\n", 1)
    return llvm.MachineCode(contents, *json.loads(header))


def _write(path: Path, code: llvm.MachineCode) -> bool:
    rest = json.dumps([code.name, code.needs]).encode() + b"\n" + code.contents
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(rest).hexdigest().encode() + b"\n" + rest)
    except OSError:
        return False
    return True
