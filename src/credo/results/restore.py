"""Draw what a plan integrated out, jointly with what it kept."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from credo.distributions import Distribution
from credo.graph import Array, BatchEvaluator, Node, plain, substitute, variables, walk
from credo.graph.node import is_known
from credo.planner import Plan, Restore

#: The entries that are drawn at a time, and the fewest that repay the overhead of a piece.
_PIECE_ENTRIES, _WORTH_A_PIECE = 2**21, 10_000
#: The entries of a factor that takes far longer than the Python around it, and of all threads'.
_WORTH_THREADS, _HELD_AT_ONCE = 10**5, 2**26
#: A variable and the distribution to draw it from, or some variables and their expressions.
Stage = tuple[Node, Distribution] | dict[Node, Node]


def simulate(
    dist: Distribution, node: Node, given: Mapping[Node, Array], size: int, rng: np.random.Generator
) -> Array:
    """One draw of `node` from `dist` for each of the `size` rows of `given`."""
    events = plain(node.shape)[: node.ndim - len(dist.event_shape)]
    return dist.over(given, size, node.shape).draw(rng, (size, *events))


def restore(
    plan: Plan,
    kept: Mapping[Node, Array],
    size: int,
    rng: np.random.Generator,
    threads: int | None = 1,
    only_ends: bool = False,
) -> dict[Node, Array]:
    """`size` draws of every declared unknown, from as many of those that the plan left.

    Draws of its `leading` unknowns may be `kept` too.
    They are the same for any number of `threads`. None means one for each core.
    With `only_ends`, it gives the `ends` of the plan's details, as they are in those same draws.
    """
    ends = [node for rewrite in plan.rewrites for node in rewrite.details.ends]
    wanted = ends if only_ends else [u.node for u in plan.original.unknowns]
    given = plan.leading.sources if plan.leading and plan.leading.unknowns[0] in kept else {}
    restores = [Restore(step.node, given.get(step.node, step.source)) for step in plan.restores]
    stages = _stages(_leading_to(ends, restores) if only_ends else restores)
    if not any(rewrite.details.is_sparse for rewrite in plan.rewrites):
        values = _restored(stages, dict(kept), {}, size, rng)
        return {node: values[node] for node in wanted}
    from credo.engines.threads import Crew, available_cores, one_blas_thread

    # Piece by piece, helpers take little memory, and a run of equal draws takes one factorisation.
    width, changes = sum(step.node.size for step in plan.restores), np.zeros(size, bool)
    scales = {u.node: kept[u.node] for u in plan.joint.unknowns}
    for rows in scales.values():
        changes[1:] |= (rows[1:] != rows[:-1]).reshape(size - 1, -1).any(axis=1)
    by_runs = width * (size - changes.sum()) > _WORTH_A_PIECE * (1 + changes.sum())
    changes &= by_runs
    changes[:: max(_PIECE_ENTRIES // width, 1)] = True
    found = {n: kept[n] if n in kept else np.empty((size, *n.shape), n.kind) for n in wanted}
    pieces = list(itertools.pairwise([*np.flatnonzero(changes), size]))

    def fill(span: tuple[int, int], rng: np.random.Generator) -> None:
        start, stop = span
        piece = {node: rows[start:stop] for node, rows in kept.items()}
        same = {node: rows[start] for node, rows in scales.items() if by_runs}
        values = _restored(stages, piece, same, stop - start, rng)
        for node in found.keys() - kept.keys():
            found[node][start:stop] = values[node]

    steps = walk([step.source for step in plan.restores if isinstance(step.source, Node)], is_known)
    widest = max((node.size for node in steps if node.varies), default=0)
    with one_blas_thread():  # More threads would only spin between the panels.
        if not ends and (not by_runs or widest < _WORTH_THREADS):
            for span in pieces:
                fill(span, rng)
        else:
            with Crew(min(threads or available_cores(), -(-_HELD_AT_ONCE // widest))) as crew:
                own = zip(pieces, rng.spawn(len(pieces)), strict=True)
                crew.run([functools.partial(fill, *each) for each in own])
    return found


def _leading_to(nodes: Sequence[Node], steps: Sequence[Restore]) -> list[Restore]:
    """The steps that give `nodes`, and the earlier ones that take from the same random stream."""
    needed, found, drawn = set(nodes), list[Restore](), False
    for step in reversed(steps):
        is_random = not isinstance(step.source, Node)
        if step.node in needed or drawn:
            drawn |= is_random
            sources = [step.source] if isinstance(step.source, Node) else step.source.nodes
            needed.update(variables(sources))
            found.append(step)
    return found[::-1]


def _stages(steps: Sequence[Restore]) -> list[Stage]:
    """Neighbouring steps that only compute are evaluated as one."""
    stages: list[Stage] = []
    for step in steps:
        if not isinstance(step.source, Node):
            stages.append((step.node, step.source))
        elif stages and isinstance(last := stages[-1], dict):
            last[step.node] = substitute([step.source], last)[0]
        else:
            stages.append({step.node: step.source})
    return stages


def _restored(
    stages: Sequence[Stage],
    values: dict[Node, Array],
    same: Mapping[Node, Array],
    size: int,
    rng: np.random.Generator,
) -> dict[Node, Array]:
    """`values` with each stage's draws. `same` has the one value of those whose draws are equal."""
    for stage in stages:
        if isinstance(stage, dict):
            varying = {node: rows for node, rows in values.items() if node not in same}
            evaluator = BatchEvaluator([*stage.values()], varying, same)
            values |= zip(stage, evaluator(varying, size), strict=True)
        else:
            values[stage[0]] = simulate(stage[1], stage[0], values, size, rng)
    return values


def by_chain(flat: Array, chains: int) -> Array:
    """Rows of draws as a read-only (chain, draw, ...) array."""
    shaped = np.asarray(flat).reshape(chains, len(flat) // chains, *flat.shape[1:]).view()
    shaped.flags.writeable = False
    return shaped


def pooled(draws: Array) -> Array:
    """(chain, draw, ...) as rows."""
    return draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
