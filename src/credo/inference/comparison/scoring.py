"""Refit a model without some rows, score rows that a fit has not seen, and gather the scores."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from credo.errors import InferenceWarning, quoted
from credo.graph import Array
from credo.inference.comparison.folds import Events, Fold
from credo.inference.fit import fit_joint
from credo.inference.fitted import Fit
from credo.inference.settings import entropy_of
from credo.model import Joint, Outcome
from credo.results.comparison.held_out import FEWEST_TERMS, from_draws, in_closed_form
from credo.results.comparison.pointwise import Draws
from credo.results.comparison.validation import CrossValidation
from credo.results.deduction import Deduction
from credo.results.labels import printable

WEIGHTS = "Pareto-smoothed importance sampling"
_MOST_NAMED = 10
#: A refit only has to give averages of likelihoods.
_REFIT_DRAWS = 500
#: In evaluations of one row or unknown: what any fit costs, and about a minute's refitting.
_SETUP_WORK, _REFIT_BUDGET = 4e6, 4e9


def draws_of(fit: Fit) -> Draws:
    return Draws(fit.all_draws("Cross-validation"), fit.draw_count)


def exact_laws(fit: Fit) -> Deduction | None:
    return fit.deduction if fit.method in ("exact", "quadrature") else None


def affordable_refits(fit: Fit) -> int:
    """By the work that the fit took. The clock would let a seed give different answers."""
    entries = sum(each.node.size for each in (*fit.joint.unknowns, *fit.joint.outcomes))
    passes = max(fit.result.diagnostics.gradient_evaluations or 0, fit.draw_count)
    return int(_REFIT_BUDGET / (_SETUP_WORK + entries * passes / 2))


def score(fit: Fit, outcome: Outcome, events: Array) -> tuple[Array, Array]:
    """The log predictive density of events that the fit lacks, and whether each is precise."""
    if (terms := in_closed_form(outcome, events, exact_laws(fit))) is not None:
        return terms, np.ones(len(events), bool)
    terms, count = from_draws(fit.joint, outcome, events, draws_of(fit), fit.deduction)
    return terms, count >= FEWEST_TERMS


class Refitter:
    """Fits a model again on fewer rows, and keeps account of the methods and problems met."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.refits = fit, 0
        self.methods: dict[str, None] = {}
        self.problems: list[str] = []

    def refit(self, joint: Joint) -> Fit:
        """By the fit's method, on a random stream of its own."""
        settings = self.fit.settings
        seed = entropy_of(settings.rng(f"refit {self.refits}"))
        draws = min(settings.draws, _REFIT_DRAWS)
        settings = replace(settings, draws=draws, rough=True, keep=None, progress=False)
        again = fit_joint(joint, replace(settings, seed=seed))
        self.refits += 1
        self.problems += [f"A refit failed its checks. {x}" for x in again.diagnostics.problems[:1]]
        return again

    def method(self) -> str:
        refits = [f"{self.refits} refit{'s' * (self.refits > 1)}"] * bool(self.refits)
        return " and ".join([*self.methods, *refits])

    def all_problems(self, bad: tuple[str, ...] = ()) -> tuple[str, ...]:
        """The fit's own, and one of each kind that was met on the way."""
        problems = [f"The fit failed its checks. {x}" for x in self.fit.diagnostics.problems[:1]]
        if fixed := self.fit.hyperparameters:
            problems.append(
                f"Empirical Bayes chose {quoted(fixed)} from all the rows, which "
                "flatters each prediction. To allow for that, use cr.fit."
            )
        if bad:
            named = ", ".join(map(printable, bad[:_MOST_NAMED]))
            named += ", ..." * (len(bad) > _MOST_NAMED)
            problems.append(f"The figures of {len(bad)} of the rows are uncertain ({named}).")
        return (*problems, *{each.split(". ")[0]: each for each in self.problems}.values())


class Scores(Refitter):
    """The densities of left-out rows, as they come in. The copies of a row may be in many folds."""

    def __init__(self, events: Events) -> None:
        super().__init__(events.fit)
        self.events = events
        self._sums, self._copies = np.zeros((2, events.size))
        self._k = np.full(events.size, -np.inf)
        self._trusted = np.ones(events.size, bool)

    def add(self, fold: Fold, terms: Array, k: Array | float, trusted: Array | bool = True) -> None:
        self._sums[fold.at] += fold.copies * terms
        self._copies[fold.at] += fold.copies
        self._k[fold.at] = np.maximum(self._k[fold.at], k)
        self._trusted[fold.at] &= trusted

    def add_unseen(self, fold: Fold, fit: Fit) -> None:
        for outcome, own, events in self.events.by_outcome(fold.at):
            terms, precise = score(fit, outcome, events)
            self.add(Fold(fold.at[own], fold.copies[own]), terms, 0.0, precise)
            if not precise.all():
                self.problems.append(
                    "Some rows are so far from their predictions that few draws come near them. A "
                    "likelihood with heavier tails may suit them."
                )

    def result(self, scheme: str) -> CrossValidation:
        events, scored = self.events, self._copies > 0
        bad = tuple(events.names(np.flatnonzero(~self._trusted)))
        with np.errstate(invalid="ignore"):
            pointwise, k = self._sums / self._copies, np.where(scored, self._k, np.nan)
        return CrossValidation(
            pointwise=events.shaped(pointwise),
            pareto_k=events.shaped(k),
            weights=events.shaped(events.counts * scored),
            method=self.method(),
            joint=replace(events.fit.joint, outcomes=tuple(events.outcomes)),
            scheme=scheme,
            refits=self.refits,
            bad_rows=bad,
            problems=self.all_problems(bad),
        )


def warn_of_problems(found: CrossValidation) -> CrossValidation:
    """Call this from a public verb, so that the warning points at the user's line."""
    if found.problems:
        warnings.warn(" ".join(found.problems), InferenceWarning, stacklevel=3)
    return found
