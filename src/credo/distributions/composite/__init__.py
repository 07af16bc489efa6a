"""Families built from other families."""

__all__: list[str] = []
