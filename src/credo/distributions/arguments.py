"""The arguments of a distribution: holding them, checking them, and changing them all at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature, signature
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from credo.distributions.custom.subclassing import domain_for, is_foreign, require_free_name
from credo.distributions.supports import Support
from credo.errors import ModelError, first_offender
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Operand,
    Shape,
    Tensor,
    constant,
    evaluate,
    evaluate_all,
    evaluate_batch,
    plain,
    to_node,
)
from credo.graph.node import broadcast_shapes
from credo.graph.ops.elementwise import guard

#: Changes one argument, given how many of its last axes belong to a single event.
ArgumentMap = Callable[[Node, int], Node]
#: A rule that ties arguments together, the argument to blame, and what to say if it fails.
Condition = tuple[Tensor, str, str]
Family = TypeVar("Family", bound="WithArguments")


class WithArguments:
    """The part of `Distribution` that needs no formula."""

    #: Each argument's domain, in order. None marks one that is not an array (a size, a component).
    domains: ClassVar[dict[str, Support | None]] = {}
    defaults: ClassVar[dict[str, Any]] = {}
    #: Arguments that may be infinite, such as bounds.
    may_be_infinite: ClassVar[tuple[str, ...]] = ()

    arguments: dict[str, Any]
    _in_formula = _sealed = False

    def __init__(self, *args: object, **kwargs: object) -> None:
        names = list(self.domains)
        given = self.defaults | dict(zip(names, args, strict=False)) | kwargs
        if (
            len(args) > len(names)
            or set(given) != set(names)
            or set(names[: len(args)]) & set(kwargs)
        ):
            raise ModelError(f"{self.family} takes the arguments ({', '.join(names)}), each once.")
        self.__dict__["arguments"] = {name: self._accept(name, given[name]) for name in names}
        self._validate()

    def _validate(self) -> None:
        self.batch_shape  # noqa: B018  (Raises if the arguments do not broadcast.)
        self.check(Level.CONSTANT)

    def _accept(self, name: str, value: Any) -> object:
        domain = domain_for(self, name, value)
        if domain is None:
            return tuple(value) if isinstance(value, list) else value
        if value is None:
            raise ModelError(f"{self.family} needs a value for {name}.")
        if isinstance(value, WithArguments):
            raise ModelError(
                f"{name} of {self.family} is a distribution, not a value.\n"
                f"  Declare it first: {name} = m.param({name!r}, {value!r})."
            )
        node = to_node(value, name)
        if node.ndim < domain.event_ndim:
            raise ModelError(f"{name} of {self.family} must be {domain.describe()}.")
        return node

    def __setattr__(self, name: str, value: object) -> None:
        require_free_name(type(self), name)
        if self._sealed and name in self.domains:
            raise AttributeError("A distribution cannot be changed. Make a new one.")
        super().__setattr__(name, value)

    @property
    def family(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(f'{k}={shown(v)}' for k, v in self.arguments.items())})"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._state(), other._state()
        return mine.keys() == theirs.keys() and all(_same(mine[k], theirs[k]) for k in mine)

    def __hash__(self) -> int:
        return hash(type(self))

    def _state(self) -> dict[str, object]:
        """The arguments, and any plain attributes that a user's class keeps beside them."""
        own = vars(self).items() if is_foreign(type(self)) else ()
        hidden = ("arguments", "domains", "_in_formula", "_sealed")
        return {name: value for name, value in own if name not in hidden} | self.arguments

    # Structure

    def map_arguments(self, change: ArgumentMap) -> Self:
        """The same family, unchecked, with each array argument changed, in components too."""
        domains = self.domains
        return self._copy(
            arguments={k: _mapped(v, domains[k], change) for k, v in self.arguments.items()}
        )

    def _copy(self, **attributes: object) -> Self:
        new = object.__new__(type(self))
        new.__dict__.update(self.__dict__, **attributes)
        return new

    @property
    def nodes(self) -> list[Node]:
        """Every array argument, those of components too."""
        return [node for node, _ in array_arguments(self)]

    def map_graph(self, transform: Callable[[list[Node]], list[Node]]) -> Self:
        """Apply a transformation of graphs, such as a substitution, to all arguments at once."""
        nodes = self.nodes
        new = dict(zip(nodes, transform(nodes), strict=True))
        return self.map_arguments(lambda node, _: new[node])

    def at(self, values: Mapping[Node, Array] | None = None) -> Self:
        """The distribution with plain numbers for arguments, given values of its variables."""
        if not values and all(node.literal is not None for node in self.nodes):
            return self
        return self.map_graph(lambda nodes: [constant(a) for a in evaluate_all(nodes, values)])

    def over(self, draws: Mapping[Node, Array], size: int, shape: Shape) -> Self:
        """Like `at`, for `size` values of each variable. It broadcasts to (size, *shape)."""
        nodes, ndim = self.nodes, len(shape) - len(self.event_shape)
        varying = [node for node in nodes if node in draws or node.varies]
        arrays = dict(zip(varying, evaluate_batch(varying, draws, size), strict=True))

        def numbers(node: Node, event_ndim: int) -> Node:
            if node not in arrays:
                return constant(evaluate(node))
            padding = (1,) * (ndim + event_ndim - node.ndim)
            return constant(arrays[node].reshape(size, *padding, *node.shape))

        return self.map_arguments(numbers)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the array of independent events that the arguments describe."""
        try:
            return broadcast_shapes(*(n.shape[: n.ndim - e] for n, e in array_arguments(self)))
        except ModelError:
            shapes = [
                f"{k} {plain(v.shape)}" for k, v in self.arguments.items() if isinstance(v, Node)
            ]
            raise ModelError(
                f"The arguments of {self.family} have shapes that do not fit: {', '.join(shapes)}."
            ) from None

    @property
    def event_shape(self) -> Shape:
        """The shape of one event. Families of vectors and matrices override it."""
        return ()

    @property
    def shape(self) -> Shape:
        return (*self.batch_shape, *self.event_shape)

    @property
    def symbolic(self) -> Self:
        """This distribution, with arguments that read as expressions even if numbers."""
        return self if self._in_formula else self._copy(_in_formula=True)

    def _as_given(self, value: Operand) -> Tensor:
        """A function of the arguments, as numbers if they are numbers."""
        node = to_node(value)
        if self._in_formula or node.level is not Level.CONSTANT:
            return Expr(node)
        return evaluate(node)[()]

    # Checks

    def conditions(self) -> list[Condition]:
        """What the arguments must satisfy, besides their domains."""
        return []

    def argument_rules(self) -> Iterator[tuple[Node, Node, str, str]]:
        """(condition, value, name, complaint) for every rule that the arguments might break."""
        for name, domain in self.domains.items():
            value = self.arguments[name]
            if domain is not None and not domain.surely_holds(value.literal):
                for condition, why in domain.rules(Expr(value)):
                    yield to_node(condition), value, name, f"be {domain.describe()}: {{}} {why}"
        for condition, name, why in self.symbolic.conditions():
            yield to_node(condition), self.arguments[name], name, f"{why}: {{}} is not"

    def check(self, level: Level = Level.DATA) -> None:
        """Raise if an argument that depends on nothing beyond `level` is invalid."""
        for name, value in self.arguments.items():
            for part in value if isinstance(value, tuple) else [value]:
                if isinstance(part, WithArguments):
                    part.check(level)
            is_known = isinstance(value, Node) and value.level <= level and value.kind == "float"
            if is_known and (value.literal is None or not math.isfinite(value.literal)):
                array = evaluate(value)
                bad = np.isnan(array) if name in self.may_be_infinite else ~np.isfinite(array)
                if bad.any() and (value.op.name != "exp" or np.isnan(array).any()):
                    where = first_offender(name, array, bad)
                    raise ModelError(f"{name} of {self.family} must be finite: {where} is not.")
        for condition, value, name, why in self.argument_rules():
            if condition.level <= level and not (ok := evaluate(condition)).all():
                array = evaluate(value)
                array = np.broadcast_to(array, ok.shape) if array.ndim <= ok.ndim else array
                where = first_offender(name, array, ~ok)
                raise ModelError(f"{name} of {self.family} must {why.replace('{}', where)}.")

    def unbounded_nodes(self) -> list[Node]:
        return [self.arguments[name] for name in self.may_be_infinite]

    def _where_valid(self, value: Operand) -> Node:
        node = to_node(value)
        for condition, *_ in self.argument_rules():
            if condition.varies:  # The others were checked when the model was declared.
                node = guard(node, condition)
        return node


# Functions rather than methods, so that users see none of them on a distribution.


def signature_of(family: type[WithArguments]) -> Signature:
    """That of the family's own `__init__`, or else its declared arguments."""
    if family.__init__ is not WithArguments.__init__:
        return Signature([*signature(family.__init__).parameters.values()][1:])
    declared = [
        Parameter(
            name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=family.defaults.get(name, Parameter.empty),
            annotation=Parameter.empty if domain is None else "Operand",
        )
        for name, domain in family.domains.items()
    ]
    # Unlike a function's, an argument without a default may follow one that has it.
    return Signature(declared, __validate_parameters__=False)


