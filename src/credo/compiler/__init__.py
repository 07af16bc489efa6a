"""Graph to fused loops to readable Python source to Numba. Importing this loads Numba."""

from credo.compiler.collector import collector_paused

with collector_paused():
    from credo.compiler.kernel import Kernel, Workspace, compile_density

__all__ = ["Kernel", "Workspace", "compile_density"]
