"""Find a family's arguments however its class was written, and check its log density."""

from __future__ import annotations

import inspect
import sys
from dataclasses import MISSING, Field
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from credo.distributions.supports import Support, real
from credo.errors import ModelError
from credo.graph import Expr, Level, Node, map_rows, to_node, variable, walk
from credo.graph.expression import holds_expression
from credo.graph.node import Kind, broadcasts_to

if TYPE_CHECKING:
    from credo.distributions.arguments import WithArguments
    from credo.distributions.base import Distribution

_SETTINGS = ("support", "proper", "may_be_infinite")
_ANSWERS = (
    "log_cdf", "log_sf", "cdf", "pdf", "quantile", "median",
    "mean", "var", "std", "mode", "entropy", "draw",
)  # fmt: skip
_RESERVED = (*_ANSWERS, "sample", "shape", "batch_shape", "family", "nodes", "check", "at", "over")
_PROBE_ROWS = 97


class Argument:
    """An argument as an attribute: a number or array if it is one, else an expression."""

    def __init__(self, name: str, default: object = MISSING) -> None:
        self.name, self.default = name, default

    def __get__(self, dist: Any, owner: type) -> Any:
        value = getattr(dist, "arguments", {}).get(self.name, MISSING)
        if value is MISSING:
            if self.default is MISSING:
                raise AttributeError(f"{owner.__name__} has no value for {self.name!r}")
            return self.default
        if not isinstance(value, Node):
            return value
        found, domain = dist._as_given(value), dist.domains[self.name]
        if isinstance(found, Expr) or value.kind == "float" or (domain and domain.discrete):
            return found
        return found.astype(float)  # Powers of whole numbers overflow.


def declare_arguments(cls: type[Distribution]) -> None:
    """Read the arguments of a new class from its annotations."""
    cls.domains, cls.defaults = dict(cls.domains), dict(cls.defaults)
    for name, written in inspect.get_annotations(cls).items():
        if name in _SETTINGS or "ClassVar" in repr(written):
            continue
        require_free_name(cls, name)
        annotation = _resolved(written, cls)
        declared = [a for a in (annotation, *get_args(annotation)) if isinstance(a, Support)]
        is_array = any(annotation is kind for kind in (float, Any, Expr, np.ndarray))
        cls.domains[name] = declared[0] if declared else real if is_array else None
        default = vars(cls).get(name, MISSING)
        if default is not MISSING and not isinstance(default, Field):
            cls.defaults[name] = default
        setattr(cls, name, Argument(name, default))
    for name in set(cls.domains) & set(vars(cls)) - set(inspect.get_annotations(cls)):
        if isinstance(default := vars(cls)[name], int | float):  # A new default for a parent's.
            cls.defaults[name] = default
            setattr(cls, name, Argument(name, default))


def _resolved(annotation: object, cls: type) -> object:
    """An annotation that was left as text. A name that only a function could see counts as Any."""
    if not isinstance(annotation, str):
        return annotation
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    try:
        return inspect.get_annotations(holder, globals=names, eval_str=True)["value"]
    except NameError:
        from credo.distributions import supports

        return getattr(supports, annotation.rpartition(".")[2], object)


def is_foreign(cls: type) -> bool:
    """Whether a user wrote the class."""
    return not cls.__module__.startswith("credo.")


def require_free_name(cls: type, name: str) -> None:
    if name in _RESERVED and is_foreign(cls):
        raise ModelError(
            f"{cls.__name__} cannot call an argument {name!r}: every distribution has a .{name} "
            "already.\n  Give the argument another name."
        )


def forget_parents_answers(cls: type, base: type) -> None:
    """A built-in parent's formulas and draws do not hold for a density that a user has changed."""
    parents = [p for p in cls.__mro__ if issubclass(p, base) and p is not base]
    if is_foreign(cls) and "log_density" in vars(cls) and not all(map(is_foreign, parents)):
        for name in set(_ANSWERS) - set(vars(cls)):
            setattr(cls, name, getattr(base, name))


def holds_distribution(value: object) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return any(hasattr(part, "map_arguments") for part in parts)