def array_arguments(dist: WithArguments) -> list[tuple[Node, int]]:
    """Each array argument, of components too, and how many of its last axes one event takes."""
    found: list[tuple[Node, int]] = []

    def note(node: Node, event_ndim: int) -> Node:
        found.append((node, event_ndim))
        return node

    dist.map_arguments(note)
    return found


def require_within(dist: WithArguments, name: str, node: Node, domain: Support) -> None:
    """Raise unless a known value, which the user gave as `name`, lies in its domain."""
    for condition, why in domain.rules(Expr(node)):
        if not (ok := evaluate(to_node(condition))).all():
            where = first_offender(name, evaluate(node), ~ok)
            raise ModelError(f"{name} of {dist.family} must be {domain.describe()}: {where} {why}.")


def with_arguments(dist: Family, /, **arguments: object) -> Family:
    """The same family, unchecked, with other values for some arguments."""
    return dist._copy(arguments=dist.arguments | arguments)


def components(dist: WithArguments) -> list[Any]:
    """The distributions among its arguments."""
    groups = [value if isinstance(value, tuple) else (value,) for value in dist.arguments.values()]
    return [part for group in groups for part in group if isinstance(part, WithArguments)]


def _mapped(value: Any, domain: Support | None, change: ArgumentMap) -> object:
    # As a recursive closure this would be a reference cycle, which keeps arrays of draws alive.
    if isinstance(value, WithArguments):
        return value.map_arguments(change)
    if isinstance(value, tuple):
        return tuple(_mapped(part, None, change) for part in value)
    return change(value, domain.event_ndim) if domain is not None else value


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Node) and isinstance(b, Node):
        return a.level is b.level is Level.CONSTANT and np.array_equal(evaluate(a), evaluate(b))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def shown(value: object) -> str:
    if not isinstance(value, Node):
        return repr(value)
    if value.level is not Level.CONSTANT:
        return str(value.attrs.get("name", "..."))
    array = evaluate(value)
    return (
        f"{array.item():.6g}"
        if array.size == 1
        else np.array2string(array, threshold=6, precision=4)
    )
