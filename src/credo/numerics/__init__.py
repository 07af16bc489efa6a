"""Numerical methods on plain vectorised functions: roots, peaks and integrals."""
