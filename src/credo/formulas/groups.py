"""Declare the effects of a group term."""

from __future__ import annotations

from typing import Any

import numpy as np

from credo.distributions import Distribution, HalfNormal, LKJCholesky, LKJCorr, MvNormal, Normal
from credo.errors import ModelError
from credo.formulas.design import Block, Design
from credo.formulas.priors import Parameters, Scale
from credo.formulas.recipe import group_input, slopes_input
from credo.formulas.syntax import GroupTerm
from credo.graph import Expr, to_expression
from credo.model import Model


def block_dims(model: Model, name: str, block: Block) -> tuple[str, ...]:
    """The dimension along a term's columns, if it has labels."""
    if block.labels is None:
        return ()
    return (model.dimension(f"{name}_dim", block.labels),)


def of_block(values: Any, block: Block) -> Any:
    """A term's part of something that has an entry for each column."""
    return values[..., block.columns.start if block.labels is None else block.columns]


def joined(parts: list[Expr]) -> Any:
    """Numbers and vectors, one after another."""
    if not any(part.ndim for part in parts):
        return np.stack(parts)
    return np.concatenate([part if part.ndim else part[None] for part in parts])


def group_effects(group: GroupTerm, design: Design, scale: Scale, parameters: Parameters) -> Expr:
    """What the term adds to each row's linear predictor."""
    model, grouping = parameters.model, group.grouping
    index = model[group_input(grouping)]
    z: Any = model[slopes_input(group.name)] if any(group.terms) else None
    names = [f"{'1' if b.name == 'Intercept' else b.name}|{grouping}" for b in design.blocks]
    dims = [block_dims(model, *each) for each in zip(names, design.blocks, strict=True)]
    widths = scale.coefficients(design, level=False)[1]

    def sigma(at: int) -> Expr:
        default = HalfNormal(of_block(widths, design.blocks[at])[()])
        return parameters.positive(f"{names[at]}_sigma", default, dims[at])

    if not group.correlated or len(widths) == 1:
        added: Any = []
        for at, (name, block) in enumerate(zip(names, design.blocks, strict=True)):
            if parameters.is_given(name):
                effect = parameters.declare(name, Normal(0, 1), (grouping, *dims[at]))
            else:
                parameters.reserve(name)
                effect = model.param(name, Normal(0, sigma(at)), dims=(grouping, *dims[at]))
            rows = (
                effect[index] if block.name == "Intercept" else effect[index] * of_block(z, block)
            )
            added.append(rows.sum(axis=-1) if dims[at] else rows)
        return sum(added[1:], added[0])

    sigmas = joined([sigma(at) for at in range(len(names))])
    labels = [
        name if block.labels is None else f"{name}[{label}]"
        for name, block in zip(names, design.blocks, strict=True)
        for label in block.labels or [None]
    ]
    terms = model.dimension(f"{grouping}_terms", labels)
    factor = _correlation_factor(f"{grouping}_corr", terms, parameters)
    prior = MvNormal(np.zeros(len(labels)), chol=sigmas[:, None] * factor)
    effects = model.param(f"{grouping}_effects", prior, dims=(grouping, terms), report=False)
    for name, block, own in zip(names, design.blocks, dims, strict=True):
        parameters.reserve(name)
        model.derive(name, of_block(effects, block), dims=(grouping, *own))
    return (effects[index] * z).sum(axis=-1)


def _correlation_factor(name: str, terms: str, parameters: Parameters) -> Any:
    size = len(parameters.model.coords[terms])
    prior = parameters.prior(name, LKJCorr(size, 1))
    if isinstance(prior, LKJCholesky):
        prior = LKJCorr(prior.n, prior.eta)
    if isinstance(prior, Distribution):
        if prior.shape != (size, size):
            raise ModelError(f"{name!r} is a correlation matrix: give it LKJCorr({size}, eta).")
        return np.linalg.cholesky(parameters.declare_as(name, prior, (terms, terms)))
    parameters.declare_as(name, prior, (terms, terms))
    matrix = np.where(np.eye(size), 1.0, prior) if np.ndim(prior) == 0 else np.asarray(prior, float)
    if not np.isfinite(LKJCorr(size, 1).log_density(matrix)):
        raise ModelError(f"{name!r} is fixed at {prior!r}, which is not a valid correlation.")
    return to_expression(np.linalg.cholesky(matrix))
