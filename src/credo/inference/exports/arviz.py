"""`post.to_arviz`: a fit as the `xarray.DataTree` that ArviZ reads."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, Node, evaluate, evaluate_batch
from credo.inference.fitted import Fit
from credo.model import Joint, Outcome
from credo.model.joint import Declaration
from credo.model.redacted import is_redacted
from credo.results.comparison import pointwise
from credo.results.quantities import Quantities
from credo.results.restore import by_chain
from credo.version import VERSION

if TYPE_CHECKING:
    import xarray


_SAMPLE_DIMS = ("chain", "draw")
#: Each of the sampler's statistics, as ArviZ names and types it.
_STATISTICS = {
    "log_density": ("lp", float),
    "energy": ("energy", float),
    "acceptance": ("acceptance_rate", float),
    "steps": ("n_steps", int),
    "depth": ("tree_depth", int),
    "diverged": ("diverging", bool),
    "step_size": ("step_size", float),
}
#: By name: the values, and the declaration whose leading axes they have.
Group = Mapping[str, tuple[Array, Declaration | None]]


def to_arviz(
    posterior: Fit, log_likelihood: bool, log_prior: bool, predicted: Quantities | None
) -> xarray.DataTree:
    try:
        import xarray
    except ImportError:
        raise ModelError("to_arviz needs xarray: pip install xarray.") from None

    joint = posterior.joint
    sampled: dict[str, Group] = {
        "posterior": {name: (posterior[name].draws, joint[name]) for name in posterior},
        "sample_stats": {
            title: (posterior.result.statistics[name].astype(kind), None)
            for name, (title, kind) in _STATISTICS.items()
            if name in posterior.result.statistics
        },
    }
    if log_likelihood:
        sampled["log_likelihood"] = _factors(posterior, "likelihood") | {
            each.name: (_pointwise(posterior, each), each) for each in joint.observed
        }
    if log_prior:
        sampled["log_prior"] = _factors(posterior, "prior") | {
            each.name: (_at_draws(posterior, each.log_prior()), each) for each in joint.unknowns
        }
    if predicted is not None:
        sampled["posterior_predictive"] = {
            each.name: (predicted[each.name].draws, each) for each in joint.outcomes
        }
    known: dict[str, Group] = {
        title: {d.name: (evaluate(d.node), d) for d in group if not is_redacted(d.node)}
        for title, group in (("observed_data", joint.observed), ("constant_data", joint.inputs))
    }
    attrs = {"inference_library": "credo", "inference_library_version": VERSION}
    attrs["route"] = posterior.method
    return xarray.DataTree.from_dict(
        {
            title: xarray.Dataset(*_labelled(joint, group, lead), attrs)
            for groups, lead in ((sampled, _SAMPLE_DIMS), (known, ()))
            for title, group in groups.items()
            if group
        }
    )


def _at_draws(posterior: Fit, node: Node) -> Array:
    flat = evaluate_batch([node], posterior.values, posterior.draw_count)[0]
    return by_chain(flat, posterior.settings.chains)


def _factors(posterior: Fit, role: str) -> dict[str, tuple[Array, Declaration | None]]:
    factors = [factor for factor in posterior.joint.factors if factor.role == role]
    return {factor.name: (_at_draws(posterior, factor.node), factor) for factor in factors}


def _pointwise(posterior: Fit, outcome: Outcome) -> Array:
    terms = pointwise.log_likelihood(outcome, posterior.values, posterior.draw_count)
    return by_chain(terms, posterior.settings.chains)


def _labelled(
    joint: Joint, group: Group, lead: tuple[str, ...]
) -> tuple[dict[str, tuple[tuple[str, ...], Array]], dict[str, Array]]:
    """The variables and the coordinates of one group."""
    variables, coords = {}, dict[str, Array]()
    for name, (values, declared) in group.items():
        if name in _SAMPLE_DIMS:
            raise ModelError(f"ArviZ keeps the name {name!r} for itself. Rename that quantity.")
        axes = [] if declared is None else _axes(joint, declared)[: values.ndim - len(lead)]
        if isinstance(declared, Outcome) and declared.present is not None:
            used, count = declared.present, declared.present.ndim
            values = values[:, :, used] if lead else values[used]
            labels = axes[0][1] if count == 1 else range(used.size)
            dim = _without_slash(f"{name}_observed", joint)
            axes[:count] = [(dim, [labels[at] for at in np.flatnonzero(used).tolist()])]
        variables[_without_slash(name, joint)] = (
            (*lead, *(dim for dim, _ in axes)),
            np.array(values),
        )
        coords |= {dim: np.arange(n) for dim, n in zip(lead, values.shape, strict=False)}
        coords |= {dim: _coordinate(labels) for dim, labels in axes}
    return variables, coords


def _axes(joint: Joint, declared: Declaration) -> list[tuple[str, Sequence[Hashable]]]:
    """xarray lets a dimension share its name with no variable, and be used once in each."""
    taken = {*_SAMPLE_DIMS, *(_without_slash(each.name, joint) for each in joint.declarations)}
    axes = []
    for at, (dim, labels) in enumerate(zip(declared.dims, joint.labels(declared), strict=True)):
        dim = _without_slash(dim or f"{declared.name}_dim_{at}", joint)
        while dim in taken:
            dim += "_dim"
        taken.add(dim)
        axes.append((dim, labels))
    return axes


def _without_slash(name: str, joint: Joint) -> str:
    """A `DataTree` reads a slash as a path, so a division sign takes its place."""
    if "/" not in name:
        return name
    name = name.replace("/", "÷")
    while name in joint.coords or any(name == each.name for each in joint.declarations):
        name += "_"
    return name


def _coordinate(labels: Sequence[Hashable]) -> Array:
    if len(set(map(type, labels))) == 1 and isinstance(labels[0], int | float | str):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))  # Tuples stay whole, and mixed types mixed.
