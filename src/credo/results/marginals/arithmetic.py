"""Operators and NumPy's functions on marginals. They act draw by draw, so jointly."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from credo.distributions import Distribution
from credo.errors import ModelError
from credo.graph import Array, Expr, Node, constant, evaluate_batch, variable, variables
from credo.graph.expression import pandas_index
from credo.graph.operators import Operators
from credo.results.labels import Labels, shortened
from credo.results.marginals.labelling import labels_of, require_aligned
from credo.results.restore import by_chain, pooled
from credo.results.rounding import warn_if_rounded

#: Finds the exact laws of expressions in the variables of one fit or prediction.
LawOf = Callable[[Node], Distribution | None]
_SIGNS: dict[object, str] = {
    np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.floor_divide: "//",
    np.remainder: "%", np.power: "**", np.matmul: "@", np.bitwise_and: "&",
    np.bitwise_or: "|", np.bitwise_xor: "^", np.less: "<", np.less_equal: "<=",
    np.greater: ">", np.greater_equal: ">=", np.equal: "==", np.not_equal: "!=",
    np.negative: "-", np.invert: "~",
}  # fmt: skip


class Arithmetic(Operators):
    """The part of a marginal that makes others from it.

    A result is an expression twice over: in its operands, whose draws give its own, and in the
    variables of their fit, which may know its exact law.
    """

    name: str
    labels: Labels
    shape: tuple[int, ...]
    independent: bool
    #: Whether it is an unknown, whose draws lie on a bound only by rounding.
    is_unknown = False
    #: Gives it in the terms of each fit or prediction that its draws are joint with.
    expressions: Callable[[], Mapping[LawOf, Node]] | None = None
    #: Whether its name needs brackets beside an operator.
    _is_operation = False

    __hash__ = object.__hash__

    def _operate(self, ufunc: np.ufunc, *operands: object) -> Self:
        if any(each is None or isinstance(each, str) for each in operands):
            return NotImplemented
        return self.jointly(ufunc, operands, {})

    def __round__(self, ndigits: int = 0) -> Self:
        return self.jointly(np.round, (self, ndigits), {})

    def __bool__(self) -> bool:
        if self._formula[0].kind == "bool":
            raise ModelError(
                f"{self.name!r} is uncertain, so `if`, `and`, `or` and `max` cannot test it.\n"
                "  Its .mean() is its probability. Combine events with &, | and ~."
            )
        return True

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> Self:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.jointly(function, inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if function in (np.shape, np.ndim, np.size):
            return function(np.broadcast_to(0, self.shape), *args[1:], **kwargs)
        return self.jointly(function, args, kwargs)

    def jointly(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> Self:
        """`function` of arguments with marginals among them."""
        operands = [*_marginals_in([*args, *kwargs.values()])]

        def applied(node_of: Callable[[Arithmetic], Node]) -> Node:
            named = {key: _as_expressions(value, node_of) for key, value in kwargs.items()}
            result = function(*(_as_expressions(arg, node_of) for arg in args), **named)
            if not isinstance(result, Expr):
                raise ModelError(f"{function.__name__} gives several arrays. Use post.derive.")
            return result.node

        if isinstance(function, np.ufunc) or function in (np.where, np.clip, np.dot):
            _require_aligned(args, function in (np.matmul, np.dot))
        fits = [fit for fit in self._terms if all(fit in each._terms for each in operands)]
        if not fits:
            raise ModelError(
                f"{' and '.join(repr(each.name) for each in operands[:2])} are not from one fit, "
                "so their draws are not joint.\n  Fit both in one model. Or, if they are "
                "independent and were fitted with different seeds, combine their .draws."
            )
        node = applied(lambda each: each._formula[0])
        terms = {fit: applied(functools.partial(_term, fit)) for fit in fits}
        leaves = {leaf: base for each in operands for leaf, base in each._formula[1].items()}
        known = {each._formula[0]: each.labels for each in operands}
        name = _name(function, args)
        result = self._plain_class()(
            f"({name})" if function in _SIGNS and node.shape else name,
            labels_of(node, known, strict=True),
            functools.partial(draws_of, name, node, leaves),
            all(each.independent for each in operands),
            functools.partial(fits[0], terms[fits[0]]),
        )
        result._formula, result._terms = (node, leaves), terms
        result._is_operation = function in _SIGNS and not node.shape
        return result

    def in_terms_of(self, fit: LawOf) -> Node | None:
        """Its expression in the variables of a fit, if it comes from that one."""
        return self._terms.get(fit)

    @functools.cached_property
    def draws(self) -> Array:
        raise NotImplementedError

    def _plain_class(self) -> Callable[..., Self]:
        """That of results, which need none of what a subclass of `Marginal` adds."""
        raise NotImplementedError

    @functools.cached_property
    def _terms(self) -> Mapping[LawOf, Node]:
        """One that has left its fit is joint with nothing but its own entries."""
        if self.expressions is not None:
            return self.expressions()
        leaf = variable(self.name, self.shape, constant(self.draws[0, 0]).kind)
        return {lambda node: None: leaf}

    @functools.cached_property
    def _formula(self) -> tuple[Node, Mapping[Node, Arithmetic]]:
        """It as an expression, and the marginal that each variable of that stands for."""
        leaf = variable(self.name, self.shape, next(iter(self._terms.values())).kind)
        return leaf, {leaf: self}


def _term(fit: LawOf, marginal: Arithmetic) -> Node:
    return marginal._terms[fit]


def _marginals_in(value: object) -> Iterator[Arithmetic]:
    if isinstance(value, Arithmetic):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _marginals_in(part)
    elif isinstance(value, Expr):
        raise ModelError("A marginal cannot be combined with an expression. Use post.derive.")


def _as_expressions(value: object, node_of: Callable[[Arithmetic], Node]) -> object:
    if isinstance(value, list | tuple):
        parts = [_as_expressions(part, node_of) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return Expr(node_of(value)) if isinstance(value, Arithmetic) else value


def draws_of(name: str, node: Node, leaves: Mapping[Node, Arithmetic]) -> Array:
    """The draws of an expression, from those of the marginals that its variables stand for."""
    chains, length = next(iter(leaves.values())).draws.shape[:2]
    values = {leaf: pooled(leaves[leaf].draws) for leaf in variables([node])}
    [found] = evaluate_batch([node], values, chains * length)
    unknowns = [leaf for leaf in values if leaves[leaf].is_unknown]
    warn_if_rounded(name, node, values, found, unknowns)
    return by_chain(found, chains)


def _require_aligned(args: Sequence[object], is_product: bool) -> None:
    """With a pandas operand, whose labels an expression does not keep."""
    sides = [x.labels if isinstance(x, Arithmetic) else getattr(x, "axes", ()) for x in args]
    if any(pandas_index(x) is not None for x in args):
        for first, second in itertools.combinations(sides, 2):
            for pair in zip(first[::-1], second[:1] if is_product else second[::-1], strict=False):
                require_aligned(*pair)


def _name(function: Callable[..., object], args: Sequence[object]) -> str:
    """As it was written, more or less."""
    sign, parts = _SIGNS.get(function), []
    for arg in args:
        if isinstance(arg, Arithmetic):
            parts.append(f"({arg.name})" if sign and arg._is_operation else arg.name)
        else:
            parts.append(f"{float(arg):g}" if isinstance(arg, numbers.Real) else "...")
    if sign is None:
        return shortened(f"{function.__name__}({', '.join(parts)})")
    return shortened(f" {sign} ".join(parts) if parts[1:] else sign + parts[0])
