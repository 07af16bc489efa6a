"""Named random quantities with joint draws: what a posterior and a prediction have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from credo.errors import ModelError, quoted
from credo.graph import Array, Axis, Expr, Node, evaluate_batch, to_node, variable, variables
from credo.results.deduction import Deduction
from credo.results.labels import Labels, scalar_names
from credo.results.marginals.conditional import RaoBlackwell
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import (
    Columns,
    summary_columns,
    summary_frame,
    table_cells,
    text_table,
)
from credo.results.restore import by_chain, pooled


class Quantities:
    """Marginals by name.

    `deduction` finds exact laws of expressions. It comes with `nodes`, each name's expression in
    its terms; every variable in those must have a name too.
    """

    def __init__(
        self,
        marginals: Mapping[str, Marginal],
        nodes: Mapping[str, Node] | None = None,
        deduction: Deduction | None = None,
    ) -> None:
        self.marginals = marginals
        self._nodes = nodes or {name: variable(name, m.shape) for name, m in marginals.items()}
        self.deduction = deduction or Deduction(
            {self._nodes[name]: functools.partial(getattr, marginals[name], "law") for name in self}
        )
        for name, each in marginals.items() if deduction else ():
            each.part_law = functools.partial(self.deduction.part_law, self._nodes[name])

    def __getitem__(self, name: str) -> Marginal:
        if not isinstance(name, str) or name not in self.marginals:
            raise ModelError(f"There is no {name!r}. The names are {quoted(self)}.")
        return self.marginals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.marginals)

    def __contains__(self, name: object) -> bool:
        return name in self.marginals

    def derive(
        self, function: Callable[[Mapping[str, Any]], Any], name: str = "derived"
    ) -> Marginal:
        """The marginal of a function of the quantities, which it gets by name as expressions."""
        if not callable(function):
            raise ModelError("derive takes a function, such as lambda v: v['a'] - v['b'].")
        value = function(_Expressions(self))
        if value is None:
            raise ModelError("The function given to derive returned None, not an expression.")
        node = to_node(value)
        names = {leaf: each for each, leaf in self._nodes.items() if not leaf.args}
        for leaf in (leaves := variables([node])):
            if leaf not in names:
                raise ModelError(
                    f"The function uses {leaf.attrs['name']!r}, which is not from this fit. "
                    "Take quantities from its argument: lambda v: v['name']."
                )
        used = {leaf: self[names[leaf]] for leaf in leaves}

        def draw() -> Array:
            chains, length = next(iter(used.values() or self.marginals.values())).draws.shape[:2]
            values = {leaf: pooled(each.draws) for leaf, each in used.items()}
            return by_chain(self._evaluate(name, node, values, chains * length), chains)

        independent = all(each.independent for each in used.values())
        law = functools.partial(self.deduction.law, node)
        derived = Marginal(name, self._labels(node), draw, independent, law)
        derived.conditional = functools.partial(self._conditional, node)
        return derived

    def _conditional(self, node: Node) -> RaoBlackwell | None:
        return None

    def _evaluate(self, name: str, node: Node, values: Mapping[Node, Array], size: int) -> Array:
        return evaluate_batch([node], values, size)[0]

    def _labels(self, node: Node) -> Labels:
        """Axes that come from a named dimension keep its labels."""
        known = {
            (axis.name, int(axis)): labels
            for name, each in self.marginals.items()
            for axis, labels in zip(self._nodes[name].shape, each.labels, strict=True)
            if isinstance(axis, Axis)
        }
        return [known.get((getattr(n, "name", ""), int(n)), range(n)) for n in node.shape]

    def cov(self, *names: str) -> Any:
        """The covariances of the scalars of some names (by default all), as a pandas table."""
        import pandas as pd

        chosen = {name: self[name] for name in names or self}
        labels = [
            label for each in chosen.values() for label in scalar_names(each.name, each.labels)
        ]
        with np.errstate(all="ignore"):
            variances = np.concatenate([np.ravel(each.var()) for each in chosen.values()])
            matrix = self.deduction.covariance([self._nodes[name] for name in chosen])
            if matrix is None:
                # Sampled correlations with the best variances: it stays positive semi-definite.
                rows = [pooled(each.draws) for each in chosen.values()]
                columns = np.hstack([each.reshape(len(each), -1) for each in rows], dtype=float)
                correlation = np.nan_to_num(np.atleast_2d(np.corrcoef(columns, rowvar=False)))
                matrix = correlation * np.outer(np.sqrt(variances), np.sqrt(variances))
        finite = np.isfinite(variances)
        matrix = np.where(np.outer(finite, finite), matrix, np.nan)
        np.fill_diagonal(matrix, variances)
        return pd.DataFrame(matrix, index=labels, columns=labels)

    def summary(self, *names: str, prob: float = 0.95) -> Any:
        """A pandas table of some names (by default all), with one labelled row for each scalar."""
        marginals = [self[name] for name in names or self]
        return summary_frame(marginals, prob, self._summarised_together(marginals, prob))

    def table(self) -> str:
        """The summary as text, cut short for large quantities."""
        marginals = [self[name] for name in self]
        return text_table(marginals, self._summarised_together(marginals, 0.95))

    def cells(self, most_rows: int) -> list[list[str]]:
        """The titles and rows of `table`, with up to so many rows of a quantity in full."""
        marginals = [self[name] for name in self]
        return table_cells(marginals, most_rows, self._summarised_together(marginals, 0.95))

    def _summarised_together(
        self, marginals: Sequence[Marginal], prob: float
    ) -> dict[str, Columns]:
        """Scalars that are mixtures over one grid cost as much together as each does alone."""
        scalars = [
            each.name
            for each in marginals
            if not each.shape and self.deduction.is_gaussian_over_grid(self._nodes[each.name])
        ]
        if len(scalars) < 2:
            return {}
        stacked = self.derive(lambda v: np.stack([v[name] for name in scalars]))
        if not stacked.exact:
            return {}
        columns = summary_columns(stacked, prob)
        return {
            name: {title: column[at : at + 1] for title, column in columns.items()}
            for at, name in enumerate(scalars)
        }

    def __repr__(self) -> str:
        return self.table()


class _Expressions(dict[str, Expr]):
    """What the function given to `derive` receives."""

    def __init__(self, quantities: Quantities) -> None:
        super().__init__({name: Expr(node) for name, node in quantities._nodes.items()})
        self._quantities = quantities

    def __missing__(self, name: str) -> Any:
        return self._quantities[name]  # Raises, and lists the names.
