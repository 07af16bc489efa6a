"""Latent Gaussian models with any outcomes, whitened at their current hyperparameters.

A frozen `stand_in` for the likelihood makes the latents Gaussian given the hyperparameters.
`layout` and `parts` fix the sparse structure, `density` is the true density in the coordinates that
whiten that Gaussian, and `chain` samples it after the warm-up in `sampler`.
"""

from credo.engines.whitening.field import Field, Unsuitable
from credo.engines.whitening.sampler import WhitenedSampler

__all__ = ["Field", "Unsuitable", "WhitenedSampler"]
