"""What an elimination did, in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from credo.distributions import Distribution
from credo.errors import quoted_with_and
from credo.graph import evaluate, variables
from credo.model import Outcome
from credo.numerics.norms import norm
from credo.planner.gaussian.conditional import Conditional
from credo.planner.gaussian.system import System
from credo.planner.wording import span


def describe(
    system: System, details: Conditional, laws: Mapping[str, Distribution], reasons: Sequence[str]
) -> str:
    text = f"integrated out {quoted_with_and([u.name for u in details.priors.unknowns])} exactly"
    if system.effects:
        text += f", in {system.effects[0].layout.count} groups"
    if given := [node.attrs["name"] for node in variables([details.log_integral])]:
        text += f", given {quoted_with_and(given)}"
    if details.scale:
        text += f"; coefficients are Student-t with {span(details.scale.nu)} degrees of freedom"
    weights = [] if given else _weights(system, details, laws)
    return "\n".join([text + ".", *weights, *(f"Not integrated out: {why}." for why in reasons)])


def _weights(system: System, details: Conditional, laws: Mapping[str, Distribution]) -> list[str]:
    """A prior's weight in the posterior mean is the posterior's variance over its own."""
    rows = sum(term.count for term in system.terms if isinstance(term.source, Outcome))
    priors, lines = {term.source.name: term for term in system.all_terms}, []
    for node in system.removed:
        name = node.attrs["name"]
        prior, law = priors.get(name), laws.get(name)
        if prior is None:
            lines.append(f"{name!r}: the prior is flat, so it has weight 0 and the data weight 1.")
        elif law is not None and prior.chol is None and not prior.mean.varies:
            spread = evaluate(law.nodes[-1])
            sd = norm(spread.T) if law.event_shape else spread
            unit = np.ravel(details.scale.spread)[prior.scale.which] if details.scale else 1.0
            weight = np.minimum(np.square(sd.ravel() / (unit * prior.scale.known)), 1.0)
            line = f"{name!r}: the posterior mean puts weight {span(weight)} on the prior"
            line += f" and {span(1 - weight)} on the data"
            if node in details.shared and weight.max() < 1 - 1e-9:
                line += f"; the prior is worth {span(rows * weight / (1 - weight))} observations"
            lines.append(line + ".")
    return lines
