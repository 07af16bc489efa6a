"""A density that Python computes, behind the function pointer that compiled engines call."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from credo.compiler.kernel import PROTOTYPE, Workspace
from credo.engines.resources import Resources
from credo.graph import Array, Node

#: Returns the value at its first argument, and writes the gradient to its second.
Function = Callable[[Array, Array], float]


@dataclass(frozen=True)
class _Workspace(Workspace):
    function: Function

    def __call__(self, x: Array, out: Array) -> float:
        return self.function(x, out)  # Not through the pointer, so that exceptions get out.


class CallbackKernel:
    """What engines need of a `Kernel`. A workspace's table holds only its own number."""

    #: A rough cost of a call, in units of `Kernel.work`.
    work: int

    def __init__(self, inputs: Sequence[Node], with_gradient: bool, resources: Resources) -> None:
        size = self.size = sum(node.size for node in inputs)
        output_size = self.output_size = size if with_gradient else 0
        spaces = self._spaces = weakref.WeakValueDictionary[int, _Workspace]()
        self._numbers = itertools.count()

        def call(x: int, out: int, table: int) -> float:
            try:
                if not resources.failures:
                    space = spaces[ctypes.c_int64.from_address(table).value]
                    return space(_floats(x, size), _floats(out, output_size))
            except BaseException as error:
                resources.failures.append(error)
            return -math.inf

        self._pointer = PROTOTYPE(call)
        self.address: int = ctypes.cast(self._pointer, ctypes.c_void_p).value or 0

    def function(self) -> Function:
        """The density, with scratch for one thread."""
        raise NotImplementedError

    def rebind(self, values: Mapping[Node, Array]) -> None:
        """Give some data leaves other values, which existing workspaces see."""
        raise NotImplementedError

    def workspace(self) -> Workspace:
        number = next(self._numbers)
        table = np.array([number], np.int64)
        space = self._spaces[number] = _Workspace(self.address, table, self, self.function())
        return space

    def __call__(self, x: Array) -> tuple[float, Array]:
        out = np.empty(self.output_size)
        return self.function()(np.ascontiguousarray(x, float), out), out


class BatchedKernel(CallbackKernel):
    """One trip to its device or cluster serves many points."""

    def at_points(self, points: Array) -> tuple[Array, Array]:
        """The log density and the gradient at each row."""
        raise NotImplementedError


def _floats(address: int, size: int) -> Array:
    if not size:
        return np.empty(0)
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))
