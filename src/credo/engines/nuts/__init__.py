"""The No-U-Turn sampler, compiled once for every model."""

from credo.engines.nuts.chains import Chains
from credo.engines.nuts.modes import start_chains
from credo.engines.nuts.sampler import Sampler, Tuning
from credo.engines.nuts.stretch import Stretch

__all__ = ["Chains", "Sampler", "Stretch", "Tuning", "start_chains"]
