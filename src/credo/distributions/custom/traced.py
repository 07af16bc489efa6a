"""A user's family as plain data: its formulas for one event, as graphs."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions.arguments import ArgumentMap, shown, with_arguments
from credo.distributions.base import Distribution, Generator
from credo.distributions.events import evaluate_events, values_by_event
from credo.distributions.supports import Support
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Operand,
    Shape,
    Tensor,
    evaluate_batch,
    plain,
    to_node,
    variable,
    variables,
)
from credo.graph.batching import for_each_event
from credo.graph.node import broadcast_shapes
from credo.graph.ops.views import broadcast

_OF_A_VALUE = ("log_density", "log_cdf", "log_sf", "quantile")
_SUMMARIES = ("mean", "var", "mode", "entropy")
#: The methods of NumPy's generator that a `draw` may call, and their parameters before `size`.
_SAMPLERS = {
    "beta": "a b", "binomial": "n p", "chisquare": "df", "exponential": "scale",
    "gamma": "shape scale", "geometric": "p", "gumbel": "loc scale", "laplace": "loc scale",
    "logistic": "loc scale", "lognormal": "mean sigma", "negative_binomial": "n p",
    "normal": "loc scale", "pareto": "a", "poisson": "lam", "power": "a", "random": "",
    "rayleigh": "scale", "standard_cauchy": "", "standard_exponential": "",
    "standard_gamma": "shape", "standard_normal": "", "standard_t": "df",
    "triangular": "left mode right", "uniform": "low high", "vonmises": "mu kappa",
    "wald": "mean scale", "weibull": "a", "zipf": "a",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Noise:
    """One call of the generator, whose result `node` stands for."""

    sampler: str
    parameters: Mapping[str, Node]
    node: Node

    def __post_init__(self) -> None:
        if not set(self.parameters) <= set(_SAMPLERS[self.sampler].split()):
            raise ModelError(f"{self.sampler} takes other parameters.")


@dataclass(frozen=True, eq=False)
class Formulas:
    """Graphs in `slots`, which stand for one event's array arguments, and in the value `x`."""

    name: str
    slots: tuple[Node, ...]
    x: Node
    support: Support
    proper: bool
    normalised: bool
    #: (condition, value, name, complaint) for each rule on the arguments.
    rules: tuple[tuple[Node, Node, str, str], ...]
    #: By method. That of "draw" uses `noises` too.
    graphs: Mapping[str, Node]
    noises: tuple[Noise, ...]


class _Recorder:
    """Stands in for the generator while a `draw` is traced."""

    def __init__(self) -> None:
        self.noises: list[Noise] = []

    def __getattr__(self, sampler: str) -> Callable[..., Expr]:
        def record(*args: ArrayLike, **kwargs: ArrayLike) -> Expr:
            given = dict(zip([*_SAMPLERS[sampler].split(), "size"], args, strict=False)) | kwargs
            size = given.pop("size", None)
            parameters = {name: to_node(value) for name, value in given.items()}
            own = broadcast_shapes(*(node.shape for node in parameters.values()))
            node = variable("noise", own if size is None else plain(np.atleast_1d(size).tolist()))
            self.noises.append(Noise(sampler, parameters, node))
            return Expr(node)

        return record


def trace_family(dist: Distribution) -> Traced:
    """An equal distribution that needs none of the code of its class."""
    slots: list[Node] = []

    def slot(node: Node, event_ndim: int) -> Node:
        name = next((k for k, v in dist.arguments.items() if v is node), "argument")
        slots.append(variable(name, node.shape[node.ndim - event_ndim :], node.kind))
        return slots[-1]

    one, x = dist.map_arguments(slot).symbolic, variable("x", dist.event_shape)
    graphs = {"log_density": to_node(one._bare("log_density", Expr(x)))}
    recorder = _Recorder()
    calls = dict.fromkeys(_OF_A_VALUE[1:], (Expr(x),)) | dict.fromkeys(_SUMMARIES, ())
    for name, args in (*calls.items(), ("draw", (recorder, ()))):
        # These may call anything, such as SciPy. Numerical methods stand in for such a one.
        with contextlib.suppress(Exception):
            method = getattr(type(dist), name)
            graph = to_node(getattr(method, "__wrapped__", method)(one, *args))
            shape = x.shape if name in ("mean", "var", "mode", "draw") else ()
            allowed = {x, *slots, *(noise.node for noise in recorder.noises)}
            if dist.provides(name) and allowed.issuperset(variables([graph])):
                graphs[name] = broadcast(graph, shape)
    if graphs["log_density"].shape:
        raise ModelError(f"The log density of {dist.family} is not one number for each event.")
    formulas = Formulas(
        dist.family,
        tuple(slots),
        x,
        one.support,
        bool(dist.proper),
        bool(dist.normalised),
        tuple(one.argument_rules()),
        graphs,
        tuple(recorder.noises) if "draw" in graphs else (),
    )
    return traced_family(formulas)(formulas, tuple(dist.nodes))


