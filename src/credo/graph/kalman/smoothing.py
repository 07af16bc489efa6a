"""Recursions given observations: the likelihood, and paths as affine functions of noise."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credo.graph.batching import batch
from credo.graph.dependence import variables
from credo.graph.differentiate import pull_back
from credo.graph.evaluate import evaluate, evaluate_all
from credo.graph.flat import flat_positions, flatten, spans_of, unflatten_node
from credo.graph.kalman.network import Network, Recursion
from credo.graph.kalman.operations import FORWARD, LOG_LIKELIHOOD, SMOOTH, SMOOTH_TO
from credo.graph.kalman.schedule import scheduled
from credo.graph.node import Array, Node, constant, plain, variable
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.linalg_solve import diagonal, solve_lower
from credo.graph.ops.linalg_spectral import eigh
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast, concatenate, expand, item, reshape, sliced, zeros
from credo.graph.sparse.pattern import TooDense, as_indices
from credo.graph.transform import substitute
from credo.numerics.norms import null_space

#: The longest tape, which is 1 GB.
_MOST_ENTRIES = 2**27
#: An eigenvalue of a correlation matrix that is smaller may be rounding's.
_LEAST_SHARE = 1e-9
#: A singular value under this share of the largest is what rounding leaves of zero.
_SINGULAR = 1e-11


class Observations(NamedTuple):
    """Each entry of `residual`, which is affine in the recursions, is Normal(0, `sd`)."""

    residual: Node
    sd: Node


class FromEnds(NamedTuple):
    """A draw whose `ends` take only a little `noise`. Its `paths` take the filter's too."""

    noise: Node
    ends: dict[Node, Node]
    paths: dict[Node, Node]


class Filter:
    """Starts are diffuse: they are regressors of the filter, and their priors are observations.

    It raises `TooDense` if the filter would not fit in memory.
    """

    def __init__(self, recursions: Sequence[Recursion], observed: Sequence[Observations]) -> None:
        priors = [_prior_of_starts(e) for e in recursions if np.any(e.starts) and not e.flat]
        rows = [
            Recursion(variable("residual", each.residual.shape), *each)
            for each in (*observed, *priors)
        ]
        self._network = network = Network([*map(_without_starts, recursions), *rows])
        self._latent = [each.node for each in recursions]
        self._diffuse = np.flatnonzero(network.starts)
        self._observed = np.arange(sum(node.size for node in self._latent), network.size)
        self._inputs = network.coef, network.offsets, ew.square(network.sd)
        self._schedule(np.zeros(0, int))
        if max(self.sizes.tape, self.sizes.adjoint) > _MOST_ENTRIES:
            raise TooDense

    def _schedule(self, ends: Array) -> Array:
        links = self._network.firsts, self._network.parents, self._network.varies
        self.sizes, structure, columns = scheduled(*links, self._diffuse, self._observed, ends)
        self._structure = constant(as_indices(structure))
        self._tape = FORWARD(*self._inputs, self._structure, sizes=self.sizes)
        return columns

    @property
    def log_likelihood(self) -> Node:
        """Of the observations, with every recursion integrated out."""
        return LOG_LIKELIHOOD(*self._inputs, self._tape, self._structure, sizes=self.sizes)

    @functools.cached_property
    def noise(self) -> Node:
        """The standard normals that `paths` takes."""
        return variable("noise", (self._network.size,))

    @functools.cached_property
    def paths(self) -> dict[Node, Node]:
        """A draw of each recursion, by Durbin and Koopman's (2002) simulation smoother."""
        shocks = self._shocks(self._starts(take(self.noise, self._diffuse)))
        pulls = SMOOTH(self._network.coef, self._tape, shocks, self._structure, sizes=self.sizes)
        return self._paths(shocks, pulls)

    def _starts(self, noise: Node) -> Node:
        if not (k := len(self._diffuse)):
            return noise
        r = reshape(sliced(self._tape, 0, slice(1, self.sizes.q)), (k + 1, k + 1))
        r = sliced(r, 0, slice(k))
        return solve_lower(swap(sliced(r, 1, slice(k))), noise - item(r, 1, k), transposed=True)

    def _shocks(self, starts: Node) -> Node:
        shocks = self._network.offsets + self._network.sd * self.noise
        return shocks + scatter(starts, self._diffuse, shocks.size) if starts.size else shocks

    def _paths(self, shocks: Node, pulls: Node) -> dict[Node, Node]:
        shocks -= self._inputs[2] * sliced(pulls, 0, slice(shocks.size))
        return unflatten_node(self._network.propagate(shocks), self._latent)

    def from_ends(self, ends: Sequence[Node]) -> FromEnds | None:
        """`ends` are entries of the recursions. It is None if the filter could not hold them."""
        spans = spans_of(self._latent)
        places = {x: span.start + flat_positions(x.shape) for x, span in spans.items()}
        other = copy.copy(self)
        columns = other._schedule(flatten(evaluate_all(ends, places)).astype(int))
        if other.sizes.work > 2 * self.sizes.work or not other.sizes.slots:
            return None
        m, k, width = other.sizes.slots, other.sizes.diffuse, other.sizes.width
        rows = reshape(sliced(other._tape, 0, slice(other.sizes.scratch + width, None)), (m, width))
        is_end = np.isin(np.arange(m), columns)
        root, precision = _root(sliced(rows, 1, slice(m)) * np.outer(is_end, is_end))
        noise = variable("noise", (m + k,))
        starts = other._starts(sliced(noise, 0, slice(m, None)))
        weights = concatenate([sliced(noise, 0, slice(m)), starts, constant(np.ones(1))])
        terms = concatenate([root, sliced(rows, 1, slice(m, m + k + 1))], 1)
        state = sum_over(terms * weights, -1)
        shocks = self._shocks(starts)
        arrays = self._network.coef, other._tape, precision, concatenate([shocks, state])
        paths = self._paths(shocks, SMOOTH_TO(*arrays, other._structure, sizes=other.sizes))
        values = unflatten_node(take(concatenate([state, starts]), columns), ends)
        return FromEnds(noise, values, paths)

    def unidentified(self) -> list[Node]:
        """The recursions whose flat starts can move together and change no observation."""
        network = self._network
        if not (flat := np.flatnonzero(network.flat)).size:
            return []
        coef = network.coef
        if coef.varies:  # Almost any values give the greatest rank, and small ones cannot overflow.
            generic = np.random.default_rng(0).uniform(0.5, 1, coef.size)
            counts = np.diff(network.firsts)[network.children]
            coef = constant(np.where(network.varies, generic / counts, _known_entries(coef)))
        units = constant(1.0 * (flat[:, None] == np.arange(network.size)))
        design = evaluate(network.propagate(units, coef))[:, self._observed]
        norms = np.linalg.norm(design, axis=1, keepdims=True)
        directions = null_space((design / np.where(norms, norms, 1)).T, _SINGULAR)
        loose = flat[(abs(directions) > 1e-6).any(axis=1)]
        ends = np.cumsum([leaf.size for leaf in self._latent])
        return [self._latent[at] for at in np.unique(np.searchsorted(ends, loose, "right"))]


