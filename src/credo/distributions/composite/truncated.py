"""A distribution cut to an interval, and normalised again."""

from __future__ import annotations

import math

import numpy as np

from credo.distributions.abilities import HasStart
from credo.distributions.arguments import Condition
from credo.distributions.base import Distribution, Generator
from credo.distributions.composite.base import Composite, only, over_the_batch
from credo.distributions.families.bounded import Uniform
from credo.distributions.families.folded import HalfFlat
from credo.distributions.families.real import Flat
from credo.distributions.numerical.inversion import ends, invert_cdf
from credo.distributions.supports import Interval, Real
from credo.distributions.supports.scalars import Bound
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Numeric,
    Operand,
    Shape,
    Tensor,
    evaluate,
    to_expression,
    to_node,
)
from credo.math import log1mexp

__all__ = ["Truncated"]

#: Below this, a probability has lost too many digits to be handed to the family's own quantile.
_WELL_RESOLVED = 1e-6
_LEAST_ACCEPTANCE = 0.02
#: More than the relative error of a log probability.
_ROUNDING = 4e-15


class Truncated(Composite, HasStart):
    """`dist`, given that it lies between `lower` and `upper`, both included."""

    dist: Distribution
    lower: Real
    upper: Real
    may_be_infinite = ("lower", "upper")

    def __init__(
        self, dist: Distribution, lower: Operand | None = None, upper: Operand | None = None
    ) -> None:
        self._require_distribution(dist)
        lower = to_node(-math.inf if lower is None else lower)
        upper = to_node(math.inf if upper is None else upper)
        if isinstance(dist, Flat | HalfFlat):
            start = _tighter(dist.support.lower, lower, np.maximum)
            if start is not None and not _is_absent(upper):
                dist = Uniform(start, Expr(upper))
        super().__init__(dist, lower, upper)

    def _cuts(self) -> tuple[Expr | None, Expr | None]:
        """The bounds as expressions (whole, if discrete), or None where there is none."""
        lower, upper = (Expr(self.arguments[name]) for name in ("lower", "upper"))
        if self.dist.support.discrete:
            lower, upper = np.ceil(lower), np.floor(upper)  # type: ignore[assignment]
        return None if _is_absent(lower.node) else lower, None if _is_absent(upper.node) else upper

    @property
    def support(self) -> Interval:
        base, (lower, upper) = self.dist.symbolic.support, self._cuts()
        bounds = [_tighter(base.lower, lower, np.maximum), _tighter(base.upper, upper, np.minimum)]
        return Interval(
            bounds[0],
            bounds[1],
            open_lower=base.open_lower and _same_number(bounds[0], base.lower),
            open_upper=base.open_upper and _same_number(bounds[1], base.upper),
            discrete=base.discrete,
        )

    def _interval(self) -> tuple[Expr | None, Expr | None]:
        """What it must exceed, and what it may reach. Any mass at `lower` itself is kept."""
        lower, upper = self._cuts()
        if lower is None or not self.dist.has_mass_at(np.zeros(())):
            return lower, upper
        return lower - (1 if self.dist.support.discrete else lower == 0), upper

    def _log_mass(self) -> Tensor:
        return log_between(self.dist, *self._interval()) if self.dist.proper else to_expression(0.0)

    def _normalised(self, log_p: Tensor) -> Tensor:
        """Far from the bounds both logs are huge, and their difference is only rounding error.

        That must err on the low side, or it would make a false mode there.
        """
        return log_p - (1 - _ROUNDING) * self._log_mass()

    def conditions(self) -> list[Condition]:
        in_order = np.less_equal if self.dist.support.discrete else np.less
        possible = self._log_mass() > -np.inf
        return [
            (in_order(self.lower, self.upper), "lower", "be below upper"),
            (
                possible,
                "upper" if self._cuts()[0] is None else "lower",
                f"be where {self.dist.family} has some probability between the bounds",
            ),
        ]

    def log_density(self, x: Numeric) -> Tensor:
        return self._normalised(self.dist.log_density(x))

    def log_cdf(self, x: Numeric) -> Tensor:
        return self._normalised(log_between(self.dist, self._interval()[0], x))

    def log_sf(self, x: Numeric) -> Tensor:
        return self._normalised(log_between(self.dist, x, self._interval()[1]))

    def quantile(self, q: Numeric) -> Tensor:
        self._require_numbers("quantile" if self.proper else "quantiles, since it is improper")
        q, after = over_the_batch(self, q), self._interval()[0]
        mass = np.exp(evaluate(to_node(self._log_mass())))
        before = 0.0 if after is None else np.exp(evaluate(self.dist.log_cdf(after).node))
        p = np.clip(before + q * mass, 0, 1)
        easy = (np.minimum(mass, 1 - p) > _WELL_RESOLVED) & (q > 0) & (p > 1e-300)
        x = np.array(np.clip(self.dist.quantile(np.where(easy, p, 0.5)), *ends(self)), float)
        if (hard := np.asarray(~easy)).any():
            x[hard] = invert_cdf(only(self, hard), q[hard])
        return x[()]

    def draw(self, rng: Generator, size: Shape) -> Array:
        if size and self.dist.provides("draw"):
            draws = self._by_rejection(rng, size)
        else:
            draws = np.asarray(self.quantile(rng.random(size)))
        return draws.astype(np.int64) if self.support.discrete else draws

    def _by_rejection(self, rng: Generator, size: Shape) -> Array:
        """Inversion may cost hundreds of draws, or SciPy's import, so it gets only the rest."""
        self._require_numbers("draws")
        draws, waiting = np.empty(size), np.ones(size, bool)
        while waiting.any():
            rest = only(self, waiting)
            found = rest.dist.draw(rng, (int(waiting.sum()),))
            lower, upper = ends(rest)
            draws[waiting], inside = found, (found >= lower) & (found <= upper)
            waiting[waiting] = ~inside
            if inside.mean() < _LEAST_ACCEPTANCE:
                break
        if waiting.any():
            draws[waiting] = only(self, waiting).quantile(rng.random(waiting.sum()))
        return draws

    def start(self) -> Tensor:
        return self.median()

    def _by_quadrature(self, name: str) -> Tensor:
        """Forget bounds that cut off nothing: measuring from a distant one would lose digits."""
        self._require_numbers(f"formula for its {name}")
        if self.support.discrete:
            return super()._by_quadrature(name)
        this, negligible = self.at(), evaluate(to_node(self._log_mass())) - 750
        lower = np.where(this.dist.log_cdf(this.lower) < negligible, -np.inf, this.lower)
        upper = np.where(this.dist.log_sf(this.upper) < negligible, np.inf, this.upper)
        return Distribution._by_quadrature(Truncated(this.dist, lower, upper), name)

    def mode(self) -> Tensor:
        self._require_numbers("mode")
        lower, upper = ends(self)
        peak = np.clip(self.dist.mode(), lower, upper)
        candidates = np.stack([np.broadcast_to(x, self.shape) for x in (peak, lower, upper)])
        log_densities = np.nan_to_num(self.log_density(candidates), nan=-np.inf)
        return np.take_along_axis(candidates, log_densities.argmax(0)[None], 0)[0][()]


