"""Log masses that keep their digits when counts or shapes are huge (Loader, 2000).

The textbook formulas subtract terms of size n log n. They are faster, so families use these forms
only when they can see a large number. Counts here need not be whole.
"""

from __future__ import annotations

import numpy as np

from credo.graph import Numeric, Tensor, evaluate, to_node
from credo.graph.expression import lifted
from credo.graph.ops import elementwise, special
from credo.graph.ops.special import LOG_ROOT_TAU

#: Up to here the textbook formulas are good to 1e-10.
LARGE = 2e4

stirling_error = lifted(special.stirling_error)
stirling_slope = lifted(special.stirling_slope)
_times = lifted(elementwise.times)


def any_large(*values: Numeric) -> bool:
    """Whether any value that is already known is large."""
    return any(not n.varies and bool((evaluate(n) > LARGE).any()) for n in map(to_node, values))


def poisson_mass(k: Numeric, gap: Numeric, log_mean: Numeric) -> Tensor:
    """log(m^k exp(-m) / k!), where gap = k - m."""
    log_ratio = np.where(np.abs(gap) < 0.5 * k, np.log1p(-gap / k), log_mean - np.log(k))
    return _times(k, log_ratio) + gap + poisson_peak(k)


def poisson_peak(k: Numeric) -> Tensor:
    """log(k^k exp(-k) / k!)."""
    return np.where(k == 0, 0.0, -0.5 * np.log(k) - LOG_ROOT_TAU - stirling_error(k))


def binomial_mass(
    hits: Numeric, misses: Numeric, gap: Numeric, log_p: Numeric, log_q: Numeric
) -> Tensor:
    """The binomial's log mass, where gap = hits - n p."""
    n = hits + misses
    first = poisson_mass(hits, gap, np.log(n) + log_p)
    return first + poisson_mass(misses, -gap, np.log(n) + log_q) - poisson_peak(n)


def gamma_entropy_excess(a: Numeric) -> Tensor:
    """The entropy of Gamma(a, 1) less that of a normal with its variance."""
    return stirling_error(a) + (1 - a) * stirling_slope(a) - 0.5 / a
