"""Coordinate ascent: set each factor to the expectation of its full conditional, in turn.

Each update maximises the ELBO over what it changes, so the ELBO never falls.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

from credo.graph import Array, evaluate_all, gradient, total, variable
from credo.planner.mean_field import ConjugateBlock, Label, Obstacle, RowTerms, Statistic, Structure

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_SWEEPS, _TRIAL_SWEEPS, _RESTARTS = 5000, 30, 8
_TOLERANCE = 1e-11  # The gain still to come, in nats.
_WIDEST_FACTOR = 4000


class _Factor:
    """A block's factor, by its arguments `a`. The mean of T is the gradient of A(a)."""

    def __init__(self, block: ConjugateBlock, a: list[Array]) -> None:
        self.block = block
        self._leaves = [variable("a", block.node.shape) for _ in a]
        log_partition = total([block.form.log_partition(tuple(self._leaves))])
        self._roots = [log_partition, *gradient(log_partition, self._leaves)]
        self.set(a)

    def set(self, a: list[Array]) -> None:
        if not all((each > 0).all() for each in a):
            raise Obstacle(f"the factor of {self.block.node.attrs['name']!r} is improper")
        self.a = a
        values = dict(zip(self._leaves, a, strict=True))
        self.log_partition, *self.means = evaluate_all(self._roots, values)

    def gain(self) -> float:
        """E log prior + entropy, but for the prior's own A."""
        parts = zip(self.block.arguments, self.a, self.means, strict=True)
        return float(self.log_partition + sum(((p - a) * t).sum() for p, a, t in parts))


