"""The options of variational inference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from credo.errors import ModelError
from credo.inference.settings import require_count

_FAMILIES = ("auto", "mean_field", "full_rank", "conjugate")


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
        if not isinstance(self.family, str) or self.family not in _FAMILIES:
            raise ModelError(f"family must be one of {', '.join(_FAMILIES)}, not {self.family!r}.")
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
            if self.family == "conjugate":
                raise ModelError(
                    "The conjugate family updates each factor from all rows, so it takes no "
                    "batch_size.\n  Leave that out, or use a Gaussian family."
                )

    @property
    def as_written(self) -> bool:
        """A named family covers the unknowns as declared, and a minibatch the rows as given."""
        return self.family != "auto" or self.batch_size is not None

    @property
    def takes_discrete(self) -> bool:
        return self.family == "conjugate"
