"""Trace a user's differential equation into the operation that solves it."""
