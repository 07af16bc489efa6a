"""Parse the right side of a formula into fixed terms, group terms, offsets and special terms."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from credo.errors import ModelError
from credo.formulas.notation.expressions import Token, Variable, syntax_tree

#: The variables that are multiplied together. The intercept has none.
Term = tuple[Variable, ...]

MOST_TERMS, HIGHEST_ORDER = 2000, 8
_MOST_STEPS = 200_000


def term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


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
class RightSide:
    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    offsets: tuple[Variable, ...]
    #: Those of special terms. Their arguments have not been checked.
    calls: tuple[ast.Call, ...]


def right_side(
    tokens: Sequence[Token], others: Sequence[str], special: Collection[str]
) -> RightSide:
    """A dot stands for the columns `others`. `special` names the functions that are whole terms."""
    parser = _Parser(tokens, others, _Expansion(), special)
    terms = parser.whole(outermost=True)
    return RightSide(terms, tuple(parser.groups), tuple(parser.offsets), tuple(parser.calls))


def split(tokens: Sequence[Token], *signs: str) -> list[list[Token]]:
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

    def __init__(
        self,
        tokens: Sequence[Token],
        others: Sequence[str],
        expand: _Expansion,
        special: Collection[str],
    ) -> None:
        self.expand, self.special = expand, special
        self.tokens, self.at, self.others = [*tokens, Token("end", "")], 0, others
        self.groups: list[GroupTerm] = []
        self.offsets: list[Variable] = []
        self.calls: list[ast.Call] = []

    def _inner(self, tokens: Sequence[Token], dot: bool = True) -> _Parser:
        return _Parser(tokens, self.others if dot else (), self.expand, self.special)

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
        """Take an offset, a special term or a group term, if one is next."""
        start, token = self.at, self.tokens[self.at]
        if token == ("name", "offset") and self._opens_at(start + 1):
            self.at += 1
            self.offsets.append(Variable.of(syntax_tree(self._bracketed()[1:-1])))
            return True
        if token.kind == "name" and token.text in self.special and self._opens_at(start + 1):
            self.at += 1
            call = syntax_tree([token, *self._bracketed()])
            if self.tokens[self.at].sign in ("*", ":", "/", "**", "^"):
                raise _not_by_itself(token.text)
            assert isinstance(call, ast.Call)
            self.calls.append(call)
            return True
        inside = self._bracketed()[1:-1] if token.sign == "(" else []
        sides = split(inside, "|", "||")
        if len(sides) > 2:
            raise ModelError(
                "A group term has one bar, as in (1 + x | g). To correlate effects across "
                "formulas, as brms's (1 | id | g) does, write a model with cr.MvNormal."
            )
        if len(sides) < 2:
            self.at = start
            return False
        terms = self._inner(sides[0]).whole()
        if not terms:
            raise ModelError("A group term needs an effect before its bar, as in (1 | g).")
        for by in self._inner(sides[1], dot=False).whole(intercept=False):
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
            return list(self._inner(self._bracketed()[1:-1]).whole(intercept=False))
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
        if token.text in self.special:
            raise _not_by_itself(token.text)
        return [(Variable.of(syntax_tree([token, *self._bracketed()])),)]

    def _opens_at(self, at: int) -> bool:
        return self.tokens[at].sign == "("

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
        if len(split(self.tokens, "|", "||")) > 1:
            advice = "Add each group term by itself, in brackets: y ~ x + (1 + x | g)."
        elif token.kind == "number":
            advice = "Arithmetic goes inside I(...)."
        else:
            advice = "Join terms with +, and put a name that has spaces or signs in `backticks`."
        return ModelError(f"The formula has an unexpected {token.text!r}.\n  {advice}")


def _not_by_itself(function: str) -> ModelError:
    return ModelError(
        f"{function}(...) must be added to the formula by itself, with +: it cannot be in an "
        "interaction, in brackets or in a group term."
    )