def _root(covariance: Node) -> tuple[Node, Node]:
    """A square root, and the inverse along the directions that rounding has not spoilt."""
    sd = ew.sqrt(ew.maximum(diagonal(covariance), 0.0))
    scales = expand(ew.where(ew.greater(sd, 0), 1 / sd, 0.0), -1)
    values, vectors = eigh(scales * covariance * swap(scales))
    inverse = ew.where(ew.greater(values, _LEAST_SHARE), 1 / values, 0.0)
    root = expand(sd, -1) * vectors * ew.sqrt(ew.maximum(values, 0.0))
    return root, matmul(scales * vectors * inverse, swap(scales * vectors))


def _known_entries(coef: Node) -> Array:
    return evaluate(coef, {x: np.ones(plain(x.shape), x.kind) for x in variables([coef])})


def _prior_of_starts(recursion: Recursion) -> Observations:
    shape = recursion.node.shape
    at = np.flatnonzero(np.broadcast_to(recursion.starts, plain(shape)))
    return Observations(
        *(entries(x, shape, at) for x in (recursion.mean - recursion.node, recursion.sd))
    )


def _without_starts(recursion: Recursion) -> Recursion:
    """The filter supplies them, so they have no mean or noise of their own."""
    if not np.any(recursion.starts):
        return recursion
    mean, sd = (constant(1.0 - recursion.starts) * x for x in (recursion.mean, recursion.sd))
    return Recursion(recursion.node, mean, sd, recursion.starts, recursion.flat)


def entries(x: Node, shape: Sequence[int], at: Array) -> Node:
    """Some entries of x broadcast to `shape`, by flat position."""
    return take(reshape(full := broadcast(x, shape), (full.size,)), at)


def loadings(value: Node, noise: Node) -> Node:
    """The matrix of a function that is affine in `noise`, in one pass for each of its entries."""
    flat, seed = reshape(value, (value.size,)), variable("seed", (value.size,))
    [row] = substitute(pull_back({flat: seed}, [noise]), {noise: zeros(noise.shape)})
    return batch([row], {seed: constant(np.eye(value.size))}, value.size)[0]
