"""The joint law of what was integrated out, given what was kept, and of its affine functions."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from credo.distributions import Distribution, MvNormal, MvStudentT, Normal, StudentT
from credo.graph import Array, Expr, Node, Range, constant, evaluate, variable, variables
from credo.graph.affine import Piece, dense_design, is_linear, linear_form
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.views import broadcast, concatenate, expand, reshape, sliced
from credo.model import Joint
from credo.numerics.norms import is_extreme, norm, power_of_two
from credo.planner.details import GaussianDetails, StudentScale
from credo.planner.gaussian import algebra, maps
from credo.planner.gaussian.algebra import folded, product
from credo.planner.gaussian.coefficients import Coefficients
from credo.planner.gaussian.design import Columns, Grouping, Layout
from credo.planner.gaussian.effects import EffectsLaw
from credo.planner.gaussian.qr import r_factor
from credo.planner.gaussian.rows import Reduced
from credo.planner.gaussian.terms import scaled_power
from credo.planner.plan import Restore
from credo.planner.reduced import ReducedFactor
from credo.planner.tuning import LONGEST_JOINT_LAW

#: A pseudo-observation this many standard deviations from zero is rounded by 1e-9 of one.
_FARTHEST = 1e7
_STANDARD = Normal(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class _Affine:
    """Flat entries as a mean, slopes in the coefficients' basis, and loadings on groups' noise.

    Row i of `own` belongs to entry `entries[i]` (None: entry i) and group `groups[i]`.
    """

    mean: Node
    slopes: Node | None = None
    own: Node | None = None
    groups: Array = field(default_factory=lambda: np.zeros(0, int))
    entries: Array | None = None


@dataclass(frozen=True, eq=False)
class Conditional(GaussianDetails):
    """The details of a rewrite that integrated out Gaussian unknowns by dense algebra."""

    columns: Columns
    #: The unknowns among the first columns, and how many atoms those columns hold.
    shared: tuple[Node, ...]
    atoms: int
    coefficients: Coefficients
    effects: EffectsLaw | None
    scale: StudentScale | None
    #: For updating: the priors, the outcomes' rows, and the log of their integral.
    priors: Joint
    rows: tuple[Reduced, ...]
    grouping: Grouping
    log_integral: Node

    def law_of(self, node: Node, noise: Node | None = None) -> Distribution | None:
        found = self._affine(node)
        return None if found is None else self._law(found, node, noise)

    def _law(self, found: _Affine, node: Node, noise: Node | None = None) -> Distribution | None:
        unit, scale = _unit_of(found), self.scale
        if noise is not None:
            if (noise := self._relative(noise)) is None:
                return None
            unit = None
        spread = reshape(self._variances(found, unit), node.shape)
        spread = ew.sqrt(spread if noise is None else spread + ew.square(noise))
        spread = folded(spread if unit is None else spread * constant(unit.reshape(node.shape)))
        mean = Expr(folded(reshape(found.mean, node.shape)))
        if not spread.varies and not np.all(((sd := evaluate(spread)) > 0) & (sd < np.inf)):
            return None
        if scale is None:
            return Normal(mean, Expr(spread))
        nu, size = scale.nu, scale.spread
        if scale.unknown.shape:  # A sum over groups with scales of their own is not Student's.
            if len(found.groups) != node.size:
                return None
            groups = (
                found.groups if found.entries is None else found.groups[found.entries.argsort()]
            )
            nu, size = (each[groups].reshape(node.shape) for each in (nu, size))
        return StudentT(nu, mu=mean, sigma=Expr(folded(spread * constant(size))))

    def mean_of(self, node: Node) -> Node | None:
        found = self._affine(node)
        return None if found is None else folded(found.mean)

    def covariance_of(self, node: Node) -> Node | None:
        found, scale = self._affine(node), self.scale
        if found is None or (scale and scale.unknown.shape and (scale.nu <= 2).any()):
            return None
        inflation = 1.0
        if scale and scale.unknown.shape and found.own is not None:
            sd_ratio = scale.spread * np.sqrt(scale.nu / (scale.nu - 2))
            found = replace(found, own=found.own * constant(sd_ratio[found.groups, None]))
        elif scale and not scale.unknown.shape:
            inflation = scale.spread**2 * scale.nu / (scale.nu - 2) if scale.nu > 2 else np.inf
        loadings = self._loadings(found)
        return folded(ew.times(matmul(loadings, swap(loadings)), inflation))

    def joint_law_of(self, unknown: Node) -> Distribution | None:
        """`law_of` a removed unknown, but multivariate for a vector with known correlations."""
        found = self._affine(unknown)
        assert found is not None
        vector = unknown.ndim == 1 and 1 < unknown.size <= LONGEST_JOINT_LAW
        if vector and found.slopes and not found.mean.varies:
            loadings = self._loadings(found)
            if not loadings.varies:
                chol = r_factor(evaluate(loadings).T).T
                chol, mean = chol * np.sign(np.diagonal(chol)), evaluate(found.mean)
                if self.scale and np.diagonal(chol).all():
                    return MvStudentT(self.scale.nu, mu=mean, chol=chol * self.scale.spread)
                if np.tril(chol, -1).any() and np.diagonal(chol).all():
                    return MvNormal(mean, chol=chol)
        return self._law(found, unknown)

    def loses_digits(self) -> bool:
        """Whether the data lie so far from zero that rounding would show in `posterior`."""
        spread = self.scale.spread.min() if self.scale else 1.0
        parts = [rows.within.matrix for rows in self.rows]
        parts += [rows.between.shared for rows in self.rows if rows.between]
        return any(np.abs(part[..., -1]).max(initial=0) > _FARTHEST * spread for part in parts)

    def posterior(self) -> Joint | None:
        """The normalised posterior as a joint with a few pseudo-rows, if nothing was kept."""
        if self.log_integral.varies or (self.scale and self.scale.unknown.shape):
            return None
        joint = self.priors.adding(ReducedFactor("evidence (reduced)", -self.log_integral, ()))
        for at, rows in enumerate(self.rows):
            name = f"data {at} on {self.priors.unknowns[-1].name}"
            pseudo, factor = rows.declarations(name, self.columns, self.grouping)
            joint = joint.adding(*pseudo, factor)
        return joint

    def restores(self) -> list[Restore]:
        steps, scale = [], constant(1.0)
        if self.scale:
            steps.append(Restore(self.scale.unknown, self.scale.law))
            scale = ew.power(self.scale.unknown, self.scale.power)
            scale = expand(scale, -1) if scale.shape else scale

        def normals(*shape: int) -> Node:
            steps.append(Restore(variable("noise", shape), _STANDARD))
            return scale * steps[-1].node

        drawn = coefficients = self.coefficients.mean
        if self.shared:
            drawn = variable("coefficients", coefficients.shape)
            noise = self.coefficients.noise(normals(self.coefficients.root.shape[-1]))
            steps.append(Restore(drawn, coefficients + noise))
            steps += [Restore(u, reshape(self._part(drawn, u), u.shape)) for u in self.shared]
        if effects := self.effects:
            noise = algebra.applied(effects.root, normals(*effects.shape))
            blocks = folded(effects.mean(self._values(drawn))) + noise
            if len(effects.layouts) > 1:
                steps.append(Restore(variable("effects", effects.shape), blocks))
                blocks = steps[-1].node
            steps += [Restore(e.atom, e.unblocked(self._block(blocks, e))) for e in effects.layouts]
        return steps

    @property
    def _layouts(self) -> tuple[Layout, ...]:
        return self.effects.layouts if self.effects else ()

    def _relative(self, noise: Node) -> Node | None:
        """A standard deviation as a multiple of the common scale, free of what was removed."""
        if set(variables([noise])) & {*self.shared, *(each.atom for each in self._layouts)}:
            return None
        if (scale := self.scale) is None:
            return noise
        split = scaled_power(noise, {scale.unknown: Range(0.0)})
        same = (split.base, split.power) == (scale.unknown, scale.power)
        return split.known if same and not scale.unknown.shape else None

    def _values(self, first: Node) -> Node:
        kept = self.columns.vector(self.atoms)
        return concatenate([first, kept]) if first.size else kept

    def _part(self, node: Node, unknown: Node) -> Node:
        start = self.columns.starts[unknown]
        return sliced(node, 0, slice(start, start + unknown.size))

    def _block(self, node: Node, layout: Layout) -> Node:
        if len(self._layouts) == 1:
            return node
        start = sum(each.width for each in self._layouts[: self._layouts.index(layout)])
        return sliced(node, 1, slice(start, start + layout.width))

    def _atom(self, atom: Node) -> _Affine | None:
        used, layouts = variables([atom]), {each.atom: each for each in self._layouts}
        removed = [node for node in used if node in layouts or node in self.shared]
        if self.scale and self.scale.unknown in used:
            return None
        if not removed:
            return _Affine(algebra.flat(atom))
        if len(removed) > 1 or not is_linear(atom, unknown := removed[0]):
            return None
        basis = constant(self.coefficients.basis)
        slopes: Node | None
        if unknown in self.shared:
            mean, slopes = self._part(self.coefficients.mean, unknown), self._part(basis, unknown)
            if atom is not unknown:
                matrix = dense_design(atom, [unknown])
                mean, slopes = matmul(matrix, mean), matmul(matrix, slopes)
            return _Affine(mean, slopes)
        source, effects = layouts[unknown], self.effects
        layout = maps.layout_of(atom, source)
        if layout is None or effects is None:
            return None
        groups, places = layout.locate(np.arange(atom.size)[None])

        def entries(blocks: Node) -> Node:
            blocks = self._block(broadcast(blocks, (*effects.shape, blocks.shape[-1])), source)
            if atom is not unknown:
                blocks = product(maps.block_matrix(layout, source), blocks)
            flat = reshape(blocks, (atom.size, blocks.shape[-1]))
            return (
                take(flat, constant((groups * layout.width + places)[0])) if layout.axis else flat
            )

        mean = entries(expand(effects.mean(self._values(self.coefficients.mean)), -1))
        slopes = entries(product(effects.slopes(basis.shape[0]), basis)) if self.shared else None
        return _Affine(algebra.flat(mean), slopes, entries(effects.root), groups[0])

    def _affine(self, node: Node) -> _Affine | None:
        if not node.args:
            return self._atom(node)
        size, means, slopes, own, keys = node.size, [], [], [], []
        for piece in linear_form(node):
            if (found := self._atom(piece.atom)) is None:
                return None
            means.append(piece.expression(found.mean))
            if found.slopes is not None:
                slopes.append(_rows_of(piece, found.slopes))
            if found.own is not None:
                index, coef = (
                    np.broadcast_to(a, (len(a), size)) for a in (piece.index, piece.coef)
                )
                weights = constant(piece.factor * coef.reshape(-1, 1))
                own.append(weights * take(found.own, constant(index.ravel())))
                keys.append((found.groups[index] * size + np.arange(size)).ravel())
        slope = algebra.added(slopes) if slopes else None
        result = _Affine(
            broadcast(algebra.added(means), (size,)),
            slope and broadcast(slope, (size, slope.shape[1])),
        )
        if not own:
            return result
        # What one entry takes from one group, through however many pieces, is a single loading.
        pairs, labels = np.unique(np.concatenate(keys), return_inverse=True)
        summed = scatter(concatenate(own), constant(labels), len(pairs), -2)
        return replace(result, own=summed, groups=pairs // size, entries=pairs % size)

    def _variances(self, found: _Affine, unit: Array | None) -> Node:
        slopes = found.slopes
        if slopes and unit is not None:
            slopes = folded(slopes / constant(unit[:, None]))
        variance = self.coefficients.variances(slopes) if slopes else constant(0.0)
        if found.own is not None:
            own = algebra.squares(found.own, -1)
            if found.entries is not None:
                own = scatter(own, constant(found.entries), found.mean.size)
            variance = variance + own
        return broadcast(variance, found.mean.shape)

    def _loadings(self, found: _Affine) -> Node:
        size = found.mean.size
        parts = [self.coefficients.loadings(found.slopes)] if found.slopes else []
        if found.own is not None:
            groups, labels = np.unique(found.groups, return_inverse=True)
            entries = np.arange(size) if found.entries is None else found.entries
            cells = constant(entries * len(groups) + labels)
            dense = scatter(found.own, cells, size * len(groups), -2)
            parts.append(reshape(dense, (size, dense.size // size)))
        return concatenate(parts, 1) if parts else constant(np.zeros((size, 1)))


@dataclass(frozen=True, eq=False)
class Laws(Mapping[str, Distribution]):
    """By name, the law of each unknown that was integrated out. They are found when first used."""

    conditional: Conditional

    @functools.cached_property
    def _found(self) -> dict[str, Distribution]:
        scale, law_of = self.conditional.scale, self.conditional.joint_law_of
        return {
            u.name: law
            for u in self.conditional.priors.unknowns
            if (law := scale.law if scale and u.node is scale.unknown else law_of(u.node))
        }

    def __getitem__(self, name: str) -> Distribution:
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)


def _unit_of(found: _Affine) -> Array | None:
    """A unit for each entry, if the squares of its slopes would leave the range of floats."""
    if found.own is not None or found.slopes is None or found.slopes.varies:
        return None
    sizes = norm(evaluate(found.slopes).T)
    return power_of_two(sizes) if is_extreme(sizes).any() else None


def _rows_of(piece: Piece, matrix: Node) -> Node:
    """The piece applied to each column of a matrix."""
    if piece.same_entries_in_each_row:
        rows = take(matrix, constant(piece.index[:, 0]))
        return piece.factor * matmul(constant(piece.coef.T), rows)
    terms = zip(piece.index, piece.coef, strict=True)
    return piece.factor * algebra.added(
        constant(coef[:, None]) * take(matrix, constant(index)) for index, coef in terms
    )
