"""Optimise LLVM's instructions for this processor, and load the machine code."""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import Any, NamedTuple

from llvmlite import binding

_loading = threading.Lock()
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class MachineCode(NamedTuple):
    """An object file, the function that it defines, and the outside functions that it calls."""

    contents: bytes
    name: str
    needs: list[str]


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and its features."""
    try:
        return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every platform.
        return binding.get_host_cpu_name(), ""


def _target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"  # As Numba's JIT has it.
    return target.create_target_machine(*processor(), opt=3, reloc=reloc, jit=True)


def assemble(instructions: str, function: str, name: str, optimise: bool = True) -> MachineCode:
    """The machine code of one function of a module, under a `name` that no other code has."""
    target, module = _target(), binding.parse_assembly(instructions, binding.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    module.get_function(function).name = name
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=3)
    builder = binding.create_pass_builder(target, options)
    passes = (
        builder.getModulePassManager() if optimise else binding.create_new_module_pass_manager()
    )
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    outside = [v.name for v in [*module.functions, *module.global_variables] if v.is_declaration]
    needs = [symbol for symbol in outside if not symbol.startswith("llvm.")]
    return MachineCode(target.emit_object(module), name, needs)


@functools.cache
def _engine() -> Any:
    """It owns all loaded code. Making one also lets LLVM see the C library's functions."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target())


def missing(code: MachineCode) -> list[str]:
    """What the code calls that this process does not have."""
    with _loading:
        _engine()
    return [symbol for symbol in code.needs if not binding.address_of_symbol(symbol)]


def load(code: MachineCode) -> int:
    """The address of the code's function. It stays valid for good."""
    if absent := missing(code):
        raise RuntimeError(f"Compiled code calls {', '.join(absent)}, which cannot be found.")
    with _loading:
        _engine().add_object_file(binding.ObjectFileRef.from_data(code.contents))
        _engine().finalize_object()
        return int(_engine().get_function_address(code.name))


def address_in(capsule: Any) -> int:
    """The pointer that a C extension shares as a `PyCapsule`."""
    return int(_pointer_in(capsule, _name_of(capsule)))
