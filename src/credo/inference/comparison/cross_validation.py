"""Cross-validation by rows, groups or folds. Each is scored in the cheapest way that is right:

exactly, by importance weights, by weights once its own effect is integrated out, or by a refit.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.threads import Crew, available_cores
from credo.errors import CredoError, DataError, InferenceWarning, ModelError, quoted
from credo.graph import Array, constant
from credo.inference.comparison.folds import Events, Fold, random_folds
from credo.inference.comparison.scoring import (
    WEIGHTS,
    Scores,
    affordable_refits,
    draws_of,
    exact_laws,
)
from credo.inference.effects.tables import By
from credo.inference.fitted import Fit
from credo.inference.running.progress import Progress
from credo.inference.settings import Seed, entropy_of, require_count
from credo.model import Outcome
from credo.planner.discontinuities import has_jumps
from credo.planner.usage import discrete_unknowns
from credo.results.comparison.held_out import FEW_DRAWS, averaged, log_average
from credo.results.comparison.left_out import by_importance, exactly, without_gaussians
from credo.results.comparison.own_effects import OwnEffects, own_effects
from credo.results.comparison.own_states import without_own_states
from credo.results.comparison.shared_states import (
    hold_change_points,
    shared_states,
    without_shared_states,
)
from credo.results.comparison.validation import CrossValidation, comparison_table
from credo.results.weighting.pareto import k_limit, pareto_smooth

if TYPE_CHECKING:
    import pandas as pd

#: The rows of a fold share one set of weights, and so their errors add up. Under this k, the
#: weights have a variance.
_FOLD_K = 0.5
#: An effect that more rows than this inform is not what makes one of them influential.
_MOST_KEPT_ROWS = 20


def loo(fit: Fit, by: By, refits: int | None) -> CrossValidation:
    if refits is not None:
        require_count("refits", refits, 0)
    events = Events(fit)
    refits = affordable_refits(fit) if refits is None else refits
    if by is not None:
        groups = events.groups(by)
        parts = events.whole_folds(groups)
        found = _by_folds(events, parts, refits, len(parts)).result("each group")
        return replace(found, folds=events.shaped(groups), groups=events.shaped(groups))
    scores, limit = Scores(events), k_limit(fit.draw_count)
    first, k, has_state = np.zeros((3, events.size))
    for outcome, own, _ in events.by_outcome(events.used):
        at = events.used[own]
        first[at], k[at], has_state[at] = _each_row(fit, outcome, scores)
    # An estimate of k is rough, and rows just under the limit still add up to a bias.
    doubtful = np.flatnonzero(~(k <= (limit / 2 if (~(k <= limit)).any() else limit)))
    sure = np.setdiff1d(events.used, doubtful)
    scores.add(Fold(sure, events.counts[sure]), first[sure], k[sure])
    rows = [Fold(np.array([at]), np.minimum(events.counts[[at]], 1)) for at in doubtful]
    weighted: list[FoldScore | None] = [(first[[at]], k[at]) for at in doubtful]
    # These integrals take discrete states as they were drawn.
    waiting = np.flatnonzero(has_state[doubtful] == 0)
    for integrate in (_without_gaussians, _without_own_effects):
        found_now = integrate(events, [rows[row] for row in waiting], scores)
        for row, better in zip(waiting, found_now, strict=True):
            # Where weights on fewer unknowns fail, a good k for those on more is only luck.
            if better and (better[1] <= limit or integrate is _without_gaussians):
                weighted[row] = better
        waiting = waiting[np.array([each is None for each in found_now], bool)]
    _settle(rows, weighted, limit, refits, scores)
    for outcome in (each for each in events.outcomes if each.has_moving_support):
        scores.problems.append(
            f"The range of {outcome.name!r} depends on unknowns, so a row can rule out values "
            "that no weighting brings back. Use post.kfold, which refits."
        )
    return scores.result("each row")


def kfold(fit: Fit, k: int, by: By, seed: Seed) -> CrossValidation:
    require_count("k", k, 2)
    events = Events(fit)
    units = np.arange(events.size) if by is None else events.groups(by)
    count = events.counts.sum() if by is None else len(np.unique(units[events.used]))
    if k > count:
        raise DataError(
            f"There are {count:g} {'rows' if by is None else 'groups'}: too few for {k} folds."
        )
    # By default every fit of the same rows gets the same folds, so that they can be compared.
    rng = np.random.default_rng(0 if seed is None else entropy_of(seed))
    folds = random_folds(units, events.used, k, rng)
    parts = events.dealt_folds(folds, k) if by is None else events.whole_folds(folds)
    scores = _by_folds(events, parts, k, 0 if by is None else int(count))
    found = scores.result(f"each of {k} folds" + " of groups" * (by is not None))
    return replace(
        found, folds=events.shaped(folds), groups=None if by is None else events.shaped(units)
    )


def compare(posteriors: Mapping[str, Fit | CrossValidation]) -> pd.DataFrame:
    """A pandas table of fits to the same data, best first, by how well they predict unseen rows.

    Give fits, for leave-one-out, or the results of their `loo`, `kfold` or `leave_future_out`.
    `elpd_diff` is the gap to the best, `dse` its standard error, and `weight` the model's share of
    the mixture that predicts best (stacking).
    """
    given = list(posteriors.values()) if isinstance(posteriors, Mapping) else []
    if not given or not all(isinstance(each, Fit | CrossValidation) for each in given):
        raise ModelError("compare takes a dict of fits by name: {'a': cr.fit(a), 'b': cr.fit(b)}.")
    results = {
        name: loo(each, None, None) if isinstance(each, Fit) else each
        for name, each in posteriors.items()
    }
    table = comparison_table(results)
    for name in (name for name in table.index if results[name].problems):
        message = f"{name!r}: {' '.join(results[name].problems)}"
        warnings.warn(message, InferenceWarning, stacklevel=2)
    return table


def _each_row(fit: Fit, declared: Outcome, scores: Scores) -> tuple[Array, Array, Array]:
    """For each used event: its density without one copy, Pareto k, and whether it holds a state."""
    outcome, blind = without_own_states(declared, fit.joint)
    terms, k, is_exact = _as_fitted(fit, outcome, scores)
    used = declared.used_events
    blind = blind[used] | hold_change_points(declared, fit.joint, lambda: draws_of(fit))
    held = np.zeros(len(used), bool)
    if (shared := shared_states(outcome, fit.joint)) and not blind.all():
        summed, own_k = without_shared_states(declared, shared, fit.joint, draws_of(fit), is_exact)
        if (held := ~np.isnan(own_k)).any():
            scores.methods[f"sums over {quoted(z.name for z in shared)}"] = None
        terms, k = np.where(np.isfinite(summed), summed, terms), np.where(held, own_k, k)
        # Those sums are for whole rows, given any state of their own.
        blind |= held & ((outcome is not declared) | (declared.counts.ravel()[used] < 1))
    return terms, np.select([blind, k == -np.inf], [np.inf, 0.0], k), blind | held


def _as_fitted(fit: Fit, declared: Outcome, scores: Scores) -> tuple[Array, Array, bool]:
    """The same, in closed form or by weights on every unknown, and whether it is the former."""
    outcome, shares = replace(declared, weight=None), np.minimum(declared.counts, 1)
    whole = (shares.ravel()[outcome.used_events] == 1).all()
    may_be_exact = whole and not declared.has_moving_support
    if may_be_exact and (terms := exactly(outcome, fit.plan, exact_laws(fit))) is not None:
        scores.methods["exact"] = None
        return terms, np.zeros(len(terms)), True
    scores.methods[WEIGHTS] = None
    values, efficiency = fit.all_draws("Leave-one-out"), _efficiency(fit)
    with Crew(fit.settings.threads or available_cores()) as crew:

        def weighted(powers: Array | None) -> tuple[Array, Array]:
            powered = replace(outcome, weight=None if powers is None else constant(powers))
            return by_importance(powered, values, fit.draw_count, efficiency, crew)

        terms, k = weighted(None if whole else shares)
        if not whole:  # Without the share s of a row, its density is E[p^(1 - s)] / E[p^-s].
            terms = terms - weighted(shares - 1)[0]
    return terms, k, False


def _efficiency(fit: Fit) -> float:
    """The average effective sample size of the stored unknowns, over the number of draws."""
    stored = [fit[u.name] for u in fit.joint.unknowns if u.name in fit]
    if fit.result.independent or not stored:
        return 1.0
    sizes = np.hstack([np.ravel(each.convergence.ess_mean) for each in stored])
    known = sizes[np.isfinite(sizes)]
    return float(known.mean()) / fit.draw_count if known.size else 1.0


#: The log density of each event of a fold, and the Pareto k of the weights that gave them.
FoldScore = tuple[Array, float]


def _by_folds(events: Events, folds: Sequence[Fold], refits: int, groups: int = 0) -> Scores:
    scores, fit = Scores(events), events.fit
    found: list[FoldScore | None] = [None] * len(folds)
    # Weights cannot bring back values that the rows ruled out, and k does not show that.
    blind = events.has_moving_support or discrete_unknowns(fit.joint) or has_jumps(fit.joint)
    if not blind and (fit.method != "exact" or len(folds) > refits):
        found = _without_own_effects(events, folds, scores)
        # Nor can k be relied on where each group may have unknowns of its own.
        if not 0 < groups <= sum(each.node.size for each in fit.joint.unknowns):
            for at, fold in enumerate(folds):
                found[at] = found[at] or _reweighted(events, fold, scores)
    _settle(folds, found, _FOLD_K, refits, scores)
    return scores


def _settle(
    folds: Sequence[Fold],
    found: Sequence[FoldScore | None],
    limit: float,
    refits: int,
    scores: Scores,
) -> None:
    """Keep what weights gave where k is under the limit, and refit for the worst of the rest."""
    k = np.nan_to_num([each[1] if each else np.inf for each in found], nan=np.inf, posinf=np.inf)
    worst = set(np.argsort(-k, kind="stable")[: min(refits, (k > limit).sum())].tolist())
    with Progress(scores.events.fit.settings.progress) as progress:
        for at, (fold, each) in enumerate(zip(folds, found, strict=True)):
            progress.show("Refitting", scores.refits, len(worst))
            try:
                again = scores.refit(scores.events.without(fold)) if at in worst else None
            except CredoError as error:  # Without its rows, a flat prior may have no posterior.
                scores.problems.append(f"A refit was refused. {error}")
                again = None
            if again is None:
                terms = each[0] if each else np.full(len(fold.at), np.nan)
                scores.add(fold, terms, k[at], trusted=k[at] <= limit)
            else:
                scores.add_unseen(fold, again)
    if (left := (k > limit).sum() - len(worst)) > 0:
        scores.problems.append(
            f"Pareto k is over {limit:.2g} where the posterior moves too far without a row or "
            f"group, and that would take {left} more refits. Allow them with "
            f"refits={left + len(worst)}, or use post.kfold."
        )


def _reweighted(events: Events, fold: Fold, scores: Scores) -> FoldScore | None:
    draws = draws_of(events.fit).thinned(FEW_DRAWS)
    parts = list(events.by_outcome(fold.at))
    ratios = -np.sum([draws.total(outcome, at, fold.copies[own]) for outcome, own, at in parts], 0)
    log_weights, k = pareto_smooth(ratios)
    terms = np.full(len(fold.at), np.nan)
    if k <= _FOLD_K:
        scores.methods[WEIGHTS] = None
        for outcome, own, at in parts:
            terms[own] = averaged(outcome, at, draws, log_weights)[0]
    return terms, max(k, 0.0)


def _without_gaussians(
    events: Events, rows: Sequence[Fold], scores: Scores
) -> list[FoldScore | None]:
    """For each whole row of a Normal outcome whose Gaussian unknowns the plan integrated out."""
    found: list[FoldScore | None] = [None] * len(rows)
    whole = np.flatnonzero([row.copies[0] == 1 for row in rows])
    places = np.array([row.at[0] for row in rows], int)[whole]
    for outcome, own, at in events.by_outcome(places):
        draws, among = draws_of(events.fit).thinned(FEW_DRAWS), outcome.used_events.searchsorted(at)
        scored = without_gaussians(replace(outcome, weight=None), among, events.fit.plan, draws)
        if scored is not None:
            scores.methods["integrals over the Gaussian unknowns"] = None
            for row, (term, k) in zip(whole[own], scored.T, strict=True):
                found[row] = np.array([term]), max(k, 0.0)
    return found


def _without_own_effects(
    events: Events, folds: Sequence[Fold], scores: Scores
) -> list[FoldScore | None]:
    """For each fold whose rows share an effect that few others inform."""
    found: list[FoldScore | None] = [None] * len(folds)
    joint = events.fit.joint
    for outcome, own, _ in events.by_outcome(np.arange(events.size)) if folds else ():
        for effects in own_effects(joint, without_own_states(outcome, joint)[0]):
            waiting = [at for at, each in enumerate(found) if each is None]
            local = {at: replace(folds[at], at=folds[at].at - own[0]) for at in waiting}
            for at, each in _integrated(effects, local, events.counts[own], events.fit).items():
                found[at] = each
                scores.methods |= dict.fromkeys(
                    [WEIGHTS, f"integrals over {effects.unknown.name!r}"]
                )
    return found


def _integrated(
    effects: OwnEffects, folds: Mapping[int, Fold], counts: Array, fit: Fit
) -> dict[int, FoldScore]:
    """With Z(A) the integral over the rows A: weights Z(kept) / Z(all) on Z(kept, i) / Z(kept)."""
    owners, sets, spans = effects.owners, list[tuple[Array, Array]](), {}
    order = np.flatnonzero(counts)[np.argsort(owners[counts > 0], kind="stable")]
    ranked = owners[order]
    for key, fold in folds.items():
        if fold.at.min() < 0 or fold.at.max() >= len(owners) or np.ptp(owners[fold.at]):
            continue
        owner = owners[fold.at[0]]
        rows = order[slice(*np.searchsorted(ranked, [owner, owner + 1]))]
        kept = counts[rows].copy()
        kept[np.searchsorted(rows, fold.at)] -= fold.copies
        if owner >= 0 and np.count_nonzero(kept) * len(fold.at) <= _MOST_KEPT_ROWS:
            with_each = [(rows, kept + (rows == at)) for at in fold.at]
            is_all = np.array_equal(with_each[0][1], counts[rows])
            spans[key] = len(sets), len(fold.at), len(sets) + (1 if is_all else 1 + len(fold.at))
            sets += [(rows, kept), *with_each, *([] if is_all else [(rows, counts[rows])])]
    logs = effects.log_integrals(sets, draws_of(fit).thinned(FEW_DRAWS)) if sets else np.zeros(0)
    found = {}
    for key, (start, size, whole) in spans.items():
        log_weights, k = pareto_smooth(logs[:, start] - logs[:, whole])
        gains = logs[:, start + 1 : start + 1 + size] - logs[:, [start]]
        terms = log_average(gains, log_weights)[0]
        if np.isfinite(terms).all():
            found[key] = terms, max(k, 0.0)
    return found
