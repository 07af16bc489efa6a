"""Named random quantities with joint draws: what a posterior and a prediction have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from credo.errors import ModelError, quoted
from credo.graph import Expr, Node, Operand, to_node, variables
from credo.results.deduction import Deduction
from credo.results.labels import as_list, entry_named, scalar_names
from credo.results.marginals.arithmetic import LawOf, draws_of
from credo.results.marginals.conditional import RaoBlackwell
from credo.results.marginals.labelling import labels_of
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import MOST_ROWS, SummaryRows, TextTable, summary_frame
from credo.results.restore import pooled

if TYPE_CHECKING:
    import pandas as pd

#: A name, a printed entry such as "theta[A]", a marginal, or a list of those.
Names = str | Marginal | Sequence[str | Marginal]


class Quantities:
    """Marginals by name.

    `deduction` finds exact laws of expressions. It comes with `nodes`, each name's expression in
    its terms; every variable in those must have a name too.
    """

    def __init__(
        self, marginals: Mapping[str, Marginal], nodes: Mapping[str, Node], deduction: Deduction
    ) -> None:
        self.marginals, self._nodes, self.deduction = marginals, nodes, deduction
        for name, each in marginals.items():
            each.expressions = functools.partial(self.expressions, nodes[name])
            each.part_law = functools.partial(deduction.part_law, nodes[name])

    def __getitem__(self, name: str) -> Marginal:
        """By a quantity's name, or by a printed entry such as "theta[A]"."""
        if (found := self.locate(name)) is None:
            raise ModelError(f"There is no {name!r}. The names are {quoted(self)}.")
        whole, labels = self.marginals[found[0]], found[1]
        return whole[labels] if labels else whole

    def locate(self, name: object) -> tuple[str, tuple[Hashable, ...]] | None:
        """The quantity that a name refers to, and the labels of its entry if it is one."""
        if not isinstance(name, str):
            return None
        if name in self.marginals:
            return name, ()
        return entry_named(name, {own: each.labels for own, each in self.marginals.items()})

    def __iter__(self) -> Iterator[str]:
        return iter(self.marginals)

    def __contains__(self, name: object) -> bool:
        return self.locate(name) is not None

    def derive(
        self, function: Callable[[Mapping[str, Expr]], Operand], name: str = "derived"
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
        # A constant takes the number of its draws from any quantity.
        sources = used or {node: next(iter(self.marginals.values()))}
        draw = functools.partial(draws_of, name, node, sources)
        independent = all(each.independent for each in used.values())
        law = functools.partial(self.deduction.law, node)
        known = {self._nodes[own]: each.labels for own, each in self.marginals.items()}
        derived = Marginal(name, labels_of(node, known), draw, independent, law)
        derived.expressions = functools.partial(self.expressions, node)
        derived.conditional = functools.partial(self._conditional, node)
        return derived

    def expressions(self, node: Node) -> dict[LawOf, Node]:
        """`node` in the terms of each fit or prediction that its draws are joint with."""
        return {self.deduction.law: node}

    def _conditional(self, node: Node) -> RaoBlackwell | None:
        return None

    def _chosen(self, names: Sequence[Names]) -> list[Marginal]:
        parts: list[list[str | Marginal]] = [as_list(part) for part in names or self]
        return [x if isinstance(x, Marginal) else self[x] for part in parts for x in part]

    def _node_of(self, marginal: Marginal) -> Node:
        if (node := marginal.in_terms_of(self.deduction.law)) is None:
            raise ModelError(f"{marginal.name!r} is not from this fit.")
        return node

    def cov(self, *names: Names) -> pd.DataFrame:
        """The covariances of the scalars of some names (by default all), as a pandas table."""
        import pandas as pd

        chosen = list(dict.fromkeys(self._chosen(names)))
        labels = [label for each in chosen for label in scalar_names(each.name, each.labels)]
        with np.errstate(all="ignore"):
            variances = np.concatenate([np.ravel(each.var()) for each in chosen])
            matrix = self.deduction.covariance([self._node_of(each) for each in chosen])
            if matrix is None:
                # Sampled correlations with the best variances: it stays positive semi-definite.
                rows = [pooled(each.draws) for each in chosen]
                columns = np.hstack([each.reshape(len(each), -1) for each in rows], dtype=float)
                correlation = np.nan_to_num(np.atleast_2d(np.corrcoef(columns, rowvar=False)))
                matrix = correlation * np.outer(np.sqrt(variances), np.sqrt(variances))
        finite = np.isfinite(variances)
        matrix = np.where(np.outer(finite, finite), matrix, np.nan)
        np.fill_diagonal(matrix, variances)
        return pd.DataFrame(matrix, index=labels, columns=labels)

    def summary(self, *names: Names, prob: float = 0.95) -> pd.DataFrame:
        """A pandas table of some names (by default all), with one labelled row for each scalar."""
        marginals = self._chosen(names)
        known = self._summarised_together(marginals, prob)
        return summary_frame([known.get(each) or each.figures(prob) for each in marginals])

    def table(self) -> str:
        """The summary as text, cut short for large quantities."""
        return str(self.printed())

    def printed(self, most_rows: int = MOST_ROWS) -> TextTable:
        """The cells of `table`, with up to so many rows of a quantity in full."""
        return self._table_of([self[name] for name in self], most_rows)

    def _table_of(self, marginals: Sequence[Marginal], most_rows: int) -> TextTable:
        known = self._summarised_together(marginals, 0.95)
        return TextTable.of([known.get(each) or each.preview(most_rows) for each in marginals])

    def _summarised_together(
        self, marginals: Sequence[Marginal], prob: float
    ) -> dict[Marginal, SummaryRows]:
        """Scalars that are mixtures over one grid cost as much together as each does alone."""
        scalars = [
            each
            for each in marginals
            if not each.shape and each is self.marginals.get(each.name)
            if self.deduction.is_gaussian_over_grid(self._nodes[each.name])
        ]
        if len(scalars) < 2 or not (stacked := scalars[0].jointly(np.stack, [scalars], {})).exact:
            return {}
        columns = stacked.figures(prob).columns
        return {
            each: SummaryRows([each.name], {title: x[at : at + 1] for title, x in columns.items()})
            for at, each in enumerate(scalars)
        }

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.printed().html()


class _Expressions(dict[str, Expr]):
    """What the function given to `derive` receives."""

    def __init__(self, quantities: Quantities) -> None:
        super().__init__({name: Expr(node) for name, node in quantities._nodes.items()})
        self._quantities = quantities

    def __missing__(self, name: str) -> Expr:
        return Expr(self._quantities._node_of(self._quantities[name]))
