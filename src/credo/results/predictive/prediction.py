"""The result of a prediction."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from credo.graph import Array, Node, variable
from credo.model.future import Future
from credo.results.deduction import Deduction
from credo.results.marginals.marginal import Marginal
from credo.results.predictive.draws import ManyRows, Simulator
from credo.results.predictive.laws import PredictiveDeduction
from credo.results.quantities import Quantities
from credo.results.restore import by_chain


class Prediction(Quantities):
    """Marginals by name. Draw s of each goes with draw s of the posterior that it came from."""

    def __init__(
        self,
        future: Future,
        simulator: Simulator,
        fitted: Deduction | None = None,
        independent: bool = True,
        notes: Sequence[str] = (),
    ) -> None:
        joint, self._withheld = future.joint, future.withheld
        #: What the prediction leaves out, or why it should not be trusted.
        self.notes = tuple(notes)
        nodes = {
            each.name: variable(each.name, each.shape, each.node.kind) for each in joint.derived
        }
        meanings = {nodes[each.name]: each.node for each in joint.derived}
        deduction = PredictiveDeduction(fitted, joint.unknowns, meanings)

        def draw(node: Node) -> Array:
            return by_chain(simulator.whole(node), simulator.chains)

        marginals = {}
        for each in joint.derived:
            marginal = marginals[each.name] = (
                ManyRows if simulator.blocks(each.node) else Marginal
            )(
                each.name,
                joint.labels(each),
                functools.partial(draw, each.node),
                independent,
                functools.partial(deduction.law, nodes[each.name]),
            )
            if isinstance(marginal, ManyRows):
                marginal.simulator, marginal.node = simulator, each.node
        super().__init__(marginals, nodes, deduction)

    def __getitem__(self, name: str) -> Marginal:
        if isinstance(name, str) and name in self._withheld:
            raise type(self._withheld[name])(*self._withheld[name].args)
        return super().__getitem__(name)

    def __repr__(self) -> str:
        left_out = [f"Left out: {error}" for error in self._withheld.values()]
        return "\n".join([*self.notes, self.table(), *left_out])
