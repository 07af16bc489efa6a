"""Fit the Gaussian with the highest ELBO to what a plan leaves, and check it."""

from __future__ import annotations

from credo.errors import ModelError
from credo.inference.routes.approximate.checking import UNSETTLED
from credo.inference.routes.approximate.gaussian import gaussian_result
from credo.inference.settings import VI, Settings
from credo.planner import Coordinates, Plan
from credo.planner.minibatch import RowSum, split_rows
from credo.results.result import Result

#: The most coordinates for which "auto" keeps correlations, and for which they can be asked for.
_RICH_LIMIT, _FULL_RANK_LIMIT = 200, 2000
#: From this many rows on, minibatches of this size are used unasked, if the rows allow them.
_MANY_ROWS, _BATCH_SIZE = 50_000, 1024


def solve(plan: Plan, settings: Settings) -> Result:
    options = settings.vi
    if options.family == "conjugate":
        from credo.inference.routes.approximate import conjugate

        return conjugate.solve(plan, settings)
    return _solve_gaussian(plan, settings, options)


def _solve_gaussian(plan: Plan, settings: Settings, options: VI) -> Result:
    # These load Numba, which the conjugate family does without.
    from credo.engines.variational.ascent import ascend
    from credo.engines.variational.density import Density, Subsampled
    from credo.inference.routes.approximate.starting import Search, crew_for

    coordinates = Coordinates(plan.joint)
    family = _family(options, coordinates.size)
    batch_size = int(options.batch_size or _BATCH_SIZE)
    asked, on_cpu = options.batch_size is not None, settings.device == "cpu"
    if asked and not on_cpu:
        raise ModelError("Minibatches run on the CPU. Leave out either batch_size or device.")
    row_sum = _row_sum(coordinates, batch_size, asked) if on_cpu else None
    with crew_for(settings) as crew:
        whole = coordinates.free, coordinates.log_density(), crew
        rows = settings.rng("rows")
        density = Subsampled(*whole, row_sum, batch_size, rows) if row_sum else Density(*whole)
        is_full = family == "full_rank"
        search = Search(
            plan, coordinates, density, settings, max(_RICH_LIMIT, density.size * is_full)
        )
        ascent = ascend(density, search.mode, search.starts[0], is_full, settings.rng("ascent"))
        notes = [
            f"Fitted a {family.replace('_', '-')} Gaussian to {density.size:,} unconstrained "
            f"coordinates, maximising the ELBO on {ascent.draws:,} draws."
        ]
        if row_sum:
            notes.append(
                f"Each draw saw a minibatch of {batch_size:,} rows, corrected by a gradient on "
                f"all {sum(row_sum.rows):,}."
            )
        elif options.batch_size:
            notes.append("All rows fit in one batch, so none were left out.")
        faults, may_mend = [] if ascent.converged else [UNSETTLED], options.family == "auto"
        return gaussian_result(search, ascent.q, family, notes, faults, ascent.trace, may_mend)


def _family(options: VI, size: int) -> str:
    if options.family == "full_rank" and size > _FULL_RANK_LIMIT:
        raise ModelError(
            f"A full-rank Gaussian takes at most {_FULL_RANK_LIMIT:,} coordinates, and this model "
            f"has {size:,}.\n  Use family='mean_field', or method='vi'."
        )
    if options.family != "auto":
        return options.family
    return "full_rank" if size <= _RICH_LIMIT else "mean_field"


def _row_sum(coordinates: Coordinates, batch_size: int, asked: bool) -> RowSum | None:
    if not asked:
        # A minibatch tells little about an unknown that only a few rows involve.
        rows = max((outcome.events_used for outcome in coordinates.joint.outcomes), default=0)
        if rows < max(_MANY_ROWS, 1000 * coordinates.size):
            return None
    found = split_rows(coordinates, batch_size)
    if isinstance(found, str) and asked:
        raise ModelError(f"Minibatches do not apply: {found}.\n  Leave out batch_size.")
    return None if isinstance(found, str) else found
