"""The reference posteriors in the other systems' own languages, and how each system is run."""
