"""Adaptive quadrature over the one or two scalars that a plan leaves."""

from credo.engines.quadrature.density import FreeDensity, TooCostly, work_of
from credo.engines.quadrature.hints import hints_for
