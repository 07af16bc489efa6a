"""The search for a posterior's modes, as every route begins it and reports it."""

from __future__ import annotations

import math
from collections.abc import Mapping

from credo.engines.search import Survey
from credo.engines.search.mixture_priors import separated_components
from credo.engines.search.scatter import Scatter
from credo.engines.search.shapes import DENSE_LIMIT
from credo.engines.starts import find_starts
from credo.engines.threads import Crew, one_blas_thread
from credo.engines.variational.density import Density
from credo.errors import counted
from credo.graph import Array, Node
from credo.inference.settings import Settings
from credo.model import Joint
from credo.planner import Coordinates
from credo.planner.ruggedness import Signs

UNSETTLED = (
    "The search for modes was still finding more mass when its budget ended, so some may be "
    "missing. Narrow the priors of periods, locations or change points, or pass init=."
)
_UNWEIGHED = (
    "The posterior may have more modes than there are chains, and NUTS cannot weigh them. "
    f"Use method='auto', which can with up to {DENSE_LIMIT} coordinates."
)
_WORTH_A_CHAIN = 0.01


def surveyed(
    written: Joint,
    coordinates: Coordinates,
    density: Density,
    signs: Signs,
    settings: Settings,
    init: Mapping[Node, Array],
) -> Survey:
    """Search `density`, which is that of `coordinates`. `written` is the model before rewrites."""
    rng = settings.rng("search")
    [anchor] = find_starts(coordinates, lambda x: density.objective(x)[0], 1, rng, init)
    survey = Survey(density, Scatter(coordinates, written, anchor, rng), signs, rng)
    # Mixture priors have a mode for each choice of labels, and those need not be listed.
    survey.run(most_rounds=3 if survey.scatter.components else math.inf)
    return survey


def survey_of(
    written: Joint, coordinates: Coordinates, log_density: Node, signs: Signs, settings: Settings
) -> Survey:
    """The same for a caller that has no kernel, and so no threads, of its own."""
    with Crew(1) as crew, one_blas_thread():
        density = Density(coordinates.free, log_density, crew)
        return surveyed(written, coordinates, density, signs, settings, {})


def beyond_the_chains(survey: Survey, chains: int) -> tuple[str, ...]:
    """Problems with chains that began one in each of the heaviest modes."""
    if not survey.settled:
        return (UNSETTLED,)
    left_out = sum(list(survey.shares().values())[chains:]) > _WORTH_A_CHAIN
    labelled = survey.peaks and separated_components(survey.scatter, survey.peaks[0].x, 2.5)
    return (_UNWEIGHED,) if labelled or (left_out and not survey.signs.jumps) else ()


def search_note(survey: Survey) -> str:
    runs, heavy = len(survey.endpoints) + survey.runaways, len(survey.peaks)
    elsewhere = runs - sum(len(mode.endpoints) for mode in survey.peaks)
    others = f"; {elsewhere:,} ended in a funnel or at modes of negligible mass" * bool(elsewhere)
    return f"A search from {runs:,} starts found {counted(heavy, 'mode')}{others}."