def adopt_attributes(dist: Distribution) -> None:
    """Make arguments of what a user's `__init__` stored, so that models can see into them."""
    stored = {k: v for k, v in vars(dist).items() if k not in ("arguments", "domains", *_SETTINGS)}
    found = {
        name: value
        for name, value in stored.items()
        if name in dist.domains or holds_expression(value) or holds_distribution(value)
    }
    _adopt(dist, found)
    if missing := [name for name in dist.domains if name not in dist.arguments]:
        if absent := [name for name in missing if name not in dist.defaults]:
            raise ModelError(f"{dist.family} declares {absent[0]}, but __init__ does not set it.")
        _adopt(dist, {name: dist.defaults[name] for name in missing})
    # An array that nothing declares is an argument if it makes a batch, and otherwise a constant.
    arrays = {k: v for k, v in stored.items() if k not in found and _is_array(v) and np.ndim(v)}
    if (arrays or dist.domains != type(dist).domains) and dist.provides("log_density"):
        try:
            shape = to_node(dist._bare("log_density", Expr(variable("x", dist.event_shape)))).shape
        except (ModelError, TypeError):
            return  # It will say so again when it is used.
        _adopt(dist, {k: v for k, v in arrays.items() if broadcasts_to(np.shape(v), shape)})


def _is_array(value: object) -> bool:
    return (isinstance(value, np.ndarray | list) and np.asarray(value).dtype.kind in "fiub") or (
        hasattr(value, "to_numpy")
    )


def _adopt(dist: Distribution, values: dict[str, object]) -> None:
    state, cls = vars(dist), type(dist)
    state.setdefault("arguments", {})
    for name, value in values.items():
        state.pop(name, None)
        if not isinstance(inspect.getattr_static(cls, name, None), Argument):
            setattr(cls, name, Argument(name, getattr(cls, name, MISSING)))
        if name not in dist.domains:
            state["domains"] = dist.domains | {name: None}
        state["arguments"][name] = dist._accept(name, value)


def domain_for(dist: WithArguments, name: str, value: object) -> Support | None:
    """The declared domain; for a user's class, the real line if an array turns up without one."""
    domain = dist.domains[name]
    if domain is None and is_foreign(type(dist)) and not holds_distribution(value):
        is_number = isinstance(value, float) or holds_expression(value) or _is_array(value)
        if is_number:
            vars(dist)["domains"] = dist.domains | {name: real}
            return real
    return domain


def check_log_density(dist: Distribution) -> None:
    """A log density must treat each event by itself, and use no expression but its arguments."""
    probes: dict[Node, Node] = {}

    def probe(shape: tuple[int, ...], kind: Kind = "float") -> Node:
        rows = variable("rows", (_PROBE_ROWS, *shape), kind)
        probes[rows] = variable("others", rows.shape, kind)
        return rows

    try:
        many = dist.map_arguments(lambda node, e: probe(node.shape[node.ndim - e :], node.kind))
        x = Expr(probe(dist.event_shape))
        value, inside = to_node(many._bare("log_density", x)), many.symbolic.support.contains(x)
    except (ModelError, TypeError, ValueError, IndexError):
        return  # It will say so again if it is ever used in that way.
    for leaf in walk([value, inside.node]):
        if (
            not leaf.args
            and "name" in leaf.attrs
            and leaf.level > Level.CONSTANT
            and leaf not in probes
        ):
            raise ModelError(
                f"The density of {dist.family} uses {leaf.attrs['name']!r}, which is not one of "
                "its arguments.\n  Pass it as an argument. A support that depends on an argument "
                "must be a property."
            )
    if value.shape == (_PROBE_ROWS,):
        value = map_rows(
            value, lambda node, at: node if at else probes.get(node, node), _PROBE_ROWS
        )
    if any(node in probes for node in walk([value])):
        raise ModelError(
            f"The log density of {dist.family} mixes different observations.\n"
            "  Return one value for each, and do not sum them. Declare an argument that is a "
            "vector as cr.supports.RealVector,\n"
            "  and reach into vectors along their last axis: x[..., 0], x.sum(axis=-1)."
        )
