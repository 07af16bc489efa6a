"""The inputs of a regression's model: everything that it reads from a table but the outcome."""

from __future__ import annotations

from dataclasses import dataclass, field

from credo.columns import Labelled
from credo.formulas.reading.design import Design
from credo.graph import Array, Expr
from credo.model import Model

FIXED, OFFSET = "design matrix", "total offset"


def group_input(grouping: str) -> str:
    return f"group {grouping}"


def slopes_input(group_term: str) -> str:
    return f"{FIXED} of {group_term}"


@dataclass(frozen=True)
class Inputs:
    """Each has a value for every row, and goes by the name that it has in the model."""

    designs: dict[str, Design] = field(default_factory=dict)
    groups: dict[str, Labelled] = field(default_factory=dict)
    numbers: dict[str, Array] = field(default_factory=dict)

    def arrays(self) -> dict[str, Array]:
        matrices = {name: each.matrix for name, each in self.designs.items()}
        return matrices | {name: each.values for name, each in self.groups.items()} | self.numbers

    def data(self, name: str, model: Model) -> Expr:
        """A design matrix or numbers, declared the first time that they are asked for."""
        if name not in model:
            model.data(
                name, self.designs[name].matrix if name in self.designs else self.numbers[name]
            )
        return model[name]

    def index(self, grouping: str, model: Model) -> Expr:
        """Likewise each row's group, in the dimension `grouping`. New groups get fresh effects."""
        if (name := group_input(grouping)) not in model:
            rows = self.groups[name]
            model.index(name, rows, model.dimension(grouping, rows.levels), new="draw")
        return model[name]
