"""The numerics of comparing models: bridge sampling, and leaving out one row at a time."""
