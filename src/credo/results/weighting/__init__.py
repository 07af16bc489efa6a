"""Importance weights: how to smooth them, and what they say of an approximation."""
