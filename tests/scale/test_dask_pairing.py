"""Each row of one Dask column meets its own row of another, or the fit is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import credo as cr

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
ROWS = 120
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=ROWS), "g": RNG.integers(5, size=ROWS)})
FRAME = FRAME.assign(y=2 * FRAME.x + RNG.normal(size=ROWS), id=RNG.permutation(ROWS))
SMALL = pd.DataFrame({"g": range(5)})
ORDER = RNG.permutation(ROWS)


@pytest.fixture
def table():
    return dd.from_pandas(FRAME, npartitions=4)


def slope(x, y):
    m = cr.Model()
    m.observe("y", cr.Normal(m.data("x", x) * m.param("b", cr.Normal(0, 1)), 1), y)
    return cr.fit(m)["b"].mean()


EXPECTED = FRAME.x @ FRAME.y / (1 + FRAME.x @ FRAME.x)


def both(frame):
    return frame.x, frame.y


def array(column):
    return column.to_dask_array(lengths=True)


def grouped(t):
    return t.groupby("g").x.transform(lambda v: v, meta=("x", "f8"))


def in_files(column, size):
    """Each partition numbers its rows from 0, as a Parquet file does."""
    return dd.from_pandas(column, chunksize=size).reset_index(drop=True)


DISAGREEING = {
    "grouped": lambda t: (grouped(t), t.y),
    "sorted": lambda t: (t.sort_values("x").x, t.y),
    "sorted and renumbered": lambda t: (t.sort_values("x").reset_index(drop=True).x, t.y),
    "sorted within partitions": lambda t: (t.x.map_partitions(pd.Series.sort_values), t.y),
    "sampled and renumbered": lambda t: (t.sample(frac=1.0).reset_index(drop=True).x, t.y),
    "joined to a small table": lambda t: (t.merge(SMALL, on="g", how="right").x, t.y),
    "stacked": lambda t: (dd.concat([t[t.g < 2], t[t.g >= 2]]).reset_index(drop=True).x, t.y),
    "sorted in one partition": lambda t: (
        t.repartition(npartitions=1).sort_values("x").reset_index(drop=True).x,
        t.y,
    ),
    "sampled": lambda t: (t.sample(frac=1.0, random_state=0).x, t.y),
    "joined": lambda t: (t.merge(t[["id"]], on="id").x, t.y),
    "indexed by numbers": lambda t: (t.set_index("id").x, t.y),
    "indexed by ties": lambda t: (t[["g", "x"]].set_index("g").x, t[["g", "y"]].set_index("g").y),
    "filtered": lambda t: (t[t.id < 60].x, t[t.id >= 60].y),
    "partitions swapped": lambda t: (t.partitions[[0, 2, 1, 3]].x, t.y),
    "a shuffled array": lambda t: (array(t.shuffle("g", shuffle_method="tasks").x), array(t.y)),
    "a shuffled frame and an array": lambda t: (t.shuffle("g").x, array(t.y)),
}
AGREEING = {
    "assigned": lambda t: both(t.assign(x=grouped(t))),
    "sorted": lambda t: both(t.sort_values("g")),
    "joined": lambda t: both(t[["id", "x"]].merge(t[["id", "y"]], on="id")),
    "mapped after a shuffle": lambda t: (
        (s := t.shuffle("g")).x.map_partitions(abs) * 0 + s.x,
        s.y,
    ),
    "indexed apart": lambda t: (t[["id", "x"]].set_index("id").x, t[["id", "y"]].set_index("id").y),
    "repartitioned": lambda t: (t.x.repartition(npartitions=3), t.y),
    "in other files": lambda t: (in_files(FRAME.x, 50), in_files(FRAME.y, 70)),
    "looked up": lambda t: (t.merge(SMALL, on="g", how="left").x, t.y),
    "an array": lambda t: (array(t.x), t.y),
    "indexed arrays": lambda t: (array(t.x)[ORDER], array(t.y)[ORDER]),
}


@pytest.mark.parametrize("how", DISAGREEING)
def test_columns_in_different_orders_are_refused(table, how):
    with pytest.raises(cr.DataError, match=r"'[xy]' and '[xy]' may be in different orders"):
        slope(*DISAGREEING[how](table))


@pytest.mark.parametrize("how", AGREEING)
def test_columns_in_one_order_are_paired(table, how):
    assert_allclose(slope(*AGREEING[how](table)), EXPECTED)


def test_a_formula_takes_a_shuffled_frame(table):
    options = {"priors": {"x": cr.Normal(0, 1), "sigma": 1}}
    post = cr.fit(cr.regression("y ~ 0 + x", table.shuffle("g"), **options))
    assert_allclose(post["x"].mean(), EXPECTED)


def test_unrelated_tables_of_one_length_are_not_paired(table):
    m = cr.Model()
    b = m.param("b", cr.Normal(0, 1))
    for name, frame in {"first": table, "second": table.sort_values("x")}.items():
        m.observe(name, cr.Normal(m.data(f"x_{name}", frame.x) * b, 1), frame.y)
    assert_allclose(cr.fit(m)["b"].mean(), 2 * FRAME.x @ FRAME.y / (1 + 2 * FRAME.x @ FRAME.x))
