import pytest

import credo as cr


def test_thousands_of_unknowns_are_fitted_and_more_are_refused():
    m = cr.Model()
    for at in range(2000):
        m.param(f"u{at}", cr.Normal(at, 1))
    assert cr.fit(m, seed=1)["u1999"].mean() == 1999
    with pytest.raises(cr.ModelError, match=r"2,000 calls of param[\s\S]*shape="):
        m.param("another", cr.Normal(0, 1))