def log_between(dist: Distribution, after: Bound, until: Bound) -> Tensor:
    """log P(after < X <= until), from the tail in which it does not cancel."""
    dist = dist.symbolic
    if after is None:
        return to_expression(0.0) if until is None else dist.log_cdf(until)
    if until is None:
        return dist.log_sf(after)
    on_the_left = dist.log_cdf(after) < math.log(0.5)
    larger = np.where(on_the_left, dist.log_cdf(until), dist.log_sf(after))
    smaller = np.where(on_the_left, dist.log_cdf(after), dist.log_sf(until))
    return np.where(larger > smaller, larger + log1mexp(smaller - larger), -np.inf)


def _is_absent(bound: Node) -> bool:
    return bound.level is Level.CONSTANT and bool(np.isinf(evaluate(bound)).all())


def _tighter(own: Bound, cut: Operand | None, choose: np.ufunc) -> Bound:
    """The nearer of a family's own bound and a cut: a number if it is one, None if neither is."""
    if cut is None or _is_absent(to_node(cut)):
        return own
    bound = Expr(to_node(cut)) if own is None else choose(own, Expr(to_node(cut)))
    return evaluate(bound.node)[()] if bound.node.level is Level.CONSTANT else bound


def _same_number(a: Bound, b: Bound) -> bool:
    return not isinstance(a, Expr) and not isinstance(b, Expr) and bool(np.all(a == b))
