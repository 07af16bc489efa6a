"""The marginal that `means`, `comparisons` and `slopes` give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from credo.inference.effects.description import Description
from credo.results.labels import printable
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import TextTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from credo.plots.canvas import Target

#: A grid for each of a few subgroups is still printed whole.
_MOST_ROWS = 100


class Effect(Marginal):
    """A marginal that knows what it averages, and so can draw itself."""

    about: Description
    #: What it is, in words, and anything that qualifies it.
    notes: Sequence[str]

    def plot(self, *, prob: float = 0.95, ax: Target = None, data: bool = True) -> Figure:
        """Curves with bands, or points with intervals. Means are drawn over the `data`."""
        from credo.inference.effects.picture import effect_panel
        from credo.plots.canvas import grid_of

        panel, note = effect_panel(self, self.about, prob, data)
        return grid_of([panel], note, ax)

    def _printed(self) -> TextTable:
        return replace(
            TextTable.of([self.preview(_MOST_ROWS)]), above=[*map(printable, self.notes)]
        )
