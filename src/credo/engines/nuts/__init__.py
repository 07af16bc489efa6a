"""The No-U-Turn sampler, compiled once for every model."""

from credo.engines.nuts.sampler import Sampler, Stretch, Tuning

__all__ = ["Sampler", "Stretch", "Tuning"]
