"""What every family offers, and what stands in for the formulas that one leaves out."""

from __future__ import annotations

import abc
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar, cast, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions.abilities import TakesLength
from credo.distributions.arguments import WithArguments, signature_of
from credo.distributions.custom.subclassing import (
    adopt_attributes,
    check_log_density,
    declare_arguments,
    forget_parents_answers,
    is_foreign,
)
from credo.distributions.numerical import fallbacks
from credo.distributions.numerical.inversion import invert_cdf
from credo.distributions.supports import real
from credo.distributions.traits import Traits
from credo.distributions.wrappers import FORMULAS, formula, probabilities, summary
from credo.errors import CredoError, ModelError
from credo.graph import Array, Expr, Level, Node, Shape, plain
from credo.graph.expression import holds_expression
from credo.graph.node import as_shape, broadcast_shapes
from credo.graph.ops.views import broadcast
from credo.math import log1mexp

if TYPE_CHECKING:
    from numpy.random import Generator as Generator
else:  # Naming it in an annotation would load numpy.random.
    Generator = object

Made = TypeVar("Made")


class _Family(abc.ABCMeta):
    @property
    def __signature__(cls) -> inspect.Signature:
        """For `help` and notebooks, which would otherwise show that of `__call__`."""
        return signature_of(cast("type[Distribution]", cls))

    def __call__(cls: type[Made], *args: object, **kwargs: object) -> Made:
        try:
            dist = type.__call__(cls, *args, **kwargs)
        except (TypeError, CredoError):
            _explain_call(cls, args, kwargs)
            raise
        if is_foreign(cls):
            adopt_attributes(dist)
            dist._validate()
            check_log_density(dist)
        vars(dist)["_sealed"] = True
        return dist


def _explain_call(cls: type, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    """Raise a plainer error if a family was called in the way of another library."""
    if args and isinstance(args[0], str) and not is_foreign(cls):
        raise ModelError(
            f"{cls.__name__} takes numbers or expressions, not the text {args[0]!r}.\n"
            f"  A name goes in the declaration: m.param(name, cr.{cls.__name__}(...))."
        ) from None
    signature = inspect.signature(cls)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        misplaced = not kwargs.keys().isdisjoint(("shape", "dims", "size", "observed"))
        raise ModelError(
            f"{cls.__name__} takes the arguments ({names}): {error}."
            + "\n  Shapes and observations go in m.param or m.observe." * misplaced
        ) from None


@dataclass_transform(eq_default=False)
class Distribution(WithArguments, metaclass=_Family):
    """A family of distributions. Subclass it with arguments, a support and a log density.

        class Rayleigh(cr.Distribution):
            sigma: cr.Positive
            support = cr.supports.positive

            def log_density(self, x):
                return np.log(x / self.sigma**2) - 0.5 * (x / self.sigma) ** 2

    Inside `log_density`, `log_cdf` and `log_sf`, `x` and the arguments are always expressions.
    The log density is made -inf outside the support and wherever an argument is invalid.
    """

    #: False for a density that does not integrate to 1.
    proper: Any = True
    #: False for a proper density whose integral is not known.
    normalised: Any = True
    #: A `Support`, or a property that gives one.
    support: Any = real
    #: What the planner may assume of a built-in family. Read it with `traits_of`.
    traits: ClassVar[Traits]

    def __init_subclass__(cls) -> None:
        declare_arguments(cls)
        for name, finish in FORMULAS.items():
            if name in vars(cls):
                setattr(cls, name, formula(vars(cls)[name], finish))
        for name in ("quantile", "mean", "var", "std", "mode", "entropy"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, summary(method, name))
        forget_parents_answers(cls, Distribution)

    def _bare(self, name: str, x: Expr) -> Any:
        """A formula as the family wrote it."""
        method = getattr(type(self), name)
        return getattr(method, "__wrapped__", method)(self.symbolic, x)

    def log_density_inside(self, x: Expr) -> Node:
        """The log density at an `x` that is known to lie in the support."""
        event = self.event_shape
        if (found := x.shape[max(x.ndim - len(event), 0) :]) != event:
            sized = self.sized(x.shape) if isinstance(self, TakesLength) and found else self
            if found != sized.event_shape:
                raise ModelError(
                    f"{self.family} describes arrays of shape {plain(sized.event_shape)}, "
                    f"not values of shape {plain(x.shape)}."
                )
            return sized.log_density_inside(x)
        value = self._where_valid(self._bare("log_density", x))
        shape = broadcast_shapes(self.batch_shape, x.shape[: x.ndim - len(event)])
        if broadcast_shapes(value.shape, shape) != shape:
            raise ModelError(
                f"The log density of {self.family} has shape {plain(value.shape)}, "
                f"but there are {plain(shape)} events."
            )
        return broadcast(value, shape)

    # What a family provides. Whether these take and give expressions or numbers depends on its
    # arguments and on who calls, so each family states its own types.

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
        self._require_numbers(f"formula for its {'variance' if name in ('var', 'std') else name}")
        return fallbacks.for_each(getattr(fallbacks, name), self)

    def _missing_tail(self, x: Array, what: str, opposite: str) -> Any:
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

    def has_mass_at(self, x: Array) -> Array:
        """Where `log_density` is the log of a probability, and not of a density."""
        return np.full(x.shape, self.symbolic.support.discrete)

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
            return invert_cdf(self, probabilities(self, q))[()]
        self._require_numbers("quantile function")
        return fallbacks.quantile(self, probabilities(self, q))[()]

    def mean(self) -> Any:
        return self._by_quadrature("mean")

    def var(self) -> Any:
        return self._by_quadrature("var")

    def mode(self) -> Any:
        return self._by_quadrature("mode")

    def entropy(self) -> Any:
        return self._by_quadrature("entropy")

    def draw(self, rng: Generator, size: Shape) -> Array:
        """Draws of shape `size` + the event's; `size` covers the batch shape."""
        if self.event_shape or not self.proper:
            self._lacks("draw method" if self.proper else "draws, since it is improper")
        return self.quantile(rng.random(size))

    # What follows from it

    def pdf(self, x: ArrayLike) -> Any:
        return np.exp(self.log_density(x))

    def cdf(self, x: ArrayLike) -> Any:
        return np.exp(self.log_cdf(x))

    def std(self) -> Any:
        return np.sqrt(self.var()) if self.provides("var") else self._by_quadrature("std")

    def median(self) -> Any:
        return self.quantile(0.5)

    def sample(self, size: int | Shape = (), seed: int | Generator | None = None) -> Array:
        """Independent draws, of shape `size` + `self.shape`."""
        if any(node.level is not Level.CONSTANT for node in self.nodes):
            raise ModelError(
                f"{self!r} depends on a model. Use cr.prior_predictive or post.predict."
            )
        lead = () if size is None else as_shape(size, "The size of a sample")
        with np.errstate(over="ignore"):
            drawn = self.draw(np.random.default_rng(seed), plain((*lead, *self.batch_shape)))
        return np.asarray(drawn)[()]
