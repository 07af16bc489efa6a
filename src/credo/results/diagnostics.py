"""Whether a fit can be trusted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace


class _LateCautions:
    """The field `cautions`. It may hold a function, which is called when it is first read."""

    def __set__(self, holder: object, given: object) -> None:
        vars(holder)["cautions"] = given

    def __get__(self, holder: object, _: object) -> object:
        found = () if holder is None else vars(holder)["cautions"]
        if callable(found):
            self.__set__(holder, found := found())
        return found


@dataclass(frozen=True)
class Diagnostics:
    """The checks of a fit. Figures that its route does not have are None."""

    #: What is wrong, in sentences that each give a next step.
    problems: tuple[str, ...] = ()
    #: What could not be checked, or is worth knowing. These do not make a fit unreliable.
    cautions: tuple[str, ...] = _LateCautions()  # type: ignore[assignment]
    divergences: int = 0
    max_rhat: float | None = None
    min_ess: float | None = None
    pareto_k: float | None = None
    rows_used: int = 0
    rows_given: int = 0
    gradient_evaluations: int = 0
    #: Wall time by stage.
    seconds: Mapping[str, float] = field(default_factory=dict)

    def with_late_cautions(self, find: Callable[[], Iterable[str]]) -> Diagnostics:
        """Finding them can take as long as a small fit, and the verdict does not need them."""
        return replace(self, cautions=lambda: (*self.cautions, *find()))  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cautions": self.cautions}

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        figures = {
            "R-hat": (self.max_rhat, "<= {:.3f}"),
            "ESS": (self.min_ess, ">= {:.0f}"),
            "Pareto k": (self.pareto_k, "{:.2f}"),
        }
        shown = [f"{name} {form.format(x)}" for name, (x, form) in figures.items() if x is not None]
        if self.max_rhat is not None:
            shown.append(f"{self.divergences} divergences")
        verdict = "Checks passed" if self.ok else "UNRELIABLE"
        lines = [f"{verdict} ({', '.join(shown)})." if shown else f"{verdict}."]
        lines += [f"  - {problem}" for problem in self.problems]
        lines += [f"  Note: {caution}" for caution in self.cautions]
        if self.rows_used != self.rows_given:
            lines.append(
                f"  {self.rows_used} of {self.rows_given} values were used; the rest are missing."
            )
        return "\n".join(lines)
