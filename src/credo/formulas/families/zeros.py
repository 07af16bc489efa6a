"""Zero-inflated and hurdle families: another family with probability `psi`, and otherwise 0."""

from __future__ import annotations

from dataclasses import replace

from credo import distributions as d
from credo.formulas.families.base import Family, Parameter, Quantities
from credo.formulas.families.links import Linked
from credo.formulas.priors.pilot import Pilot
from credo.graph import Expr

_PSI = Parameter(
    "logit", lambda *_: d.Beta(1, 1), pilot=lambda rows: Pilot.of_trials(1.0 * (rows.y > 0), 1)
)


def with_zeros(kind: type[d.ZeroInflated | d.Hurdle], base: Family) -> Family:
    def likelihood(mean: Linked, psi: Expr, **others: Expr) -> d.Distribution:
        return kind(psi, base.likelihood(mean, **others))

    def quantities(mean: Linked, psi: Expr, **others: Expr) -> Quantities:
        own = base.quantities(mean, **others)
        return own | {
            "mu": likelihood(mean, psi, **others).symbolic.mean(),
            "conditional_mu": own["mu"],
        }

    return replace(
        base,
        likelihood=likelihood,
        parameters={**base.parameters, "psi": _PSI},
        facts=tuple(fact for fact in base.facts if fact not in ("event", "start")),
        quantities=quantities,
    )
