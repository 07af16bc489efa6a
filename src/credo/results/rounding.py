"""Notice a function of draws whose values depend on digits that the draws have lost."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from credo.errors import InferenceWarning, quoted
from credo.graph import Array, Node, evaluate_batch

#: For the bounds 0 and 1: how near a draw has lost its digits, and a gap at which it has some.
_LOST, _KEPT = (1e-307, 3e-16), (1e-280, 1e-14)


@np.errstate(all="ignore")
def warn_if_rounded(
    name: str, node: Node, values: Mapping[Node, Array], found: Array, unknowns: Iterable[Node]
) -> None:
    """`found` holds `node` at `values`, among which are those of some `unknowns`."""
    moved = {}
    for leaf in unknowns if node.args else ():
        x = values[leaf]
        if leaf.kind == "float" and x.size and x.min() >= 0:
            at_zero, at_one = x < _LOST[0], (x <= 1) & (1 - x < _LOST[1])
            if at_zero.any() or at_one.any():
                moved[leaf] = np.where(at_zero, _KEPT[0], np.where(at_one, 1 - _KEPT[1], x))
    if not moved:
        return
    other = evaluate_batch([node], {**values, **moved}, len(found))[0].astype(float)
    # A shift of the mean by a hundredth of an sd is about its Monte Carlo error.
    shift = abs(np.where(other == found, 0, other - found).mean(axis=0))
    if not np.all(shift <= 0.01 * other.std(axis=0) + 1e-12):
        culprits = quoted(leaf.attrs["name"] for leaf in moved)
        warnings.warn(
            f"The draws of {name!r} are unreliable: some draws of {culprits} lie within rounding "
            "of 0 or 1, and it depends on how near they truly are. Write the model in terms of "
            "the logarithm or the logit.",
            InferenceWarning,
            stacklevel=2,
        )
