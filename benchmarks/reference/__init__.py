"""Long NumPyro runs, kept as moments, for the posteriors that have no reference draws."""
