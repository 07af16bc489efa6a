"""What every family shares: arguments, checks, and formulas that take numbers or expressions."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, Self, get_args

import numpy as np

from credo.distributions.arguments import is_softmax
from credo.distributions.inversion import invert_cdf
from credo.distributions.supports import Support, real, simplex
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
    to_expression,
    to_node,
)
from credo.graph.expression import holds_expression
from credo.graph.node import broadcast_shapes
from credo.graph.ops.elementwise import guard

#: Changes one argument, given how many of its last axes belong to a single event.
ArgumentMap = Callable[[Node, int], Node]


class _Argument:
    """An argument as an attribute: a number or array if it is one, else an expression."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, dist: Distribution | None, owner: type) -> Any:
        if dist is None:
            return self
        value = dist.arguments[self.name]
        if not isinstance(value, Node):
            return value
        found, domain = dist._as_given(Expr(value)), dist.domains[self.name]
        if isinstance(found, Expr) or value.kind == "float" or (domain and domain.discrete):
            return found
        return found.astype(float)  # Powers of whole numbers overflow.


class Distribution:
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
    _in_formula = False

    def __init_subclass__(cls) -> None:
        cls.domains, cls.defaults = dict(cls.domains), dict(cls.defaults)
        for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if name in ("support", "proper", "may_be_infinite") or "ClassVar" in repr(annotation):
                continue
            declared = [part for part in get_args(annotation) if isinstance(part, Support)]
            is_array = annotation in (float, Any, Expr, np.ndarray)
            cls.domains[name] = declared[0] if declared else real if is_array else None
            if name in vars(cls):
                cls.defaults[name] = vars(cls)[name]
            setattr(cls, name, _Argument(name))
        for name, finish in _FORMULAS.items():
            if name in vars(cls):
                setattr(cls, name, formula(vars(cls)[name], finish))
        for name in ("quantile", "mean", "var", "std", "mode", "entropy"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, _summary(method, name))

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
        self.batch_shape  # noqa: B018  (Raises if the arguments do not broadcast.)
        self.check(Level.CONSTANT)

    def _accept(self, name: str, value: Any) -> Any:
        domain = self.domains[name]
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
        if name in self.domains:
            raise AttributeError("A distribution cannot be changed. Make a new one.")
        super().__setattr__(name, value)

    @property
    def family(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(f'{k}={_show(v)}' for k, v in self.arguments.items())})"

    # Structure

    def map_arguments(self, change: ArgumentMap) -> Self:
        """The same family, unchecked, with each array argument changed, in components too."""

        def changed(value: Any, domain: Support | None) -> Any:
            if isinstance(value, Distribution):
                return value.map_arguments(change)
            if isinstance(value, tuple):
                return tuple(changed(part, None) for part in value)
            return change(value, domain.event_ndim) if domain is not None else value

        new = copy.copy(self)
        new.arguments = {k: changed(v, self.domains[k]) for k, v in self.arguments.items()}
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
        new._in_formula = True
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
            if domain is not None and not (domain is simplex and is_softmax(value)):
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

    def log_density_inside(self, x: Expr) -> Node:
        """The log density at an `x` that is known to lie in the support."""
        this = self.symbolic
        bare = getattr(type(self).log_density, "__wrapped__", type(self).log_density)
        value = self._where_valid(bare(this, x))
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

    def log_density(self, x: Any) -> Any:
        """The log density (the log mass, if discrete), with every constant kept."""
        self._lacks("log density")

    def log_cdf(self, x: Any) -> Any:
        """log P(X <= x)."""
        self._lacks("log CDF")

    def log_sf(self, x: Any) -> Any:
        """log P(X > x)."""
        self._lacks("log survival function")

    def quantile(self, q: Any) -> Any:
        """The least x with P(X <= x) >= q."""
        with np.errstate(all="ignore"):
            return invert_cdf(self, probabilities(q))[()]

    def mean(self) -> Any:
        self._lacks("formula for its mean")

    def var(self) -> Any:
        self._lacks("formula for its variance")

    def mode(self) -> Any:
        self._lacks("formula for its mode")

    def entropy(self) -> Any:
        self._lacks("formula for its entropy")

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        """Draws of shape `size` + the event's; `size` covers the batch shape."""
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


Finish = Callable[[Distribution, Callable[..., Any], Expr], Node]


def formula(method: Callable[..., Any], finish: Finish | None = None) -> Callable[..., Any]:
    """Run a method of one value on expressions, and return numbers if only numbers went in."""

    @functools.wraps(method)
    def apply(self: Distribution, x: Any) -> Any:
        value = to_expression(x)
        node = finish(self, method, value) if finish else to_node(method(self.symbolic, value))
        numeric = node.level is Level.CONSTANT and not holds_expression(x) and not self._in_formula
        return evaluate(node)[()] if numeric else Expr(node)

    return apply


def _summary(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Let a method overflow in silence, and give one answer for each member of the batch."""

    @functools.wraps(method)
    def apply(self: Distribution, *args: Any, **kwargs: Any) -> Any:
        if name == "quantile":
            args, kwargs = (probabilities(*args, **kwargs),), {}
        with np.errstate(all="ignore"):
            value = method(self, *args, **kwargs)
        shape = self.batch_shape if name == "entropy" else self.shape
        if isinstance(value, Expr):
            return np.broadcast_to(value, broadcast_shapes(value.shape, shape))
        with contextlib.suppress(ValueError):  # A family may know its shape better.
            value = value * np.ones(plain(shape), int) if np.shape(value) != shape else value
        return np.asarray(value)[()]

    return apply


def probabilities(q: Any) -> Array:
    """The levels of some quantiles, checked."""
    levels = np.asarray(q, float)
    if (bad := ~((levels >= 0) & (levels <= 1))).any():
        raise ModelError(
            f"A quantile needs a level from 0 to 1: {first_offender('q', levels, bad)} is not."
        )
    return levels[()]


def _density_anywhere(dist: Distribution, method: Callable[..., Any], x: Expr) -> Node:
    # A subclass may be calling its parent's formula, so use `method`, not the subclass's own.
    own = getattr(type(dist).log_density, "__wrapped__", None) is method
    inside = dist.log_density_inside(x) if own else to_node(method(dist.symbolic, x))
    allowed = dist.symbolic.support.contains(x)
    if not x.node.varies and not dist.event_shape:
        allowed = (allowed & np.isfinite(x)) | np.isnan(x)
    return guard(inside, allowed.node)


def _tail(below: float, above: float) -> Finish:
    """Give a log tail probability its limits outside the support, and steps if discrete."""

    def finish(dist: Distribution, method: Callable[..., Any], x: Expr) -> Node:
        support = dist.symbolic.support
        at = np.floor(x) if support.discrete else x
        lower = -np.inf if support.lower is None else support.lower
        upper = np.inf if support.upper is None else support.upper
        too_low = (at < lower) | (at == -np.inf) if support.discrete else at <= lower
        value = np.where(too_low, below, np.where(at >= upper, above, method(dist.symbolic, at)))
        return dist._where_valid(value)

    return finish


_FORMULAS: dict[str, Finish] = {
    "log_density": _density_anywhere,
    "log_cdf": _tail(-np.inf, 0.0),
    "log_sf": _tail(0.0, -np.inf),
}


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
