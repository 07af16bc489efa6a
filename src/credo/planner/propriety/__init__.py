"""Whether a posterior integrates: proved proper, proved improper, or undecided."""

from __future__ import annotations

from credo.model import Joint
from credo.planner.usage import is_normalised


def has_proper_priors(joint: Joint) -> bool:
    return all(u.prior.proper for u in joint.unknowns) and not joint.factor_terms("prior")


def check_propriety(joint: Joint) -> tuple[str, ...]:
    """Raise `ImproperPosteriorError` on proof. Return cautions if it cannot be decided."""
    if has_proper_priors(joint):
        return ()
    from credo.planner.propriety.verdict import examine

    return examine(joint)


def unnormalised_prior(joint: Joint) -> str | None:
    """The first part of the prior that is not known to integrate to 1, as a noun phrase."""
    for unknown in joint.unknowns:
        if not unknown.prior.proper:
            return f"the improper prior on {unknown.name!r} ({unknown.prior.family})"
        if not is_normalised(unknown.prior):
            return f"the unnormalised prior on {unknown.name!r} ({unknown.prior.family})"
    for factor in joint.factors:
        if factor.role == "prior":
            return f"the prior factor {factor.name!r}, which is not known to be normalised"
    return None
