"""The marginal distribution of one quantity."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from credo.distributions import Distribution
from credo.distributions.numerical.members import pick
from credo.distributions.numerical.tabulated import Numerical
from credo.errors import ModelError
from credo.graph import Array, Expr, Level, Node, Shape
from credo.graph.flat import flat_positions
from credo.results.labels import Labels, located, scalar_name, scalar_names
from credo.results.marginals import losses
from credo.results.marginals.analytic import Analytic, entrywise
from credo.results.marginals.arithmetic import Arithmetic, LawOf
from credo.results.marginals.conditional import RaoBlackwell
from credo.results.marginals.empirical import Empirical
from credo.results.marginals.labelling import selected
from credo.results.marginals.regions import Region
from credo.results.marginals.tables import (
    MOST_ROWS,
    SHOWN_ROWS,
    SummaryRows,
    TextTable,
    summary_frame,
)
from credo.results.restore import pooled

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from credo.results.chains.convergence import Convergence

T = TypeVar("T")
Indexed = TypeVar("Indexed", Array, Expr)


class Marginal(Arithmetic):
    """Answers from `law` where the route knows one, otherwise from draws.

    Every answer is entry by entry. Operators and NumPy's functions give further marginals.
    `draw`, and `law` if it is a function, run on first use.
    """

    def __init__(
        self,
        name: str,
        labels: Labels,
        draw: Callable[[], Array],
        independent: bool,
        law: Distribution | Callable[[], Distribution | None] | None = None,
    ) -> None:
        self.name, self.labels, self.independent = name, labels, independent
        self.shape = tuple(map(len, labels))
        self._draw, self._law = draw, law
        #: If set, it may find the law of a few flat positions without that of the whole.
        self.part_law: Callable[[Array], Distribution | None] | None = None
        #: If set, the mean and sd (along a first axis) where they are known to be inf or NaN,
        #: which draws would never show. Elsewhere it holds 0.
        self.missing_moments: Array | None = None
        #: It may find the quantity's law given other draws, for a better `pdf` and `cdf`.
        self.conditional: Callable[[], RaoBlackwell | None] = _constant(None)

    def __reduce__(self) -> tuple[object, ...]:
        """With what it needs of the fit found now, so that the fit stays behind."""
        conditional = _constant(None if self.exact else self.conditional())
        arguments = self.name, self.labels, _constant(self.draws), self.independent, self.law
        state = {"missing_moments": self.missing_moments, "conditional": conditional}
        return Marginal, arguments, state

    @functools.cached_property
    def draws(self) -> Array:
        """Shaped (chain, draw, ...), and jointly valid with those of every other name."""
        return self._draw()

    @functools.cached_property
    def law(self) -> Distribution | None:
        """The closed form or the tabulated law, with numbers for arguments."""
        law = self._law if self._law is None or isinstance(self._law, Distribution) else self._law()
        lazy = law is not None and any(n.args or n.level > Level.CONSTANT for n in law.nodes)
        return law.at() if law is not None and lazy else law

    @property
    def distribution(self) -> Distribution | None:
        """The closed form, or None."""
        return None if isinstance(self.law, Numerical) else self.law

    @property
    def exact(self) -> bool:
        """Whether the answers are free of Monte Carlo error."""
        return self._analytic is not None

    @functools.cached_property
    def _analytic(self) -> Analytic | None:
        entries = None if self.law is None else entrywise(self.law)
        return None if entries is None else Analytic(entries, self.shape)

    @functools.cached_property
    def _source(self) -> Analytic | Empirical:
        return self._analytic or Empirical(pooled(self.draws))

    @property
    def discrete(self) -> bool:
        return self._source.discrete

    def _ask(self, question: str, *args: Array) -> Array:
        with np.errstate(all="ignore"):
            answer = getattr(self._source, question)(*args)
        return answer[()] if isinstance(answer, np.ndarray) else answer

    def _moment(self, question: str, order: int) -> Array:
        answer = self._ask(question)
        if self.missing_moments is None or self.exact:
            return answer
        return (answer + self.missing_moments[order - 1])[()]

    def mean(self) -> Array:
        return self._moment("mean", 1)

    def var(self) -> Array:
        return self._moment("var", 2)

    def std(self) -> Array:
        return self._moment("std", 2)

    def has_doubtful_moments(self) -> bool:
        """Whether a finite sd comes from draws whose tail suggests that there is none."""
        if self.exact or self.missing_moments is not None:
            return False
        return bool(np.any(self._ask("has_heavy_tail")))

    def median(self) -> Array:
        return self.quantile(0.5)

    def mode(self) -> Array:
        """The highest point of this quantity's own density. See also `mode_on_boundary`."""
        return self._ask("mode")[0][()]

    def mode_on_boundary(self) -> Array:
        """Whether the density is highest at an end of its support."""
        return self._ask("mode")[1][()]

    def quantile(self, q: ArrayLike) -> Array:
        """Shaped like `q`, followed by the quantity's own shape."""
        q = _numbers("q", q)
        if not np.all((q >= 0) & (q <= 1)):
            raise ModelError(f"Quantiles of {self.name!r} need q between 0 and 1, not {q}.")
        return self._ask("quantile", q)

    def cdf(self, x: ArrayLike) -> Array:
        """P(quantity <= x). `x` broadcasts against the quantity's shape."""
        return self._at("cdf", self._fitting("x", x))

    def pdf(self, x: ArrayLike) -> Array:
        """The density, or the mass if discrete.

        Where it is not exact, that of a predicted outcome is the likelihood averaged over the
        draws, and any other is a kernel estimate.
        """
        return self._at("pdf", self._fitting("x", x))

    def _at(self, question: Literal["pdf", "cdf"], x: Array) -> Array:
        conditional = None if self.exact else self.conditional()
        found = None if conditional is None else conditional.average(question, x)
        return self._ask(question, x) if found is None else found[()]

    def _fitting(self, name: str, value: ArrayLike | None) -> Array:
        array = _numbers(name, value)
        try:
            np.broadcast_shapes(array.shape, self.shape)
        except ValueError:
            raise ModelError(
                f"{name} has shape {array.shape}, which does not fit {self.name!r} {self.shape}."
            ) from None
        return array

    def interval(self, prob: float = 0.95, kind: str = "equal") -> Region:
        """`(low, high)` with equal tails, or the highest-density region (`kind="hdi"`).

        A region of several pieces is a tuple of such pairs. `.pieces` always lists the pairs.
        """
        require_probability(prob)
        if kind == "equal":
            return Region.of([self.quantile([(1 - prob) / 2, (1 + prob) / 2])])
        if kind != "hdi":
            raise ModelError(f"kind must be 'equal' or 'hdi', not {kind!r}.")
        with np.errstate(all="ignore"):
            found = self._source.highest_density(prob)
        if isinstance(found, tuple):
            return Region.of([found])
        if not found:
            raise ModelError(
                f"Some highest-density regions of {self.name!r} have several pieces. "
                "Ask for one entry at a time."
            )
        return Region.of(found)

    def estimate(self, loss: str | losses.Loss = "squared") -> Array:
        """The action with the least expected loss, for each entry.

        `loss` is "squared" (the mean), "absolute" (the median), "zero_one" (the mode), or any
        `loss(theta, action)`.
        """
        function = losses.checked(loss)
        if isinstance(loss, str):
            return {"squared": self.mean, "absolute": self.median, "zero_one": self.mode}[loss]()
        entries = [self._source.entry(at) for at in np.ndindex(self.shape)]
        best = [losses.best_action(self.name, entry, function) for entry in entries]
        return np.reshape(best, self.shape)[()]

    def expected_loss(self, action: ArrayLike, loss: str | losses.Loss = "squared") -> Array:
        """The mean of `loss(theta, action)`. `action` broadcasts against the quantity's shape."""
        function, action = losses.checked(loss), self._fitting("action", action)
        if loss == "squared" and self.exact:
            mean, var = self.mean(), self.var()
            return np.where(np.isfinite(var), var + (mean - action) ** 2, np.inf)[()]
        shape = np.broadcast_shapes(action.shape, self.shape)
        actions, lead = np.broadcast_to(action, shape), len(shape) - len(self.shape)
        risks = []
        for at in np.ndindex(shape):
            own = tuple(i % n for i, n in zip(at[lead:], self.shape, strict=True))
            risks.append(losses.expected(self._source.entry(own), function, float(actions[at])))
        return np.reshape(risks, shape)[()]

    def mcse(self) -> Array:
        """The Monte Carlo standard error of the mean: 0 if the answers are exact."""
        if self.exact:
            return np.zeros(self.shape)[()]
        size = len(pooled(self.draws)) if self.independent else self.convergence.ess_mean
        return (self.std() / np.sqrt(size))[()]

    @functools.cached_property
    def convergence(self) -> Convergence:
        """R-hat and the effective sample sizes of the draws."""
        from credo.results.chains.convergence import convergence

        return convergence(self.draws)

    def __getitem__(self, key: object) -> Marginal:
        """Some entries, by label or position, slices and lists included: one key for each axis."""
        parts = located(self.name, self.labels, key)

        def choose(array: Indexed, lead: int = 0) -> Indexed:
            for axis, part in reversed(list(enumerate(parts, lead))):
                array = array[(slice(None),) * axis + (part,)]
            return array

        def positions(shape: Shape) -> Array:
            return np.asarray(choose(flat_positions(shape)))

        def law() -> Distribution | None:
            unknown = "law" not in vars(self)
            if self.part_law and unknown and (part := self.part_law(positions(self.shape))):
                return part
            whole = self.law
            if whole is not None and 0 < len(whole.event_shape) <= len(self.shape) - len(parts):
                events = self.shape[: len(self.shape) - len(whole.event_shape)]
                return pick(whole, events, positions(events))
            entries = None if self._analytic is None else self._analytic.law
            return entries and pick(entries, self.shape, positions(self.shape))

        def conditional() -> RaoBlackwell | None:
            whole = self.conditional()
            return whole and whole.entries(positions(self.shape))

        def expressions() -> dict[LawOf, Node]:
            return {fit: choose(Expr(node)).node for fit, node in self._terms.items()}

        pairs = list(zip(self.labels, parts, strict=False))
        labels: list[Sequence[Hashable]] = [
            selected(axis, part) for axis, part in pairs if not isinstance(part, int)
        ]
        name = self.name
        if not labels:
            name = scalar_name(
                name, self.labels[: len(parts)], [at for at in parts if isinstance(at, int)]
            )
        labels += self.labels[len(parts) :]
        entries = Marginal(name, labels, lambda: choose(self.draws, 2), self.independent, law)
        entries.conditional, entries.expressions = conditional, expressions
        entries.is_unknown = self.is_unknown
        if self.missing_moments is not None:
            entries.missing_moments = choose(self.missing_moments, 1)
        return entries

    def __iter__(self) -> Iterator[Marginal]:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a scalar.")
        return (self[label] for label in self.labels[0])

    def _plain_class(self) -> type[Any]:
        return Marginal

    def head(self, count: int) -> Marginal:
        """Its first entries along each axis: at most `count` in all."""
        key = []
        for length in reversed(self.shape):
            key.append(slice(min(length, count)))
            count = max(count // max(length, 1), 1)
        return self[tuple(reversed(key))] if key else self

    def figures(self, prob: float = 0.95) -> SummaryRows:
        """Its `summary` without pandas. Only sampled marginals have Monte Carlo figures."""
        low, high = self.interval(prob)
        columns = {"mean": self.mean(), "sd": self.std()}
        columns |= {f"{50 * (1 - prob):.6g}%": low, f"{50 * (1 + prob):.6g}%": high}
        columns["mcse"] = self.mcse()
        if not (self.exact or self.independent):
            found = self.convergence
            columns |= {"ess_bulk": found.ess_bulk, "ess_tail": found.ess_tail, "r_hat": found.rhat}
        flat = {title: np.ravel(column) for title, column in columns.items()}
        return SummaryRows(scalar_names(self.name, self.labels), flat)

    def preview(self, most_rows: int = MOST_ROWS) -> SummaryRows:
        """The figures to print. Of a large quantity only the first are shown, or computed."""
        if not (size := math.prod(self.shape)):
            return SummaryRows([], {})
        part = self.head(SHOWN_ROWS) if size > most_rows else self
        heavy = self.name if part.has_doubtful_moments() else None
        return replace(part.figures(), hidden=size - math.prod(part.shape), heavy_tailed=heavy)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A pandas table, with one labelled row for each scalar."""
        return summary_frame([self.figures(prob)])

    def _printed(self) -> TextTable:
        closed = [] if self.distribution is None else [repr(self.distribution)]
        return replace(TextTable.of([self.preview()]), above=closed)

    def __repr__(self) -> str:
        return str(self._printed())

    def _repr_html_(self) -> str:
        return self._printed().html()


def require_probability(prob: object) -> None:
    if not (isinstance(prob, numbers.Real) and 0 < float(prob) < 1):
        raise ModelError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")


def _constant(value: T) -> Callable[[], T]:
    """Unlike a lambda, it pickles."""
    return functools.partial([value].__getitem__, 0)


def _numbers(name: str, value: ArrayLike | None) -> Array:
    try:
        if value is not None:
            return np.asarray(value, float)
    except (TypeError, ValueError):
        pass
    raise ModelError(f"{name} must be a number or an array of numbers, not {value!r}.")
