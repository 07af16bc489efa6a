"""Families of outcomes: how each is read, linked to its predictor, and distributed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from credo import distributions as d
from credo.columns import Label, listed, position
from credo.columns.labels import TRUTHS, denoted, folded
from credo.distributions.composite.scored import FractionalScoredLogistic, ScoredLogistic
from credo.errors import DataError, ModelError
from credo.formulas.pilot import Pilot
from credo.formulas.syntax import Response
from credo.formulas.values import Evaluator, Memory
from credo.graph import Array, Expr
from credo.math import expit, logit

#: The sd of a log precision. It admits measurements that agree to six digits.
_ANY_PRECISION = 5
#: A negative binomial shape. Any larger would let a few big counts dominate the pilot fit.
_NEARLY_POISSON = 30

INVERSE_LINKS: dict[str, Callable[[Expr], Expr]] = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": expit,
}


@dataclass(frozen=True)
class Family:
    link: str
    #: The outcome's distribution, from the linear predictor and the other parameters by name.
    likelihood: Callable[..., d.Distribution]
    #: From the observed outcomes and their trials. The identity link needs none.
    pilot: Callable[[Array, Array], Pilot] | None = None
    #: The default priors of the other parameters, from the observed outcomes and their spread.
    parameters: Mapping[str, Callable[[Array, float], d.Distribution]] = field(default_factory=dict)


def _noise(_: Array, spread: float) -> d.Distribution:
    return d.HalfStudentT(4, spread)


def _count_shape(counts: Array, _: float) -> d.Distribution:
    """Counts can show a shape as large as they are, and beyond that they are Poisson."""
    return d.LogNormal(1.5, max(2, round(float(np.log(max(counts.max(), 1)) - 1.5) / 2, 1)))


def _precision(proportions: Array, _: float) -> d.Distribution:
    """Near 0 or 1, the same relative error takes a precision that is larger by the odds."""
    log_odds = abs(_measured(logit, proportions).offset).mean()
    return d.LogNormal(max(2.5, round(float(log_odds), 1)), _ANY_PRECISION)


def _measured(link: Callable[[Array], Array], y: Array) -> Pilot:
    with np.errstate(all="ignore"):
        return Pilot.of_measurements(link(y))


def _ordinal(eta: Expr, threshold: Expr, scores: Array | None = None) -> d.Distribution:
    if scores is None:
        return d.OrderedLogistic(eta, threshold)
    family = FractionalScoredLogistic if (scores % 1).any() else ScoredLogistic
    return family(eta, threshold, scores)


FAMILIES = {
    "gaussian": Family(
        "identity", lambda eta, sigma: d.Normal(eta, sigma), parameters={"sigma": _noise}
    ),
    "student_t": Family(
        "identity",
        lambda eta, sigma, nu: d.StudentT(nu, mu=eta, sigma=sigma),
        parameters={"sigma": _noise, "nu": lambda *_: d.Gamma(2, 0.1)},
    ),
    "bernoulli": Family("logit", lambda eta: d.Bernoulli(logit_p=eta), Pilot.of_trials),
    "binomial": Family(
        "logit", lambda eta, trials: d.Binomial(trials, logit_p=eta), Pilot.of_trials
    ),
    "poisson": Family(
        "log", lambda eta: d.Poisson(np.exp(eta)), lambda y, _: Pilot.of_counts(y, _NEARLY_POISSON)
    ),
    "negative_binomial": Family(
        "log",
        lambda eta, alpha: d.NegativeBinomial(np.exp(eta), alpha),
        lambda y, _: Pilot.of_counts(y, 1),
        {"alpha": _count_shape},
    ),
    "gamma": Family(
        "log",
        lambda eta, alpha: d.Gamma(alpha, alpha * np.exp(-eta)),
        lambda y, _: _measured(np.log, y),
        {"alpha": lambda *_: d.LogNormal(1.5, _ANY_PRECISION)},
    ),
    "beta": Family(
        "logit",
        lambda eta, kappa: d.Beta(kappa * expit(eta), kappa * expit(-eta)),
        lambda y, _: _measured(logit, y),
        {"kappa": _precision},
    ),
    "ordinal": Family(
        "logit",
        _ordinal,
        lambda y, _: Pilot.of_trials(y, y.max(initial=0)),
    ),
}
_BAMBI_NAMES = {"t": "student_t", "negativebinomial": "negative_binomial", "cumulative": "ordinal"}


def family_name(name: object, response: Response) -> str:
    """The family's own name, if it suits the way the outcome is written."""
    name = _BAMBI_NAMES.get(name, name) if isinstance(name, str) else repr(name)
    if name not in FAMILIES:
        raise ModelError(f"The family must be one of {', '.join(FAMILIES)}, not {name!r}.")
    if (name == "binomial") != (response.trials is not None):
        raise ModelError(
            "The binomial family, and no other, takes an outcome with its trials: "
            "p(successes, trials) ~ x.\n  For one trial a row, use the bernoulli family."
        )
    if response.success is not None and name != "bernoulli":
        raise ModelError("Only the bernoulli family takes a level that counts as success.")
    return str(name)


