"""Read priors such as x=Normal(0, 1), without evaluating any code."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from credo import distributions
from credo.errors import ModelError

if TYPE_CHECKING:
    from credo.formulas.priors.parameters import Prior

# A name may hold = inside its own brackets, as in bs(x, df=4).
_SEPARATOR = re.compile(r"[=~]")


def parse_priors(texts: Sequence[str]) -> dict[str, Prior]:
    priors: dict[str, Prior] = {}
    for text in texts:
        cuts = (match.start() for match in _SEPARATOR.finditer(text))
        cut = next((at for at in cuts if text[:at].count("(") == text[:at].count(")")), 0)
        name = text[:cut].strip()
        if not name or name in priors:
            raise ModelError(
                f"--prior takes NAME=PRIOR once for each name, such as 'x=Normal(0, 1)', "
                f"not {text!r}."
            )
        priors[name] = _prior(text[cut + 1 :].strip())
    return priors


def _prior(text: str) -> Prior:
    from credo.formulas.notation.expressions import called, literal, syntax_tree, tokenise

    families = distributions.public_families()

    def build(tree: ast.expr) -> Prior:
        if not isinstance(tree, ast.Call):
            return cast("Prior", literal(tree))  # Checked when its parameter is declared.
        name = called(tree).removeprefix("cr.")
        if name not in families:
            raise ModelError(f"The distributions are {', '.join(sorted(families))}.")
        named = {str(each.arg): build(each.value) for each in tree.keywords}
        return families[name](*map(build, tree.args), **named)

    try:
        return build(syntax_tree(tokenise(text)))
    except (ModelError, TypeError, ValueError) as error:
        reason = str(error).replace("formula", "prior")
        raise ModelError(f"The prior {text!r} is not valid. {reason}") from None
