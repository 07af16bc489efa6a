"""Put the proofs together: the cheap and decisive ones first."""

from __future__ import annotations

import contextlib

import numpy as np

from credo.distributions.traits import traits_of
from credo.errors import ImproperPosteriorError, quoted
from credo.graph import evaluate, to_node, variables
from credo.model import Joint, Unknown
from credo.planner.propriety.cone import escape_direction, rank
from credo.planner.propriety.design import Design, design_of, observed_part
from credo.planner.propriety.locations import affordable, find_escape, flat_unknowns, split_rows
from credo.planner.propriety.scales import check_scales
from credo.planner.propriety.tails import Probe, check_concentrations, check_tails, refuse
from credo.planner.propriety.thinning import thinned


def examine(joint: Joint) -> tuple[str, ...]:
    in_factors = set(variables(joint.factor_terms("prior")))
    suspects = [u.name for u in joint.unknowns if not u.prior.proper or u.node in in_factors]
    joint = observed_part(joint)
    with contextlib.suppress(ImproperPosteriorError):
        if (small := thinned(joint, suspects)) and _proved_by_structure(small, suspects):
            return ()
    if not suspects or _proved_by_structure(joint, suspects) or _proved_by_tails(joint, suspects):
        return ()
    return (
        f"The prior on {quoted(suspects)} is not known to be proper, and the "
        "posterior could not be proved proper either. If it is not, these numbers mean nothing; "
        "a proper prior settles it.",
    )


def _proved_by_structure(joint: Joint, suspects: list[str]) -> bool:
    """For flat coefficients of linear predictors, and scales of noise and of group effects."""
    flat, proved = flat_unknowns(joint), True
    if not affordable(joint, flat):
        return False
    if flat:
        design = design_of(joint, flat)
        if not np.isfinite(design.matrix).all():
            return False
        if escape := find_escape(joint, design):
            refuse(escape.motion, escape.cause)
        flat = [u for u in flat if u.name not in design.opaque]
        proved = _no_heavy_tail_separates(joint, design, flat)
    rest = [name for name in suspects if name not in {u.name for u in flat}]
    if not rest:
        return proved
    probe = Probe(joint)
    scales = [name for name in rest if not _has_proper_prior(probe, name)]
    # A bounded coefficient cannot cancel every effect, and the count of powers assumes so.
    if scales and any(u.support.lower is not None or u.support.upper is not None for u in flat):
        return False
    return (not scales or (not probe.fixed and check_scales(probe, flat, scales))) and proved


def _has_proper_prior(probe: Probe, name: str) -> bool:
    """Whether a scalar's own prior factors make its prior decay at both ends."""
    if name not in probe.spans or (unknown := probe.joint[name]).shape:
        return False
    factors = [variables([term]) for term in probe.joint.factor_terms("prior")]
    own = [used for used in factors if unknown.node in used]
    if not own or max(map(len, own)) > 1:
        return False
    return all(probe.prior_growth([name], sign) < 0 for sign in (1, -1))


def _no_heavy_tail_separates(joint: Joint, design: Design, flat: list[Unknown]) -> bool:
    """A flat intercept beside a Cauchy slope is improper if the two separate the outcomes."""
    names = [u.name for u in flat]
    used = set(variables(p.node for p in design.predictors))
    heavy = [
        u for u in joint.unknowns if u.node in used and u.prior.proper and not _has_all_moments(u)
    ]
    pinned = design.matrix[design.recession == 0][:, design.columns(names)] if heavy else None
    if pinned is None or rank(pinned) == pinned.shape[1]:
        return True
    if not affordable(joint, flat + heavy) or (wider := design_of(joint, flat + heavy)).opaque:
        return False
    return escape_direction(*split_rows(wider)) is None


def _has_all_moments(unknown: Unknown) -> bool:
    if variables(unknown.prior.nodes):
        return False
    bounds = unknown.support.bounds()
    bounded = all(b is not None and np.isfinite(evaluate(to_node(b))).all() for b in bounds)
    return bounded or traits_of(unknown.prior).tails == "light"


def _proved_by_tails(joint: Joint, suspects: list[str]) -> bool:
    """Tails can refuse any model, but prove proper only one with a single unknown."""
    probe = Probe(joint)
    check_concentrations(probe, suspects)
    decays = check_tails(probe, suspects)
    if probe.fixed:
        check_tails(Probe(joint, "upper"), suspects)
    return decays and probe.coordinates.size == 1 and not probe.fixed
