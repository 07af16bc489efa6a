"""Keep the machine code of hand-written functions, and of recent kernels, on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import llvmlite

from credo.compiler.jit.deferred import fingerprint
from credo.compiler.machine import llvm, symbols

if TYPE_CHECKING:
    from numba.core.typing import Signature

_loaded: dict[tuple[Callable[..., object], str], llvm.LoadedCode] = {}
#: Numba's settings that change nothing in our code. Process pools set the second for each worker.
_HARMLESS = ("CACHE_DIR", "NUM_THREADS", "THREADING_LAYER", "CUDA", "DISABLE_JIT", "BOUNDSCHECK")
#: The kernels that stay on disk. Most take under 30 kB.
_MOST_KERNELS, _MOST_BYTES = 500, 50 * 10**6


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
            name = _name(function.__name__, fingerprint(function), layout, _numba_settings())
            paths = [folder / f"{name}.code" for folder in _folders(function)]
            if not (loaded := next(filter(None, map(_load, paths)), None)):
                _say("Credo is compiling parts of itself, to keep for later runs.")
                from credo.compiler.jit.compiling import compile_function

                code = compile_function(adapted, name)
                loaded = llvm.load(code)
                if not any(_write(path, code) for path in paths):
                    _say("It could not keep the result: set NUMBA_CACHE_DIR to a writable folder.")
            _loaded[function, layout] = loaded
        return _loaded[function, layout].address


def load_kernel(instructions: str, find: Callable[[str], int]) -> llvm.LoadedCode:
    """The function `kernel` of a module of LLVM's. `find` gives the addresses of those it calls."""
    name = _name("kernel", fingerprint(llvm.assemble), instructions)
    path = _folders(load_kernel)[-1] / "kernels" / f"{name}.code"
    keep = os.environ.get("CREDO_KEEP_KERNELS") != "0"
    if keep and (loaded := _load(path, find)):
        with contextlib.suppress(OSError):
            os.utime(path)
        return loaded
    with llvm.parsed(instructions) as module:
        code = llvm.assemble(module, "kernel", name)
    if keep:
        _write(path, code)
        _forget_old_kernels(path.parent)
    return llvm.load(code, find)


def _forget_old_kernels(folder: Path) -> None:
    """Those that were used longest ago. If another process is doing the same, it will finish."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        files = [entry for entry in entries if entry.name.endswith(".code")]
        files.sort(key=lambda file: -file.stat().st_mtime_ns)
        totals = itertools.accumulate(file.stat().st_size for file in files)
        for at, (file, total) in enumerate(zip(files, totals, strict=True)):
            if at >= _MOST_KERNELS or total > _MOST_BYTES:
                os.remove(file)


def _name(prefix: str, *inputs: object) -> str:
    """For a symbol and its file. `inputs` must hold all else that the machine code depends on."""
    platform = llvm.processor(), sys.platform, llvmlite.__version__, llvm.binding.llvm_version_info
    return f"{prefix}_{hashlib.sha256(repr((inputs, platform)).encode()).hexdigest()[:24]}"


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


def _load(path: Path, find: Callable[[str], int] = symbols.find) -> llvm.LoadedCode | None:
    """None unless the file is whole, since LLVM would crash on a part of one, and can be linked."""
    with contextlib.suppress(OSError, llvm.MissingSymbolError):
        checksum, _, contents = path.read_bytes().partition(b"\n")
        if checksum == _checksum(code := llvm.MachineCode(contents, path.stem)):
            return llvm.load(code, find)
    return None


def _checksum(code: llvm.MachineCode) -> bytes:
    return hashlib.sha256(code.name.encode() + code.contents).hexdigest().encode()


def _write(path: Path, code: llvm.MachineCode) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_checksum(code) + b"\n" + code.contents)
    except OSError:
        return False
    return True
