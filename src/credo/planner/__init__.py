"""From a model to a plan, by named rules that are exact and say why they decline."""

from credo.planner.coordinates import Coordinates
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.rules import apply_rules
