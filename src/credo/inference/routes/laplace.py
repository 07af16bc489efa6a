"""The Gaussian at the mode of the unconstrained density, with its curvature there."""

from __future__ import annotations

from credo.engines.variational.density import Density
from credo.engines.variational.modes import gaussian_at
from credo.errors import ModelError, NoOptimumError, quoted
from credo.inference.routes.approximate import latent
from credo.inference.routes.approximate.gaussian import gaussian_result
from credo.inference.routes.approximate.starting import Search, crew_for
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.results.result import Result

_DENSE_LIMIT = 2000


def solve(plan: Plan, settings: Settings) -> Result:
    if not settings.as_written and (result := latent.solve(plan, settings)):
        return result
    coordinates = Coordinates(plan.joint)
    with crew_for(settings) as crew:
        density = Density(coordinates.free, coordinates.log_density(), crew)
        mode = (search := Search(plan, coordinates, density, settings, _DENSE_LIMIT)).mode
        if not mode.regular and density.size > _DENSE_LIMIT:
            raise ModelError(
                f"A Laplace approximation needs the Hessian, and {density.size:,} coordinates are "
                f"more than the {_DENSE_LIMIT:,} for which it is formed.\n  Use method='vi'."
            )
        if not mode.regular:
            names = quoted(unknown.name for unknown in plan.joint.unknowns)
            raise NoOptimumError(
                f"A Laplace approximation needs a smooth peak, and the density of {names} has none "
                "that could be found: it has a funnel, a ridge, a kink or an edge.\n"
                "  Use method='auto' or 'vi'."
            )
        note = (
            f"Fitted a Gaussian to the mode and curvature of {density.size:,} unconstrained "
            "coordinates."
        )
        return gaussian_result(search, gaussian_at(mode), "laplace", [note])
