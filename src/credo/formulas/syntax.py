"""Parse a formula into its response, fixed terms, group terms and offsets."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from credo.errors import ModelError
from credo.formulas.expressions import Token, Variable, called, literal, syntax_tree, tokenise

#: The variables that are multiplied together. The intercept has none.
Term = tuple[Variable, ...]

LONGEST, MOST_TERMS, HIGHEST_ORDER = 50_000, 2000, 8
_MOST_STEPS = 200_000


def term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


@dataclass(frozen=True)
class Response:
    variable: Variable
    trials: Variable | None = None
    #: The label that counts as success, if the formula names one.
    success: object = None

    @property
    def name(self) -> str:
        return self.variable.columns[0] if called(self.variable.tree) == "C" else self.variable.name


@dataclass(frozen=True)
class GroupTerm:
    """Effects of `terms` for each combination of the labels in `by`."""

    terms: tuple[Term, ...]
    by: Term
    correlated: bool

    @property
    def grouping(self) -> str:
        return term_name(self.by)

    @property
    def name(self) -> str:
        return " + ".join(term_name(t) if t else "1" for t in self.terms) + f"|{self.grouping}"


@dataclass(frozen=True)
class Formula:
    response: Response
    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    offsets: tuple[Variable, ...]

    @property
    def predictors(self) -> list[Variable]:
        """The variables that have coefficients."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        return list(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def groupings(self) -> list[Variable]:
        return [variable for group in self.groups for variable in group.by]

    @property
    def input_columns(self) -> list[str]:
        """The columns that a prediction needs."""
        trials = [self.response.trials] if self.response.trials else []
        return columns_of([*self.predictors, *self.groupings, *self.offsets, *trials])

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.response.variable.columns, *self.input_columns]))


def columns_of(variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(column for variable in variables for column in variable.columns))


def parse(formula: str, columns: Sequence[str] = ()) -> Formula:
    """A dot stands for the `columns` that the response does not use."""
    if not isinstance(formula, str) or len(formula) > LONGEST:
        raise ModelError(f"A formula is text such as 'y ~ x', of at most {LONGEST:,} characters.")
    sides = _split(tokenise(formula), "~")
    if len(sides) != 2 or not all(sides):
        raise ModelError("A formula has one ~, between the outcome and its predictors: 'y ~ x'.")
    response = _response(sides[0])
    taken = columns_of(filter(None, [response.variable, response.trials]))
    parser = _Parser(sides[1], [name for name in columns if name not in taken], _Expansion())
    terms = parser.whole(outermost=True)
    parsed = Formula(response, terms, tuple(parser.groups), tuple(parser.offsets))
    if response.variable in [*parsed.predictors, *parsed.groupings]:
        raise ModelError(f"{response.name!r} is the outcome, so it cannot be a predictor too.")
    return parsed


