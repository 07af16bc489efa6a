"""Sparse linear recursions. Node i has the links `firsts[i]:firsts[i + 1]` to earlier `parents`."""

from __future__ import annotations

from credo.compiler.jit import shifted
from credo.compiler.routines import Floats, Indices, routine


@routine
def run_recursion(
    out: Floats, coef: Floats, shocks: Floats, firsts: Indices, parents: Indices, count: int,
    each: int, nodes: int, transposed: int,
) -> None:  # fmt: skip
    for at in range(count * each):
        x, own = shifted(out, at * nodes), shifted(coef, at // each * firsts[nodes])
        for node in range(nodes):
            x[node] = shocks[at * nodes + node]
        if transposed:
            for node in range(nodes - 1, -1, -1):
                for link in range(firsts[node], firsts[node + 1]):
                    x[parents[link]] += own[link] * x[node]
        else:
            for node in range(nodes):
                total = x[node]
                for link in range(firsts[node], firsts[node + 1]):
                    total += own[link] * x[parents[link]]
                x[node] = total


@routine
def recursion_depths(depths: Indices, firsts: Indices, parents: Indices, nodes: int) -> None:
    """The longest chain of links that ends at each node."""
    for node in range(nodes):
        for link in range(firsts[node], firsts[node + 1]):
            depths[node] = max(depths[node], depths[parents[link]] + 1)


@routine
def first_needs(needs: Indices, firsts: Indices, parents: Indices, nodes: int) -> None:
    """Lower each node's number to the least among those that depend on it."""
    for node in range(nodes - 1, -1, -1):
        for link in range(firsts[node], firsts[node + 1]):
            needs[parents[link]] = min(needs[parents[link]], needs[node])


@routine
def assign_slots(slots: Indices, busy_until: Indices, last_uses: Indices, steps: int) -> None:
    """Give each step that a later one uses the lowest slot that is free by then."""
    for step in range(steps):
        if last_uses[step] > step:
            slot = 0
            while busy_until[slot] > step:
                slot += 1
            slots[step], busy_until[slot] = slot, last_uses[step]
