"""A `Fit` ties a model, its plan and its result together. Every verb starts from one."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, Self

from credo.errors import ModelError, quoted
from credo.graph import Array, Node, evaluate_batch, variable, variables
from credo.inference.running.memory import require_room
from credo.inference.settings import SAMPLERS, Data, Settings
from credo.model import Derived, Joint, Unknown
from credo.planner import Plan
from credo.results.approximation import Approximation
from credo.results.deduction import Deduction
from credo.results.diagnostics import Diagnostics
from credo.results.marginals.marginal import Marginal
from credo.results.marginals.tables import MOST_ROWS, TextTable
from credo.results.overview import arranged, effects_lines, long_series, series_lines
from credo.results.quantities import Quantities
from credo.results.restore import by_chain, pooled, restore
from credo.results.result import Result
from credo.results.rounding import warn_if_rounded

if TYPE_CHECKING:
    from credo.columns import Column
    from credo.columns.roles import Roles
    from credo.results.point_estimate import PointEstimate

#: The routes that store no draws of what `keep` leaves out.
HEED_KEEP = (*SAMPLERS, "importance")


class FormulaRecipe(Protocol):
    """What the verbs need of a regression's recipe, which comes from the package above."""

    @property
    def formula(self) -> str: ...
    @property
    def predicted(self) -> tuple[str, ...]: ...
    @property
    def family(self) -> str: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def rows(self) -> Mapping[str, Column] | None: ...
    @property
    def roles(self) -> Roles: ...
    @property
    def checks_fit(self) -> bool: ...
    def with_rows(self, frame: Data) -> Self: ...
    def inputs(self, frame: Data, groups: bool = True) -> dict[str, object]: ...
    def scored(self, frame: Data) -> dict[str, object]: ...
    def observations(self, frame: Data) -> tuple[dict[str, object], Self]: ...
    def widened(self, fit: Fit) -> tuple[Joint, Self] | None: ...
    def checked(self, fit: Fit) -> Fit: ...
    def to_dict(self) -> dict[str, object]: ...


