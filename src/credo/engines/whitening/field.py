"""A separated model, compiled and laid out, with a stand-in that can be fitted again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from credo.compiler import Kernel, Workspace
from credo.engines.nuts.chain import evaluate_each as gradients_each
from credo.engines.whitening import density
from credo.engines.whitening.layout import DENSE_COST, Entries, Layout
from credo.engines.whitening.parts import Parts
from credo.engines.whitening.stand_in import Curvature
from credo.graph import (
    Array,
    Node,
    constant,
    evaluate,
    evaluate_batch,
    gradient,
    substitute,
    variable,
    variables,
)
from credo.graph.affine import linear_form, sparse_design
from credo.graph.flat import unflatten
from credo.graph.ops.views import broadcast, concatenate, reshape
from credo.graph.sparse import TooDense, normal_equations
from credo.graph.sparse.quadratic import known_design, loadings_of
from credo.planner.latent.separation import Separation

#: A scattered multiply-add, in units of `Kernel.work`.
_SCATTERED = 20
#: Factors are whitened apart if that saves more than so many passes over the rows.
_WORTH_PARTS = 0.5
#: Whitening is given up if it takes more than so many passes, or than this work if that is more.
_MOST_PASSES, _CHEAP = 40, 4e6
#: A metric of low rank copes with so many coordinates whose variance others multiply by so much.
_LOW_RANK, _INFLATED = 12, 3
#: With so many entries in a pass, a kernel that holds the design repays compiling it, unless that
#: has too many terms. It reads a sixth as much memory.
_WORTH_FUSING, _MOST_PIECES = 1e5, 40
#: Each part has a copy of any variable with at most so many entries.
_MOST_COPIED = 50
_POINTS_AT_ONCE = 32


class Unsuitable(Exception):
    """Why a model is not whitened, as the end of a sentence."""


class Field:
    """A point is θ, and then x with the copies of `parts`, in the order of elimination."""

    system: density.System
    parts: Parts
    _layout: Layout
    _coef: Array
    _source: Array

    def __init__(self, model: Separation) -> None:
        self.model, self.hyper_size = model, sum(leaf.size for leaf in model.hyper)
        self.leaf_size = sum(leaf.size for leaf in model.leaves)
        self._parameters: list[Node] = []
        #: The chains' memories point into these.
        self._spaces: list[Workspace] = []
        values = model.block.plan_values
        in_free = substitute(list(values.values()), model.coordinates.values)
        self._values = dict(zip(values, in_free, strict=True))
        slots = list(model.predictors)
        self.curvature = Curvature(slots)
        try:
            self._read_predictors()
            self._read_priors()
            self._choose_parts()
        except TooDense:
            raise Unsuitable("its precision is too dense") from None
        self.size = self._layout.n
        self._hyper = Kernel(model.hyper, model.hyper_density, self._parameters)
        self._rows = Kernel(
            [*slots, *model.hyper], model.row_density, gradient(model.row_density, slots)
        )
        self._probing, design = self._rows.workspace(), self._design
        if self._pass_cost > _WORTH_FUSING and sum(map(len, self._forms)) <= _MOST_PIECES:
            self._rows, design = self._fused(), eye_array(design.shape[1], format="csr")
        outer, n = self._summing(self.parts), self.leaf_size
        self.system, self._coef, self._source = self._layout.system(
            self._loadings.times(outer, n + 1), self._prior.between(outer, n + 1), design
        )
        self._memory = self.memory()
        solves = 2 * (
            self.system.forward.shape[1] + DENSE_COST * self.system.dense_rows * self.size
        )
        #: The rough cost of a gradient and of whitening at one θ, in units of `Kernel.work`.
        passes = self._pass_cost * (design is self._design)
        self.step_work = self._rows.work + _SCATTERED * (passes + solves + 12 * self.size)
        self.factor_work = self._hyper.work + _SCATTERED * self._layout.cost

    def _fused(self) -> Kernel:
        """The rows' density in terms of the atoms, which then stand where the predictors would."""
        model, atoms = self.model, {atom: variable("atom", (atom.size,)) for atom in self._atoms}
        predictors = {}
        for slot, form in zip(model.predictors, self._forms, strict=True):
            flat = functools.reduce(operator.add, (p.expression(atoms[p.atom]) for p in form))
            predictors[slot] = reshape(broadcast(flat, (slot.size,)), slot.shape)
        [value], inputs = substitute([model.row_density], predictors), list(atoms.values())
        return Kernel([*inputs, *model.hyper], value, gradient(value, inputs))

    def memory(self) -> density.Memory:
        """Fresh scratch, for one thread."""
        system, n, spaces = (
            self.system,
            self.size,
            (self._hyper.workspace(), self._rows.workspace()),
        )
        self._spaces += spaces
        lower = 2 * system.forward.shape[1] + system.dense_rows * n
        vectors = np.zeros((density.MOMENTUM + 1, n + 1))
        vectors[density.X, n] = 1
        return density.Memory(
            np.zeros((2, self.hyper_size)), np.zeros((2, system.starts[-1])), np.zeros((2, lower)),
            np.zeros((2, density.BASIS + self._layout.constraint_count, n)),
            spaces[0].address, spaces[0].table, spaces[1].address, spaces[1].table,
            np.ones(1 + self._hyper.output_size), np.zeros(self._layout.pattern.size), vectors,
            np.zeros((2, self._design.shape[1])), np.zeros(len(system.dense_columns)),
            np.zeros((2, self._rows.size)),
        )  # fmt: skip

    def point(self, free: dict[Node, Array]) -> Array:
        """The point with these values of the free variables."""
        point = np.zeros(self.hyper_size + self.size)
        at = np.append(
            np.arange(self.hyper_size), self.hyper_size + self._layout.place[: self.leaf_size]
        )
        point[at] = np.concatenate(
            [np.ravel(free[x]) for x in (*self.model.hyper, *self.model.leaves)]
        )
        return point

    def free(self, points: Array) -> dict[Node, Array]:
        """The free variables at each row of `points`."""
        d, n = self.hyper_size, self.leaf_size
        x = np.take(points, d + self._layout.place[:n], axis=1)
        for copy, original in enumerate(self._copied(self.parts), n):
            x[:, original] += points[:, d + self._layout.place[copy]]
        return unflatten(points[:, :d], self.model.hyper) | unflatten(x, self.model.leaves)

    def constrain(self, points: Array) -> dict[Node, Array]:
        """The plan's unknowns at each row of `points`."""
        arrays = evaluate_batch(list(self._values.values()), self.free(points), len(points))
        return dict(zip(self._values, arrays, strict=True))

    def log_densities(self, points: Array) -> Array:
        """The model's own, at each row."""
        found = np.empty(len(points))
        density.evaluate_each(self.system, self._memory, points, found, False)
        return found

    def rounding(self, point: Array) -> float:
        """About the error of the log prior at this point, which is a sum of products of x."""
        self.log_densities(point[None])
        x, (rows, columns) = self._memory.vectors[density.X], self.system.prior
        values = self._memory.values[1, self.system.starts[density.PRIOR] :]
        return float(np.finfo(float).eps * np.abs(values * x[rows] * x[columns]).sum())

    def is_nearly_diagonal(self, hyper: Array) -> bool:
        """Whether a metric of low rank would whiten about as well, at this θ.

        It needs a direction for each coordinate that nearly follows from others, as a level does
        from the well measured levels nested in it.
        """
        rows, columns = self.system.prior
        self.means(hyper[None])
        diagonal = self._memory.values[1, self.system.diagonals[0]]
        inflation = diagonal * self._memory.frames[1, density.RECIPROCAL] ** 2
        tied = (rows != columns) & (rows < self.size) & (columns < self.size)
        return bool(not tied.any() and (inflation > _INFLATED).sum() <= _LOW_RANK)

    def means(self, hyper: Array) -> tuple[Array, Array]:
        """For each row θ: the point at the stand-in's mean, and Laplace's log marginal there."""
        points, found = np.zeros((len(hyper), self.hyper_size + self.size)), np.empty(len(hyper))
        points[:, : self.hyper_size] = hyper
        density.evaluate_each(self.system, self._memory, points, found, True)
        return points, found

    def marginals(self, hyper: Array) -> Array:
        """The second of `means`, without holding many points at once."""
        starts = range(0, len(hyper), _POINTS_AT_ONCE)
        return np.concatenate([self.means(hyper[at : at + _POINTS_AT_ONCE])[1] for at in starts])

    def fit(self, points: Array) -> bool:
        """Expand the rows' density about these points, unless that fails."""
        centre, memory = np.zeros(self._design.shape[1]), self._memory

        def predictors() -> Iterator[Array]:
            for point in points:
                self.log_densities(point[None])
                centre[:] += memory.atoms[0] / len(points)
                yield np.append(self._design @ memory.atoms[0], point[: self.hyper_size])

        self.stand_in = self.curvature.average(predictors(), self.row_gradients)
        gram = self._transposed @ (self.stand_in.curvature @ self._design)
        values = np.asarray(gram[self._cells]).ravel()
        rows, columns, sources = self._kept
        width, copied = len(centre), self.parts.copied
        kept = csr_array((values[sources], (rows, columns)), (width + len(copied),) * 2)
        slope, centre = self._transposed @ self.stand_in.slope, np.append(centre, 0.0 * copied)
        if not np.isfinite(values.sum() + slope.sum()):
            return False
        if len(copied):
            own = kept[width:]
            centre[width:] = -np.linalg.lstsq(own[:, width:].toarray(), own @ centre)[0]
            np.subtract.at(centre, copied, centre[width:])
        shift = np.append(slope, slope[copied]) + kept @ centre
        self.system.coef[:] = self._coef * np.concatenate([[1.0], values, shift])[self._source]
        return True

    def row_gradients(self, inputs: Array) -> Array:
        """The gradient in the predictors, at each row of predictors and θ."""
        found = np.empty((len(inputs), self.curvature.size))
        gradients_each(self._probing.address, self._probing.table, inputs, found)
        return found

    def _parameter(self, node: Node) -> Array:
        """The positions among the parameters of the entries of a vector that θ's kernel writes."""
        start = 1 + sum(each.size for each in self._parameters)
        self._parameters.append(node)
        return start + np.arange(node.size)

    def _entries(self, rows: Array, columns: Array, values: Node) -> Entries:
        if values.varies:
            return Entries.of(rows, columns, 1.0, self._parameter(values))
        known = evaluate(values)
        return Entries.of(rows, columns, known).where(known != 0)

    def _read_predictors(self) -> None:
        """Predictors are `design @ atoms`, and atoms are `loadings @ x`."""
        model, nodes = self.model, list(self.model.predictors.values())
        self._forms = forms = [linear_form(node) for node in nodes]
        self._atoms = atoms = list(dict.fromkeys(piece.atom for form in forms for piece in form))
        *firsts, width = accumulate((atom.size for atom in atoms), initial=0)
        starts = dict(zip(atoms, firsts, strict=True))
        parts = [
            known_design(f, node.size, starts, width) for f, node in zip(forms, nodes, strict=True)
        ]
        self._design = csr_array(vstack(parts, "csr"))
        self._design.sum_duplicates()
        self._transposed = self._design.T.tocsr()
        counts = np.diff(self._transposed.indptr)
        self._pass_cost = 2 * np.minimum(counts, DENSE_COST * self._design.shape[0]).sum()
        found = loadings_of(atoms, model.leaves)
        which = self._parameter(found.parameters)[found.which] if found.parameters.varies else 0
        self._loadings = Entries.of(found.rows, found.columns, found.coef, which)
        if not found.parameters.varies:
            self._loadings = self._loadings._replace(
                coef=found.coef * evaluate(found.parameters)[found.which]
            )
        moving = np.repeat([atom.varies for atom in atoms], [atom.size for atom in atoms])
        gram = (abs(self._transposed) @ (self.curvature.pattern @ abs(self._design))).tocoo()
        kept = moving[gram.row] & moving[gram.col]
        self._cells = gram.row[kept].astype(np.int64), gram.col[kept].astype(np.int64)

    def _read_priors(self) -> None:
        model, n = self.model, self.leaf_size
        precision, shift = normal_equations(model.quadratics, model.leaves)
        pattern = precision.pattern
        lower = self._entries(pattern.rows.astype(np.int64), pattern.columns, precision.values)
        lower = lower.plus(self._entries(np.array(n), np.arange(n), -shift))
        self._prior = lower.plus(lower.where(lower.rows != lower.columns).transposed())
        flat = [reshape(node, (node.size,)) for node in model.constraints]
        design = sparse_design(concatenate(flat or [constant(np.zeros(0))]), model.leaves)
        assert design is not None
        self._constraints = self._entries(design.rows, design.columns, design.values)
        self._constraint_count = design.shape[0]

    def _choose_parts(self) -> None:
        """Whiten everything together, unless the factor fills in."""
        sizes = np.array([atom.size for atom in self._atoms])
        inside = variables(atom for atom in self._atoms if atom.args)
        shared = [
            a in self.model.leaves and a.size <= _MOST_COPIED and a not in inside
            for a in self._atoms
        ]
        whole, apart = (
            Parts.whole(sizes.sum()),
            Parts.uncrossed(sizes, np.array(shared), *self._cells),
        )
        pass_cost, found = self._pass_cost + 15 * self._design.shape[0], []
        for parts in [apart, whole] if apart.count > 1 else [whole]:
            try:
                layout = self._lay_out(parts)
            except TooDense:
                continue
            found.append((layout.cost + (parts is apart) * _WORTH_PARTS * pass_cost, parts, layout))
        if not found:
            raise TooDense
        cost, self.parts, self._layout = min(found, key=lambda each: each[0])
        if cost > max(_MOST_PASSES * pass_cost, _CHEAP * np.sqrt(self.leaf_size) / _SCATTERED):
            raise TooDense
        self._kept = self.parts.cells(*self._cells)

    def _copied(self, parts: Parts) -> Array:
        """The entry of x that each copy stands for."""
        return self._loadings.columns[np.searchsorted(self._loadings.rows, parts.copied)]

    def _summing(self, parts: Parts) -> Entries:
        """The matrix that adds the copies to their originals."""
        n, copied = self.leaf_size, self._copied(parts)
        return Entries.of(
            np.concatenate([np.arange(n), copied, [n]]), np.arange(n + len(copied) + 1), 1.0
        )

    def _lay_out(self, parts: Parts) -> Layout:
        n, width, copies = self.leaf_size, self._design.shape[1], len(parts.copied)
        outer, every = self._summing(parts), np.arange(width + copies)
        # The stand-in's atoms are the model's, their copies, and 1.
        own = self._loadings
        loadings = own._replace(columns=np.where(own.columns == n, n + copies, own.columns))
        loadings = loadings.plus(
            Entries.of(width + np.arange(copies + 1), n + np.arange(copies + 1), 1.0)
        )
        rows, columns, sources = parts.cells(*self._cells)
        gram = Entries.of(rows, columns, 1.0, source=1 + sources)
        shift = Entries.of(
            every, np.array(len(every)), -1.0, source=1 + len(self._cells[0]) + every
        )
        stand_in = gram.plus(shift, shift.transposed()).between(loadings, len(every) + 1)
        shears = gram.where(rows >= width).times(loadings, len(every) + 1)
        shears = shears.where(shears.columns < n + copies)
        shears = shears._replace(rows=shears.rows - width + self._constraint_count)
        return Layout(
            n + copies,
            stand_in.plus(self._prior.between(outer, n + 1)),
            self._constraints.times(outer, n + 1).plus(shears),
            self._constraint_count + copies,
        )
