"""Fit data that stay in Dask's partitions: reduce them there, or sum the likelihood there."""

from credo.inference.partitions.plan import local_plan

__all__ = ["local_plan"]
