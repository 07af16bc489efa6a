"""A density behind the engines' one interface, wherever its rows are. This loads LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from credo.compiler import Kernel
from credo.engines.kernels.callback import CallbackKernel
from credo.engines.kernels.chunked import ChunkedKernel
from credo.engines.kernels.device import DeviceKernel
from credo.engines.kernels.interpreted import InterpretedKernel
from credo.engines.resources import current_resources
from credo.graph import Node
from credo.graph.ops.remote import remote_functions
from credo.planner.long_sums import split_by_rows

AnyKernel = Kernel | CallbackKernel


def density_kernel(
    inputs: Sequence[Node], log_density: Node, with_gradient: bool = True
) -> AnyKernel:
    """A kernel that returns a log density and, if `with_gradient`, writes its gradient."""
    resources = current_resources()
    if remote_functions([log_density]):
        return InterpretedKernel(inputs, log_density, with_gradient, resources)
    if resources.device != "cpu":
        return DeviceKernel(inputs, log_density, with_gradient, resources)
    if split := split_by_rows(log_density):
        return ChunkedKernel(inputs, *split, with_gradient, resources)
    return Kernel(inputs, log_density, None if with_gradient else [])
