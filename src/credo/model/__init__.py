"""Declaring variables, and checking their shapes and data."""

from credo.model.joint import Derived, Factor, Input, Joint, Outcome, Unknown
from credo.model.model import Model

__all__ = ["Derived", "Factor", "Input", "Joint", "Model", "Outcome", "Unknown"]
