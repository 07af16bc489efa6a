"""Find where a density's mass is, with an effort that follows the signs of trouble."""

from credo.engines.search.survey import Survey

__all__ = ["Survey"]
