"""Named random quantities with joint draws: what a posterior and a prediction have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph import Expr, evaluate_batch, to_node, variable
from credo.results.marginal import Marginal
from credo.results.restore import by_chain, pooled


class Quantities:
    def __init__(self, marginals: Mapping[str, Marginal]) -> None:
        self.marginals = marginals

    def __getitem__(self, name: str) -> Marginal:
        if name not in self.marginals:
            raise ModelError(f"There is no {name!r}. The names are {', '.join(map(repr, self))}.")
        return self.marginals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.marginals)

    def derive(self, function: Callable[[Mapping[str, Any]], Any]) -> Marginal:
        """The marginal of a function of the quantities, which it gets by name as expressions."""
        leaves = {name: variable(name, each.shape) for name, each in self.marginals.items()}
        node = to_node(function({name: Expr(leaf) for name, leaf in leaves.items()}))
        first = next(iter(self.marginals.values()))
        values = {leaf: pooled(self[name].draws) for name, leaf in leaves.items()}
        chains, length = first.draws.shape[:2]
        draws = by_chain(evaluate_batch([node], values, chains * length)[0], chains)
        return Marginal("derived", [range(n) for n in node.shape], lambda: draws, first.independent)

    def table(self) -> str:
        rows = []
        for name, each in self.marginals.items():
            columns = np.reshape([each.mean(), each.std(), *each.interval()], (4, -1)).T
            for label, row in zip(scalar_names(name, each.labels), columns, strict=True):
                rows.append(f"{label:16}" + "".join(f"{x:12.4g}" for x in row))
        return "\n".join(rows)


def scalar_names(name: str, labels: Sequence[Sequence[Any]]) -> list[str]:
    """ "theta[A]" and so on, in C order."""
    return [scalar_name(name, labels, at) for at in np.ndindex(*map(len, labels))]


def scalar_name(name: str, labels: Sequence[Sequence[Any]], at: Sequence[int]) -> str:
    inside = ", ".join(str(axis[i]) for axis, i in zip(labels, at, strict=True))
    return f"{name}[{inside}]" if labels else name
