"""Families that users write: reading their classes, and turning them into plain data."""
