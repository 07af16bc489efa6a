"""Algorithms. They see a plan or a compiled density, never a model."""
