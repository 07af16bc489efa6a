"""The `Model`: where a user declares unknowns, data and outcomes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions import Distribution
from credo.errors import DataError, ModelError, quoted
from credo.graph import (
    Array,
    Expr,
    Node,
    Operand,
    Shape,
    data,
    evaluate,
    evaluate_all,
    gradient,
    plain,
    to_node,
    walk,
)
from credo.graph.arrays import owned_array
from credo.graph.dependence import row_sources
from credo.graph.expression import ROW_LABELS, holds_expression
from credo.graph.lengths import Reads, frozen_lengths, reads_of
from credo.graph.node import DATA, as_shape
from credo.graph.ops.indexing import TAKE
from credo.model import checks, labelling
from credo.model.dimensions import Dimensions, DimNames, ShapeLike, as_dims
from credo.model.imputation import as_written, impute, read_by
from credo.model.joint import (
    D,
    Declaration,
    Derived,
    Factor,
    Input,
    Joint,
    Labels,
    Outcome,
    Unknown,
    graphs_of,
)
from credo.model.walk_starts import widened_starts

#: Planning can take time in proportion to the square of this count, but not of the arrays' sizes.
_MOST_UNKNOWNS = 2000
_MOST_ENTRIES = 2**31
#: Some of NumPy's functions take 32, and chains, draws and grids need their own.
_MOST_AXES = 24
#: What other libraries' models have as methods.
_ELSEWHERE = {
    **dict.fromkeys(("fit", "sample", "build"), "Write post = cr.fit(model)."),
    **{name: f"Write cr.fit(model).{name}(...)." for name in ("predict", "summary", "plot")},
    "prior_predictive": "Write cr.prior_predictive(model).",
}


class Model:
    """A joint distribution, built one declaration at a time. `coords` labels named dimensions."""

    def __init__(self, coords: Mapping[str, object] | None = None) -> None:
        #: Every node in use, arguments first. It leads, so that pickling never recurses deeply.
        self._nodes: dict[Node, None] = {}
        self._dimensions = Dimensions(coords)
        self._declared: dict[str, Declaration] = {}
        self._unknown_count = 0
        self._cleared = checks.Cleared()
        self._row_labels: checks.RowLabels = {}
        #: The lengths that the user's code had read by the last declaration.
        self._reads: Reads = {}
        #: The nodes of the outcomes with missing values, and variables for those that are read.
        self._incomplete: set[Node] = set()
        self._imputed: dict[Node, Node] = {}
        #: Plain data that turns a frame into inputs, if a front end built this model.
        self.recipe: Any = None

    @property
    def coords(self) -> dict[str, Labels]:
        """The labels of each dimension that has some."""
        return self._dimensions.coords

    @property
    def joint(self) -> Joint:
        """The declarations so far, as immutable data."""
        return self._joint_of(self._declared.values())

    def _joint_of(self, declarations: Collection[Declaration]) -> Joint:
        def of(kind: type[D]) -> tuple[D, ...]:
            return tuple(each for each in declarations if isinstance(each, kind))

        frozen = frozen_lengths(list(self._nodes), self._reads) if self._reads else []
        fixed = tuple(leaf.attrs["name"] for leaf in frozen if "name" in leaf.attrs)
        written = Joint(
            of(Unknown), of(Outcome), of(Factor), of(Input), of(Derived), dict(self.coords), fixed
        )
        return impute(written, self._imputed)

    def __getitem__(self, name: str) -> Expr:
        """The expression that was declared under `name`."""
        if name not in self:
            raise ModelError(f"There is no {name!r}. The names are {list(self._declared)}.")
        return Expr(self._declared[name].node)

    if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

        def __getattr__(self, name: str) -> NoReturn:
            advice = _ELSEWHERE.get(name, "")
            raise AttributeError(
                f"A Model has no attribute {name!r}. {advice}".strip(), name=name, obj=self
            )

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._declared

    def __copy__(self) -> Model:
        """A model that shares the declarations so far, and takes further ones of its own."""
        twin = object.__new__(type(self))
        vars(twin).update({name: copy.copy(part) for name, part in vars(self).items()})
        return twin

    def dimension(self, name: str, labels: object) -> str:
        """Label one more dimension, as `coords` does, and return its name."""
        self._dimensions.label(name, labels)
        return name

    def param(
        self,
        name: str,
        prior: Distribution,
        shape: ShapeLike | None = None,
        dims: DimNames = None,
        *,
        report: bool = True,
    ) -> Expr:
        """Declare an unknown. Its shape is `shape`, else that of `dims`, else the prior's."""
        self._require_distribution(name, prior)
        node, names, prior = self._dimensions.variable(name, prior, shape, dims)
        if self._unknown_count == _MOST_UNKNOWNS:
            raise ModelError(
                f"{name!r} is one too many: a model takes {_MOST_UNKNOWNS:,} calls of param, each "
                "of any size.\n  Declare similar unknowns as one array, with shape= or dims=."
            )
        if node.size > _MOST_ENTRIES:
            raise ModelError(f"{name!r} has shape {plain(node.shape)}: more than 2^31 entries.")
        value = self._add(Unknown(name, node, names, prior, reported=report))
        self._unknown_count += 1
        return value

    def observe(
        self,
        name: str,
        dist: Distribution,
        values: Operand | None = None,
        dims: DimNames = None,
        censored: Operand | None = None,
        *,
        upper: Operand | None = None,
        weights: Operand | None = None,
        shape: ShapeLike | None = None,
    ) -> Expr:
        """Declare observations. Missing ones (NaN, null or masked) are integrated out.

        If anything else reads them, they are imputed, as the unknown `<name>_missing`.

        `censored` is per row: 0 exact, 1 or True right, -1 left, 2 above the value and at most
        `upper`. `weights` are frequencies: the same as repeating rows. With `shape` and no values,
        the outcome serves simulation only.
        """
        self._require_distribution(name, dist)
        if values is None:
            if shape is None and dims is None:
                raise ModelError(f"{name!r} needs values, or shape= if it is only to be simulated.")
            if weights is not None or upper is not None:
                raise ModelError(f"{name!r} has no values, so it takes no weights or intervals.")
            return self._add(Outcome(name, *self._dimensions.variable(name, dist, shape, dims)))
        if holds_expression(values) and to_node(values).varies:
            raise ModelError(
                f"The observations of {name!r} depend on unknowns. To add a term to the log "
                "density, use m.factor(name, dist.log_density(value))."
            )
        checks.check_label_order(name, values, as_dims(dims), self.coords)
        node, names = self._dimensions.data_leaf(name, _known(values, name), dims)
        dist = self._dimensions.sized(name, dist, node.shape, None)
        if shape is not None and node.shape != (declared := as_shape(shape, f"shape= of {name!r}")):
            raise DataError(
                f"{name!r} was declared with shape {declared}, but given {plain(node.shape)}."
            )
        checks.check_shape(name, node.shape, dist)
        events = node.shape[: node.ndim - len(dist.event_shape)]
        weight = None if weights is None else self._per_event(name, "weights", weights, events)
        present = checks.present_events(name, node.attrs["value"], dist, weight)
        if upper is not None and censored is None:
            raise ModelError(f"`upper` of {name!r} needs `censored`, with 2 for each interval.")
        ends = None if upper is None else self._per_event(name, "upper", upper, events)
        flags = None
        if censored is not None:
            if dist.event_shape:
                raise ModelError(f"{name!r} is {dist.family}; only single numbers can be censored.")
            flags = checks.censoring(name, _known(censored, name), node.shape)
        censoring = None if flags is None else data(f"{name} censored", flags, node.shape)
        if isinstance(censored, Expr) and censored.node.op is DATA and censored.shape == node.shape:
            censoring = censored.node  # A declared input, which `update` can extend by name.
        outcome = Outcome(name, node, names, dist, present, censoring, weight, ends)
        observed = self._add(outcome, values, censored, upper, weights)
        for leaf in filter(None, [weight, ends]):
            own = Input(leaf.attrs["name"], leaf, names[: leaf.ndim])
            self._declared.setdefault(own.name, own)
        self._declared |= {e.name: e for e in widened_starts(self._declared.values(), outcome)}
        return observed

    def data(self, name: str, values: Operand, dims: DimNames = None) -> Expr:
        """Declare an input that `predict` and `update` can replace."""
        checks.check_label_order(name, values, as_dims(dims), self.coords)
        array = owned_array(values, name)
        checks.check_finite(name, array, allow_infinite=True)
        return self._add(Input(name, *self._dimensions.data_leaf(name, array, dims)), values)

    def index(
        self,
        name: str,
        labels: object,
        into: str | None = None,
        new: Literal["error", "draw"] = "error",
        dims: DimNames = None,
    ) -> Expr:
        """Declare a replaceable index by label into the dimension `into`, to use as `u[g]`.

        The levels are `coords[into]`, else the declared categories, else the sorted labels.
        With `new="draw"`, prediction draws one fresh effect for each label that was not seen.
        """
        self._require_new_name(name)
        if new not in ("error", "draw"):
            raise ModelError(f"new= of {name!r} must be 'error' or 'draw', not {new!r}.")
        into = name if into is None else into
        if not isinstance(into, str):
            raise ModelError(f"into= of {name!r} must be the name of a dimension, not {into!r}.")
        positions, levels = labelling.indexed(name, labels, self._dimensions.labels(into))
        index = self._add(
            Input(name, *self._dimensions.data_leaf(name, positions, dims), into, new), labels
        )
        self._dimensions.note_levels(into, levels)
        return index

    def derive(
        self, name: str, expr: Operand, dims: DimNames = None, *, report: bool = True
    ) -> Expr:
        """Declare a quantity. With `report=False`, a posterior gives it only when asked by name."""
        node = to_node(expr, name)
        if dims is None:
            names = self._dimensions.inherited(node.shape)
        else:
            names = self._dimensions.named(name, node.shape, dims)[1]
        return self._add(Derived(name, node, names, reported=report))

    def factor(
        self, name: str, expr: Operand, role: Literal["prior", "likelihood"] = "likelihood"
    ) -> Expr:
        """Add the sum of `expr` to the log density."""
        if role not in ("prior", "likelihood"):
            raise ModelError(f"role= of {name!r} must be 'prior' or 'likelihood', not {role!r}.")
        node = to_node(expr, name)
        if node.in_memory and not (node.varies or np.isfinite(evaluate(node)).all()):
            raise ModelError(f"{name!r} is NaN or infinite, whatever the unknowns are.")
        return self._add(Factor(name, node, self._dimensions.inherited(node.shape), role))

    def _replace_declarations(self, joint: Joint) -> None:
        """Take over a joint of the same declarations, such as this model's on other rows."""
        joint = as_written(joint)[0]
        self._declared = {name: joint[name] for name in self._declared}
        self._nodes |= dict.fromkeys(walk(graphs_of(joint.declarations)))

    def log_density(self, values: Mapping[str, ArrayLike]) -> float:
        """The log joint density as written: every constant kept, no Jacobian."""
        return float(evaluate(self.joint.log_density(), self._point(values)))

    def gradient(self, values: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The derivative of `log_density` with respect to each continuous unknown."""
        joint = self.joint
        unknowns = [u for u in joint.unknowns if not u.support.discrete]
        slopes = gradient(joint.log_density(), [u.node for u in unknowns])
        arrays = evaluate_all(slopes, self._point(values))
        return {u.name: np.array(array)[()] for u, array in zip(unknowns, arrays, strict=True)}

    def __repr__(self) -> str:
        lines = [] if self.recipe is None else [str(self.recipe)]
        lines += ["Model", *(f"  {each.describe()}" for each in self._declared.values())]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from credo.model.markup import model_html

        return model_html(self.joint)

    def _point(self, values: Mapping[str, ArrayLike]) -> dict[Node, Array]:
        joint = self.joint
        point = joint.point(values)
        if absent := [u.name for u in joint.unknowns if u.node not in point]:
            raise ModelError(f"No value was given for {quoted(absent)}.")
        return point

    def _add(self, declaration: Declaration, *given: object) -> Expr:
        name = declaration.name
        self._require_new_name(name)
        if declaration.node.ndim > _MOST_AXES:
            raise ModelError(
                f"{name!r} has {declaration.node.ndim} axes; the most is {_MOST_AXES}."
            )
        unseen = [
            n for n in walk(declaration.nodes, self._nodes.__contains__) if n not in self._nodes
        ]
        facts = declaration.row_facts if isinstance(declaration, Outcome) else {}
        own = (declaration.node, *facts.values())
        for node in unseen:
            if "name" in node.attrs and (
                node not in own or isinstance(declaration, Derived | Factor)
            ):
                raise ModelError(
                    f"{name!r} uses {node.attrs['name']!r}, which belongs to another model."
                )
        row_labels = dict(self._row_labels)  # A declaration that fails must leave no trace.
        for values in (*given, *unseen):
            checks.check_row_order(name, values, row_labels)
        checks.check_plain_arrays(name, unseen)
        self._check_maps(unseen)
        checks.check_declaration(self._as_fitted(declaration), self._declared, self._cleared)
        self._declared[name], self._row_labels = declaration, row_labels
        if declaration.node.op is DATA and declaration.shape and declaration.shape[0] in row_labels:
            ROW_LABELS[declaration.node] = row_labels[declaration.shape[0]][1]
        if isinstance(declaration, Outcome) and declaration.present is not None:
            self._incomplete.add(declaration.node)
        self._reads = reads_of(self._nodes)
        self._nodes |= dict.fromkeys(unseen)
        self._dimensions.note(declaration.dims, declaration.shape)
        return Expr(declaration.node)

    def _check_maps(self, nodes: list[Node]) -> None:
        """A field that an index looks up runs along its dimension, whether declared so or not."""
        for lookup in (node for node in nodes if node.op is TAKE):
            table, index = lookup.args
            own = self._declared.get((index.args or [index])[0].attrs.get("name", ""))
            if isinstance(own, Input) and own.into:
                for source, axis in row_sources(table, lookup.attrs["axis"] % table.ndim):
                    field = self._declared.get(source.attrs.get("name", ""))
                    if isinstance(field, Unknown) and axis == source.ndim - 1:
                        self._dimensions.require_order(field.name, field.prior, (own.into,))

    def _as_fitted(self, declaration: Declaration) -> Declaration:
        """With unknowns in place of any missing values that it reads."""
        if not self._incomplete or self._incomplete.isdisjoint(read_by([declaration])):
            return declaration
        return self._joint_of([*self._declared.values(), declaration])[declaration.name]

    def _require_new_name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A declaration starts with its name as text, not {name!r}.")
        if name in self._declared:
            raise ModelError(f"{name!r} is declared twice.")

    def _require_distribution(self, name: str, dist: object) -> None:
        self._require_new_name(name)
        if not isinstance(dist, Distribution):
            raise ModelError(
                f"{name!r} needs a distribution, such as cr.Normal(0, 1), not {dist!r}."
            )

    def _per_event(self, outcome: str, what: str, values: Operand, events: Shape) -> Node:
        """A declared input as it is, and anything else as the input f"{outcome} {what}"."""
        name = f"{outcome} {what}"
        if isinstance(values, Expr) and values.shape == events:
            declared = self._declared.get(values.node.attrs.get("name", ""))
            if isinstance(declared, Input) and declared.node is values.node:
                return values.node
        self._require_new_name(name)
        if holds_expression(values) and to_node(values).varies:
            raise ModelError(f"`{what}` of {outcome!r} must be known, not depend on unknowns.")
        array = _known(values, name)
        if array.shape not in (events, ()):
            raise DataError(
                f"{outcome!r} has rows of shape {plain(events)}, but `{what}` has shape "
                f"{array.shape}."
            )
        if isinstance(array, np.ndarray):  # Rows that are not intervals may have no upper end.
            array = np.where(np.isnan(array) & (what == "upper"), -np.inf, array)
            array = np.broadcast_to(array, plain(events))
        return data(name, array, events)


def _known(values: Operand, name: str) -> Array:
    return evaluate(to_node(values)) if holds_expression(values) else owned_array(values, name)
