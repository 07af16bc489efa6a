"""The result of a prediction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.distributions.traits import traits_of
from credo.graph import Array, Node, constant, plain, substitute, variable
from credo.model import Unknown
from credo.model.rows import Predictive
from credo.results.deduction import Deduction
from credo.results.deduction.entries import origin
from credo.results.marginals.arithmetic import LawOf
from credo.results.marginals.conditional import RaoBlackwell
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import MOST_ROWS, TextTable
from credo.results.predictive.draws import ManyRows, Simulator
from credo.results.predictive.laws import PredictiveDeduction
from credo.results.quantities import Quantities
from credo.results.restore import by_chain


class Prediction(Quantities):
    """Marginals by name. Draw s of each goes with draw s of the posterior that it came from."""

    def __init__(
        self,
        target: Predictive,
        simulator: Simulator,
        fitted: Deduction | None = None,
        independent: bool = True,
        notes: Sequence[str] = (),
    ) -> None:
        self._arguments = target, simulator, fitted, independent, notes
        joint, self._left_out = target.joint, target.left_out
        #: By dimension, the labels that the fit did not have.
        self.new_groups = {dim: list(labels) for dim, labels in target.rows.new_groups.items()}
        #: What the prediction leaves out or takes as new, or why it should not be trusted.
        self.notes = (*notes, *target.rows.notes)
        nodes = {
            each.name: variable(each.name, each.shape, each.node.kind) for each in joint.derived
        }
        meanings = {nodes[each.name]: each.node for each in joint.derived}
        deduction = PredictiveDeduction(fitted, joint.unknowns, meanings)

        def draw(node: Node) -> Array:
            return by_chain(simulator.whole(node), simulator.chains)

        marginals = {}
        for each in joint.derived:
            many = bool(simulator.blocks(each.node))
            marginal = marginals[each.name] = (ManyRows if many else Marginal)(
                each.name,
                joint.labels(each),
                functools.partial(draw, each.node),
                independent,
                functools.partial(deduction.law, nodes[each.name]),
            )
            if isinstance(marginal, ManyRows):
                marginal.simulator, marginal.node = simulator, each.node
            if each.node in joint.unknown_of:
                marginal.missing_moments = _missing_moments(joint.unknown_of[each.node])
            marginal.conditional = functools.partial(self._conditional, nodes[each.name])
        super().__init__(marginals, nodes, deduction)
        self._meanings, self._simulator = meanings, simulator
        self._fitted, self._likelihood = fitted, deduction.likelihood

    def __reduce__(self) -> tuple[object, ...]:
        return Prediction, self._arguments

    def expressions(self, node: Node) -> dict[LawOf, Node]:
        found = super().expressions(node)
        if self._fitted is not None:
            [found[self._fitted.law]] = substitute([node], self._meanings)
        return found

    def _conditional(self, node: Node) -> RaoBlackwell | None:
        """The likelihood of an outcome, or of some of its entries."""
        (node,) = substitute([node], self._meanings)
        source, positions = origin(node)
        if (law := self._likelihood(source)) is None:
            return None
        simulator = self._simulator
        whole = RaoBlackwell(law, source.shape, simulator.given(law.nodes), simulator.size)
        return whole if source is node else whole.entries(positions)

    def __getitem__(self, name: str) -> Marginal:
        if isinstance(name, str) and name in self._left_out:
            raise type(self._left_out[name])(*self._left_out[name].args)
        return super().__getitem__(name)

    def printed(self, most_rows: int = MOST_ROWS) -> TextTable:
        table = super().printed(most_rows)
        left_out = [f"Left out: {error}" for error in self._left_out.values()]
        return replace(table, above=self.notes, below=[*table.below, *left_out])


def _missing_moments(drawn: Unknown) -> Array | None:
    """The mean and sd that its family lacks, whatever the unknown arguments are; else 0."""
    if traits_of(drawn.prior).tails != "power":
        return None
    # An unknown exponent is taken to allow both.
    law = drawn.prior.map_arguments(lambda node, _: constant(5.0) if node.varies else node).at()
    moments = np.array([np.broadcast_to(x, plain(drawn.shape)) for x in (law.mean(), law.std())])
    return None if np.isfinite(moments).all() else np.where(np.isfinite(moments), 0.0, moments)
