import functools

import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize

from credo.compiler import Kernel
from credo.engines.optimise import GraphObjective
from credo.engines.optimise.blocks import LatentBlocks
from credo.engines.optimise.compiled import kernel_lbfgs
from credo.engines.optimise.modes import ModeSearch, laplace_mode, run_from
from credo.engines.optimise.objective import gradients_of
from credo.graph import Expr, variable
from credo.numerics.lbfgs import Stopping, lbfgs


def test_lbfgs_crosses_a_curved_valley_as_python_and_compiled():
    x = Expr(variable("x", (6,)))
    density = -(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
    start, stop = np.full(6, 3.0), np.zeros(1, np.int64)
    space = Kernel([x.node], density.node).workspace()
    [compiled], count = kernel_lbfgs(space, start[None], Stopping(1e-7, 200), 0, stop)
    plain = lbfgs(lambda x: (-optimize.rosen(x), -optimize.rosen_der(x)), start, tolerance=1e-7)
    assert_allclose([compiled.x, plain.x], 1, atol=1e-5)
    assert 0 < count < 200


def test_compiled_lbfgs_steps_back_from_where_the_density_is_undefined():
    x = Expr(variable("x", (1,)))
    space = Kernel([x.node], (10 * x + np.log(0.2 - x)).sum().node).workspace()
    [end], _ = kernel_lbfgs(space, np.zeros((1, 1)), Stopping(1e-7, 200), 0, np.zeros(1, np.int64))
    assert_allclose(end.x, 0.1, atol=1e-6)


def test_modes_are_found_once_and_weighed_by_mass_and_not_by_density():
    x = Expr(variable("x", (2,)))
    wide, narrow = (-0.5 * (((x - c) / s) ** 2).sum() for c, s in ((-20, 2), (20, 0.1)))
    objective = GraphObjective([x.node], np.logaddexp(wide, narrow + 1).node)
    search = ModeSearch(
        functools.partial(run_from, objective, np.zeros(2, bool)),
        functools.partial(laplace_mode, gradients_of(objective)),
    )
    search.explore(np.array([[-15.0, -25], [-30, -10]]))
    search.explore(np.array([[20.2, 19.9], [-18, -19]]))
    assert [len(mode.endpoints) for mode in search.modes] == [3, 1]
    masses = np.exp([mode.log_mass for mode in search.modes])
    assert_allclose(masses, 2 * np.pi * np.array([4, 0.01 * np.e]), rtol=1e-4)
    assert search.weighty(3) == search.modes[:1]


def test_blocks_of_unequal_size_are_found_through_chains_of_rows():
    shared, u = Expr(variable("shared", ())), Expr(variable("u", (7,)))
    rows = np.exp(shared + u[np.array([0, 5, 1])] + u[np.array([5, 3, 6])])
    terms = [(-0.5 * (u**2).sum() - shared**2).node, (-rows).node]
    blocks = LatentBlocks([shared.node, u.node], terms, np.arange(8) > 0, np.zeros(8))
    found = {frozenset(row[row >= 0]) for row in blocks.take(np.arange(-1.0, 7), -1.0)}
    assert found == set(map(frozenset, ([0, 3, 5], [1, 6], [2], [4])))
