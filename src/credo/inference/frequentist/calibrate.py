"""`calibrate`: check a model's computation on data simulated from the model itself."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credo.graph import Array, Node, evaluate_batch, total
from credo.inference.fit import fit_joint, joint_of
from credo.inference.running.executing import Workers, executor_of, run_each
from credo.inference.settings import Method, Seed, Settings, entropy_of, require_count
from credo.model import Joint, Model
from credo.results.chains.calibration import Ranks
from credo.results.labels import scalar_names
from credo.results.simulation import require_simulable, simulate_joint, with_observations

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from credo.plots.canvas import Target

#: Draws from each fit, and how many of them are ranked: far enough apart to be independent.
_DRAWS, _RANKED = 500, 100


class Calibration(Ranks):
    def plot(self, *, ax: Target = None) -> Figure:
        """A matplotlib figure of the least uniform ranks."""
        from credo.plots.calibration import plot_ranks

        return plot_ranks(self, ax)

    __repr__ = Ranks.__str__


def calibrate(
    model: Model,
    method: Method = "auto",
    *,
    simulations: int = 200,
    seed: Seed = None,
    rewrite: bool = True,
    executor: Workers | None = None,
) -> Calibration:
    """Draw unknowns from the prior and data from them, fit, and rank the truth among the draws.

    If the fits are right, every rank is uniform. The log likelihood is ranked too, so that an
    answer that ignores the data does not pass. The model's own observations are not used.
    """
    joint = joint_of(model)
    require_simulable(joint)
    require_count("simulations", simulations, 20)
    settings = Settings(method, _DRAWS, seed=entropy_of(seed), rewrite=rewrite, progress=False)
    seeds = settings.rng("calibration").integers(2**63, size=simulations).tolist()
    run = functools.partial(_simulate_and_rank, joint, settings)
    ranks, routes, passed = zip(*run_each(run, seeds, executor_of(executor)), strict=True)
    names = [name for u in joint.unknowns for name in scalar_names(u.name, joint.labels(u))]
    columns = dict(zip([*names, "log likelihood"], np.transpose(ranks), strict=True))
    return Calibration(columns, Counter(routes), passed.count(False))


def _simulate_and_rank(joint: Joint, settings: Settings, seed: int) -> tuple[Array, str, bool]:
    settings = replace(settings, seed=seed)
    rng = settings.rng("truth")
    truth = simulate_joint(joint, 1, rng)
    simulated = with_observations(joint, {node: value[0] for node, value in truth.items()})
    post = fit_joint(simulated, settings)
    every = post.draw_count // _RANKED
    values: dict[Node, Array] = {
        u.node: np.concatenate([truth[u.node], post.values[u.node][::every]])
        for u in joint.unknowns
    }
    likelihood = evaluate_batch([total(simulated.likelihood_terms())], values, _RANKED + 1)
    table = np.hstack([x.reshape(_RANKED + 1, -1) for x in [*values.values(), *likelihood]])
    below, tied = (table < table[0]).sum(axis=0), (table == table[0]).sum(axis=0)
    # Ties are broken at random, which also makes the ranks continuous.
    ranks = (below + tied * rng.random(len(tied))) / (_RANKED + 1)
    return ranks, post.method, post.diagnostics.ok