def outcome(family: str, response: Response, evaluator: Evaluator) -> Array:
    """The observations as numbers, with NaN for the missing ones. Levels are positions."""
    variable = response.variable
    labelled = family == "ordinal" or response.success is not None
    if not (labelled or (family == "bernoulli" and evaluator.is_labelled(variable))):
        try:
            return evaluator.numbers(variable)
        except DataError as error:
            if evaluator.learning and evaluator.is_labelled(variable):
                raise DataError(
                    f"{error}\n  For labels, use the bernoulli or ordinal family."
                ) from None
            raise
    if family == "ordinal" and evaluator.learning:
        _learn_order(response, evaluator)
    elif evaluator.learning and len(seen := evaluator.seen_labels(variable).levels) == 1:
        _add_opposite(variable.name, seen[0], evaluator)
    found = evaluator.labels(variable)
    values = found.codes if family == "ordinal" else found.codes == success(response, found.levels)
    return np.where(found.codes < 0, np.nan, values)


def _learn_order(response: Response, evaluator: Evaluator) -> None:
    name, found = response.name, evaluator.seen_labels(response.variable)
    evaluator.is_labelled(response.variable)  # Raises for a stray word among numbers.
    evaluator.require_order(response.variable)
    if not 2 <= len(found.levels) <= 100:
        raise DataError(
            f"An ordinal outcome has 2 to 100 levels; {name!r} has {len(found.levels)}."
        )
    scores = [x for x in map(denoted, found.levels) if isinstance(x, int | float)]
    if len(set(scores)) == len(found.levels) and scores != list(range(len(scores))):
        evaluator.memory["scores"] = scores


def in_own_values(y: Array, memory: Memory) -> Array:
    """What `outcome` gave, with each level of an ordinal outcome as the number that it is."""
    if "scores" not in memory:
        return y
    return np.array([*memory["scores"], np.nan])[np.nan_to_num(y, nan=-1).astype(int)]


def _add_opposite(name: str, label: Label, evaluator: Evaluator) -> None:
    """An outcome that was always "no" might still have been "yes"."""
    for pair in (["no", "yes"], ["false", "true"]):
        if folded(label) in pair:
            evaluator.memory["levels"][name] = list(pair)


def success(response: Response, levels: list[Label]) -> int:
    """The position of the level that counts as success."""
    name = response.name
    if response.success is not None:
        return position(name, levels, response.success)
    if len(levels) != 2:
        raise DataError(
            f"A bernoulli outcome has two levels, but {name!r} has {len(levels)}: "
            f"{listed(levels)}.\n  To count one of them as success, write {name}['level'] ~ ..."
        )
    return 0 if [TRUTHS.get(folded(level)) for level in levels] == [True, False] else 1
