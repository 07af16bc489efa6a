"""Interval arithmetic, against the values that random expressions take."""

import numpy as np
import pytest

from credo import math
from credo.graph import Expr, Range, evaluate, value_range, variable

SIZE = 200
X, S, P, K = (Expr(variable(name, (SIZE,))) for name in "xspk")
RANGES = {
    X.node: Range(nonzero=True),
    S.node: Range(0.0, nonzero=True),
    P.node: Range(0.2, 0.9, nonzero=True),
    K.node: Range(0.0, 2.0),
}
UNARY = [np.negative, np.abs, np.sqrt, np.square, np.exp, np.log, np.log1p, np.tanh, np.arcsin]
UNARY += [math.expit, math.softplus, np.cumsum, lambda x: x**3, lambda x: x**-2, lambda x: x**-0.5]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.hypot, np.power]
BINARY += [lambda a, b: np.where(X > 0, a, b)]


def random_expression(rng, depth):
    if not depth:
        return [X, S, P, K, K - 1, 2 * P][rng.integers(6)]
    if rng.random() < 0.5:
        return UNARY[rng.integers(len(UNARY))](random_expression(rng, depth - 1))
    parts = (random_expression(rng, rng.integers(depth)) for _ in range(2))
    return BINARY[rng.integers(len(BINARY))](*parts)


def test_random_expressions_stay_in_their_ranges():
    rng = np.random.default_rng(0)
    draws = [rng.uniform(0.5, 2, SIZE) * rng.choice([-1, 1], SIZE), rng.uniform(0.1, 3, SIZE)]
    draws += [rng.uniform(0.2, 0.9, SIZE), rng.integers(3, size=SIZE).astype(float)]
    values, signed = dict(zip(RANGES, draws, strict=True)), 0
    for _ in range(2000):
        node = random_expression(rng, 2).node
        found, seen = value_range(node, RANGES), evaluate(node, values)
        if not found.defined:
            continue
        assert np.isfinite(seen).all()
        assert not (found.positive and (seen <= 0).any())
        slack = 1e-12 * np.abs(seen)
        assert not ((seen + slack < found.low) | (seen - slack > found.high)).any()
        signed += found.positive
    assert signed > 400


@pytest.mark.parametrize(
    ("expression", "positive"),
    [
        (np.sqrt(S**2 + (K * X) ** 2), True),
        (np.abs(X) / S**0.5, True),
        (1 - P, True),
        (1e-200 * S * 1e-200, True),
        (S - 1e-200, False),
        (K * S, False),
        (np.maximum(X, 0), False),
        (np.exp(np.sqrt(X)), False),
    ],
)
def test_what_is_proved_positive(expression, positive):
    assert value_range(expression.node, RANGES).positive == positive