class MeanField:
    """A factor for each unknown and each mixture's labels, and the ELBO after each sweep."""

    def __init__(self, structure: Structure, rng: np.random.Generator | None) -> None:
        self.structure, self.terms = structure, structure.terms
        self.mean = np.zeros(sum(span.stop - span.start for span in structure.gaussians.values()))
        #: For each Gaussian unknown, its covariance over flat entries; a vector if diagonal.
        self.covariances: list[Array] = []
        self.squares = {t: 1.0 if t.offset is None else t.offset**2 for t in self.terms}
        self.factors = {
            block: _Factor(block, self._first_guess(block)) for block in structure.blocks
        }
        self.chances = {label: self._first_classes(label, rng) for label in structure.labels}
        self.trace: list[float] = []
        self.converged = False

    def _first_guess(self, block: ConjugateBlock) -> list[Array]:
        """A variance starts as wide as the data, so that nothing is pooled too early."""
        shape = block.node.shape
        if any(t.offset is not None and t.rate and t.rate.block is block for t in self.terms):
            observed = [t.offset for t in self.terms if t.is_likelihood and t.offset is not None]
            spread = max((x.var() for x in observed if x.size), default=0.0) or 1.0
            return [np.ones(shape), np.full(shape, spread)]
        return [np.where(a > 0, a, 1.0) for a in block.arguments]

    def _first_classes(self, label: Label, rng: np.random.Generator | None) -> Array:
        """Cut the rows, in the order of their values, evenly or at random."""
        own = [t for t in self.terms if t.given and t.given[0] is label]
        keys = [
            t.offset if t.offset is not None else t.logs[0][0] if t.logs else t.base for t in own
        ]
        keys += [np.broadcast_to(t.exposure, t.base.shape) for t in own]
        key = next((x for x in keys if np.ptp(x) > 0), keys[0])
        cuts = np.arange(1, label.classes) / label.classes
        if rng is not None and rng.random() < 0.5:
            edges = np.quantile(key, np.sort(rng.random(len(cuts))))
        elif rng is not None:  # Halfway between evenly spread values, which finds small groups.
            edges = key.min() + np.ptp(key) * np.sort(rng.random(len(cuts)))
        else:
            edges = np.quantile(key, cuts)
        order = np.arange(label.classes) if rng is None else rng.permutation(label.classes)
        return np.eye(label.classes)[order[np.searchsorted(edges, key)]]

    def _weight(self, term: RowTerms) -> Array | float:
        return 1.0 if term.given is None else self.chances[term.given[0]][:, term.given[1]]

    def _expect(self, statistic: Statistic | None) -> Array | float:
        if statistic is None:
            return 1.0
        return self.factors[statistic.block].means[statistic.which].ravel()[statistic.entries]

    def _rows(self, term: RowTerms) -> Array:
        """The expectation of each of a term's rows, before its weight."""
        logs = sum(count * self._expect(statistic) for count, statistic in term.logs)
        return term.base + logs + term.exposure * self._expect(term.rate) * self.squares[term]

    def expected(self, term: RowTerms) -> float:
        weight = self._weight(term)
        return float(np.where(weight == 0, 0, weight * self._rows(term)).sum())

    def _update_gaussians(self) -> None:
        """All means move at once, which spares the zigzag of correlated factors."""
        size, linear = len(self.mean), {t: t.design for t in self.terms if t.design is not None}
        precision, gradient = sparse.csc_array((size, size)), np.zeros(size)
        for term, design in linear.items():
            weights = -2 * term.exposure * self._expect(term.rate) * self._weight(term)
            precision += sparse.csc_array(design.T @ (design * np.reshape(weights, (-1, 1))))
            gradient -= design.T @ (weights * (term.offset + design @ self.mean))
        try:
            self.mean = self.mean + splu(precision).solve(gradient)
            spans = self.structure.gaussians.values()
            self.covariances = [_inverse(precision[span, span]) for span in spans]
        except (RuntimeError, np.linalg.LinAlgError):
            raise Obstacle("the data and priors do not determine the normal unknowns") from None
        covariance = sparse.block_diag(
            [sparse.diags_array(c) if c.ndim == 1 else c for c in self.covariances], format="csr"
        )
        for term, design in linear.items():
            dense = isinstance(design, np.ndarray)
            spread = design @ (covariance.toarray() if dense else covariance) * design
            self.squares[term] = (term.offset + design @ self.mean) ** 2 + spread.sum(axis=1)

    def _update_block(self, block: ConjugateBlock) -> None:
        a = [each.flatten() for each in block.arguments]
        for term in self.terms:
            for count, statistic in (*term.logs, (term.exposure * self.squares[term], term.rate)):
                if statistic is not None and statistic.block is block:
                    gains = count * self._weight(term)
                    a[statistic.which] += np.bincount(statistic.entries, gains, block.node.size)
        self.factors[block].set([each.reshape(block.node.shape) for each in a])

    def _update_label(self, label: Label) -> None:
        logits = np.zeros_like(self.chances[label])
        for term in self.terms:
            if term.given and term.given[0] is label:
                logits[:, term.given[1]] += self._rows(term)
        self.chances[label] = special.softmax(logits, axis=1)

    @property
    def plain_entropy(self) -> float:
        """That of the Gaussian factors and the labels."""
        logs = [
            np.log(c).sum() if c.ndim == 1 else np.linalg.slogdet(c)[1] for c in self.covariances
        ]
        gaussian = (sum(logs) + len(self.mean) * math.log(math.tau * math.e)) / 2
        return float(gaussian + sum(special.entr(p).sum() for p in self.chances.values()))

    @np.errstate(all="ignore")
    def ascend(self, sweeps: int) -> None:
        """Sweep until the gains, which shrink geometrically, add up to nothing."""
        for _ in range(0 if self.converged else sweeps):
            if len(self.mean):
                self._update_gaussians()
            for block in self.factors:
                self._update_block(block)
            for label in self.chances:
                self._update_label(label)
            gains = sum(factor.gain() for factor in self.factors.values())
            self.trace.append(sum(map(self.expected, self.terms)) + gains + self.plain_entropy)
            if not math.isfinite(self.trace[-1]):
                raise Obstacle("its ELBO is not finite")
            if len(self.trace) > 2:
                before, last = np.diff(self.trace[-3:])
                if last <= 0 or last < _TOLERANCE * (1 - last / before):
                    self.converged = True
                    return


def _inverse(precision: csc_array) -> Array:
    diagonal = precision.diagonal()
    if precision.count_nonzero() == np.count_nonzero(diagonal):
        return 1 / diagonal
    if len(diagonal) > _WIDEST_FACTOR:
        raise Obstacle(f"a normal unknown has over {_WIDEST_FACTOR:,} correlated entries")
    scale = 1 / np.sqrt(diagonal)
    root = np.linalg.inv(np.linalg.cholesky(precision.toarray() * scale * scale[:, None])) * scale
    return root.T @ root


def ascend_factors(structure: Structure, rng: np.random.Generator) -> MeanField:
    """The fitted factors. With labels there are local optima, so several starts get a trial."""
    fits = [MeanField(structure, None)]
    fits += [MeanField(structure, rng) for _ in range(_RESTARTS if structure.labels else 0)]
    for fit in fits:
        fit.ascend(_TRIAL_SWEEPS)
    best = max(fits, key=lambda fit: fit.trace[-1])
    best.ascend(_SWEEPS)
    return best
