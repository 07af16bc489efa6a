"""NUTS and static HMC with their warm-up, compiled once for every model."""

from credo.engines.nuts.chains import Chains
from credo.engines.nuts.sampler import Sampler, Tuning
from credo.engines.nuts.segment import Segment
from credo.engines.nuts.starting import start_chains

__all__ = ["Chains", "Sampler", "Segment", "Tuning", "start_chains"]
