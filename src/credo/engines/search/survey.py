"""Search in rounds, each twice the last, until more effort finds no more mass."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from credo.engines.kernels import density_kernel
from credo.engines.optimise.compiled import Basins, kernel_lbfgs
from credo.engines.optimise.modes import Endpoint, ModeSearch, log_volume
from credo.engines.search.label_search import relabelled_starts
from credo.engines.search.labels import Labelling, labelling_at, symmetries
from credo.engines.search.mixture_priors import separated_components
from credo.engines.search.scans import scan
from credo.engines.search.scatter import Scatter
from credo.engines.search.shapes import DENSE_LIMIT, Peak, describe, slab_peak
from credo.engines.search.terms import one_term_at_a_time
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian, times_factor, times_transpose
from credo.graph import Array
from credo.numerics.lbfgs import Stopping
from credo.planner.ruggedness import Signs

#: The starts of the first round: of a brief search, and of one on a rugged density.
_BRIEF_STARTS, _RUGGED_STARTS, _MOST_STARTS = 24, 96, 1024
#: So many runs go first, so that the others can stop where they meet the modes that these found.
_PILOTS = 4
#: Runs are made in so many shares, whatever the threads, and on threads from this much work.
_SHARES, _THREAD_WORK = 4, 3e7
#: Budgets as (gradients, `Kernel.work`), of which the larger holds. The first round has the first.
#: After the second, a round that adds no mass is the last. After the third, any round is.
_FIRST, _ENOUGH, _MOST = (2500, 3e8), (8000, 4e9), (40_000, 3e10)
#: What L-BFGS costs beside a gradient: fixed, and for each coordinate.
_STEP_WORK, _COORDINATE_WORK = 20_000, 800
_STOPPING, _RESTARTS = Stopping(1e-2, 300, 1e-2), 3
#: A mode with less than exp(-12) of the mass would never be visited.
NEGLIGIBLE = 12.0
#: The search is done when under this share of runs end at an optimum that no other run found (Good
#: and Turing's estimate of the unseen), and unsettled if its last round found this share of mass.
_UNSEEN, _NEW_MASS = 0.02, 0.03
#: In a round: the modes that are described, those that are scanned, and the peaks of each line.
_MOST_DESCRIBED, _MOST_SCANNED, _PEAKS_OF_A_LINE = 64, 2, 12
#: The most lines, the fewest points on each, and the `Kernel.work` of a line in one dimension.
_MOST_LINES, _LINE_POINTS, _LINE_WORK = 24, 33, 2e8
#: A run is compared with so many modes.
_NEAREST = 4
#: The points at which a path between two optima is searched for a valley.
_PATH_POINTS = 15
#: So many heavy modes of mixture priors have each of their labels changed.
_MOST_RELABELLED = 4
#: Draws that enter a mode are there for at least this part of its rough share.
_VISITED = 0.1
#: Modes are not listed beyond this many.
_MOST_MODES = 128
#: The runs that must end in the heavy modes, for each of those.
_HITS = 16
_log_mass = operator.attrgetter("log_mass")
#: The crossovers that are made for each run that ends away from the commonest mode.
_CROSSINGS = 4


class Survey(ModeSearch[Peak]):
    """The modes of a compiled density, in one labelling of any exchangeable components."""

    def __init__(
        self, density: Density, scatter: Scatter, signs: Signs, rng: np.random.Generator
    ) -> None:
        super().__init__(
            self._climb,
            lambda end: describe(density.on_all_rows, end, scatter.widest(end.x), signs.jumps),
            most=_MOST_DESCRIBED if density.size < 100 else 8,
        )
        self.density, self.scatter, self.signs, self._rng = density, scatter, signs, rng
        self.labelling: Labelling | None = None
        #: Whether it ended because it found no more mass, and not because its budget did.
        self.settled = True
        #: How many runs went on rising, as they do down a funnel.
        self.runaways = 0
        self._spaces = [density.kernel.workspace() for _ in range(_SHARES)]
        self._scanned = set[Peak]()
        self._logarithmic = scatter.coordinates.logarithmic
        self._step_work = density.kernel.work + _STEP_WORK + _COORDINATE_WORK * density.size
        self._allowance = self._gradients(_FIRST)

    @np.errstate(all="ignore")
    def run(self, most_rounds: float = math.inf) -> None:
        count, rounds = _RUGGED_STARTS if self.signs.rugged else _BRIEF_STARTS, 0
        while True:
            known, rounds, starts = set(self.modes), rounds + 1, [*self._fresh(count)]
            if rounds == 1:
                self.explore([self.scatter.anchor, *starts[:_PILOTS]])
            ends = self._climb(starts[_PILOTS * (rounds == 1) :])
            if (ends or len(self.modes) > 1) and rounds < 3 and self.labelling is None:
                ends = self._in_one_labelling(ends)
            self.assign(ends)
            if rounds == 1 and self.signs.mixes:
                self.explore(self._tops_of_terms())
            self.explore(self._scans())
            if self.runaways > 3 * len(self.endpoints):  # A funnel, where optima say little.
                break
            self.explore(self._crossovers(min(count // 2, _CROSSINGS * self._strays)))
            ample = rounds > self.signs.rugged or len(self.endpoints) >= _RUGGED_STARTS
            if ample and (not self._strays or (self._is_dominated() and not self.signs.periodic)):
                break
            shares, spent = self.shares(), self.density.gradient_evaluations
            new = sum(share for mode, share in shares.items() if mode not in known)
            saturated = (self.optima() == 1).sum() <= _UNSEEN * len(self.endpoints)
            enough = saturated or spent > self._gradients(_ENOUGH)
            if rounds > 1 and enough and new < _NEW_MASS / 3 and self._is_well_trodden(shares):
                break
            full = spent > self._gradients(_MOST) or len(shares) > _MOST_MODES
            if rounds > 1 and (full or rounds >= most_rounds):
                self.settled = self._share_off_the_plateau(known) < _NEW_MASS
                break
            # A round has three kinds of start, and restarts may double what each takes.
            left = max(self._gradients(_MOST) - spent, self._gradients(_FIRST))
            count, self._allowance = (
                min(2 * count, _MOST_STARTS),
                min(2 * self._allowance, left // 4),
            )
        if self.scatter.components and self.density.size <= DENSE_LIMIT:
            self._search_labels()
        if self.signs.mixes and self.labelling is None:
            self._find_slab()

    @property
    def peaks(self) -> list[Peak]:
        """The modes whose mass may matter, the heaviest first."""
        floor = max(map(_log_mass, self.modes), default=0.0) - NEGLIGIBLE
        found = [m for m in self.modes if m.log_mass + m.doubt >= floor > -math.inf]
        return sorted(found, key=_log_mass, reverse=True)

    def shares(self) -> dict[Peak, float]:
        """Each of the `peaks`' rough share of the mass."""
        peaks = self.peaks
        masses = np.exp([each.log_mass - peaks[0].log_mass for each in peaks])
        return dict(zip(peaks, (masses / masses.sum()).tolist(), strict=True))

    def missed_by(self, draws: Array, log_integral: float) -> bool:
        """Whether the modes that these draws seldom enter hold a part of their whole mass."""
        draws = self.labelling.fold(draws) if self.labelling else draws
        bulk, missed = (math.sqrt(self.density.size) + 3) ** 2, 0.0
        for mode in self.peaks:
            share = math.exp(min(mode.log_mass - log_integral, 0))
            if (least := _VISITED * share * len(draws)) > 1:
                missed += share * ((mode.squared_distances(draws) < bulk).sum() < least)
        return missed > _NEW_MASS

    def _is_well_trodden(self, shares: dict[Peak, float]) -> bool:
        """Whether so many runs ended in the heavy modes that another like them would have shown."""
        hits = sum(len(mode.endpoints) for mode, share in shares.items() if share > 1e-3)
        effective = 1 / sum(share**2 for share in shares.values()) if shares else 0
        return hits >= _HITS * (effective - 0.75)

    def _share_off_the_plateau(self, known: set[Peak]) -> float:
        """The mass of new modes, but for further points on ridges no higher than those `known`."""
        best = max((mode.log_density for mode in known), default=-math.inf)
        return sum(
            share
            for mode, share in self.shares().items()
            if mode not in known and not (mode.ridge and mode.log_density < best + 1)
        )

    def _gradients(self, budget: tuple[int, float]) -> int:
        return max(budget[0], int(budget[1] / self._step_work))

    def _is_dominated(self) -> bool:
        """Whether one mode has all the mass, and its basin takes in half of the runs."""
        peaks = self.peaks
        return len(peaks) == 1 and 2 * len(peaks[0].endpoints) >= len(self.endpoints) >= _HITS

    @property
    def _strays(self) -> int:
        """How many runs did not end at the mode that most did."""
        return len(self.endpoints) - max((len(mode.endpoints) for mode in self.modes), default=0)

    def optima(self) -> Array:
        """How often each distinct value was reached."""
        values = np.sort([end.log_density for end in self.endpoints])
        return np.diff(np.flatnonzero(np.diff(values, prepend=-np.inf, append=np.inf) > 0.02))

    def _climb(self, starts: Sequence[Array]) -> list[Endpoint]:
        """L-BFGS from each start, and again until it gains no more."""
        known = [m for m in self.modes if m.endpoints and m.log_mass > -math.inf and not m.ridge]
        known = [] if self.signs.jumps else known
        # By symmetry nothing is lost, and most runs then keep the labelling of the known modes.
        points = self.labelling.fold(np.array(starts)) if self.labelling and starts else starts
        ends, done = self._run(points, self._allowance, known), []
        for mode in (known[end.basin] for end in ends if end.basin >= 0):
            mode.endpoints.append(mode.endpoints[0])
            self.endpoints.append(mode.endpoints[0])
        ends = [end for end in ends if end.basin < 0]
        for _ in range(_RESTARTS):
            # In a neck the density is noise, and each step of a run takes a whole line search.
            done += [end for end in ends if self._is_in_a_neck(end)]
            ends = [end for end in ends if not self._is_in_a_neck(end)]
            pairs = list(zip(ends, self._run([end.x for end in ends]), strict=True))
            # Only a run that went some way has learnt the scales.
            done += [
                new._replace(start=old.start, scale=old.scale)
                for old, new in pairs
                if not new.log_density > old.log_density + 0.1
            ]
            ends = [
                new._replace(start=old.start)
                for old, new in pairs
                if new.log_density > old.log_density + 0.1
            ]
        settled = [end for end in done if not self._is_in_a_neck(end)]
        self.runaways += len(ends) + len(done) - len(settled)
        return self._folded(settled)

    def _is_in_a_neck(self, end: Endpoint) -> bool:
        """Whether it stalled on a steep slope, with some scale far outside its prior."""
        outside = np.maximum(self.scatter.low - end.x, end.x - self.scatter.high) > 4
        return bool((outside & self._logarithmic & (np.abs(end.gradient) > 3)).any())

    def _run(
        self, starts: Sequence[Array] | Array, budget: int = 2**62, known: Sequence[Peak] = ()
    ) -> list[Endpoint]:
        if not len(starts):
            return []
        crew, size = self.density.on_all_rows.crew, self.density.size
        basins = Basins(
            np.reshape([mode.x for mode in known], (-1, size)),
            np.reshape([mode.whitener for mode in known], (-1, size, size)),
            np.array([mode.log_density for mode in known], float),
        )
        # A run takes some 30 gradients. On other threads, long jobs leave this one free for Ctrl-C.
        long = 30 * len(starts) * self._step_work > _THREAD_WORK
        shares = np.array_split(np.array(starts), min(_SHARES, len(starts)) if long else 1)
        jobs = [
            functools.partial(
                kernel_lbfgs, *each, _STOPPING, budget // len(shares), crew.stop, basins
            )
            for each in zip(self._spaces, shares, strict=False)
        ]
        found = crew.run(jobs) if long else [jobs[0]()]
        self.density.on_all_rows.calls += sum(spent for _, spent in found)
        return [end for ends, _ in found for end in ends if end.log_density > -math.inf]

    def _folded(self, ends: list[Endpoint]) -> list[Endpoint]:
        if self.labelling is None or not ends:
            return ends
        points, gradients = np.array([(end.x, end.gradient) for end in ends]).transpose(1, 0, 2)
        folded = zip(
            self.labelling.fold(points), self.labelling.fold(points, gradients), strict=True
        )
        return [end._replace(x=x, gradient=g) for end, (x, g) in zip(ends, folded, strict=True)]

    def _could_matter(self, end: Endpoint) -> bool:
        """Whether it would have enough mass if it were as wide as the priors."""
        heaviest = max(map(_log_mass, self.modes), default=-math.inf)
        return end.log_density + log_volume(self.scatter.widest(end.x)) > heaviest - NEGLIGIBLE

    def _nearest(self, end: Endpoint) -> list[Peak]:
        if len(self.modes) <= _NEAREST:
            return self.modes
        centres, scales = np.array([(m.x, m.scale) for m in self.modes]).transpose(1, 0, 2)
        distances = np.abs((centres - end.x) / scales).max(axis=1)
        return [self.modes[at] for at in np.argsort(distances)[:_NEAREST]]

    def _leads_to(self, end: Endpoint, mode: Peak) -> bool:
        drop = mode.log_density - end.log_density
        # In many dimensions, runs stall at different heights, and no factor says how far off.
        if len(end.x) > DENSE_LIMIT:
            return not self._has_valley(end, mode) or abs(drop) < 0.3
        if not mode.log_mass > -math.inf:
            return abs(drop) < 0.3
        if self.signs.jumps:  # A run stops on any step of the staircase.
            return drop > -1 and mode.squared_distance(end.x) < 4 + 4 * drop
        if not abs(drop) < 1 + len(end.x) / 10 or mode.factor is None:
            return False
        # Two runs that stopped short of one mode agree after a step of Newton's method.
        step = times_transpose(mode.factor, end.gradient - mode.endpoints[0].gradient)
        if mode.squared_distance(end.x + times_factor(mode.factor, step)) < 2:
            return True
        near = abs(drop) < 1 and mode.squared_distance(end.x) < 2
        spent = self.density.gradient_evaluations > self._gradients(_MOST)
        return near or (abs(drop) < 1 and mode.ridge and (spent or self._is_on_ridge(end, mode)))

    def _has_valley(self, end: Endpoint, mode: Peak) -> bool:
        """Whether the straight path to the mode dips below both of its ends."""
        path = np.linspace(end.x, mode.x, _PATH_POINTS + 2)[1:-1]
        return not self.density.on_all_rows(path)[0].min() >= min(end.log_density, mode.log_density)

    def _is_on_ridge(self, end: Endpoint, mode: Peak) -> bool:
        """Whether a run from halfway to the mode stays halfway, as it would not in a valley."""
        points = np.array([each.x for each in mode.endpoints])
        distances = np.linalg.norm((points - end.x) / self.scatter.width, axis=1)
        halfway = (end.x + points[distances.argmin()]) / 2
        return any(
            found.log_density > min(end.log_density, mode.log_density) - 1
            and np.linalg.norm((found.x - halfway) / self.scatter.width) < 0.4 * distances.min()
            for found in self._run([halfway])
        )

    def _fresh(self, count: int) -> Array:
        """Scattered starts, drawn towards the anchor where their density is zero."""
        points, anchor = self.scatter.mixed(count), self.scatter.anchor
        outside = np.arange(count)
        for _ in range(8):
            if not len(
                outside := outside[~np.isfinite(self.density.on_all_rows(points[outside])[0])]
            ):
                break
            points[outside] = anchor + 0.3 * (points[outside] - anchor)
        return points

    def _scans(self) -> Iterable[Array]:
        """The highest peaks on lines through the best modes, along the smallest unknowns."""
        free, size, periodic = self.scatter.coordinates.free, self.density.size, self.signs.periodic
        sizes = np.repeat([leaf.size for leaf in free], [leaf.size for leaf in free])
        axes = np.lexsort((self._rng.random(size), sizes))[:_MOST_LINES]
        axes = axes[: max(self._allowance // 100, 1)]
        # In few dimensions a line is much of the space, so it is worth more points.
        count = max(int(_LINE_WORK / size**3 / self._step_work), _LINE_POINTS)
        grids = [self.scatter.across(axis, count) for axis in axes]
        most = self._allowance * (4 if periodic else 1) // min(len(axes), 4)
        most = len(axes) * (most if periodic else min(most, 300))
        for mode in [m for m in self.peaks if m not in self._scanned][:_MOST_SCANNED]:
            self._scanned.add(mode)
            # Modes often differ by a sign, and in many dimensions no other start may be near.
            yield np.where(self._logarithmic, mode.x, -mode.x)
            if self.signs.mixes:  # A spike that was written by hand is mostly at zero.
                yield from np.where(np.arange(size) == axes[:, None], 0.0, mode.x)
            tops, values, ranks = scan(
                self.density.on_all_rows, mode.x, axes, grids, most, periodic
            )
            near_best = (values > mode.log_density - NEGLIGIBLE) & (ranks < _MOST_DESCRIBED)
            yield from tops[near_best | (ranks < _PEAKS_OF_A_LINE)]

    def _tops_of_terms(self) -> Array:
        """If the density is a sum of densities, the maxima of each on its own."""
        term, choices, most = one_term_at_a_time(self.density.log_density)
        if not choices:
            return np.zeros((0, self.density.size))
        space = density_kernel([*self.scatter.coordinates.free, *choices], term).workspace()
        count, stop = most * -(-_HITS // most), self.density.on_all_rows.crew.stop
        choose = [(self._rng.permutation(count) + 0.5) / count for _ in choices]
        starts = np.column_stack([self._fresh(count), *choose])
        ends, spent = kernel_lbfgs(space, starts, _STOPPING, self._allowance, stop)
        self.density.on_all_rows.calls += spent
        return np.array([end.x[: self.density.size] for end in ends])

    def _crossovers(self, count: int) -> Array:
        """The best modes with a few entries afresh, from another mode, negated or exchanged."""
        if not (count and (peaks := self.peaks)):
            return np.zeros((0, self.density.size))
        rng, size = self._rng, self.density.size
        pool = np.array([mode.x for mode in sorted(self.modes, key=_log_mass)[::-1][:16]])
        points = np.array([peaks[at].x for at in rng.geometric(0.3, count) % len(peaks) - 1])
        donors = self.scatter.mixed(count)
        donors[1::4] = pool[rng.integers(len(pool), size=count)][1::4]
        donors[2::4] = -points[2::4]
        chance = rng.choice([1.5 / size, 0.2, 0.5, 1.0], (count, 1))
        crossed = np.where(rng.random((count, size)) < chance, donors, points)
        crossed[3::8] = self.scatter.shuffled(points[3::8])
        return crossed

    def _in_one_labelling(self, ends: list[Endpoint]) -> list[Endpoint]:
        """New runs. If components are exchangeable, all runs so far, to be assigned afresh."""
        every = sorted(self.endpoints + ends, key=lambda end: -end.log_density)
        x, spread = every[0].x, 0.1 * np.fmin(self.scatter.width, 1)
        generic = x + spread * self._rng.normal(size=(2, len(x)))
        # At an optimum some unknowns may have no effect, so the same offsets are tried elsewhere.
        points = np.vstack([generic, self.scatter.anchor + (generic - x)])
        for symmetry in symmetries(self.scatter.coordinates, self.density.values, points):
            if not symmetry.is_of_components(generic, self.scatter.written):
                continue
            # The highest may be a component that collapsed onto one row.
            peak = max(map(self._describe, every[: 1 + len(every) // 4 : 4]), key=_log_mass)
            assert peak.factor is not None
            if labelling := labelling_at(symmetry, peak.x, peak.factor):
                self.labelling, self.modes, self.endpoints = labelling, [], []
                return self._folded(every)
        return ends

    def _search_labels(self) -> None:
        done = set[Peak]()
        for _ in range(_MOST_RELABELLED):
            heavy = (m for m, share in self.shares().items() if share > _NEW_MASS and m not in done)
            if (mode := next(heavy, None)) is None or mode.factor is None:
                return
            done.add(mode)
            if components := separated_components(self.scatter, mode.x):
                near, most = Gaussian.of(mode.x, mode.factor), _MOST_DESCRIBED
                self.explore(relabelled_starts(self.density.on_all_rows, near, components, most))

    def _find_slab(self) -> None:
        peaks = self.peaks if self.density.size <= DENSE_LIMIT else []
        if not peaks or (spike := peaks[0]).factor is None:
            return
        as_the_prior = np.median(self.scatter.width / np.linalg.norm(spike.factor, axis=1))
        for times in (as_the_prior / 2, math.sqrt(as_the_prior)):
            widths = np.full(self.density.size, max(times, 4.0))
            slab = slab_peak(self.density.on_all_rows, spike, widths, self._rng)
            if slab and slab.log_mass > spike.log_mass - NEGLIGIBLE:
                self.modes.append(slab)
                return
