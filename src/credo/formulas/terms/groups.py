"""Declare the effects of a group term."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from credo.distributions import Distribution, HalfNormal, LKJCholesky, LKJCorr, MvNormal, Normal
from credo.errors import ModelError
from credo.formulas.notation.wilkinson import GroupTerm
from credo.formulas.priors.parameters import Parameters, joined
from credo.formulas.reading.design import Design
from credo.formulas.reading.geometry import Geometry
from credo.formulas.reading.inputs import slopes_input
from credo.formulas.terms.base import Scope
from credo.graph import Array, Expr, to_expression


class GroupEffects:
    def __init__(self, group: GroupTerm, designs: Mapping[GroupTerm, Design], scope: Scope) -> None:
        parameters = scope.parameters
        self.group, self.scale, self.parameters = group, scope.scale, parameters
        self.design = designs[group]
        #: The other terms of its grouping.
        self.siblings = [d for g, d in designs.items() if g != group and g.by == group.by]
        self.model, self.grouping = parameters.model, group.grouping
        self.index = scope.index(group.grouping)
        self.columns = scope.data(slopes_input(group.name)) if any(group.terms) else np.ones(1)
        self.blocks = {
            f"{'1' if block.name == 'Intercept' else block.name}|{group.grouping}": block
            for block in self.design.blocks
        }
        self.dims = {name: parameters.dims_of(name, b) for name, b in self.blocks.items()}
        # A second correlated term of the grouping g has the correlation g_2_corr.
        stems = (self.grouping + f"_{at}" * (at > 1) for at in itertools.count(1))
        taken = self.model.coords
        self.stem = next(s for s in stems if f"{parameters.prefix}{s}_terms" not in taken)

    def declare(self) -> Expr:
        """What the term adds to each row's linear predictor."""
        if not self.group.correlated or self.design.matrix.shape[1] == 1:
            self._note_distant_slopes()
            return self._independent()
        terms = self._terms_dimension()
        shift = self.design.geometry.centring()
        moves = (shift != np.eye(len(shift))).any(axis=1)
        moved = [name for name, block in self.blocks.items() if block.of(moves).any()]
        changed = [f"{self.stem}_corr", *(f"{name}_sigma" for name in moved)]
        if moved and not any(map(self.parameters.is_given, changed)):
            return self._centred(terms, shift, moved)
        self._note_distant_slopes()
        sigmas = self._sigmas(self.design, [])
        effects = self._correlated(terms, sigmas, f"{self.stem}_corr")[0]
        self._name_effects(effects)
        return (effects[self.index] * self.columns).sum(axis=-1)

    def _independent(self) -> Expr:
        widths = self._widths(self.design)
        added: list[Expr] = []
        for name, block in self.blocks.items():
            dims = (self.grouping, *self.dims[name])
            if self.parameters.is_given(name):
                effect = self.parameters.declare(name, Normal(0, 1), dims)
            else:
                sigma = self._sigma(name, f"{name}_sigma", widths)
                effect = self.parameters.latent(name, Normal(0, sigma), dims)
            rows = effect[self.index]
            rows = rows if block.name == "Intercept" else rows * block.of(self.columns)
            added.append(rows.sum(axis=-1) if self.dims[name] else rows)
        return sum(added[1:], added[0])

    def _centred(self, terms: str, shift: Array, moved: list[str]) -> Expr:
        """The same model, with its default priors stated for the columns `self.columns @ shift`.

        Where a predictor lies far from zero, slopes that differ need intercepts that differ hugely
        and mirror them. A prior that is weak for the effects at zero all but rules that out.
        """
        sigmas = self._sigmas(replace(self.design, matrix=self.design.matrix @ shift), moved)
        effects, factor = self._correlated(terms, sigmas, f"{self.stem}_centred_corr")
        written = shift @ factor
        spreads = np.sqrt((written**2).sum(axis=1))
        for name in moved:
            self.parameters.derive(f"{name}_sigma", self.blocks[name].of(spreads), self.dims[name])
        directions = written / spreads[:, None]
        correlation = np.where(np.eye(len(shift), dtype=bool), 1.0, directions @ directions.T)
        self.parameters.derive(f"{self.stem}_corr", correlation, (terms, terms))
        self._name_effects(effects @ shift.T)
        self.parameters.notes.append(
            f"The default priors of ({self.group.name}) are stated for centred predictors: "
            f"{_described(shift, self.design)}. {', '.join(f'{name}_sigma' for name in moved)} and "
            f"{self.stem}_corr follow from them, and refer to the predictors as written."
        )
        return (effects[self.index] * (self.columns @ shift)).sum(axis=-1)

    def _correlated(self, terms: str, sigmas: Expr, correlation: str) -> tuple[Expr, Expr]:
        """The effects, and the Cholesky factor of their covariance."""
        factor = sigmas[:, None] * _correlation_factor(correlation, terms, self.parameters)
        name, prior = f"{self.stem}_effects", MvNormal(np.zeros(len(sigmas)), chol=factor)
        return self.parameters.latent(name, prior, (self.grouping, terms), report=False), factor

    def _sigmas(self, design: Design, centred: list[str]) -> Expr:
        widths = self._widths(design)
        titles = {name: f"{name}{'_centred' * (name in centred)}_sigma" for name in self.blocks}
        return joined([self._sigma(name, title, widths) for name, title in titles.items()])

    def _widths(self, design: Design) -> Array:
        """Among all the grouping's columns, so that (1 | g) + (0 + x | g) equals (1 + x || g)."""
        together = functools.reduce(Design.beside, self.siblings, design)
        return self.scale.usual_priors(together)[1]

    def _sigma(self, name: str, title: str, widths: Array) -> Expr:
        default = HalfNormal(self.blocks[name].of(widths)[()])
        return self.parameters.bounded(title, default, self.dims[name])

    def _terms_dimension(self) -> str:
        labels = [title for name, block in self.blocks.items() for title in block.titles(name)]
        return self.parameters.dimension(f"{self.stem}_terms", labels)

    def _name_effects(self, effects: Expr) -> None:
        for name, block in self.blocks.items():
            self.parameters.derive(name, block.of(effects), (self.grouping, *self.dims[name]))

    def _note_distant_slopes(self) -> None:
        x = self.design.matrix
        if self.design.geometry.binary.all():
            return
        shift = Geometry(np.column_stack([np.ones(len(x)), x]), self.design.weights).centring()
        distant = np.count_nonzero(np.triu(shift, 1)[:, 1:], axis=0)
        self.parameters.notes += [
            f"Note: {block.name} lies far from zero or mimics other terms, so the model favours "
            f"equal slopes across {self.grouping}. Centre it, as with center(...)."
            for block in self.design.blocks
            if block.of(distant).any()
        ]


