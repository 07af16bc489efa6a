"""What a printed fit leads with: coefficients, then scales and correlations, then group effects."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from credo.distributions.series.base import Series
from credo.distributions.supports.matrices import CholeskyFactors, Correlations, Covariances
from credo.errors import counted
from credo.model import Derived, Joint, Unknown
from credo.results.labels import printable
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import MOST_ROWS, number

#: The means of more effects than this take too long for a line of a printed table.
_MOST_AVERAGED = 2000
#: A formula states some priors on a twin of the parameter, for centred predictors.
_CENTRED = re.compile("_centred(?=_(sigma|corr)$)")


def arranged(
    joint: Joint, marginals: Sequence[Marginal], is_formula: bool
) -> tuple[list[Marginal], list[Marginal]]:
    """What gets rows, in order, and the sets of group effects.

    A model that was written by hand keeps its order, and the rows of its few groups.
    """
    groupings = joint.groupings
    derived = {each.name for each in joint.derived} & {each.name for each in marginals}
    leading: list[Marginal] = []
    correlations: list[Marginal] = []
    effects = []
    for marginal in marginals:
        declared, written = joint[marginal.name], _CENTRED.sub("", marginal.name)
        if is_formula and written != marginal.name and written in derived:
            continue
        by_group = declared.dims and declared.dims[0] in groupings
        if by_group and (is_formula or math.prod(marginal.shape) > MOST_ROWS):
            effects.append(marginal)
        elif (entries := _free_entries(declared, marginal)) is None:
            leading.append(marginal)
        else:
            (correlations if is_formula else leading).extend(entries)
    if is_formula:
        leading.sort(key=lambda each: _rank(each.name))
    return leading + correlations, effects


def _rank(name: str) -> int:
    """Coefficients, then the scales of group intercepts, of group slopes and of the residuals."""
    if "|" in name and name.endswith("_sigma"):
        return 1 if name.startswith("1|") else 2
    return 3 if name == "sigma" else 0


def _free_entries(declared: Unknown | Derived, matrix: Marginal) -> list[Marginal] | None:
    """The triangle of a small matrix whose other entries are constant or repeat it."""
    shape = matrix.shape
    if len(shape) != 2 or shape[0] != shape[1] or not 0 < math.comb(shape[0], 2) <= 2 * MOST_ROWS:
        return None
    if isinstance(declared, Unknown):
        if not isinstance(declared.support, Covariances | CholeskyFactors):
            return None
        rows, columns = np.triu_indices(shape[0], isinstance(declared.support, Correlations))
        if isinstance(declared.support, CholeskyFactors):
            rows, columns = np.tril_indices(shape[0])
    elif _holds_correlations(matrix):
        rows, columns = np.triu_indices(shape[0], 1)
    else:
        return None
    down, across = matrix.labels
    return [
        matrix[down[i], across[j]] for i, j in zip(rows.tolist(), columns.tolist(), strict=True)
    ]


def _holds_correlations(matrix: Marginal) -> bool:
    draws = matrix.draws
    symmetric = np.allclose(draws, np.swapaxes(draws, -1, -2), 0, 1e-12)
    return symmetric and np.allclose(np.diagonal(draws, 0, -2, -1), 1, 0, 1e-12)


def long_series(joint: Joint, marginals: Sequence[Marginal]) -> list[Marginal]:
    """Those whose paths take far longer to draw than the fit did, so that printing skips them."""
    paths = {u.name for u in joint.unknowns if isinstance(u.prior, Series)}
    return [x for x in marginals if x.name in paths and math.prod(x.shape) > _MOST_AVERAGED]


def series_lines(series: Sequence[Marginal]) -> list[str]:
    lines = [f"  {printable(each.name)}: {math.prod(each.shape):,} values" for each in series]
    return lines and ["", "Long series (summary() lists each value):", *lines]


def effects_lines(effects: Sequence[Marginal], drawn: bool) -> list[str]:
    """Their means are left out unless they are `drawn` already."""
    if not effects:
        return []
    lines = ["", "Group effects (summary() and the report list each):"]
    for each in effects:
        line = f"  {printable(each.name)}: {counted(each.shape[0], 'group')}"
        if drawn and 0 < math.prod(each.shape) <= _MOST_AVERAGED:
            means = each.mean()
            spread = np.ptp(means) if 0 < np.ptp(means) < np.inf else 1
            line += (
                f", with means from {number(means.min(), spread)} to {number(means.max(), spread)}"
            )
        lines.append(line)
    return lines
