"""Re-parameterisation: unknowns written in terms of standard variables, to remove funnels."""

from credo.planner.reparam.effects import Effect, scaled_effects
from credo.planner.reparam.forms import from_standard_normal
from credo.planner.reparam.polar import in_polar_form
from credo.planner.reparam.rewrites import (
    RECENTRE,
    as_innovations,
    remove_funnels,
    standardise,
    with_loadings,
)