def _described(shift: Array, design: Design) -> str:
    """The columns that `shift` changes, such as year - 2010."""
    names = [title for block in design.blocks for title in block.titles(block.name)]
    sizes, described = design.geometry.sizes, []
    for at, weights in enumerate(np.triu(shift, 1).T):
        parts = [
            f" {'-+'[int(weights[i] > 0)]} {abs(weights[i]):.6g}"
            + f" * {names[i]}" * (names[i] != "Intercept")
            for i in np.flatnonzero(abs(weights) * sizes > 1e-9 * sizes[at])
        ]
        described += [names[at] + "".join(parts)] if parts else []
    return ", ".join(described)


def _correlation_factor(name: str, terms: str, parameters: Parameters) -> Expr:
    size = len(parameters.model.coords[terms])
    prior = parameters.prior(name, LKJCorr(size, 1))
    if isinstance(prior, LKJCholesky):
        prior = LKJCorr(prior.n, prior.eta)
    if isinstance(prior, Distribution):
        if prior.shape != (size, size):
            raise ModelError(f"{name!r} is a correlation matrix: give it LKJCorr({size}, eta).")
        return to_expression(np.linalg.cholesky(parameters.declare_as(name, prior, (terms, terms))))
    parameters.declare_as(name, prior, (terms, terms))
    matrix = np.where(np.eye(size), 1.0, prior) if np.ndim(prior) == 0 else np.asarray(prior, float)
    if not np.isfinite(LKJCorr(size, 1).log_density(matrix)):
        raise ModelError(f"{name!r} is fixed at {prior!r}, which is not a valid correlation.")
    return to_expression(np.linalg.cholesky(matrix))
