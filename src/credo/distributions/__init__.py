"""Families of distributions. Every name in `__all__` is also an attribute of `credo`.

A module of families lists its public ones in its own `__all__`, and is imported below.
"""

# ruff: noqa: F403

import typing

from credo.distributions import supports
from credo.distributions.base import Distribution
from credo.distributions.composite.mixture import *
from credo.distributions.composite.ordered import *
from credo.distributions.composite.truncated import *
from credo.distributions.composite.zeros import *
from credo.distributions.families.bounded import *
from credo.distributions.families.categories import *
from credo.distributions.families.counts import *
from credo.distributions.families.folded import *
from credo.distributions.families.gamma import *
from credo.distributions.families.integrated import *
from credo.distributions.families.positive import *
from credo.distributions.families.real import *
from credo.distributions.families.trials import *
from credo.distributions.multivariate.elliptical import *
from credo.distributions.multivariate.matrices import *
from credo.distributions.multivariate.zero_sum import *
from credo.distributions.natural import ExponentialFamily
from credo.distributions.series import *
from credo.distributions.spatial import BYM2, CAR, GMRF, ICAR
from credo.distributions.supports import Count, Integer, NonNegative, Positive, Probability, Real

if not typing.TYPE_CHECKING:  # Type checkers follow the imports above.
    __all__ = ["supports", *sorted(name for name in dir() if name[0].isupper())]


def public_families() -> dict[str, type[Distribution]]:
    """By name, the subclasses of `Distribution` that this package exports."""
    classes = (each for each in globals().values() if isinstance(each, type))
    return {each.__name__: each for each in classes if Distribution in each.__mro__[1:]}
