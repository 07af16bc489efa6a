"""Say what a conjugate update did, and how prior and data share its mean."""

from __future__ import annotations

import numpy as np

from credo.distributions.conjugacy import GAMMA, INVERSE_GAMMA, Arguments, Form, NaturalForm, added
from credo.graph import Array, Node, evaluate, evaluate_all
from credo.planner.wording import span


def shares(form: Form, prior: Arguments, gains: Arguments, rows: Node, counts: bool) -> list[str]:
    """Sentences on the weights and the prior's worth. `counts` is for Poisson outcomes."""
    size, after = form.size(prior), form.size(added(prior, gains))
    if size is None or after is None:
        return [_worth(evaluate(prior[0]))]
    before, weight = evaluate_all([size, size / after])
    sentences, of = [], " of the expected statistic" if isinstance(form, NaturalForm) else ""
    if (before > 0).all():
        sentences.append(
            f"The posterior mean{of} puts weight {span(weight)} on the prior's mean "
            f"and {span(1 - weight)} on the data's estimate."
        )
    worth = before
    if form is INVERSE_GAMMA or (form is GAMMA and not counts):
        worth = evaluate(prior[0] * rows / gains[0])
    worth = worth[np.isfinite(worth) & (worth >= 0)]
    if worth.size:
        unit = " of unit exposure" if counts else ""
        sentences.append(_worth(worth, unit))
    return sentences


def _worth(values: Array, unit: str = "") -> str:
    size = span(values)
    return f"The prior is worth {size} observation{'' if size == '1' else 's'}{unit}."
