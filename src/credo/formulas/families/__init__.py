"""Families of outcomes. Each is a `Family` in a file of its kind, and an entry here."""

from __future__ import annotations

import difflib

from credo.distributions import Hurdle, ZeroInflated
from credo.errors import ModelError
from credo.formulas.families.base import Family
from credo.formulas.families.bernoulli import BERNOULLI
from credo.formulas.families.categorical import CATEGORICAL
from credo.formulas.families.counts import BETA_BINOMIAL, BINOMIAL, NEGATIVE_BINOMIAL, POISSON
from credo.formulas.families.cox import COX
from credo.formulas.families.durations import EXPONENTIAL, LOGNORMAL, WEIBULL
from credo.formulas.families.measurements import BETA, GAMMA, GAUSSIAN, SKEW_NORMAL, STUDENT_T
from credo.formulas.families.ordinal import ORDINAL
from credo.formulas.families.zeros import with_zeros
from credo.formulas.notation.response import Response

__all__ = ["FAMILIES", "Family", "family_name", "link_name"]

FAMILIES: dict[str, Family] = {
    "gaussian": GAUSSIAN,
    "student_t": STUDENT_T,
    "skew_normal": SKEW_NORMAL,
    "gamma": GAMMA,
    "beta": BETA,
    "bernoulli": BERNOULLI,
    "binomial": BINOMIAL,
    "beta_binomial": BETA_BINOMIAL,
    "poisson": POISSON,
    "negative_binomial": NEGATIVE_BINOMIAL,
    "ordinal": ORDINAL,
    "categorical": CATEGORICAL,
    "cox": COX,
    "lognormal": LOGNORMAL,
    "weibull": WEIBULL,
    "exponential": EXPONENTIAL,
    "zero_inflated_poisson": with_zeros(ZeroInflated, POISSON),
    "zero_inflated_negative_binomial": with_zeros(ZeroInflated, NEGATIVE_BINOMIAL),
    "zero_inflated_binomial": with_zeros(ZeroInflated, BINOMIAL),
    "hurdle_poisson": with_zeros(Hurdle, POISSON),
    "hurdle_negative_binomial": with_zeros(Hurdle, NEGATIVE_BINOMIAL),
    "hurdle_gamma": with_zeros(Hurdle, GAMMA),
    "hurdle_lognormal": with_zeros(Hurdle, LOGNORMAL),
}
#: Those of Bambi, brms and glmmTMB, without their underscores.
_OTHER_NAMES = {name.replace("_", ""): name for name in FAMILIES} | {
    "normal": "gaussian",
    "t": "student_t",
    "student": "student_t",
    "cumulative": "ordinal",
    "coxph": "cox",
    "nbinom2": "negative_binomial",
}
_WRITTEN = {
    "trials": "its trials, as p(successes, trials)",
    "se": "se(...)",
    "event": "Surv(...)",
    "start": "Surv(...)",
    "censored": "cens(...)",
    "lb": "trunc(...)",
    "ub": "trunc(...)",
}


def family_name(given: object, response: Response) -> str:
    """The family's own name, if it suits the way the outcome is written."""
    plain = str(given).lower().replace("_", "").replace("negbinomial", "negativebinomial")
    if not isinstance(given, str) or (name := _OTHER_NAMES.get(plain)) is None:
        close = difflib.get_close_matches(plain, _OTHER_NAMES, 1, 0.75)
        guess = f" Did you mean {_OTHER_NAMES[close[0]]!r}?" if close else ""
        raise ModelError(
            f"The family must be one of {', '.join(FAMILIES)}, not {given!r}.{guess}\n"
            "  A link has an argument of its own: link='probit'."
        )
    if "trials" in FAMILIES[name].facts and "trials" not in response.facts:
        if name != "binomial":
            raise ModelError(f"The {name} family needs the trials: successes | trials(n) ~ x.")
        name = "bernoulli"
    for fact in (fact for fact in _WRITTEN if fact in response.facts):
        if fact not in FAMILIES[name].facts:
            able = ", ".join(each for each, family in FAMILIES.items() if fact in family.facts)
            raise ModelError(
                f"The {name} family does not take an outcome with {_WRITTEN[fact]}.\n"
                f"  These do: {able}."
            )
    if response.success is not None and name != "bernoulli":
        raise ModelError("Only the bernoulli family takes a level that counts as success.")
    return name


def link_name(given: object, family: str) -> str:
    links = FAMILIES[family].links
    if given is not None and given not in links:
        raise ModelError(
            f"The link of the {family} family must be {' or '.join(map(repr, links))}, not "
            f"{given!r}." + "\n  Other parameters keep their own links." * isinstance(given, dict)
        )
    return str(given or links[0])
