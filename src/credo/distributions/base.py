"""What every family shares: arguments, checks, and formulas that take numbers or expressions."""

from __future__ import annotations

import abc
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from credo.distributions.custom.subclassing import (
    adopt_attributes,
    check_log_density,
    declare_arguments,
    domain_for,
    forget_parents_answers,
    is_foreign,
    require_free_name,
)
from credo.distributions.numerical import fallbacks
from credo.distributions.numerical.inversion import invert_cdf
from credo.distributions.supports import Support, real
from credo.distributions.wrappers import FORMULAS, formula, probabilities, summary
from credo.errors import ModelError, first_offender
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Shape,
    constant,
    evaluate,
    evaluate_all,
    evaluate_batch,
    plain,
    to_node,
)
from credo.graph.expression import holds_expression
from credo.graph.node import broadcast_shapes
from credo.graph.ops.elementwise import guard
from credo.math import log1mexp

#: Changes one argument, given how many of its last axes belong to a single event.
ArgumentMap = Callable[[Node, int], Node]


class _Family(abc.ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        dist = super().__call__(*args, **kwargs)
        if is_foreign(cls):
            adopt_attributes(dist)
            dist._validate()
            check_log_density(dist)
        vars(dist)["_sealed"] = True
        return dist


class Distribution(metaclass=_Family):
    """A family of distributions. Subclass it with arguments, a support and a log density.

        class Rayleigh(cr.Distribution):
            sigma: cr.Positive
            support = cr.supports.positive

            def log_density(self, x):
                return np.log(x / self.sigma**2) - 0.5 * (x / self.sigma) ** 2

    Inside `log_density`, `log_cdf` and `log_sf`, `x` and the arguments are always expressions.
    The log density is made -inf outside the support and wherever an argument is invalid.
    """

    #: Each argument's domain, in order. None marks one that is not an array (a size, a component).
    domains: ClassVar[dict[str, Support | None]] = {}
    defaults: ClassVar[dict[str, Any]] = {}
    #: Arguments that may be infinite, such as bounds.
    may_be_infinite: ClassVar[tuple[str, ...]] = ()
    #: False for a density that does not integrate to 1.
    proper: Any = True
    #: A `Support`, or a property that gives one.
    support: Any = real

    arguments: dict[str, Any]
    _in_formula = _sealed = False

    def __init_subclass__(cls) -> None:
        declare_arguments(cls)
        for name, finish in FORMULAS.items():
            if name in vars(cls):
                setattr(cls, name, formula(vars(cls)[name], finish))
        for name in ("quantile", "mean", "var", "std", "mode", "entropy"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, summary(method, name))
        forget_parents_answers(cls, Distribution)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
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

    def _accept(self, name: str, value: Any) -> Any:
        domain = domain_for(self, name, value)
        if domain is None:
            return tuple(value) if isinstance(value, list) else value
        if value is None:
            raise ModelError(f"{self.family} needs a value for {name}.")
        if isinstance(value, Distribution):
            raise ModelError(
                f"{name} of {self.family} is a distribution, not a value.\n"
                f"  Declare it first: {name} = m.param({name!r}, {value!r})."
            )
        node = to_node(value)
        if node.ndim < domain.event_ndim:
            raise ModelError(f"{name} of {self.family} must be {domain.describe()}.")
        return node

    def __setattr__(self, name: str, value: Any) -> None:
        require_free_name(type(self), name)
        if self._sealed and name in self.domains:
            raise AttributeError("A distribution cannot be changed. Make a new one.")
        super().__setattr__(name, value)

    @property
    def family(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(f'{k}={_show(v)}' for k, v in self.arguments.items())})"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._state(), other._state()
        return mine.keys() == theirs.keys() and all(_same(mine[k], theirs[k]) for k in mine)

    def __hash__(self) -> int:
        return hash(type(self))

    def _state(self) -> dict[str, Any]:
        """The arguments, and any plain attributes that a user's class keeps beside them."""
        own = vars(self).items() if is_foreign(type(self)) else ()
        hidden = ("arguments", "domains", "_in_formula", "_sealed")
        return {name: value for name, value in own if name not in hidden} | self.arguments

    # Structure

    def map_arguments(self, change: ArgumentMap) -> Self:
        """The same family, unchecked, with each array argument changed, in components too."""
        new = copy.copy(self)
        vars(new)["arguments"] = {
            k: _mapped(v, self.domains[k], change) for k, v in self.arguments.items()
        }
        return new

    def _array_arguments(self) -> list[tuple[Node, int]]:
        found: list[tuple[Node, int]] = []

        def note(node: Node, event_ndim: int) -> Node:
            found.append((node, event_ndim))
            return node

        self.map_arguments(note)
        return found

    @property
    def nodes(self) -> list[Node]:
        """Every array argument, those of components too."""
        return [node for node, _ in self._array_arguments()]

    def map_graph(self, transform: Callable[[list[Node]], list[Node]]) -> Self:
        """Apply a transformation of graphs, such as a substitution, to all arguments at once."""
        nodes = self.nodes
        new = dict(zip(nodes, transform(nodes), strict=True))
        return self.map_arguments(lambda node, _: new[node])

    def at(self, values: Mapping[Node, Array] | None = None) -> Self:
        """The distribution with plain numbers for arguments, given values of its variables."""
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
            return broadcast_shapes(*(n.shape[: n.ndim - e] for n, e in self._array_arguments()))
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
        if self._in_formula:
            return self
        new = copy.copy(self)
        vars(new)["_in_formula"] = True
        return new

    def _as_given(self, value: Expr) -> Any:
        """A function of the arguments, as numbers if they are numbers."""
        if self._in_formula or value.node.level is not Level.CONSTANT:
            return value
        return evaluate(value.node)[()]

    # Checks

    def conditions(self) -> list[tuple[Any, str, str]]:
        """Rules that tie arguments together: (condition, argument, what to say if it fails)."""
        return []

    def _argument_rules(self) -> Iterator[tuple[Node, Node, str, str]]:
        """(condition, value, name, complaint) for every rule on the arguments."""
        for name, domain in self.domains.items():
            value = self.arguments[name]
            if domain is not None:
                for condition, why in domain.rules(Expr(value)):
                    yield to_node(condition), value, name, f"be {domain.describe()}: {{}} {why}"
        for condition, name, why in self.symbolic.conditions():
            yield to_node(condition), self.arguments[name], name, f"{why}: {{}} is not"

    def check(self, level: Level = Level.DATA) -> None:
        """Raise if an argument that depends on nothing beyond `level` is invalid."""
        for name, value in self.arguments.items():
            for part in value if isinstance(value, tuple) else [value]:
                if isinstance(part, Distribution):
                    part.check(level)
            if isinstance(value, Node) and value.level <= level and value.kind == "float":
                array = evaluate(value)
                bad = np.isnan(array) if name in self.may_be_infinite else ~np.isfinite(array)
                if bad.any() and (value.op.name != "exp" or np.isnan(array).any()):
                    where = first_offender(name, array, bad)
                    raise ModelError(f"{name} of {self.family} must be finite: {where} is not.")
        for condition, value, name, why in self._argument_rules():
            if condition.level <= level and not (ok := evaluate(condition)).all():
                array = evaluate(value)
                array = np.broadcast_to(array, ok.shape) if array.ndim <= ok.ndim else array
                where = first_offender(name, array, ~ok)
                raise ModelError(f"{name} of {self.family} must {why.replace('{}', where)}.")

    def unbounded_nodes(self) -> list[Node]:
        return [self.arguments[name] for name in self.may_be_infinite]

    def _where_valid(self, value: Any) -> Node:
        node = to_node(value)
        for condition, *_ in self._argument_rules():
            if condition.varies:  # The others were checked when the model was declared.
                node = guard(node, condition)
        return node

    def _bare(self, name: str, x: Expr) -> Any:
        """A formula as the family wrote it."""
        method = getattr(type(self), name)
        return getattr(method, "__wrapped__", method)(self.symbolic, x)

    def log_density_inside(self, x: Expr) -> Node:
        """The log density at an `x` that is known to lie in the support."""
        value = self._where_valid(self._bare("log_density", x))
        shape = broadcast_shapes(self.batch_shape, x.shape[: x.ndim - len(self.event_shape)])
        if broadcast_shapes(value.shape, shape) != shape:
            raise ModelError(
                f"The log density of {self.family} has shape {plain(value.shape)}, "
                f"but there are {plain(shape)} events."
            )
        return to_node(np.broadcast_to(Expr(value), shape))

    # What a family provides

    @classmethod
    def provides(cls, method: str) -> bool:
        """Whether the family has its own formula for a method."""
        return getattr(cls, method) is not getattr(Distribution, method)

    def _lacks(self, what: str) -> NoReturn:
        raise ModelError(f"{self.family} has no {what}.")

    def _require_numbers(self, what: str) -> None:
        """Raise unless a numerical method can stand in for a missing formula."""
        if (
            self._in_formula
            or self.event_shape
            or not self.proper
            or any(n.varies for n in self.nodes)
        ):
            self._lacks(what)

    def _by_quadrature(self, name: str) -> Any:
        self._require_numbers(f"formula for its {name.replace('var', 'variance')}")
        return fallbacks.for_each(getattr(fallbacks, name), self)

    def _missing_tail(self, x: Any, what: str, opposite: str) -> Any:
        if self.provides(opposite):
            return log1mexp(getattr(self, opposite)(x))
        if holds_expression(x):
            self._lacks(what)
        self._require_numbers(what)
        with np.errstate(all="ignore"):
            return np.log(fallbacks.cdf(self, x, above=opposite == "log_cdf"))

    def log_density(self, x: Any) -> Any:
        """The log density (the log mass, if discrete), with every constant kept."""
        self._lacks("log_density method")

    def log_cdf(self, x: Any) -> Any:
        """log P(X <= x)."""
        return self._missing_tail(x, "log CDF", "log_sf")

    def log_sf(self, x: Any) -> Any:
        """log P(X > x)."""
        return self._missing_tail(x, "log CDF or log survival function", "log_cdf")

    @np.errstate(all="ignore")
    def quantile(self, q: Any) -> Any:
        """The least x with P(X <= x) >= q."""
        if self.provides("log_cdf") or self.provides("log_sf"):
            return invert_cdf(self, probabilities(q))[()]
        self._require_numbers("quantile function")
        return fallbacks.quantile(self, probabilities(q))[()]

    def mean(self) -> Any:
        return self._by_quadrature("mean")

    def var(self) -> Any:
        return self._by_quadrature("var")

    def mode(self) -> Any:
        return self._by_quadrature("mode")

    def entropy(self) -> Any:
        return self._by_quadrature("entropy")

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        """Draws of shape `size` + the event's; `size` covers the batch shape."""
        if self.event_shape or not self.proper:
            self._lacks("draw method" if self.proper else "draws, since it is improper")
        return self.quantile(rng.random(size))

    # What follows from it

    def pdf(self, x: Any) -> Any:
        return np.exp(self.log_density(x))

    def cdf(self, x: Any) -> Any:
        return np.exp(self.log_cdf(x))

    def std(self) -> Any:
        return np.sqrt(self.var())

    def median(self) -> Any:
        return self.quantile(0.5)

    def sample(self, size: int | Shape = (), seed: Any = None) -> Array:
        """Independent draws, of shape `size` + `self.shape`."""
        if any(node.level is not Level.CONSTANT for node in self.nodes):
            raise ModelError(
                f"{self!r} depends on a model. Use cr.prior_predictive or post.predict."
            )
        lead = () if size is None else tuple(np.atleast_1d(np.asarray(size, int)))
        return np.asarray(
            self.draw(np.random.default_rng(seed), plain((*lead, *self.batch_shape)))
        )[()]


def _mapped(value: Any, domain: Support | None, change: ArgumentMap) -> Any:
    # As a recursive closure this would be a reference cycle, which keeps arrays of draws alive.
    if isinstance(value, Distribution):
        return value.map_arguments(change)
    if isinstance(value, tuple):
        return tuple(_mapped(part, None, change) for part in value)
    return change(value, domain.event_ndim) if domain is not None else value


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Node) and isinstance(b, Node):
        return a.level is b.level is Level.CONSTANT and np.array_equal(*evaluate_all([a, b]))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def _show(value: Any) -> str:
    if not isinstance(value, Node):
        return repr(value)
    if value.level is not Level.CONSTANT:
        return str(value.attrs.get("name", "..."))
    array = evaluate(value)
    return (
        f"{array.item():.6g}"
        if not array.ndim
        else np.array2string(array, threshold=6, precision=4)
    )
