"""From a kernel's source to machine code, through llvmlite: Numba's own binding to LLVM."""
