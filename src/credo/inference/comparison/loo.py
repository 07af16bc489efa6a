"""Leave-one-out cross-validation, and the comparison of models by it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.threads import Crew, available_cores
from credo.errors import DataError, InferenceWarning, ModelError, quoted
from credo.graph import Array, constant, plain
from credo.inference.fitted import Fit
from credo.model import Joint, Outcome
from credo.results.comparison.left_out import by_importance, exactly, without_own_states
from credo.results.comparison.pointwise import used_events
from credo.results.comparison.same_data import observed, require_same_data
from credo.results.labels import printable, scalar_name
from credo.results.marginals.tables import TextTable
from credo.results.weighting.pareto import k_limit

if TYPE_CHECKING:
    import pandas as pd

_MOST_NAMED = 10


@dataclass(frozen=True, eq=False)
class Loo:
    """How well each observation is predicted from all the others."""

    #: log p(y_i | the others), shaped like the events of a single outcome, and otherwise one
    #: outcome after another. A missing row has NaN.
    pointwise: Array
    #: Likewise. It is 0 where the answer needs no importance sampling.
    pareto_k: Array
    #: Which entries were observed.
    used: Array
    method: str
    #: The rows whose Pareto k is too high, by name.
    bad_rows: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    #: How many times each entry counts. One copy of a row is left out, or all of a lighter row.
    weights: Array | float = 1.0

    @property
    def counts(self) -> Array:
        """The weights of the entries that were observed."""
        return np.broadcast_to(self.weights, self.used.shape)[self.used]

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the rows."""
        return float(self.counts @ self.pointwise[self.used])

    @property
    def se(self) -> float:
        """Its standard error, from the variation between rows."""
        return _error_of_sum(self.pointwise[self.used], self.counts)

    def __repr__(self) -> str:
        head = f"elpd {self.elpd:.2f} ± {self.se:.2f} on {self.used.sum()} rows ({self.method})."
        return "\n".join([head, *(f"  UNRELIABLE: {problem}" for problem in self.problems)])

    def _repr_html_(self) -> str:
        row = [self.method, f"{self.elpd:.2f}", f"{self.se:.2f}", str(self.used.sum())]
        problems = [f"UNRELIABLE: {problem}" for problem in self.problems]
        return TextTable(["", "elpd", "se", "rows"], [row], below=problems).html()


def loo(posterior: Fit) -> Loo:
    found = _loo(posterior)
    if found.problems:
        warnings.warn(" ".join(found.problems), InferenceWarning, stacklevel=3)
    return found


def compare(posteriors: Mapping[str, Fit]) -> pd.DataFrame:
    """A pandas table of fits to the same data, best first, by leave-one-out prediction.

    `elpd_diff` is the gap to the best, and `dse` the standard error of that gap.
    """
    import pandas as pd

    fits = list(posteriors.values()) if isinstance(posteriors, Mapping) else []
    if not fits or not all(isinstance(each, Fit) for each in fits):
        raise ModelError("compare takes a dict of fits by name: {'a': cr.fit(a), 'b': cr.fit(b)}.")
    order = [outcome.name for outcome in observed(fits[0].joint)]
    joints = {name: _in_order(each.joint, order) for name, each in posteriors.items()}
    require_same_data({repr(name): joint for name, joint in joints.items()}, in_order=True)
    results = {name: _loo(posteriors[name], joint) for name, joint in joints.items()}
    rows = {name: each.pointwise[each.used] for name, each in results.items()}
    if len(counts := sorted({len(each) for each in rows.values()})) > 1:
        raise DataError(
            f"The same values make {counts[0]} rows in one fit and {counts[-1]} in another, so "
            "different things would be left out.\n  Group them into rows in the same way."
        )
    ranked = sorted(results, key=lambda name: np.nan_to_num(-results[name].elpd, nan=np.inf))
    for name in (name for name in ranked if results[name].problems):
        warnings.warn(
            f"{name!r}: {' '.join(results[name].problems)}", InferenceWarning, stacklevel=2
        )
    gaps = [rows[name] - rows[ranked[0]] for name in ranked]
    weights = results[ranked[0]].counts
    columns = {
        "elpd": [results[name].elpd for name in ranked],
        "se": [results[name].se for name in ranked],
        "elpd_diff": [weights @ gap for gap in gaps],
        "dse": [_error_of_sum(gap, weights) for gap in gaps],
        "bad_rows": [len(results[name].bad_rows) for name in ranked],
        "reliable": [not results[name].problems for name in ranked],
    }
    return pd.DataFrame(columns, index=ranked)


def _in_order(joint: Joint, names: list[str]) -> Joint:
    """With its observed outcomes in the order of `names`, if those are their names."""
    if sorted(names) != sorted(outcome.name for outcome in observed(joint)):
        return joint
    return replace(joint, outcomes=tuple(joint[name] for name in names))


