"""Values that would make an argument NaN or infinite are refused when they are declared."""

import numpy as np
import pytest

import credo as cr


@pytest.mark.parametrize(
    "mean",
    [
        lambda m, b: b * np.array([1, np.inf]),
        lambda m, b: b + np.array([1, np.inf]) - 1,
        lambda m, b: 1 + b / m.data("x", [1, 0]),
        lambda m, b: b * np.log(m.data("x", [1, 0])),
        lambda m, b: np.exp(b + np.sqrt(m.data("x", [1, -1]))),
        lambda m, b: np.log(m.data("x", [[1.0], [0.0]])) @ b[None],
    ],
)
def test_a_bad_operand_is_named_with_its_row(mean):
    m = cr.Model()
    with pytest.raises(cr.DataError, match=r"'y'.*row 1"):
        m.observe("y", cr.Normal(mean(m, m.param("b", cr.Normal(0, 1))), 1), [1, 2])


def test_infinities_that_are_absorbed_are_accepted():
    m = cr.Model()
    b, x = m.param("b", cr.Normal(0, 1)), m.data("x", [1, 0])
    m.observe("y", cr.Poisson(np.exp(b + np.log(x))), [1, 0])
    m.observe("z", cr.Normal(np.where(x > 0, b * np.log(x), 0), 1), [1, 0])
    m.observe("k", cr.Categorical(logit_p=b + np.log(x)), 0)
    assert np.isfinite(m.log_density({"b": 0.3}))
