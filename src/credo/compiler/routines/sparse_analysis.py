"""The symbolic steps of a sparse Cholesky factorisation that are walks of the elimination tree.

A matrix is given by the columns of each row's entries below the diagonal, in CSR form.
"""

from __future__ import annotations

from credo.compiler.routines import Indices, routine


@routine
def elimination_tree(
    parent: Indices, counts: Indices, seen: Indices, starts: Indices, columns: Indices,
    n: int, limit: int,
) -> None:  # fmt: skip
    """Each column's parent (n for a root) and number of entries below the diagonal.

    It gives up once those exceed `limit` in all.
    """
    for i in range(n):
        parent[i], counts[i], seen[i] = n, 0, i
        for at in range(starts[i], starts[i + 1]):
            j = columns[at]
            while seen[j] != i:
                parent[j] = min(parent[j], i)
                seen[j] = i
                counts[j] += 1
                limit -= 1
                j = parent[j]
        if limit < 0:
            return


@routine
def postorder(place: Indices, longest: Indices, free: Indices, parent: Indices, n: int) -> None:
    """Each column's place in a postorder. `longest` becomes its maximum over each subtree."""
    for j in range(n + 1):
        free[j] = 1
    for j in range(n):
        free[parent[j]] += free[j]
        longest[parent[j]] = max(longest[parent[j]], longest[j])
    free[n] = n - 1
    for j in range(n - 1, -1, -1):
        place[j] = free[parent[j]]
        free[parent[j]] -= free[j]
        free[j] = place[j] - 1


@routine
def mark_supernodes(begins: Indices, parent: Indices, counts: Indices, n: int) -> None:
    """Join each column to its child just before it, while an eighth of their panel is zeros."""
    width = entries = 0
    for j in range(n):
        width, entries = width + 1, entries + counts[j] + 1
        stored = width * counts[j] + width * (width + 1) // 2
        begins[j] = j == 0 or parent[j - 1] != j or 7 * stored > 8 * entries
        if begins[j]:
            width, entries = 1, counts[j] + 1


@routine
def rows_of_supernodes(
    rows: Indices, free: Indices, owner: Indices, parent: Indices, starts: Indices,
    columns: Indices, n: int,
) -> None:  # fmt: skip
    """Each supernode's rows in order, from `free` on. `parent` is the tree of supernodes."""
    for i in range(n):
        rows[free[owner[i]]] = i
        free[owner[i]] += 1
        for at in range(starts[i], starts[i + 1]):
            s = owner[columns[at]]
            while rows[free[s] - 1] != i:
                rows[free[s]] = i
                free[s] += 1
                s = parent[s]
