"""Graph to fused loops to readable Python source to machine code."""

from credo.compiler.kernel import Kernel, Workspace
