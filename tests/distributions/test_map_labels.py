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
    with pytest.raises(cr.DataError, match="matched by position"):
        m.param("u", field(pd.DataFrame(LINE, list(areas), list(areas))), dims=dims)


@pytest.mark.parametrize("dims", ["area", None])
@pytest.mark.parametrize("areas", [list("abcd"), [12, 31, 7, 40]])
def test_a_matrix_without_labels_needs_a_declared_order(areas, dims):
    def model(coords, labels):
        m = cr.Model(coords)
        area = m.index("area", labels)
        m.derive("mu", (2 * m.param("u", cr.ICAR(LINE), dims=dims))[area])

    model({"area": areas}, areas)
    model(None, [4, 2, 1, 3])
    with pytest.raises(cr.DataError, match="could be in any order"):
        model(None, areas)
    for column in (areas, pd.Categorical([*areas[1:], areas[0]])):
        with pytest.raises(cr.DataError, match="has no labels"):
            cr.regression("y ~ car(a, 'W')", {"a": column, "y": [1, 2, 3, 5]}, graphs={"W": LINE})


def test_a_frame_is_held_to_an_index_that_is_declared_later():
    m = cr.Model()
    u = m.param("u", cr.ICAR(pd.DataFrame(LINE, list("bacd"), list("bacd"))))
    with pytest.raises(cr.DataError, match="matched by position"):
        m.derive("mu", u[m.index("area", list("bacd"))])
