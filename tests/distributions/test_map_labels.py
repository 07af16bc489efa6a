"""An adjacency matrix that comes as a labelled frame."""

import numpy as np
import pandas as pd
import pytest

import credo as cr

LINE = np.eye(4, k=1) + np.eye(4, k=-1)
FIELDS = [cr.ICAR, lambda W: cr.BYM2(W, 1, 0.5), lambda W: cr.CAR(0, W, 0.5, 1)]


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("areas, dims", [("bacd", "area"), ("bacd", None), ("abce", "area")])
def test_its_areas_must_be_those_of_the_dimension(field, areas, dims):
    m = cr.Model()
    m.index("area", list("dcba"))
    m.param("aligned", field(pd.DataFrame(LINE, list("abcd"), list("abcd"))), dims=dims)
    m.param("unlabelled", field(pd.DataFrame(LINE)), dims=dims)
    with pytest.raises(cr.DataError, match="matched by position"):
        m.param("u", field(pd.DataFrame(LINE, list(areas), list(areas))), dims=dims)
