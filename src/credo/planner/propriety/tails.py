"""Follow the density far out along one unknown, with the others at arbitrary values.

If it does not decay there, the integral over that unknown is infinite, and so is the whole.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from credo.distributions import HalfFlat
from credo.distributions.traits import traits_of
from credo.errors import ImproperPosteriorError
from credo.graph import (
    Array,
    Node,
    constant,
    dependents,
    evaluate,
    evaluate_batch,
    to_node,
    total,
    variables,
)
from credo.graph.flat import spans_of
from credo.model import Factor, Joint, Unknown
from credo.planner.coordinates import Coordinates
from credo.planner.tuning import MOST_TAIL_PROBES

#: Logarithms of distances that are beyond any data, but whose squares do not overflow.
FAR = np.array([100.0, 150.0, 200.0, 250.0])


def refuse(motion: str, cause: str, remedy: str = "") -> NoReturn:
    raise ImproperPosteriorError(
        f"The posterior is improper: it does not decay as {motion}, because {cause}.\n"
        f"  {remedy or 'Use a proper prior there, such as a wide Normal or HalfNormal.'}"
    )


class Probe:
    """A joint in free coordinates, and an arbitrary point. Discrete unknowns are at one end."""

    def __init__(self, joint: Joint, end: str = "lower") -> None:
        discrete = [u for u in joint.unknowns if u.support.discrete]
        self.fixed = {u.node: constant(np.full(u.shape, _end(u, end))) for u in discrete}
        masses = tuple(Factor(u.name, u.log_prior(), ()) for u in discrete)
        if discrete:
            joint = replace(joint, factors=joint.factors + masses).given(self.fixed)
        self.joint, self.coordinates = joint, Coordinates(joint)
        self.base = np.random.default_rng(0).uniform(-1, 1, self.coordinates.size)
        self.spans = {x.attrs["name"]: span for x, span in spans_of(self.coordinates.free).items()}

    def points(self, names: Sequence[str], positions: Array) -> Array:
        """The arbitrary point, with these unknowns' coordinates moved by each of `positions`."""
        points = np.tile(self.base, (len(positions), 1))
        for name in names:
            points[:, self.spans[name]] += positions[:, None]
        return points

    def at(self, nodes: Sequence[Node], points: Array) -> list[Array]:
        """Graphs of the unknowns as written, at each point."""
        return evaluate_batch(nodes, self.coordinates.constrain(points), len(points))

    @functools.cached_property
    def density(self) -> Node:
        return self.coordinates.log_density()

    def log_density(self, points: Array) -> Array:
        return evaluate_batch([self.density], self.coordinates.split(points), len(points))[0]

    def overflows(self, points: Array) -> bool:
        """Whether an outcome's argument is NaN, as from inf / inf: that only looks like decay."""
        nodes = [node for outcome in self.joint.outcomes for node in outcome.dist.nodes]
        return any(np.isnan(each).any() for each in self.at(nodes, points))

    def prior_growth(self, names: Sequence[str], sign: int) -> float:
        """The prior's mass goes as exp(growth t) when free coordinates go to sign t. May be NaN."""
        chosen = [(at, u) for at, u in enumerate(self.joint.unknowns) if u.name in names]
        nodes = {u.node for _, u in chosen}
        factors = [f for f in self.joint.factors if f.role == "prior"]
        used = [bool(nodes.intersection(variables([f.node]))) for f in factors]
        if not any(used) and all(type(u.prior) is HalfFlat for _, u in chosen):
            return sign * sum(node.size for node in nodes)
        priors, count = self.coordinates.prior_terms(), len(self.joint.unknowns)
        terms = [priors[at] for at, _ in chosen]
        terms += [self.coordinates.jacobian_terms[at] for at, _ in chosen]
        terms += [term for term, use in zip(priors[count:], used, strict=True) if use]
        points = self.coordinates.split(self.points(names, sign * FAR))
        return growth(evaluate_batch([total(terms)], points, len(FAR))[0])

    def limit(self, unknown: Unknown, sign: int) -> str:
        """Where an unknown goes as its free coordinates go to sign * infinity."""
        points = self.points([unknown.name], sign * FAR[:2])
        near, far = self.at([unknown.node], points)[0].reshape(2, -1)[:, 0]
        if abs(far) > abs(near) + 1:
            return "+infinity" if far > 0 else "-infinity"
        return f"{far if abs(far) > 1e-50 else 0:.6g}"


def _end(unknown: Unknown, end: str) -> int:
    lower, upper = unknown.support.bounds()
    for bound in (upper, lower) if end == "upper" else (lower,):
        if bound is not None and not to_node(bound).varies:
            return int(np.clip(np.min(evaluate(to_node(bound))), -1e9, 1e9))
    return 0


