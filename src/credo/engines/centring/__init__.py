"""Centre each effect as far as the data determine it, with constants tuned during warm-up."""

from credo.engines.centring.centring import Centring

__all__ = ["Centring"]
