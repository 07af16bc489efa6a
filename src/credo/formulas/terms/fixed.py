"""Declare the coefficients of the terms that are the same for every group."""

from __future__ import annotations

from collections.abc import Sequence

from credo.distributions import Normal
from credo.formulas.priors.parameters import Parameters, joined
from credo.formulas.reading.design import Block
from credo.graph import Array, Expr


def coefficients(
    blocks: Sequence[Block],
    centres: Array,
    widths: Array,
    parameters: Parameters,
    dims: tuple[str, ...] = (),
) -> Expr:
    """One for each column of the blocks, along the last axis. `dims` are any axes before it."""
    declared = [
        parameters.declare(
            block.name,
            Normal(block.of(centres).flat[0], block.of(widths)[()]),
            (*dims, *parameters.dims_of(block.name, block)),
        )
        for block in blocks
    ]
    return joined(declared, len(dims))
