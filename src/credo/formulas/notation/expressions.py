"""Tokens, and the expressions that a formula admits: columns, literals and listed functions.

An expression is only ever a checked syntax tree. None is compiled or passed to `eval`.
"""

from __future__ import annotations

import ast
import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from credo.errors import ModelError
from credo.math import expit, logit

DEEPEST = 64
ELEMENTWISE: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt", "tanh")
} | cast(
    "dict[str, np.ufunc]", {"I": np.positive, "logit": logit, "expit": expit, "inv_logit": expit}
)
#: The functions of formulaic that remember what they learn from the fitted rows.
STATEFUL = ("bs", "cc", "center", "cr", "ns", "poly", "scale")
#: Formulaic's names, and patsy's.
CONTRASTS = {
    spelling: name
    for name in ("diff", "helmert", "poly", "sum", "treatment")
    for spelling in (f"contr.{name}", name.title())
}
OPERATORS = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip

_SYNONYMS = {"factor": "C", "as.factor": "C", "plogis": "expit", "qlogis": "logit"}
#: What R's packages write as functions, and the way to say it here.
_ELSEWHERE = {
    **dict.fromkeys(("frailty", "cluster", "gr"), "Give the groups effects: (1 | g)."),
    "strata": "Fit each stratum apart, or let the weibull family's shape vary: '...; alpha ~ g'.",
    "tt": "Split each row's time with Surv(start, stop, event), and add an interaction.",
    "relevel": "Write C(f, contr.treatment('reference')).",
    "ordered": "Write C(f, levels=['low', 'high']).",
    "ifelse": "A comparison is 0 or 1: write I(x > 0), or I(a * (x > 0)).",
    **dict.fromkeys(("pspline", "rcs"), "Write s(x)."),
    **dict.fromkeys(("t2", "ti"), "For a surface, write te(x, z)."),
    "hsgp": "Write gp(x), which chooses its own basis.",
    "me": "For a predictor that is measured with error, write a model with m.param and m.observe.",
    "mvbind": "A formula has one outcome. For several, write a model with m.observe.",
}

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>[^\W\d](?:[\w.]|[^\s\x00-\x7f])*)  # Vowel signs are not \w.
    |`(?P<quoted>[^`]+)`|(?P<text>"[^"]*"|'[^']*')
    |(?P<sign>\*\*|\|\||[<>=!]=|[-+*/:^~|(){}\[\],<>=%.;]))""",
    re.VERBOSE,
)
_TRUTHS = {"True": "True", "TRUE": "True", "False": "False", "FALSE": "False"}


class Token(NamedTuple):
    kind: str
    text: str

    @property
    def sign(self) -> str:
        return self.text if self.kind == "sign" else ""

    @property
    def nesting(self) -> int:
        return (self.sign in ("(", "[", "{")) - (self.sign in (")", "]", "}"))


def tokenise(formula: str) -> list[Token]:
    """Its tokens, whose brackets balance and are not nested too deeply."""
    tokens, at, depth, formula = [], 0, 0, formula.strip()
    while at < len(formula) and depth >= 0:
        match = _TOKEN.match(formula, at)
        if match is None:
            raise ModelError(
                f"The formula cannot be read from {formula[at:].lstrip()[:20]!r} on.\n"
                "  Put a column's name in `backticks` if it has spaces or signs."
            )
        kind = str(match.lastgroup)
        tokens.append(Token(kind, match[kind]))
        at, depth = match.end(), depth + tokens[-1].nesting
        if depth > DEEPEST:
            raise _too_deep()
    if depth:
        raise ModelError("The formula's brackets do not match.")
    return tokens


def _too_deep() -> ModelError:
    return ModelError(f"A formula can nest brackets or operations at most {DEEPEST} deep.")


@dataclass(frozen=True)
class Variable:
    """A column, or an expression of columns. Equal names mean equal values."""

    name: str
    tree: ast.expr = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)

    @classmethod
    def of(cls, tree: ast.expr) -> Variable:
        """Check a tree against the list of what is allowed."""
        columns = tuple(dict.fromkeys(columns_in(tree)))
        if not columns:
            raise ModelError(f"{spelling(tree)} in the formula uses no column.")
        return cls(tree.id if isinstance(tree, ast.Name) else spelling(tree), tree, columns)

    @property
    def column(self) -> str | None:
        """The column that it is, as it stands or in C(...)."""
        tree = self.tree
        inner = tree.args[0] if isinstance(tree, ast.Call) and called(tree) == "C" else tree
        return inner.id if isinstance(inner, ast.Name) else None


def columns_of(variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(column for variable in variables for column in variable.columns))


def syntax_tree(tokens: Sequence[Token]) -> ast.expr:
    """Python parses the structure. It sees no names or texts, so these may be anything."""

    def stand_in(at: int, token: Token) -> str:
        if token.kind in ("sign", "number"):
            return "**" if token.text == "^" else token.text
        return (token.kind == "name" and _TRUTHS.get(token.text)) or (
            f"({at}j)" if token.kind == "text" else f"_{at}"
        )

    try:
        with warnings.catch_warnings(action="ignore"):
            source = " ".join(stand_in(*each) for each in enumerate(tokens))
            tree = ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except (SyntaxError, ValueError):
        shown = " ".join(token.text for token in tokens)[:80]
        raise ModelError(f"{shown!r} in the formula is not a valid expression.") from None
    waiting: list[tuple[ast.AST, int]] = [(tree, 0)]
    while waiting:
        node, depth = waiting.pop()
        if depth > DEEPEST + 1:
            raise _too_deep()
        if isinstance(node, ast.Name):
            node.id = tokens[int(node.id[1:])].text
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = tokens[int(node.arg[1:])].text
        elif isinstance(node, ast.Constant) and isinstance(node.value, complex):
            node.value = tokens[int(node.value.imag)].text[1:-1]
        waiting += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
    return tree


def spelling(tree: ast.expr) -> str:
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not node.id.replace(".", "_").isidentifier():
            node.id = f"`{node.id}`"
    return ast.unparse(tree)


def called(tree: ast.expr) -> str:
    """The name of the function that the tree calls, if any. NumPy's may have their prefix."""
    if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
        return ""
    bare = tree.func.id.removeprefix("np.")
    return bare if bare in ELEMENTWISE else _SYNONYMS.get(tree.func.id, tree.func.id)


def literal(tree: ast.expr) -> object:
    """A number, a text, a truth value or a list of them."""
    match tree:
        case ast.Constant(value=str() as text):
            return text
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as operand):
            return -literal(operand)  # type: ignore[operator]
        case (
            ast.List(elts=parts)
            | ast.Tuple(elts=parts)
            | ast.Call(func=ast.Name(id="c"), args=parts, keywords=[])
        ):
            return [literal(part) for part in parts]
    raise ModelError(f"{spelling(tree)} must be a number, a quoted text or a list of them.")


def options(call: ast.Call, skip: int) -> tuple[list[object], dict[str, object]]:
    """A call's literal arguments, after the first `skip`."""
    if any(not each.arg or each.arg.startswith("_") for each in call.keywords):
        raise ModelError(f"{spelling(call)} has an option that a formula does not allow.")
    named = {str(each.arg): literal(each.value) for each in call.keywords}
    return [literal(each) for each in call.args[skip:]], named


def operation(tree: ast.expr) -> tuple[np.ufunc, list[ast.expr]] | None:
    """The function and its operands, if the tree is arithmetic on each row."""
    match tree:
        case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)], [operand]
        case (
            ast.BinOp(left=left, op=op, right=right)
            | ast.Compare(left=left, ops=[op], comparators=[right])
        ) if type(op) in OPERATORS:
            return OPERATORS[type(op)], [left, right]
        case ast.Call(args=[operand], keywords=[]) if called(tree) in ELEMENTWISE:
            return ELEMENTWISE[called(tree)], [operand]
    return None


def columns_in(tree: ast.expr) -> list[str]:
    """Raises unless every part of the tree is allowed."""
    if found := operation(tree):
        return [name for operand in found[1] for name in columns_in(operand)]
    function = called(tree)
    match tree:
        case ast.Name(id=name):
            return [name]
        case ast.Constant():
            literal(tree)
            return []
        case ast.Call(args=[operand, *_]) if function in STATEFUL:
            options(tree, 1)
            return columns_in(operand)
        case ast.Call(args=[operand, *coding]) if function == "C":
            if len(coding) > 1 or set(options(tree, 2)[1]) - {"levels"}:
                raise ModelError(f"{spelling(tree)} must be C(column, contrast, levels=[...]).")
            contrast_of(tree)
            return columns_in(operand)
    if function in _ELSEWHERE:
        raise ModelError(f"{spelling(tree)} is not allowed in a formula. {_ELSEWHERE[function]}")
    raise ModelError(
        f"{spelling(tree)} is not allowed in a formula. It admits columns, numbers, arithmetic, "
        f"comparisons and these functions: {', '.join(['C', *ELEMENTWISE, *STATEFUL])}."
    )


def contrast_of(factor: ast.expr) -> tuple[str, object]:
    """The coding that a column or C(...) asks for, and its reference level or None."""
    match factor.args[1:] if isinstance(factor, ast.Call) else []:
        case []:
            return "treatment", None
        case [ast.Name(id=name) | ast.Call(func=ast.Name(id=name), args=[], keywords=[])] if (
            name in CONTRASTS
        ):
            return CONTRASTS[name], None
        case [
            ast.Call(args=[base], keywords=[])
            | ast.Call(
                args=[], keywords=[ast.keyword(arg="base" | "reference", value=base)]
            ) as coding
        ] if CONTRASTS.get(called(coding)) == "treatment":
            return "treatment", literal(base)
    raise ModelError(
        f"{spelling(factor)} has an unknown contrast. Use contr.treatment('reference'), contr.sum, "
        "contr.helmert, contr.diff or contr.poly."
    )
