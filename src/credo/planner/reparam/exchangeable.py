"""Find the coefficients of a wide regression whose shrinkage priors are all alike."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import Flat, Normal
from credo.graph import (
    Array,
    Node,
    constant,
    dependents,
    evaluate,
    evaluate_batch,
    substitute,
    total,
    variable,
    variables,
    walk,
)
from credo.graph.node import is_known
from credo.graph.ops import views
from credo.graph.ops.elementwise import add
from credo.graph.ops.linalg import MATMUL
from credo.model import Factor
from credo.model.joint import graphs_of
from credo.planner.coordinates import Coordinates
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.ruggedness import is_unbounded


@dataclass(frozen=True, eq=False)
class Exchangeable:
    """Products X b, where each b[j] is made in the same way from entry j of some free vectors."""

    leaves: list[Node]
    #: The leaf whose sign is that of b, if negating it leaves the prior as it was.
    signed: Node | None
    #: b is `coefficients` over `units`. The rows of `columns` are those of every X, transposed.
    coefficients: Node
    units: Array
    columns: Array
    #: The terms of the log density that use b, with these variables in place of the products.
    products: list[Node]
    log_likelihood: Node


def exchangeable(coordinates: Coordinates) -> Exchangeable | None:
    """The symmetry is only probed, at a few points. A move that rests on it must check itself."""
    if not _wide_products(graphs_of(coordinates.joint.in_density)):
        return None
    terms = coordinates.terms()
    if not (products := _wide_products(terms)):
        return None
    b, users = _vector(products[0]), set(dependents(terms, set(products)))
    stand_ins = {node: variable("product", node.shape) for node in products}
    [likelihood] = substitute([total(term for term in terms if term in users)], stand_ins)
    unknowns = dict(zip(coordinates.free, coordinates.joint.unknowns, strict=True))
    leaves = [leaf for leaf in variables([b]) if leaf.size == b.size]
    is_ridge = len(leaves) < 2 and all(type(unknowns[leaf].prior) is Normal for leaf in leaves)
    if is_ridge or set(leaves) & set(variables([likelihood])):
        return None

    # A point; its entries in another order; all of them alike; and each leaf negated in turn.
    rng, count = np.random.default_rng(0), 3 + len(leaves)
    values = coordinates.split(np.tile(rng.normal(size=coordinates.size), (count, 1)))
    order = rng.permutation(b.size)
    for at, leaf in enumerate(leaves, 3):
        rows = values[leaf].reshape(count, -1).copy()
        rows[1], rows[2], rows[at] = rows[0, order], rows[0, 0], -rows[0]
        values[leaf] = rows.reshape(values[leaf].shape)
    with np.errstate(all="ignore"):
        found, logs = evaluate_batch([b, total(t for t in terms if t not in users)], values, count)
        units = found[2].ravel() / found[2].ravel()[0]
        found = found.reshape(count, -1) / units

    def gives(at: int, expected: Array) -> bool:
        same_prior = np.isfinite(logs[0]) and np.isclose(logs[at], logs[0], 1e-11)
        return bool(same_prior and np.allclose(found[at], expected, 1e-9, 0))

    if not gives(1, found[0, order]):
        return None
    signed = next((leaf for at, leaf in enumerate(leaves, 3) if gives(at, -found[0])), None)
    columns = np.ascontiguousarray(np.hstack([*map(_columns, products)]) * units[:, None])
    return Exchangeable(leaves, signed, b, units, columns, [*stand_ins.values()], likelihood)


def with_centred_predictors(plan: Plan) -> Plan:
    """Sample the predictor at the average row in place of such a regression's intercept.

    Otherwise the data pin down their sum, which is too curved in the local scales for any metric.
    """
    joint, graphs = plan.joint, graphs_of(plan.joint.outcomes)
    if not (products := _wide_products(graphs)) or not exchangeable(Coordinates(joint)):
        return plan
    product, b = products[0], _vector(products[0])
    sums = (
        set(walk([node], lambda each: each.op not in (add, views.RESHAPE, views.BROADCAST)))
        for node in dependents(graphs, {product})
    )
    beside = set().union(*(addends for addends in sums if product in addends))
    beside -= set(variables([b, *(node for u in joint.unknowns for node in u.prior.nodes)]))
    for unknown in joint.unknowns:
        free = unknown.name not in plan.keep and is_unbounded(unknown.support)
        if free and unknown.node in beside and unknown.node.size == 1:
            means = constant(_columns(product).mean(axis=1).reshape(b.shape[::-1]))
            average = MATMUL(*((b, means) if product.args[0] is b else (means, b)))
            middle = variable(unknown.name, unknown.shape)
            value = middle - views.reshape(average, unknown.shape)
            prior = Factor(unknown.name, unknown.log_prior(), (), role="prior")
            flat = replace(unknown, node=middle, prior=Flat())
            unknowns = tuple(flat if each is unknown else each for each in joint.unknowns)
            moved = replace(joint, unknowns=unknowns, factors=(*joint.factors, prior))
            what = f"{unknown.name!r} is sampled as the predictor at the average row."
            restores = (Restore(unknown.node, value),)
            return plan.then(Rewrite("centre", what, moved.given({unknown.node: value}), restores))
    return plan


def _wide_products(roots: Iterable[Node]) -> list[Node]:
    """The known matrices times one vector, if that has more entries than any of them has rows."""
    products = [
        node
        for node in walk(roots, is_known)
        if node.op is MATMUL and node.ndim == 2 and node.args[0].varies != node.args[1].varies
        if _vector(node).size == node.args[0].shape[-1]
    ]
    longest = max(map(_vector, products), key=lambda b: b.size, default=None)
    own = [node for node in products if _vector(node) is longest]
    return own if longest and longest.size > max(node.size for node in own) else []


def _vector(product: Node) -> Node:
    return product.args[product.args[1].varies]


def _columns(product: Node) -> Array:
    left, right = product.args
    return evaluate(right) if left.varies else evaluate(left).T
