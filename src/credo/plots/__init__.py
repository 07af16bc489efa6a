"""Figures and the report, from plain results. Nothing here knows of a model or a route."""
