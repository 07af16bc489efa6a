"""The left side of a formula: the outcome, and what is said about each of its rows."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from credo.errors import ModelError
from credo.formulas.notation.expressions import (
    Token,
    Variable,
    called,
    literal,
    spelling,
    syntax_tree,
)

#: What may follow the bar: by function, the name of each argument and the fact that it gives.
_ADDITIONS = {
    "trials": {"x": "trials"},
    "se": {"x": "se"},
    "weights": {"x": "weights"},
    "cens": {"x": "censored", "y2": "upper"},
    "trunc": {"lb": "lb", "ub": "ub"},
}
_ADVICE = {
    "se": "\n  For a further noise of unknown size, give each row an effect: (1 | row).",
    "rate": "\n  For an exposure, add offset(log(t)) on the right.",
    "mi": "\n  Leave it out: a missing outcome is always integrated out.",
}
#: The facts that shape the distribution of a row. The rest say how it was observed.
_PREDICTIVE = ("trials", "se", "lb", "ub")


@dataclass(frozen=True)
class Response:
    variable: Variable
    #: By the names in `_ADDITIONS`, and "event" and "start" from Surv(...).
    facts: dict[str, Variable] = field(default_factory=dict)
    #: The label that counts as success, if the formula names one.
    success: object = None

    @property
    def name(self) -> str:
        return self.variable.columns[0] if called(self.variable.tree) == "C" else self.variable.name

    @property
    def variables(self) -> list[Variable]:
        return [self.variable, *self.facts.values()]

    @property
    def inputs(self) -> dict[str, Variable]:
        """The facts that a prediction needs."""
        return {name: each for name, each in self.facts.items() if name in _PREDICTIVE}


def response_of(tokens: Sequence[Token]) -> Response:
    tree = syntax_tree(tokens)
    if not (isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr)):
        return _outcome(tree)
    response = _outcome(tree.left)
    for addition in _summands(tree.right):
        for name, value in _facts(addition).items():
            if name in response.facts or (name == "censored" and "event" in response.facts):
                raise ModelError(f"{spelling(addition)} repeats what the outcome already says.")
            response = replace(response, facts=response.facts | {name: value})
    return response


def _outcome(tree: ast.expr) -> Response:
    function = called(tree)
    match tree:
        case ast.Call(args=[successes, trials], keywords=[]) if function in ("p", "prop"):
            return Response(Variable.of(successes), {"trials": _fact(trials)})
        case ast.Call(args=[successes, failures], keywords=[]) if function == "cbind":
            return Response(Variable.of(successes), {"trials": _fact(_total(successes, failures))})
        case ast.Call(args=[time], keywords=[]) if function == "Surv":
            return Response(Variable.of(time))
        case ast.Call(args=[time, event], keywords=[]) if function == "Surv":
            return Response(Variable.of(time), {"event": _fact(event)})
        case ast.Call(args=[start, stop, event], keywords=[]) if function == "Surv":
            return Response(Variable.of(stop), {"start": _fact(start), "event": _fact(event)})
        case ast.Call() if function in ("Surv", "censored", "truncated", "weighted"):
            raise ModelError(
                f"{spelling(tree)} is not a valid outcome. Write Surv(time, event), "
                "Surv(start, stop, event), y | cens(c, upper), y | trunc(lb=0) or y | weights(w)."
            )
        case ast.Subscript(value=column, slice=label):
            success = label.id if isinstance(label, ast.Name) else literal(label)
            return Response(Variable.of(column), success=success)
    return Response(Variable.of(tree))


def _summands(tree: ast.expr) -> list[ast.expr]:
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add):
        return [*_summands(tree.left), tree.right]
    return [tree]


def _facts(addition: ast.expr) -> dict[str, Variable]:
    names = _ADDITIONS.get(called(addition).removeprefix("resp_"), {})
    if isinstance(addition, ast.Call) and len(addition.args) <= len(names):
        given = dict(zip(names, addition.args, strict=False))
        given |= {str(each.arg): each.value for each in addition.keywords}
        distinct = len(given) == len(addition.args) + len(addition.keywords)
        if given and distinct and given.keys() <= names.keys() and ("x" in given) == ("x" in names):
            return {names[name]: _fact(tree) for name, tree in given.items()}
    raise ModelError(
        f"{spelling(addition)} cannot follow the outcome's bar. These can, joined by +: trials(n), "
        "se(s), weights(w), cens(c), cens(c, upper), trunc(lb=0, ub=u)."
        + _ADVICE.get(called(addition), "")
    )


def _total(successes: ast.expr, failures: ast.expr) -> ast.expr:
    """With failures written as n - y, the trials are n, and prediction needs no y."""
    match failures:
        case ast.BinOp(left=n, op=ast.Sub(), right=y) if ast.dump(y) == ast.dump(successes):
            return n
    return ast.BinOp(successes, ast.Add(), failures)


def _fact(tree: ast.expr) -> Variable:
    """It may be one number for all rows."""
    match tree:
        case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
            return Variable(str(literal(tree)), ast.Constant(literal(tree)), ())  # type: ignore[arg-type]
    return Variable.of(tree)
