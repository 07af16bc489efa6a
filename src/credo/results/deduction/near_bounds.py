"""A law with mass so near a bound that floats cannot tell its values from the bound.

Beta(4, 0.1) rounds to 1 three times in a hundred, where its logit would be infinite. On the free
scale those values stay apart, and the graph cancels a logarithm against the map back.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from credo.distributions import Distribution
from credo.distributions.numerical.inversion import ends
from credo.distributions.numerical.tabulated import Numerical, Tabulated
from credo.distributions.supports import Interval
from credo.graph import Array, Expr, Node, to_node, total, variable
from credo.numerics import Scale, tabulate_free
from credo.results.deduction.function import ScalarFunction

#: The distance from a bound at which digits run out: relative to it, and from a bound of 0.
_RELATIVE_GAP, _GAP_FROM_ZERO = 1e-14, 1e-140
_NEGLIGIBLE = 1e-12


def crowds_a_bound(law: Distribution) -> bool:
    """Whether a continuous scalar has more than negligible mass within rounding of a bound."""
    bounds = np.array(ends(law), float)
    finite = np.isfinite(bounds)
    if law.support.discrete or not finite.any():
        return False
    gaps = np.maximum(_RELATIVE_GAP * abs(bounds), _GAP_FROM_ZERO)
    below = law.cdf(np.where(finite, bounds + gaps * [1, -1], bounds[finite][0]))
    return bool(np.any(finite & (abs(below - [0, 1]) > _NEGLIGIBLE)))


def on_free_scale(law: Distribution) -> tuple[Distribution, Node, Node] | None:
    """The law of the free coordinate, a variable for it, and the value in terms of that."""
    free = variable("free", ())
    low, high = (float(end) if np.isfinite(end) else None for end in ends(law))
    log_density: Callable[[Array], Array]
    value, jacobian = Interval(low, high).constrain(Expr(free))
    if isinstance(law, Tabulated):
        scale, log_density = law.curve.scale, law.curve.log_free_density
        if low is None or (scale.lower, scale.upper) != tuple(map(float, ends(law))):
            return None
    elif not isinstance(law, Numerical):
        terms = total([to_node(law.symbolic.log_density(value)), to_node(jacobian)])
        log_density = ScalarFunction(terms, free)
    else:
        return None
    hints = np.sinh(np.linspace(-12, 12, 97))
    curve = tabulate_free(lambda u: np.fmax(log_density(u), -np.inf), Scale(), hints)
    # Its formula may itself have rounded near the bound, which changes its integral.
    whole = abs(curve.line.log_integral[0]) < 1e-7
    return (Tabulated(curve), free, to_node(value)) if whole else None
