"""Credo beside its peers. See docs/performance.md."""

import os

# Where compiling counts, a model must be new to Credo, whatever has run on this machine before.
os.environ.setdefault("CREDO_KEEP_KERNELS", "0")
