"""The No-U-Turn sampler, compiled once for every model."""

from credo.engines.nuts.sampler import Sampler, Stretch

__all__ = ["Sampler", "Stretch"]
