"""Latent Gaussian models, through one sparse precision matrix.

`block` finds the unknowns, and `field` is their Gaussian law under any quadratics.
"""

from credo.planner.latent.block import LatentBlock, find_block
from credo.planner.latent.field import GaussianField, gaussian_field
