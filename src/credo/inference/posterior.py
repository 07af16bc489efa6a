"""The `Posterior`: the same object from every route."""

from __future__ import annotations

import functools
import importlib
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from credo.errors import ModelError, quoted
from credo.graph import Array, Node, variable, variables
from credo.inference.running.memory import require_room
from credo.inference.settings import Settings
from credo.model import Derived, Joint, Unknown
from credo.planner import Plan
from credo.results.deduction import Deduction
from credo.results.diagnostics import Diagnostics
from credo.results.marginals.marginal import Marginal
from credo.results.quantities import Quantities
from credo.results.restore import by_chain, pooled, restore
from credo.results.result import Result
from credo.results.rounding import warn_if_rounded

if TYPE_CHECKING:
    from credo.results.point_estimate import PointEstimate


class _Verb:
    """A method that is a function, in a module of this package, of the posterior and more."""

    def __init__(self, module: str, function: str | None = None) -> None:
        self.module, self.function = module, function

    def __set_name__(self, owner: type, name: str) -> None:
        self.function = self.function or name

    def __get__(self, posterior: Posterior | None, owner: type) -> Any:
        module = importlib.import_module(f"credo.inference.{self.module}")
        return getattr(module, str(self.function)).__get__(posterior, owner)


class Posterior(Quantities):
    """A fitted model. `post[name]` is the marginal of an unknown or a derived quantity."""

    def __init__(
        self,
        plan: Plan,
        result: Result,
        settings: Settings,
        recipe: Any = None,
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, (self.plan, self.result, self.settings, self.recipe, self.hyperparameters)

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
    def approximation(self) -> Any:
        """The fitted q of "vi" or "laplace": its `means`, `scales` and `factors` by name."""
        return importlib.import_module("credo.inference.comparison.elbo").approximation(self)

    def given_hyperparameters(self, estimate: PointEstimate, cautions: Sequence[str]) -> Posterior:
        """This posterior, marked as resting on values that empirical Bayes fixed."""
        diagnostics = replace(self.diagnostics, cautions=(*self.diagnostics.cautions, *cautions))
        notes = (f"{quoted(estimate)} fixed by empirical Bayes: {estimate.method}.",)
        result = replace(self.result, diagnostics=diagnostics, notes=notes + self.result.notes)
        return Posterior(self.plan, result, self.settings, self.recipe, estimate)

    def explain(self) -> str:
        """The plan in words: each rewrite, what was declined and why, and each attempt."""
        steps = [*self.plan.explain(), *self.result.notes]
        return "\n".join(
            [f"Route: {self.method}.", *("- " + textwrap.indent(s, "  ")[2:] for s in steps)]
        )

    def __str__(self) -> str:
        recipe = "" if self.recipe is None else f"{self.recipe}\n"
        fixed = "" if self.hyperparameters is None else f"\n\n{self.hyperparameters}"
        return f"{self.diagnostics}\nRoute: {self.method}.\n{recipe}\n{self.table()}{fixed}"

    __repr__ = __str__

    # Each of these lives in a module of its own, which loads on first use.

    predict = _Verb("predict")
    update = _Verb("update")
    log_evidence = _Verb("comparison.evidence")
    elbo = _Verb("comparison.elbo")
    loo = _Verb("comparison.loo")
    save = _Verb("saving.save")
    to_arviz = _Verb("exports.arviz")
    plot = _Verb("display.views")
    report = _Verb("display.views")
    _repr_html_ = _Verb("display.views", "posterior_html")

    @property
    def values(self) -> Mapping[Node, Array]:
        """Joint draws of every unknown by node, with the chains one after another."""
        return self.all_draws("This")

    def all_draws(self, purpose: str) -> Mapping[Node, Array]:
        """The `values`, or an error that says why `purpose` cannot have them."""
        absent = [u.name for u in self.joint.unknowns if u.name not in self.result.draws]
        if absent and self.settings.keep and self.method == "nuts":
            raise ModelError(
                f"{purpose} needs draws of every unknown, but keep={list(self.settings.keep)} left "
                f"out {quoted(absent)}.\n  Fit again without keep=, or with thin= "
                "to save memory."
            )
        return self._restored

    @functools.cached_property
    def _restored(self) -> Mapping[Node, Array]:
        draws, unknowns = self.result.draws, self.joint.unknowns
        if all(unknown.name in draws for unknown in unknowns):
            return {unknown.node: pooled(draws[unknown.name]) for unknown in unknowns}
        require_room(self.plan, self.settings, "exact")
        kept = {unknown.node: pooled(draws[unknown.name]) for unknown in self.plan.joint.unknowns}
        return restore(self.plan, kept, self.draw_count, self.settings.rng("restore"))

    @property
    def draw_count(self) -> int:
        return self.settings.chains * self.settings.draws

    def _evaluate(self, name: str, node: Node, values: Mapping[Node, Array], size: int) -> Array:
        found = super()._evaluate(name, node, values, size)
        warn_if_rounded(name, node, values, found)
        return found

    def _marginal(self, declared: Unknown | Derived, deduction: Deduction) -> Marginal:
        def draw() -> Array:
            if self.method == "nuts" and declared.name in self.result.draws:
                return self.result.draws[declared.name]
            flat = self._evaluate(declared.name, declared.node, self.values, self.draw_count)
            return by_chain(flat, self.settings.chains)

        name, result = declared.name, self.result
        return Marginal(
            name,
            self.joint.labels(declared),
            draw,
            result.independent,
            functools.partial(deduction.law, declared.node),
        )
