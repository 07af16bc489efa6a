"""What the user asked of a fit."""

from __future__ import annotations

import contextlib
import numbers
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, TypeAlias

import numpy as np

from credo.errors import ModelError
from credo.graph import Array

METHODS = ("auto", "exact", "quadrature", "nuts", "tempering", "vi", "laplace")
#: The routes whose draws are Markov chains.
SAMPLERS = ("nuts", "tempering")


class HasColumns(Protocol):
    """A table of pandas, Polars, Arrow or Dask."""

    @property
    def columns(self) -> object: ...


#: Values by name, or a table whose columns hold them.
Data: TypeAlias = Mapping[str, object] | HasColumns
# Quoted, because naming a generator would load numpy.random.
Seed: TypeAlias = "int | np.integer | np.random.Generator | np.random.SeedSequence | None"


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def require_one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def entropy_of(seed: Seed) -> int:
    """A whole number that stands for a seed: None (fresh), a whole number or a NumPy generator."""
    if isinstance(seed, np.random.Generator | np.random.SeedSequence) or seed is None:
        return int(np.random.default_rng(seed).integers(2**63))
    require_count("seed", seed, 0)
    return int(seed)


@dataclass(frozen=True)
class NUTS:
    """Options of the sampler. A higher `target_accept` takes smaller steps."""

    name: ClassVar[str] = "nuts"
    target_accept: float = 0.85
    max_depth: int = 10
    #: Whether a fit that fails its checks may spend more gradients to mend itself.
    repair: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise ModelError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")
        require_count("max_depth", self.max_depth)
        if self.max_depth > 15:
            raise ModelError(f"max_depth can be at most 15, not {self.max_depth}.")


@dataclass(frozen=True)
class VI:
    """Variational inference, as in `cr.fit(m, cr.VI(family="mean_field", batch_size=1024))`.

    "mean_field" and "full_rank" are Gaussians on the unconstrained scale, and "auto" takes the
    richer one where the dimension allows. "conjugate" has an exponential-family factor for each
    unknown. `batch_size` is the number of rows in a minibatch.
    """

    name: ClassVar[str] = "vi"
    family: str = "auto"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        require_one_of("family", self.family, ("auto", "mean_field", "full_rank", "conjugate"))
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
            if self.family == "conjugate":
                raise ModelError(
                    "The conjugate family updates each factor from all rows, so it takes no "
                    "batch_size.\n  Leave that out, or use a Gaussian family."
                )


Method: TypeAlias = str | NUTS | VI


@dataclass(frozen=True, eq=False)
class Settings:
    method: Method = "auto"
    draws: int = 1000
    chains: int = 4
    seed: int = 0
    #: Starting values by name.
    init: Mapping[str, Array] = field(default_factory=dict)
    threads: int | None = None
    rewrite: bool = True
    progress: bool | None = None
    #: The names whose draws are stored; None for all.
    keep: tuple[str, ...] | None = None
    #: How many transitions of a chain each of the `draws` stands for.
    thin: int = 1
    device: str = "cpu"
    #: Whether the draws serve only for averages, so that fewer effective ones will do.
    rough: bool = False

    def __post_init__(self) -> None:
        require_one_of("method", self.route, METHODS)
        require_count("draws", self.draws)
        require_count("chains", self.chains)
        if self.device not in ("cpu", "gpu", "jax"):
            raise ModelError(f"device must be 'cpu', 'gpu' or 'jax', not {self.device!r}.")
        if self.threads is not None:
            require_count("threads", self.threads)

    @property
    def route(self) -> str:
        return self.method.name if isinstance(self.method, NUTS | VI) else self.method

    @property
    def vi(self) -> VI:
        return self.method if isinstance(self.method, VI) else VI()

    @property
    def as_written(self) -> bool:
        """A named family covers the unknowns as declared, and a minibatch the rows as given."""
        return not self.rewrite or self.vi != VI()

    def reseeded(self, seed: Seed) -> Settings:
        """For a verb that follows the fit's seed unless it is given one."""
        return self if seed is None else replace(self, seed=entropy_of(seed))

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator that depends on the seed and the purpose, and on nothing drawn elsewhere."""
        key = zlib.crc32(purpose.encode())
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(key,)))


class Stopwatch:
    """Adds up wall time by stage."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start
