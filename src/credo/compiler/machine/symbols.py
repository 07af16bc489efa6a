"""The outside functions that machine code calls, and where they are in this process."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Iterator

from llvmlite import binding

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_SYMBOL_TABLE = 2  # Both ELF's SHT_SYMTAB and Mach-O's LC_SYMTAB.


def provide(name: str, address: int) -> None:
    """Let code call another library's function as `credo_name`, which unlike an address lasts."""
    binding.add_symbol(f"credo_{name}", address)


def address_in(capsule: object) -> int:
    """The pointer that a C extension shares as a `PyCapsule`."""
    return int(_pointer_in(capsule, _name_of(capsule)))


def exported_by(library: ctypes.CDLL, name: str) -> int:
    """The address of a function, or 0."""
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


@functools.cache
def _c_runtime() -> ctypes.CDLL:
    """Python's own. A Windows process may hold several, whose last digits differ."""
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def find(name: str) -> int:
    """The address of a function, or 0. The C runtime comes before whatever LLVM has been given."""
    return exported_by(_c_runtime(), name) or binding.address_of_symbol(name) or 0


def undefined(contents: bytes) -> list[str]:
    """The C names of all that an object file calls and does not define.

    Only the file can tell, since LLVM's back end adds calls such as `sincos` and `__chkstk`.
    It is 64-bit Mach-O on macOS, and ELF everywhere else, Windows included.
    """
    is_elf = contents.startswith(b"\x7fELF")
    starts = _undefined_in_elf(contents) if is_elf else _undefined_in_mach_o(contents)
    names = [contents[start : contents.index(0, start)].decode() for start in starts]
    return [name for name in names if name != "_GLOBAL_OFFSET_TABLE_"]  # The linker makes it.


def _undefined_in_elf(contents: bytes) -> Iterator[int]:
    """Where each name starts."""
    first, count = struct.unpack_from("<40xQ12xH", contents)
    sections = [struct.unpack_from("<4xI16xQQI", contents, first + 64 * at) for at in range(count)]
    for kind, start, size, link in sections:
        if kind == _SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", contents[start : start + size]):
                if name and not section:
                    yield sections[link][1] + name


def _undefined_in_mach_o(contents: bytes) -> Iterator[int]:
    """Where each name starts, after the underscore that this format puts before it."""
    at = 32
    while (command := struct.unpack_from("<II", contents, at))[0] != _SYMBOL_TABLE:
        at += command[1]
    start, count, names = struct.unpack_from("<8xIII", contents, at)
    for name, kind in struct.iter_unpack("<IB11x", contents[start : start + 16 * count]):
        if kind == 1:  # External, and in no section.
            yield names + name + 1