@np.errstate(all="ignore")
def growth(values: Array) -> float:
    """The steady slope of `values` against FAR; -inf if they plunge; NaN if neither."""
    slopes = np.diff(values) / np.diff(FAR)
    if np.ptp(slopes) < 1e-8 and np.abs(values).max() < 1e7:
        return round(float(slopes[-1]), 8)
    if (values[1:] == -np.inf).all() or ((slopes < -1e-3) | (values[1:] == -np.inf)).all():
        return -np.inf
    return np.inf if (slopes > 1e6).all() else np.nan


def check_tails(probe: Probe, suspects: Sequence[str]) -> bool:
    """Refuse if some entry of a suspect has a tail of infinite mass. True if all tails decay."""
    decays, vectors = True, []
    rays: list[tuple[Unknown, int, int, bool]] = []
    for unknown, free in zip(probe.joint.unknowns, probe.coordinates.free, strict=True):
        if unknown.name not in suspects:
            continue
        ops = {node.op.name for node in dependents([probe.density], {free})}
        if any("gamma" in op or "beta" in op for op in ops) or free.shape != unknown.shape:
            decays = False  # Far out, differences of log gamma functions are only rounding.
            continue
        unbounded = probe.coordinates.values[unknown.node] is free
        entries = range(min(free.size, MOST_TAIL_PROBES))
        rays += [(unknown, entry, sign, unbounded) for entry in entries for sign in (1, -1)]
        vectors += [unknown.name] if unbounded and free.size > 1 else []
    if not rays:
        return decays
    points = np.tile(probe.base, (len(rays), len(FAR), 1))
    for ray, (unknown, entry, sign, unbounded) in zip(points, rays, strict=True):
        ray[:, probe.spans[unknown.name].start + entry] = sign * (np.exp(FAR) if unbounded else FAR)
    points = points.reshape(-1, len(probe.base))
    log_densities = probe.log_density(points).reshape(len(rays), -1)
    for along, (unknown, entry, sign, unbounded) in zip(log_densities, rays, strict=True):
        slope = growth(along + unbounded * FAR)
        if slope >= 0:
            refuse(
                f"{probe.joint.entry_name(unknown, entry)!r} goes to {probe.limit(unknown, sign)}",
                "its prior has infinite mass there, and the likelihood does not fall fast "
                "enough to make up for it",
            )
        decays &= slope < 0
    for name in vectors:
        _check_common_shift(probe, name)
    return decays and not probe.overflows(points)


def _check_common_shift(probe: Probe, name: str) -> None:
    """A softmax, for one, ignores what is added to all of its arguments."""
    values = probe.log_density(probe.points([name], np.array([0, 1, 1e3, -1e3, 1e40])))
    if (np.abs(values) < 1e7).all() and np.ptp(values[:4]) < 1e-11 * (1 + abs(values[0])):
        refuse(f"all entries of {name!r} go to +infinity together", "only their differences count")


def check_concentrations(probe: Probe, suspects: Sequence[str]) -> None:
    """Refuse a prior of infinite mass on a concentration, whose likelihood levels off."""
    joint, uses = probe.joint, []
    elsewhere = [f.node for f in joint.factors if f.role != "prior"]
    for declared in joint.random.values():
        dist = declared.distribution
        names = traits_of(dist).inverse_dispersion
        if isinstance(declared, Unknown):  # It can follow its prior to a point; data cannot.
            names = names or traits_of(dist).concentration
        if names and set(names) <= set(dist.arguments):
            uses.append([dist.arguments[name] for name in names])
            elsewhere += [node for name, node in dist.arguments.items() if name not in names]
        else:
            elsewhere += dist.nodes
    only_there = set(variables(node for use in uses for node in use)) - set(variables(elsewhere))
    found = [u for u in joint.unknowns if u.name in suspects and u.node in only_there]
    for block in [[u] for u in found] + [found] * (len(found) > 1):
        names = tuple(u.name for u in block)
        for sign in (1, -1):
            points = probe.points(names, sign * FAR[:2])
            if all(_grow_together(probe.at(use, points)) for use in uses) and (
                probe.prior_growth(names, sign) >= 0
            ):
                refuse(
                    " and ".join(f"{u.name!r} goes to {probe.limit(u, sign)}" for u in block),
                    "the likelihood of a concentration levels off there, at a positive value",
                )


@np.errstate(all="ignore")
def _grow_together(arguments: list[Array]) -> bool:
    """Whether all are multiplied by one factor, of 1 or more, between the two points."""
    logs = np.concatenate([np.log(far / near).ravel() for near, far in arguments])
    return bool(logs.size == 0 or (np.ptp(logs) < 1e-8 and logs.min() > -1e-8))
