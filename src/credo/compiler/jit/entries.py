"""Call compiled loops from Python."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from credo.compiler.jit.deferred import helper
from credo.compiler.jit.store import address_of
from credo.compiler.machine.symbols import address_in

if TYPE_CHECKING:
    from numba.core.typing import Signature

#: What an argument is: a type of number, an array's (dtype, ndim), or a named tuple's class and
#: the layouts of its fields.
Layout: TypeAlias = type | tuple
_NUMBERS = {"float": float, "int": int, "bool": bool}
_C_TYPES: dict[type, type] = {float: ctypes.c_double, int: ctypes.c_int64, bool: ctypes.c_bool}


def entry(function: Callable[..., object]) -> Callable[..., Any]:
    """A compiled function that Python calls. It releases the interpreter's lock.

    It takes numbers, C-contiguous arrays, NumPy's generators, and named tuples of these. It returns
    what it is annotated to: None, a number, or a tuple of numbers.
    """
    returns = function.__annotations__["return"]
    casts = [
        _NUMBERS[n] for n in returns.removeprefix("tuple[").rstrip("]").split(", ") if n != "None"
    ]
    compiled: dict[tuple[Layout, ...], Callable[..., int]] = {}

    @functools.wraps(function)
    def call(*arguments: object) -> object:
        flat: list[object] = []
        layouts = tuple([_flatten(argument, flat) for argument in arguments])
        if layouts not in compiled:
            compiled[layouts] = _bind(function, layouts, len(casts))
        results, unused = (ctypes.c_double * len(casts))(), ctypes.c_void_p()
        if compiled[layouts](ctypes.byref(unused), ctypes.byref(unused), results, *flat):
            raise RuntimeError(f"The compiled function {function.__name__} failed.")
        numbers = [cast(value) for cast, value in zip(casts, results, strict=True)]
        return tuple(numbers) if len(numbers) > 1 else numbers[0] if numbers else None

    return call


def _flatten(argument: object, flat: list[object]) -> Layout:
    """Append the numbers and addresses that stand for an argument in C."""
    if isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise TypeError("Compiled code takes only C-contiguous arrays.")
        flat += [argument.ctypes.data, *argument.shape]
        return argument.dtype, argument.ndim
    if isinstance(argument, tuple):
        return type(argument), *[_flatten(part, flat) for part in argument]
    if isinstance(argument, np.random.Generator):
        argument = address_in(argument.bit_generator.capsule)
    flat.append(argument.item() if isinstance(argument, np.generic) else argument)
    return type(flat[-1])


def _leaves(layout: Layout) -> Iterator[type | np.dtype]:
    """The type of each C argument that stands for one of this layout. A dtype means a pointer."""
    if isinstance(layout, type):
        yield layout
    elif isinstance(layout[0], np.dtype):
        yield layout[0]
        yield from [int] * layout[1]
    else:
        yield from itertools.chain.from_iterable(map(_leaves, layout[1:]))


def _bind(
    function: Callable[..., object], layouts: tuple[Layout, ...], results: int
) -> Callable[..., int]:
    leaves = [*_leaves((np.dtype(float), 0)), *_leaves((tuple, *layouts))]

    def adapted() -> tuple[Signature, Callable[..., object]]:
        import numba

        numbers = {float: numba.float64, int: numba.int64, bool: numba.boolean}
        types = [
            numbers[leaf]
            if isinstance(leaf, type)
            else numba.types.CPointer(numba.from_dtype(leaf))
            for leaf in leaves
        ]
        return numba.void(*types), _adapter(function, layouts, results)

    types = [_C_TYPES[leaf] if isinstance(leaf, type) else ctypes.c_void_p for leaf in leaves]
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *types)
    return prototype(address_of(function, repr(layouts), adapted))


def _adapter(
    function: Callable[..., object], layouts: tuple[Layout, ...], results: int
) -> Callable[..., object]:
    """A function of C's arguments that puts Python's together again and passes them on."""
    from numba import carray

    scope, names = {"carray": carray, "function": helper(function).for_numba}, ["results"]

    def take() -> str:
        names.append(f"c{len(names)}")
        return names[-1]

    def rebuilt(layout: Layout) -> str:
        if isinstance(layout, type):
            return take()
        if isinstance(layout[0], np.dtype):
            return f"carray({take()}, ({''.join(f'{take()}, ' for _ in range(layout[1]))}))"
        scope[layout[0].__name__] = layout[0]
        return f"{layout[0].__name__}({', '.join(map(rebuilt, layout[1:]))})"

    targets = ", ".join(f"results[{at}]" for at in range(results)) or "_"
    body = f"{targets} = function({', '.join(map(rebuilt, layouts))})"
    exec(f"def adapter({', '.join(names)}):\n    {body}", scope)
    return scope["adapter"]
