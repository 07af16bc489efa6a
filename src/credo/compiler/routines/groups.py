"""Sums by group."""

from __future__ import annotations

from credo.compiler.jit import mask_loops, shifted
from credo.compiler.loops.groups import CONSECUTIVE, ROW_BY_ROW
from credo.compiler.routines import Floats, Indices, routine


@routine
def add_groups(out: Floats, x: Floats, runs: Indices, length: int, size: int) -> None:
    """The total of `x` in each group. `groups.Runs` lays out `runs`."""
    for group in range(length):
        out[group] = 0.0
    method, count = runs[0], runs[1]
    groups, ends, rows = shifted(runs, 2), shifted(runs, 2 + count), shifted(runs, 2 + 2 * count)
    if method == ROW_BY_ROW:
        for row in range(size):
            out[rows[row]] += x[row]
    at = 0
    for run in range(count):
        end, total = ends[run], 0.0
        if method == CONSECUTIVE:
            for row in range(at, end):
                total += x[row]
        else:
            s1 = s2 = s3 = 0.0
            while at + 4 <= end:
                total += x[rows[at]]
                s1 += x[rows[at + 1]]
                s2 += x[rows[at + 2]]
                s3 += x[rows[at + 3]]
                at += 4
            while at < end:
                s1 += x[rows[at]]
                at += 1
            total = (total + s1) + (s2 + s3)
        out[groups[run]] += total
        at = end
    mask_loops(0.0)