class Fit(Quantities):
    """A fitted model. `post[name]` is the marginal of an unknown or a derived quantity."""

    def __init__(
        self,
        plan: Plan,
        result: Result,
        settings: Settings,
        recipe: FormulaRecipe | None = None,
        hyperparameters: PointEstimate | None = None,
    ) -> None:
        self.plan, self.result, self.settings, self.recipe = plan, result, settings, recipe
        #: The values that empirical Bayes fixed, whose own uncertainty is left out.
        self.hyperparameters = hyperparameters
        declared: list[Unknown | Derived] = [*self.joint.unknowns, *self.joint.derived]
        declared = [each for each in declared if not settings.keep or each.name in settings.keep]
        deduction = Deduction.of(plan, result)
        marginals = {each.name: self._marginal(each, deduction) for each in declared}
        nodes = {each.name: each.node for each in declared}
        if settings.keep:  # What a derived quantity is computed from may be gone.
            gone = {name: x for name, x in nodes.items() if set(variables([x])) - {*nodes.values()}}
            nodes |= {name: variable(name, x.shape, x.kind) for name, x in gone.items()}
        super().__init__(marginals, nodes, deduction)

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """A new fit as one of this class."""
        return cls(fit.plan, fit.result, fit.settings, fit.recipe, fit.hyperparameters)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (
            self.plan,
            self.result,
            self.settings,
            self.recipe,
            self.hyperparameters,
        )

    def __iter__(self) -> Iterator[str]:
        hidden = {each.name for each in self.joint.declarations if not each.reported}
        return (name for name in self.marginals if name not in hidden)

    @property
    def joint(self) -> Joint:
        """The model as it was written."""
        return self.plan.original

    @property
    def method(self) -> str:
        return self.result.method

    @property
    def diagnostics(self) -> Diagnostics:
        return self.result.diagnostics

    @property
    def rewrites(self) -> list[str]:
        """The names of the rules that were applied, in order."""
        return [rewrite.rule for rewrite in self.plan.rewrites]

    @property
    def approximation(self) -> Approximation:
        """The fitted q of "vi" or "laplace": its `means`, `scales` and `factors` by name."""
        if not isinstance(details := self.result.details, Approximation):
            raise ModelError(
                f"This posterior came by the route {self.method!r}, so it has no approximation "
                "and no ELBO.\n  Use post.log_evidence(), or fit with method='vi' or 'laplace'."
            )
        return details

    def noting(
        self, problems: Sequence[str] = (), cautions: Sequence[str] = (), notes: Sequence[str] = ()
    ) -> Self:
        """This fit, with more to say about itself."""
        old = self.result.diagnostics
        found = replace(
            old, problems=(*old.problems, *problems), cautions=(*old.cautions, *cautions)
        )
        result = replace(self.result, diagnostics=found, notes=(*self.result.notes, *notes))
        return type(self)(self.plan, result, self.settings, self.recipe, self.hyperparameters)

    def given_hyperparameters(self, estimate: PointEstimate) -> Fit:
        """This posterior, marked as resting on values that empirical Bayes fixed."""
        note = f"{quoted(estimate)} fixed by empirical Bayes: {estimate.method}."
        result = replace(self.result, notes=(note, *self.result.notes))
        return Fit(self.plan, result, self.settings, self.recipe, estimate)

    def explain(self) -> str:
        """The plan in words: each rewrite, what was declined and why, and each attempt."""
        steps = [*self.plan.explain(), *self.result.notes]
        return "\n".join(
            [f"Route: {self.method}.", *("- " + textwrap.indent(s, "  ")[2:] for s in steps)]
        )

    def printed(self, most_rows: int = MOST_ROWS) -> TextTable:
        """Coefficients, scales and each correlation once, then a line for each set of effects."""
        leading, effects = self.arranged()
        series = long_series(self.joint, leading)
        if len(series) == len(leading):  # There would be nothing else to show.
            series = []
        skipped = {each.name for each in series}
        table = self._table_of([each for each in leading if each.name not in skipped], most_rows)
        lines = effects_lines(effects, drawn=self.method != "importance")
        return replace(table, below=[*table.below, *series_lines(series), *lines])

    def arranged(self) -> tuple[list[Marginal], list[Marginal]]:
        """What the printed table has rows for, and the sets of group effects."""
        return arranged(self.joint, [self[name] for name in self], self.recipe is not None)

    def __str__(self) -> str:
        recipe = "" if self.recipe is None else f"{self.recipe}\n"
        fixed = "" if self.hyperparameters is None else f"\n\n{self.hyperparameters}"
        return f"{self.diagnostics}\nRoute: {self.method}.\n{recipe}\n{self.table()}{fixed}"

    __repr__ = __str__

    @property
    def values(self) -> Mapping[Node, Array]:
        """Joint draws of every unknown by node, with the chains one after another."""
        return self.all_draws("This")

    def all_draws(self, purpose: str) -> Mapping[Node, Array]:
        """The `values`, or an error that says why `purpose` cannot have them."""
        if absent := self.not_kept:
            raise ModelError(
                f"{purpose} needs draws of every unknown, but keep={[*(self.settings.keep or ())]} "
                f"left out {quoted(absent)}.\n  Fit again without keep=, or with thin= "
                "to save memory."
            )
        return self._restored

    @property
    def not_kept(self) -> list[str]:
        """The unknowns whose draws are gone for good, because of `keep`."""
        heeded = self.settings.keep and self.method in HEED_KEEP
        return [u.name for u in self.joint.unknowns if heeded and u.name not in self.result.draws]

    @functools.cached_property
    def _restored(self) -> Mapping[Node, Array]:
        return self.values_at(slice(None))

    def few_values(self, count: int) -> Mapping[Node, Array]:
        """About so many joint draws, evenly spaced."""
        return self.values_at(slice(None, None, max(self.draw_count // count, 1)))

    def values_at(self, some: slice) -> Mapping[Node, Array]:
        """A slice of joint draws. Unknowns that were integrated out are drawn for it alone."""
        draws, unknowns = self.result.draws, self.joint.unknowns
        if all(unknown.name in draws for unknown in unknowns):
            return {unknown.node: pooled(draws[unknown.name])[some] for unknown in unknowns}
        require_room(self.plan, self.settings, "exact")
        return self._restore(some)

    def _restore(self, some: slice, only_ends: bool = False) -> dict[Node, Array]:
        kept = {node: rows[some] for node, rows in self._drawn_already.items()}
        rng, size = self.settings.rng("restore"), len(range(self.draw_count)[some])
        found = restore(self.plan, kept, size, rng, self.settings.threads, only_ends)
        return kept | found if only_ends else found

    @property
    def has_ends(self) -> bool:
        """Whether long series are drawn from their ends. Stored draws were not."""
        stored = self.settings.keep or all(u.name in self.result.draws for u in self.joint.unknowns)
        return not stored and any(rewrite.details.ends for rewrite in self.plan.rewrites)

    @functools.cached_property
    def ends(self) -> Mapping[Node, Array]:
        """Draws of the ends, and of the unknowns that the plan kept, which go with `values`."""
        return self._restore(slice(None), only_ends=True)

    @property
    def _drawn_already(self) -> Mapping[Node, Array]:
        """The draws of what the plan left, and of its leading unknowns if the route made them."""
        draws, leading = self.result.draws, self.plan.leading
        nodes = *(u.node for u in self.plan.joint.unknowns), *(leading.unknowns if leading else ())
        return {x: pooled(draws[x.attrs["name"]]) for x in nodes if x.attrs["name"] in draws}

    @property
    def draw_count(self) -> int:
        return self.settings.chains * self.settings.draws

    def _marginal(self, declared: Unknown | Derived, deduction: Deduction) -> Marginal:
        def draw() -> Array:
            if self.method in HEED_KEEP and declared.name in self.result.draws:
                return self.result.draws[declared.name]
            node, values = declared.node, self._drawn_already
            if not (self.plan.leading and values.keys() >= set(variables([node]))):
                values = self.values
            [flat] = evaluate_batch([node], values, self.draw_count)
            warn_if_rounded(declared.name, node, values, flat, variables([node]))
            return by_chain(flat, self.settings.chains)

        name, result = declared.name, self.result
        marginal = Marginal(
            name,
            self.joint.labels(declared),
            draw,
            result.independent,
            functools.partial(deduction.law, declared.node),
        )
        marginal.is_unknown = isinstance(declared, Unknown)
        return marginal
