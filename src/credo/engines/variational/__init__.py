"""Fit an approximation by maximising the ELBO: a Gaussian by gradients, or conjugate factors."""