def _split(tokens: Sequence[Token], *signs: str) -> list[list[Token]]:
    """The stretches between those of `signs` that lie outside all brackets."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += token.nesting
        if depth == 0 and token.sign in signs:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _response(tokens: Sequence[Token]) -> Response:
    tree = syntax_tree(tokens)
    match tree:
        case ast.Call(args=[successes, trials], keywords=[]) if called(tree) in ("p", "prop"):
            return Response(Variable.of(successes), _trials(trials))
        case ast.Call(args=[successes, failures], keywords=[]) if called(tree) == "cbind":
            return Response(Variable.of(successes), _trials(_total(successes, failures)))
        case ast.BinOp(left=successes, op=ast.BitOr(), right=ast.Call(args=[trials]) as call) if (
            called(call) == "trials"
        ):
            return Response(Variable.of(successes), _trials(trials))
        case ast.Subscript(value=column, slice=label):
            success = label.id if isinstance(label, ast.Name) else literal(label)
            return Response(Variable.of(column), success=success)
    return Response(Variable.of(tree))


def _total(successes: ast.expr, failures: ast.expr) -> ast.expr:
    """With failures written as n - y, the trials are n, and prediction needs no y."""
    match failures:
        case ast.BinOp(left=n, op=ast.Sub(), right=y) if ast.dump(y) == ast.dump(successes):
            return n
    return ast.BinOp(successes, ast.Add(), failures)


def _trials(tree: ast.expr) -> Variable:
    if isinstance(tree, ast.Constant):
        return Variable(str(literal(tree)), tree, ())
    return Variable.of(tree)


class _Expansion:
    """Multiplies terms out, within limits on the result and on the work."""

    def __init__(self) -> None:
        self._steps = 0

    def distinct(
        self, terms: Iterable[Term], into: dict[frozenset[Variable], Term] | None = None
    ) -> dict[frozenset[Variable], Term]:
        found = {} if into is None else into
        for term in terms:
            found.setdefault(frozenset(term), term)
            self._steps += 1
            if len(found) > MOST_TERMS or len(term) > HIGHEST_ORDER or self._steps > _MOST_STEPS:
                raise ModelError(
                    f"A formula can expand to at most {MOST_TERMS} terms, each of at most "
                    f"{HIGHEST_ORDER} variables, or {_MOST_STEPS:,} counting repeats."
                )
        return found

    def joined(self, terms: Iterable[Term]) -> list[Term]:
        return list(self.distinct(terms).values())

    def crossed(self, left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        return self.joined(tuple(dict.fromkeys(a + b)) for a in left for b in right)


class _Parser:
    """Wilkinson's notation. From loosest to tightest: + and -, * and /, :, then ** or ^."""

    def __init__(self, tokens: Sequence[Token], others: Sequence[str], expand: _Expansion) -> None:
        self.expand = expand
        self.tokens, self.at, self.others = [*tokens, Token("end", "")], 0, others
        self.groups: list[GroupTerm] = []
        self.offsets: list[Variable] = []

    def whole(self, outermost: bool = False, intercept: bool = True) -> tuple[Term, ...]:
        """All the tokens as a sum of terms, the lower orders first."""
        terms = self.expand.distinct([()] * intercept)
        sign = self._take("+", "-") or "+"
        while sign:
            token, more = self.tokens[self.at], list[Term]()
            if intercept and token.kind == "number" and token.text in ("0", "1"):
                self.at += 1
                more, sign = [()], "+" if (token.text == "1") == (sign == "+") else "-"
            elif not (outermost and sign == "+" and self._special()):
                more = self._product()
            if sign == "+":
                self.expand.distinct(more, into=terms)
            else:
                for term in more:
                    terms.pop(frozenset(term), None)
            sign = self._take("+", "-")
        if self.tokens[self.at].kind != "end":
            raise self._unexpected()
        return tuple(sorted(terms.values(), key=len))

    def _special(self) -> bool:
        """Take an offset or a group term, if one is next."""
        start, token = self.at, self.tokens[self.at]
        if token == ("name", "offset") and self.tokens[start + 1].sign == "(":
            self.at += 1
            self.offsets.append(Variable.of(syntax_tree(self._bracketed()[1:-1])))
            return True
        inside = self._bracketed()[1:-1] if token.sign == "(" else []
        sides = _split(inside, "|", "||")
        if len(sides) != 2:
            self.at = start
            return False
        terms = _Parser(sides[0], self.others, self.expand).whole()
        if not terms:
            raise ModelError("A group term needs an effect before its bar, as in (1 | g).")
        for by in _Parser(sides[1], (), self.expand).whole(intercept=False):
            self.groups.append(GroupTerm(terms, by, inside[len(sides[0])].sign == "|"))
        return True

    def _product(self) -> list[Term]:
        terms = self._interaction()
        while sign := self._take("*", "/"):
            right = self._interaction()
            if sign == "*":
                terms = self.expand.joined([*terms, *right, *self.expand.crossed(terms, right)])
            else:
                terms = self.expand.joined([*terms, *self.expand.crossed([sum(terms, ())], right)])
        return terms

    def _interaction(self) -> list[Term]:
        terms = self._power()
        while self._take(":"):
            terms = self.expand.crossed(terms, self._power())
        return terms

    def _power(self) -> list[Term]:
        terms = base = self._operand()
        if self._take("**", "^"):
            order = self.tokens[self.at]
            if order.text not in map(str, range(1, HIGHEST_ORDER + 1)) or len(base) < 2:
                raise ModelError(
                    f"In a formula, (a + b + c)**2 means the interactions up to that order, 1 to "
                    f"{HIGHEST_ORDER}.\n  For a power of a column, write I(x**2)."
                )
            self.at += 1
            for _ in range(int(order.text) - 1):
                terms = self.expand.crossed(terms, base)
        return terms

    def _operand(self) -> list[Term]:
        token = self.tokens[self.at]
        if token.sign == "(":
            return list(
                _Parser(self._bracketed()[1:-1], self.others, self.expand).whole(intercept=False)
            )
        if token.sign == "{":
            inside = self._bracketed()[1:-1]
            tree = ast.Call(ast.Name("I"), [syntax_tree(inside)], [])
            return [(Variable.of(tree),)]
        if self._take("."):
            return self.expand.joined((Variable.of(ast.Name(name)),) for name in self.others)
        if token.kind not in ("name", "quoted"):
            raise self._unexpected()
        self.at += 1
        if self.tokens[self.at].sign != "(":
            return [(Variable.of(ast.Name(token.text)),)]
        if token.text == "offset":
            raise ModelError("An offset must be added to the formula by itself: y ~ x + offset(t).")
        return [(Variable.of(syntax_tree([token, *self._bracketed()])),)]

    def _bracketed(self) -> list[Token]:
        start, depth = self.at, 1
        while depth:
            self.at += 1
            depth += self.tokens[self.at].nesting
        self.at += 1
        if self.tokens[start].sign + self.tokens[self.at - 1].sign not in ("()", "{}"):
            raise ModelError("The formula's brackets do not match.")
        return self.tokens[start : self.at]

    def _take(self, *signs: str) -> str:
        sign = self.tokens[self.at].sign
        self.at += sign in signs
        return sign if sign in signs else ""

    def _unexpected(self) -> ModelError:
        token = self.tokens[self.at]
        if token.kind == "end":
            return ModelError("The formula has nothing where a term should be.")
        if len(_split(self.tokens, "|", "||")) > 1:
            advice = "Add each group term by itself, in brackets: y ~ x + (1 + x | g)."
        elif token.kind == "number":
            advice = "Arithmetic goes inside I(...)."
        else:
            advice = "Join terms with +, and put a name that has spaces or signs in `backticks`."
        return ModelError(f"The formula has an unexpected {token.text!r}.\n  {advice}")
