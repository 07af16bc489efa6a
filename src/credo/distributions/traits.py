"""Facts about a family that hold for all of its arguments, and that the planner relies on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from credo.distributions.custom.subclassing import is_foreign


@dataclass(frozen=True)
class Traits:
    """What a family declares as `traits = Traits(...)`. Strings are names of its arguments.

    A fact that is left out costs a shortcut or a proof. One that is false gives wrong answers.
    """

    #: X is location + scale * Z, for a Z on the whole real line that depends on neither.
    location_scale: tuple[str, str] | None = None
    #: The same of log X.
    log_location_scale: tuple[str, str] | None = None
    #: Where the density is highest: at this argument, or at this number.
    peak: str | float | None = None
    #: "light" if every moment is finite; "power" if the density falls only as a power of x.
    tails: Literal["light", "power"] | None = None
    #: The density is constant on the support.
    flat: bool = False
    #: X counts successes with this probability, in trials that are one or the argument `n`.
    success_probability: str | None = None
    #: The argument that takes a log link, and 1 if X rises with it or -1 if X falls. The
    #: likelihood of an x > 0 must vanish as the argument goes to either 0 or infinity.
    log_link: tuple[str, Literal[1, -1]] | None = None
    #: As these grow in proportion, the distribution shrinks to a point.
    concentration: tuple[str, ...] = ()
    #: As these grow in proportion, it tends to another family, so its likelihood levels off.
    inverse_dispersion: tuple[str, ...] = ()


_NONE = Traits()


def traits_of(dist: object) -> Traits:
    """What the family itself declares. A subclass may change the density, so it inherits nothing.

    A user's class has none: it is saved as bare formulas, which must be planned as it was.
    """
    family = type(dist)
    return _NONE if is_foreign(family) else vars(family).get("traits", _NONE)
