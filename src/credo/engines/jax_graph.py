"""Evaluate a graph with JAX, from the same table of operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, Node, evaluate_all, gradient, walk
from credo.graph.backend import Backend
from credo.graph.flat import unflatten
from credo.graph.ops.echo import ECHO, echoes_in
from credo.graph.ops.loop import LOOP, Loop
from credo.graph.ops.views import BROADCAST, RESHAPE, TRANSPOSE
from credo.graph.transform import rewrite


def import_jax() -> ModuleType:
    try:
        import jax
    except ImportError:
        raise ModelError("This needs JAX: pip install jax.") from None
    return jax


def find_device(name: str) -> Any:
    """The first GPU, or for "jax" whichever device JAX prefers."""
    jax = import_jax()
    try:
        return jax.devices("gpu" if name == "gpu" else None)[0]
    except RuntimeError:
        raise ModelError(
            "device='gpu' was asked for, but JAX finds no GPU on this machine.\n"
            "  Install JAX's build for your card, or leave device= out to use the CPU."
        ) from None


class _Special:
    """SciPy's special functions, with those that JAX lacks."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        import jax.scipy.special

        return getattr(jax.scipy.special, name)

    def betaincc(self, a: Array, b: Array, x: Array) -> Array:
        return self.betainc(b, a, 1 - x)

    def polygamma(self, n: Array, x: Array) -> Array:
        return self.__getattr__("polygamma")(import_jax().numpy.asarray(n).astype(int), x)


@functools.cache
def jax_backend() -> Backend:
    return Backend(import_jax().numpy, _Special())


class _RolledLoop(Loop):
    """A recurrence as one loop of XLA's, which would otherwise compile every step."""

    def evaluate(
        self, xp: Backend, *values: Array, body: Node, slots: tuple[Node, ...], rows: int,
        length: int, backward: bool,
    ) -> Array:  # fmt: skip
        [body], moving = _rolled([body]), 1 + rows

        echoes = echoes_in(body)

        def step(recent: Array, row: Sequence[Array]) -> tuple[Array, Array]:
            given = dict(zip(slots, (recent[0], *row, *values[moving:]), strict=True))
            given |= {e: ECHO.evaluate(xp, recent, given[e.args[1]]) for e in echoes}
            state = xp.asarray(evaluate_all([body], given, xp)[0], float)
            return xp.concatenate([state[None], recent[:-1]]), recent[0]

        lags = max((int(echo.args[1].shape[-1]) for echo in echoes), default=1)
        first = xp.zeros((lags, *values[0].shape)).at[0].set(values[0])  # type: ignore[attr-defined]
        return import_jax().lax.scan(step, first, values[1:moving], int(length), backward)[1]


_ROLLED = _RolledLoop("rolled loop", internal=True)


def _rolled(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, lambda n: _ROLLED(*n.args, **n.attrs) if n.op is LOOP else None)


class JaxDensity:
    """`density(known, x)` is the value and gradient at a flat vector, for JAX to trace."""

    def __init__(self, inputs: Sequence[Node], log_density: Node) -> None:
        self._inputs = inputs
        self._roots = _rolled([log_density, *gradient(log_density, inputs)])

        def is_stored(node: Node) -> bool:  # A view of the data is not worth a second copy.
            return not node.varies and node.op not in (BROADCAST, RESHAPE, TRANSPOSE)

        stored = [node for node in walk(self._roots, is_stored) if is_stored(node)]
        #: The parts that depend on no unknown, whose values are the first argument.
        self.known = [node for node in stored if node.literal is None]

    def known_values(self, nodes: Sequence[Node], given: Mapping[Node, Array]) -> list[Array]:
        """Numbers are float64 on the device, but for the indices."""
        arrays = evaluate_all(nodes, given)
        exact = [node.op.name == "position" or node.kind == "bool" for node in nodes]
        return [
            np.asarray(a, None if keep else float) for a, keep in zip(arrays, exact, strict=True)
        ]

    def __call__(self, known: Sequence[Array], x: Array) -> tuple[Array, Array]:
        xp = jax_backend()
        given = dict(zip(self.known, known, strict=True)) | unflatten(x, self._inputs)
        value, *slopes = evaluate_all(self._roots, given, xp)
        return value, xp.concatenate([slope.ravel() for slope in slopes])

    def exported(self) -> Callable[[Array], Array]:
        """The log density alone. Its derivative is the graph's own, which is safe at edges."""
        jax = import_jax()
        both = functools.partial(
            self, [jax.numpy.asarray(a) for a in self.known_values(self.known, {})]
        )
        function = jax.custom_jvp(lambda x: both(x)[0])

        @function.defjvp
        def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            value, slope = both(primals[0])
            return value, slope @ tangents[0]

        return function
