"""Arguments that other libraries take get an error that names Credo's way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar

from credo.errors import ModelError

P = ParamSpec("P")
R = TypeVar("R")


class ForeignArgument(ModelError, TypeError):
    """Python would raise a `TypeError` that says less."""


def instead_of(advice: Mapping[str, str]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`advice` is by the names of arguments, with spaces between them."""
    by_name = {name: text for names, text in advice.items() for name in names.split()}

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            for name in filter(by_name.__contains__, kwargs):
                raise ForeignArgument(f"{function.__name__} takes no {name}=. {by_name[name]}")
            return function(*args, **kwargs)

        return checked

    return decorate
