"""From a joint to the terms of its conditionally conjugate structure."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from credo import distributions as d
from credo.distributions import Distribution
from credo.distributions.composite.mixture import entry_along
from credo.distributions.conjugacy import (
    BETA,
    DIRICHLET,
    GAMMA,
    INVERSE_GAMMA,
    LIKELIHOODS,
    Trials,
    named_arguments,
)
from credo.errors import quoted, quoted_with_and
from credo.graph import (
    Array,
    Expr,
    Node,
    Shape,
    constant,
    evaluate,
    map_rows,
    plain,
    substitute,
    to_node,
    total,
    variable,
    variables,
)
from credo.graph.affine import offset_of, sparse_design
from credo.graph.flat import flat_positions, spans_of
from credo.graph.ops.views import broadcast
from credo.math import lgamma
from credo.model import Joint, Outcome, Unknown
from credo.planner.conjugacy.monomial import read_monomial
from credo.planner.mean_field.structure import (
    ConjugateBlock,
    Label,
    Obstacle,
    RowTerms,
    Statistic,
    Structure,
)

_GAUSSIAN = (d.Normal, d.MvNormal, d.Flat)
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def read_conjugate(joint: Joint) -> Structure:
    """Raises `Obstacle` unless each unknown's full conditional is in its prior's family."""
    return _TermReader(joint).structure()


def _rows(node: Node, shape: Shape) -> Array:
    return np.broadcast_to(evaluate(node), plain(shape)).astype(float).ravel()


class _TermReader:
    def __init__(self, joint: Joint) -> None:
        self.joint = joint
        self.gaussians = spans_of(u.node for u in joint.unknowns if type(u.prior) in _GAUSSIAN)
        self.named = {
            u.node: Label(plain(u.shape), u.prior.arguments["p"].shape[-1], u.node)
            for u in joint.unknowns
            if type(u.prior) is d.Categorical
        }
        self.labels = list(self.named.values())
        others = (u for u in joint.unknowns if u.node not in self.gaussians | self.named)
        self.blocks = {u.node: _block(u) for u in others}
        self.name, self.is_likelihood = "", False

    def structure(self) -> Structure:
        terms: list[RowTerms] = []
        for unknown in self.joint.unknowns:
            self.name = unknown.name
            if (label := self.named.get(unknown.node)) is not None:
                terms += self._classes(unknown.prior.arguments["p"], label)
            elif unknown.node in self.gaussians and type(unknown.prior) is not d.Flat:
                batch = unknown.shape[: unknown.node.ndim - len(unknown.prior.event_shape)]
                terms += self._labelled(unknown.prior, unknown.node, batch)
        self.is_likelihood = True
        for outcome in self.joint.outcomes:
            self.name = outcome.name
            terms += self._outcome(outcome)
        for factor in self.joint.factors:
            if factor.node.varies:
                raise Obstacle(f"the factor {factor.name!r} has no exponential-family form")
        prior, likelihood = (
            float(evaluate(total(self.joint.factor_terms(role))))
            for role in ("prior", "likelihood")
        )
        for unknown in self.joint.unknowns:
            if (block := self.blocks.get(unknown.node)) and unknown.prior.proper:
                arguments = tuple(map(constant, block.arguments))
                prior -= evaluate(block.form.log_partition(arguments)).sum()
        blocks, labels = tuple(self.blocks.values()), tuple(self.labels)
        return Structure(self.gaussians, blocks, labels, tuple(terms), prior, likelihood)

    def _term(self, base: Array, **parts: Any) -> RowTerms:
        return RowTerms(self.name, self.is_likelihood, base, **parts)

    def _outcome(self, outcome: Outcome) -> Iterator[RowTerms]:
        if outcome.censored is not None:
            raise Obstacle(f"{outcome.name!r} is censored")
        outcome = outcome.used()
        dist, shape = outcome.dist, outcome.batch_shape
        if not isinstance(dist, d.Mixture) or not variables(dist.nodes):
            terms = self._labelled(dist, outcome.node, shape)
            yield from terms if outcome.weight is None else (t.times(outcome.counts) for t in terms)
            return
        if outcome.weight is not None:
            raise Obstacle(f"{outcome.name!r} is a mixture with weighted rows")
        if dist.event_shape:
            raise Obstacle(f"{outcome.name!r} is a mixture of vectors")
        components = dist.separate()
        self.labels.append(label := Label(plain(shape), len(components)))
        yield from self._classes(dist.arguments["w"], label)
        for k, component in enumerate(components):
            for term in self._density(component, outcome.node, shape):
                yield replace(term, given=(label, k))

    def _labelled(self, dist: Distribution, x: Node, shape: Shape) -> Iterator[RowTerms]:
        """A density that uses a discrete unknown is a sum over its classes."""
        used = [node for node in variables(dist.nodes) if node in self.named]
        if not used:
            yield from self._density(dist, x, shape)
            return
        z, label = used[0], self.named[used[0]]
        if len(used) > 1 or dist.event_shape or not _row_by_row(dist, z, shape):
            name = z.attrs["name"]
            raise Obstacle(f"{self.name!r} does not take just one label {name!r} for each row")
        for k in range(label.classes):
            fixed = {z: constant(np.full(label.shape, k))}
            given = dist.map_graph(lambda nodes, fixed=fixed: substitute(nodes, fixed))  # type: ignore[misc]
            yield from (replace(t, given=(label, k)) for t in self._density(given, x, shape))

    def _classes(self, p: Node, label: Label) -> Iterator[RowTerms]:
        for k in range(label.classes):
            yield replace(
                self._logs(entry_along(p, -1, k), constant(1.0), label.shape), given=(label, k)
            )

    def _density(self, dist: Distribution, x: Node, shape: Shape) -> Iterator[RowTerms]:
        kind = type(dist)
        if not x.varies and not variables(dist.nodes):
            yield self._term(_rows(dist.log_density(Expr(x)).node, shape))
        elif kind is d.Normal:
            yield self._normal(x - dist.arguments["mu"], dist.arguments["sigma"], shape)
        elif kind is d.MvNormal:
            yield self._correlated(x, dist)
        elif kind is d.Categorical:
            p = dist.arguments["p"]
            for k in range(p.shape[-1]):
                yield self._logs(entry_along(p, -1, k), to_node(Expr(x) == k), shape)
        elif kind is d.Multinomial and not dist.arguments["n"].varies:
            p, orders = (
                dist.arguments["p"],
                lgamma(Expr(x).sum(-1) + 1) - lgamma(Expr(x) + 1).sum(-1),
            )
            yield self._term(_rows(to_node(orders), shape))
            for k in range(p.shape[-1]):
                yield self._logs(entry_along(p, -1, k), entry_along(x, -1, k), shape)
        elif kind in LIKELIHOODS:
            yield from self._tabled(dist, x, shape)
        else:
            raise Obstacle(f"{self.name!r} is {dist.family}, which has no conjugate form")

    def _tabled(self, dist: Distribution, x: Node, shape: Shape) -> Iterator[RowTerms]:
        (which, read), arguments = LIKELIHOODS[type(dist)], named_arguments(dist)
        if which not in arguments or any(v.varies for k, v in arguments.items() if k != which):
            raise Obstacle(f"{self.name!r} is {dist.family}, which is conjugate only in {which}")
        form, value = read(x, arguments), arguments[which]
        base = _rows(form.base, shape)
        if isinstance(form, Trials):
            yield self._term(base)
            yield self._logs(value, form.successes, shape)
            yield self._logs(value, form.trials - form.successes, shape, complement=True)
        else:
            events, exposure = _rows(form.events, shape), _rows(form.exposure, shape)
            yield self._rate(value, form.power, events, exposure, base, shape)

    def _normal(self, residual: Node, sigma: Node, shape: Shape) -> RowTerms:
        ones = np.ones(math.prod(shape))
        term = self._rate(sigma, -2, -ones, ones / 2, -_HALF_LOG_TAU * ones, shape)
        return self._with_residual(term, broadcast(residual, shape))

    def _correlated(self, x: Node, dist: Distribution) -> RowTerms:
        chol = dist.arguments["chol"]
        if chol.varies or chol.ndim > 2:
            raise Obstacle(f"the covariance of {self.name!r} is not one known matrix")
        factor = evaluate(chol)
        whitened = to_node(Expr(x - dist.arguments["mu"]) @ np.linalg.inv(factor).T)
        term = self._normal(whitened, constant(1.0), whitened.shape)
        return replace(term, base=term.base - np.log(np.diag(factor)).mean())

    def _rate(
        self, value: Node, power: int, events: Array, exposure: Array, base: Array, shape: Shape
    ) -> RowTerms:
        """base + events log(value) - exposure value ** power, for a power of a gamma unknown."""
        if not value.varies:
            known = _rows(value, shape)
            logs = np.where(events == 0, 0, events * np.log(known))
            return self._term(base + logs, exposure=-exposure * known**power)
        block, entries, scale, exponent, complement = self._monomial(value, shape)
        sign = 1 if block.form is GAMMA else -1 if block.form is INVERSE_GAMMA else 0
        if complement or not sign or exponent * power != sign:
            raise self._not_conjugate(value)
        # value = scale t ** (1 / power) for a gamma variate t, whose statistics are (log t, -t).
        return self._term(
            base + np.where(events == 0, 0, events * np.log(scale)),
            logs=((events / power, Statistic(block, 0, entries)),),
            exposure=exposure * scale**power,
            rate=Statistic(block, 1, entries),
        )

    def _logs(self, p: Node, count: Node, shape: Shape, complement: bool = False) -> RowTerms:
        """count log(p), or count log(1 - p), for an entry of a beta or Dirichlet unknown."""
        counts = _rows(count, shape)
        if not p.varies:
            known = _rows(1 - p if complement else p, shape)
            return self._term(np.where(counts == 0, 0, counts * np.log(known)))
        block, entries, scale, exponent, flipped = self._monomial(p, shape)
        which = int(flipped != complement)
        allowed = block.form is BETA or (block.form is DIRICHLET and not which)
        if not allowed or exponent != 1 or (scale != 1).any():
            raise self._not_conjugate(p)
        statistic = Statistic(block, which, entries)
        return self._term(np.zeros(len(counts)), logs=((counts, statistic),))

    def _monomial(
        self, value: Node, shape: Shape
    ) -> tuple[ConjugateBlock, Array, Array, float, bool]:
        used = variables([value])
        found = read_monomial(value, used[0]) if len(used) == 1 else None
        if found is None or used[0] not in self.blocks or not evaluate(found.mask).all():
            raise self._not_conjugate(value)
        everywhere = constant(flat_positions(used[0].shape))
        entries = _rows(found.entry or everywhere, shape).astype(int)
        scale = _rows(found.scale, shape)
        return self.blocks[used[0]], entries, scale, found.power, found.complement

    def _not_conjugate(self, value: Node) -> Obstacle:
        names = quoted_with_and(node.attrs["name"] for node in variables([value]))
        return Obstacle(f"{self.name!r} uses {names} in a way that is not conjugate to the prior")

    def _with_residual(self, term: RowTerms, residual: Node) -> RowTerms:
        """The term with its residual, as offset + design @ u."""
        from scipy import sparse

        used = variables([residual])
        found = sparse_design(residual, list(self.gaussians))
        if found is None or not set(used) <= set(self.gaussians):
            names = quoted(node.attrs["name"] for node in used)
            raise Obstacle(f"the mean of {self.name!r} is not linear in normal unknowns ({names})")
        offset = evaluate(offset_of(residual, used)).ravel()
        if not used:
            return replace(term, offset=offset)
        design = sparse.csr_array((found.coef, (found.rows, found.columns)), found.shape)
        dense = 4 * design.nnz > math.prod(design.shape)
        return replace(term, offset=offset, design=design.toarray() if dense else design)


def _block(unknown: Unknown) -> ConjugateBlock:
    prior = unknown.prior
    for form in (GAMMA, INVERSE_GAMMA, BETA, DIRICHLET):
        if (arguments := form.arguments(prior)) is not None:
            if variables(arguments):
                raise Obstacle(
                    f"the {prior.family} prior of {unknown.name!r} has unknown arguments"
                )
            full = (_rows(each, unknown.shape).reshape(unknown.shape) for each in arguments)
            return ConjugateBlock(unknown.node, form, tuple(full))
    raise Obstacle(f"the prior of {unknown.name!r} is {prior.family}, which has no conjugate form")


def _row_by_row(dist: Distribution, z: Node, shape: Shape) -> bool:
    """Whether each event's arguments use its own entry of `z`, and no other."""
    if not z.shape or plain(z.shape) != plain(shape):
        return False
    other = variable("other", z.shape, z.kind)
    for node in (node for node in dist.nodes if z in variables([node])):
        for axis in range(z.ndim):

            def swapped(source: Node, at: int, axis: int = axis) -> Node:
                return other if source is z and at == axis else source

            if z in variables([map_rows(broadcast(node, shape), swapped, shape[axis], axis)]):
                return False
    return True