def traced_family(formulas: Formulas) -> type[Traced]:
    """The class that provides just the methods that were traced."""
    return _with_methods(frozenset(formulas.graphs))


@functools.cache
def _with_methods(names: frozenset[str]) -> type[Traced]:
    def method(name: str) -> Callable[..., Any]:
        if name == "draw":
            return Traced._replay
        if name not in (*_OF_A_VALUE, *_SUMMARIES):
            raise ModelError(f"A family has no formula called {name!r}.")

        def apply(self: Traced, *x: Operand) -> Tensor:
            [node] = self._applied([self.formulas.graphs[name]], *map(to_node, x))
            return self._as_given(node)

        return apply

    metaclass: Any = type(Traced)
    return metaclass("Traced", (Traced,), {"__module__": __name__} | {n: method(n) for n in names})


class Traced(Distribution):
    formulas: Formulas
    #: The expression for each of the formulas' slots.
    given: tuple[Node, ...]

    proper = property(lambda self: self.formulas.proper)
    normalised = property(lambda self: self.formulas.normalised)

    @property
    def family(self) -> str:
        """Never that of a built-in family, which rules would take at its word."""
        return f"saved {self.formulas.name}"

    @property
    def event_shape(self) -> Shape:
        return self.formulas.x.shape

    @property
    def support(self) -> Support:
        def bound(part: Any) -> Any:
            if isinstance(part, Expr):
                return self._as_given(self._applied([part.node])[0])
            if isinstance(part, Support) and is_dataclass(part):
                return replace(part, **{f.name: bound(getattr(part, f.name)) for f in fields(part)})
            return part

        return bound(self.formulas.support)

    def __repr__(self) -> str:
        pairs = zip(self.formulas.slots, self.given, strict=True)
        listed = ", ".join(f"{slot.attrs['name']}={shown(node)}" for slot, node in pairs)
        return f"{self.formulas.name}({listed})"

    def map_arguments(self, change: ArgumentMap) -> Self:
        pairs = zip(self.given, self.formulas.slots, strict=True)
        given = tuple(change(node, slot.ndim) for node, slot in pairs)
        return with_arguments(self, given=given)

    def argument_rules(self) -> Iterator[tuple[Node, Node, str, str]]:
        for condition, value, name, why in self.formulas.rules:
            yield self._applied([condition])[0], self._applied([value])[0], name, why

    def _applied(self, roots: Sequence[Node], x: Node | None = None) -> list[Node]:
        """The graphs for every event that the arguments, and `x`, describe."""
        pairs = [*zip(self.formulas.slots, self.given, strict=True), (self.formulas.x, x)]
        used = variables(roots)
        arrays = {slot: array for slot, array in pairs if slot in used and array is not None}
        return for_each_event(roots, arrays)

    def _replay(self, rng: Generator, size: Shape) -> Array:
        formulas, count = self.formulas, math.prod(size)
        values = values_by_event(dict(zip(formulas.slots, self.given, strict=True)), size)
        for noise in formulas.noises:
            nodes = [broadcast(node, noise.node.shape) for node in noise.parameters.values()]
            arrays = dict(zip(noise.parameters, evaluate_batch(nodes, values, count), strict=True))
            if noise.sampler == "binomial":
                arrays["n"] = arrays["n"].astype(int)
            sampler = getattr(rng, noise.sampler)
            values[noise.node] = sampler(**arrays, size=(count, *noise.node.shape))
        drawn = evaluate_events(formulas.graphs["draw"], values, size)
        return drawn.astype(int) if formulas.support.discrete else drawn
