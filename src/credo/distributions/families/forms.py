"""Other ways to give a family's arguments, and the links that they came through."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from credo.distributions.arguments import require_within
from credo.distributions.base import Distribution
from credo.distributions.supports import Support, positive
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Level,
    Numeric,
    Operand,
    Tensor,
    to_expression,
    to_node,
)
from credo.graph.ops import elementwise as ew
from credo.math import expit

#: A family's scale, read in the other form that `scale_from` takes.
precision = property(lambda self: self.sigma**-2)


def chosen_form(dist: Distribution, forms: list[str], **arguments: object) -> str:
    """Which of `forms`, each a list of names such as "mu, sigma", the given arguments make."""
    given = {name for name, value in arguments.items() if value is not None}
    for form in forms:
        if given == set(form.replace(",", " ").split()):
            return form
    wanted = " or ".join(f"({form})" for form in forms if form)
    raise ModelError(f"{dist.family} takes {wanted}, but was given ({', '.join(sorted(given))}).")


def checked(
    dist: Distribution, name: str, value: Operand | None, domain: Support = positive
) -> Expr:
    """An argument that is about to be converted, so that a complaint can still use its name."""
    assert value is not None  # `chosen_form` has seen to that.
    x = to_expression(value)
    if x.node.level is Level.CONSTANT:
        require_within(dist, name, x.node, domain)
    return x


def scale_from(dist: Distribution, sigma: Operand | None, **other: Operand | None) -> Operand:
    """A scale, given as itself or as a precision. It is 1 by default."""
    [(name, value)] = other.items()
    if chosen_form(dist, ["sigma", name, ""], sigma=sigma, **other) == name:
        return checked(dist, name, value) ** -0.5
    return 1.0 if sigma is None else sigma


def probability_from(
    dist: Distribution,
    p: Operand | None,
    logit_p: Operand | None,
    inverse_link: Callable[[Expr], Tensor] = expit,
) -> Operand | None:
    chosen_form(dist, ["p", "logit_p"], p=p, logit_p=logit_p)
    return p if logit_p is None else inverse_link(to_expression(logit_p))


def as_integers(dist: Distribution, value: Array) -> Array:
    """An argument in the type that NumPy's samplers of whole numbers take."""
    if np.any(np.abs(1.0 * value) >= 2.0**63):
        raise ModelError(f"{dist.family} cannot draw whole numbers beyond 2^63.")
    return np.asarray(value, np.int64)


def ratio(a: Expr, b: Numeric) -> Tensor:
    """a / b, by way of logarithms if b is an exponential, whose overflow would spoil gradients."""
    return a * np.exp(-np.log(b)) if to_node(b).op is ew.exp else a / b
