"""Non-reversible parallel tempering (Syed et al. 2022), from a mixture fitted to the modes."""

from credo.engines.tempering.ladders import Ladders
from credo.engines.tempering.reference import Reference

__all__ = ["Ladders", "Reference"]
