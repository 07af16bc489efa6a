"""Expected losses, and the actions that make them least."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from credo.errors import ModelError, quoted
from credo.graph import Array
from credo.numerics.roots import crossing, lowest
from credo.results.marginals.analytic import Analytic
from credo.results.marginals.empirical import Empirical

Loss = Callable[[Any, Any], Any]

NAMED: dict[str, Loss] = {
    "squared": lambda theta, action: (theta - action) ** 2,
    "absolute": lambda theta, action: abs(theta - action),
    "zero_one": lambda theta, action: theta != action,
}
_OUT_OF_DOMAIN = re.compile("math domain error|expected a")


def checked(loss: str | Loss) -> Loss:
    """A loss that takes an array of values and one action, even if written for one value."""
    function = NAMED.get(loss) if isinstance(loss, str) else loss
    if not callable(function):
        names = quoted(NAMED)
        raise ModelError(f"loss must be {names} or a function loss(theta, action), not {loss!r}.")

    def of_one(theta: float, action: float) -> float:
        try:
            return function(theta, action)
        except (ArithmeticError, ValueError) as error:
            # Where NumPy would give NaN or infinity, `math` raises.
            if isinstance(error, ValueError) and not _OUT_OF_DOMAIN.match(str(error)):
                raise
            return np.inf if isinstance(error, ArithmeticError) else np.nan
        except TypeError as error:
            raise ModelError(f"loss(theta, action) must take two numbers: {error}") from error

    def vectorised(theta: Array, action: float) -> Array:
        try:
            values = np.asarray(function(theta, action), float)
            if values.shape == theta.shape:
                return values
        except (TypeError, ValueError, ArithmeticError):
            pass  # It uses `if`, `max` or `math`, so it gets one value at a time.
        return np.array([of_one(x, action) for x in theta.flat], float).reshape(theta.shape)

    return vectorised


def expected(source: Analytic | Empirical, loss: Loss, action: float) -> float:
    return source.expect(lambda theta: loss(theta, action), action)


@np.errstate(all="ignore")
def best_action(name: str, source: Analytic | Empirical, loss: Loss) -> float:
    """The real action with the least expected loss, for a scalar."""
    values, weights = source.points()
    low, centre, high = source.quantile(np.array([0.16, 0.5, 0.84]))
    scale = (high - low) / 2 or np.ptp(values) or 1.0

    def risks(actions: Array) -> Array:
        return np.array([loss(values, action) @ weights for action in actions])

    outward = scale * 2.0 ** np.arange(-2, 40)
    outward = outward[outward < 1e307]
    inside = values if len(values) <= 256 else source.quantile(np.linspace(0.005, 0.995, 67))
    actions = np.unique(np.concatenate([inside, centre - outward, centre + outward]))
    first, best = risks(actions), lowest(risks, actions)
    if not np.isfinite(first).any() or best <= actions[0] or best >= actions[-1]:
        raise ModelError(
            f"No action makes the expected loss of {name!r} least. Check that loss(theta, action) "
            "is finite, and grows as the action moves away from theta."
        )
    if isinstance(source, Empirical) or source.discrete:
        return best
    return _polished(name, lambda action: expected(source, loss, action), best, scale)


def _polished(name: str, risk: Callable[[float], float], best: float, scale: float) -> float:
    """Move to where the slope of the exact risk vanishes. Its value is too flat to locate that."""
    if not np.isfinite(start := risk(best)):
        raise ModelError(f"The expected loss of {name!r} is not finite, so no action is best.")
    step = 3e-4 * scale

    def slope(action: Array | float) -> Array:
        return np.array(risk(float(action) + step) - risk(float(action) - step))

    side = -np.sign(slope(best))
    for reach in scale * 0.01 * 3.0 ** np.arange(20):
        if side * slope(best + side * reach) > 0:
            found = float(
                crossing(slope, np.array(best), best + side * reach, 1e-9 * scale / reach)
            )
            return found if risk(found) <= start + 1e-9 * abs(start) else best
    return best
