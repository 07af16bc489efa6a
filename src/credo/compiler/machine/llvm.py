"""Optimise LLVM's instructions for this processor, and load the machine code."""

from __future__ import annotations

import contextlib
import functools
import logging  # noqa: F401  (A fork must take its lock after ours, since Numba logs as it works.)
import os
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from llvmlite import binding, ir

from credo.compiler.machine import symbols
from credo.errors import CredoError

#: Held for the whole of a build.
building = threading.RLock()

# A child has no other thread to release a lock, so a fork waits for ours and then for llvmlite's.
_locks = [building]
with contextlib.suppress(AttributeError):
    _locks.append(binding.ffi.lib._lock._lock)
if hasattr(os, "register_at_fork"):
    for _lock in reversed(_locks):  # The last hook runs first.
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


class MachineCode(NamedTuple):
    """An object file, and the function that it defines."""

    contents: bytes
    name: str


class LoadedCode(NamedTuple):
    """The address of a function, which is valid for as long as its engine lives."""

    address: int
    engine: binding.ExecutionEngine


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and its features."""
    try:
        return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every platform.
        return binding.get_host_cpu_name(), ""


def _target() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"  # As Numba's JIT has it.
    return target.create_target_machine(*processor(), opt=3, reloc=reloc, jit=True)


@contextlib.contextmanager
def parsed(instructions: str) -> Iterator[binding.ModuleRef]:
    """A module in a context of its own, which frees its types and constants.

    The garbage collector might free the context first, and then crash on the module.
    """
    with (
        binding.create_context() as context,
        binding.parse_assembly(instructions, context) as module,
    ):
        yield module


def assemble(
    module: binding.ModuleRef, function: str, name: str, optimise: bool = True
) -> MachineCode:
    """The machine code of one function of a module, under a new `name`."""
    target = _target()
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
    with contextlib.suppress(AttributeError):  # Closing it does not free it, as of llvmlite 0.50.
        binding.NewPassManager._dispose(passes)
        passes.detach()
    return MachineCode(target.emit_object(module), name)


class MissingSymbolError(CredoError):
    """Machine code calls a function that this process does not have."""


def load(code: MachineCode, find: Callable[[str], int] = symbols.find) -> LoadedCode:
    """Link the code in an engine of its own, so that it can be freed.

    Every outside function is bound here. LLVM would crash on one that it could not find.
    """
    declarations, needs = ir.Module(), symbols.undefined(code.contents)
    for name in needs:
        ir.Function(declarations, ir.FunctionType(ir.VoidType(), []), name)
    module = binding.parse_assembly(str(declarations))  # The global context outlives any engine.
    engine = binding.create_mcjit_compiler(module, _target())  # Only now can LLVM find symbols.
    for name in needs:
        if not (address := find(name)):
            raise MissingSymbolError(
                f"Compiled code calls {name}, which this platform's C library does not have."
            )
        engine.add_global_mapping(module.get_function(name), address)
    engine.add_object_file(binding.ObjectFileRef.from_data(code.contents))
    return LoadedCode(int(engine.get_function_address(code.name)), engine)
