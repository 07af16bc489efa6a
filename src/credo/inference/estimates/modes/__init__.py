"""Find the highest point of a joint as it was written: boundaries, kinks and whole numbers too."""

from credo.inference.estimates.modes.estimate import find_mode

__all__ = ["find_mode"]
