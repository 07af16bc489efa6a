"""Families built from other families."""