def _error_of_sum(terms: Array, weights: Array) -> float:
    with np.errstate(invalid="ignore"):
        return math.sqrt(weights @ (terms - weights @ terms / weights.sum()) ** 2)


def _loo(posterior: Fit, joint: Joint | None = None) -> Loo:
    joint = joint or posterior.joint
    outcomes, limit = _outcomes(joint), k_limit(posterior.draw_count)
    on_a_grid = posterior.deduction if posterior.method in ("exact", "quadrature") else None
    problems = [f"The fit failed its checks. {each}" for each in posterior.diagnostics.problems[:1]]
    methods: dict[str, None] = {}
    parts, bad = [], []
    for declared in outcomes:
        outcome = without_own_states(declared, joint)
        events, shape = used_events(outcome), plain(outcome.batch_shape)
        moving = declared.has_moving_support
        counts = outcome.counts.ravel()[events]
        outcome = replace(outcome, weight=None)
        exact = len(events) and not moving and (counts >= 1).all()
        terms = exactly(outcome, posterior.plan, on_a_grid) if exact else None
        k = np.zeros(len(events))
        if len(events):
            methods["exact" if terms is not None else "Pareto-smoothed importance sampling"] = None
        if terms is None:
            terms, k = _by_share(posterior, outcome, np.minimum(declared.counts, 1))
        if moving:
            problems.append(
                f"The range of {outcome.name!r} depends on unknowns, so a row can rule out values "
                "that no weighting brings back. Refit without each extreme row."
            )
        labels = joint.labels(outcome)[: len(shape)]
        bad += [
            scalar_name(outcome.name, labels, np.unravel_index(at, shape))
            for at in events[~(k <= limit)]
        ]
        part = np.full((4, math.prod(shape)), np.nan)
        part[:, events] = terms, k, np.ones(len(events)), counts
        parts.append(part.reshape(4, *(shape or (1,))) if len(outcomes) == 1 else part)
    if fixed := posterior.hyperparameters:
        problems.append(
            f"Empirical Bayes chose {quoted(fixed)} from all the rows, which "
            "flatters each prediction. To allow for that, use cr.fit."
        )
    if bad:
        named = ", ".join(map(printable, bad[:_MOST_NAMED])) + ", ..." * (len(bad) > _MOST_NAMED)
        problems.append(
            f"Pareto k is over {limit:.2g} for {len(bad)} of the rows ({named}): the posterior "
            "moves too far without them. Refit without each, or use a more robust likelihood."
        )
    pointwise, k, used, weights = np.concatenate(parts, axis=1)
    return Loo(pointwise, k, used == 1, " and ".join(methods), tuple(bad), tuple(problems), weights)


def _outcomes(joint: Joint) -> list[Outcome]:
    for factor in (each for each in joint.factors if each.role == "likelihood"):
        raise ModelError(
            f"The likelihood factor {factor.name!r} is not divided into rows that can be left "
            "out.\n  Write it as a subclass of cr.Distribution, and use m.observe."
        )
    outcomes = observed(joint)
    if not any(outcome.events_used for outcome in outcomes):
        raise ModelError("The model has no observations to leave out.")
    for each in (o for o in outcomes if o.shape and not o.batch_shape):
        raise ModelError(
            f"All of {each.name!r} is one event of a {each.dist.family}, so it has no rows that "
            "can be left out one at a time.\n  Compare forecasts, or use post.log_evidence()."
        )
    return outcomes


def _by_share(posterior: Fit, outcome: Outcome, shares: Array) -> tuple[Array, Array]:
    """Without the share s of each row, its density is E[p^(1 - s)] / E[p^-s]."""
    if (shares.ravel()[used_events(outcome)] == 1).all():
        return _by_importance(posterior, outcome)
    terms, k = _by_importance(posterior, replace(outcome, weight=constant(shares)))
    return terms - _by_importance(posterior, replace(outcome, weight=constant(shares - 1)))[0], k


def _by_importance(posterior: Fit, outcome: Outcome) -> tuple[Array, Array]:
    values = posterior.all_draws("Leave-one-out")
    with Crew(posterior.settings.threads or available_cores()) as crew:
        terms, k = by_importance(
            outcome, values, posterior.draw_count, _efficiency(posterior), crew
        )
    return terms, np.where(k == -np.inf, 0.0, k)


def _efficiency(posterior: Fit) -> float:
    """The average effective sample size of the stored unknowns, over the number of draws."""
    stored = [posterior[u.name] for u in posterior.joint.unknowns if u.name in posterior]
    if posterior.result.independent or not stored:
        return 1.0
    sizes = np.hstack([np.ravel(each.convergence.ess_mean) for each in stored])
    known = sizes[np.isfinite(sizes)]
    return float(known.mean()) / posterior.draw_count if known.size else 1.0
