"""Reading a condition: SQLite's grammar of expressions, with tests of tags among the operands.

SQLite evaluates the result. This reader checks names and kinds, and rewrites the few tokens that
SQLite would misread. It does not look into a subquery, a CASE or a CAST.
"""

from dataclasses import dataclass
from typing import Final

from agentdb.analysis.conditions import terms
from agentdb.analysis.conditions.tags import TagTest
from agentdb.analysis.conditions.terms import Kind, Term
from agentdb.analysis.conditions.tokens import Token, tokens_of, unquoted
from agentdb.core.errors import BadInput

_EQUALITIES: Final = ("=", "==", "!=", "<>")
_ORDERINGS: Final = ("<", "<=", ">", ">=")
_ARITHMETIC: Final = ("+", "-", "*", "/", "%", "&", "|", "<<", ">>")
_QUERIES: Final = ("select", "with", "values")
_CONSTANTS: Final = {
    "true": Kind.TRUTH,
    "false": Kind.TRUTH,
    "null": Kind.ANY,
    "current_date": Kind.DAY,
    "current_time": Kind.TEXT,
    "current_timestamp": Kind.SECOND,
}
_LITERALS: Final = {"number": Kind.NUMBER, "text": Kind.TEXT, "date": Kind.DAY}


@dataclass(frozen=True)
class Condition:
    sql: str  # each ? takes, as a JSON list, the runs that pass the next test of `tags`
    tags: list[TagTest]
    columns: set[str]  # of `runs`
    reads_more: bool  # it has a part that was not looked into, which may read any view


class Reader:
    """One method for each level of precedence, the loosest first."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(tokens_of(text))
        self._at = 0
        self._rewritten: dict[Token, str] = {}
        self._tags: list[TagTest] = []
        self._columns: set[str] = set()
        self._reads_more = False

    def read(self) -> Condition:
        if self._next.kind == "end":
            raise BadInput("it is empty.")
        whole = self._expression()
        if self._next.kind != "end":
            raise self._unexpected()
        terms.check_truth(whole)
        sql = " ".join(self._sql_of(token) for token in self._tokens)
        return Condition(sql, self._tags, self._columns, self._reads_more)

    def _sql_of(self, token: Token) -> str:
        if token.kind == "name":  # in double quotes, SQLite takes an unknown name for text
            return f"`{unquoted(token.text).replace('`', '``')}`"
        if token.kind == "date" and token not in self._rewritten:
            return terms.time_as_stored(token)
        return self._rewritten.get(token, token.text)

    def _expression(self) -> Term:
        """Which of `and` and `or` binds tighter makes no difference to the checks."""
        first, term = self._next, self._negation()
        while self._take("and", "or"):
            terms.check_truth(term)
            terms.check_truth(self._negation())
            term = self._term(Kind.TRUTH, first)
        return term

    def _negation(self) -> Term:
        first = self._next
        if not self._take("not"):
            return self._comparison()
        terms.check_truth(self._negation())
        return self._term(Kind.TRUTH, first)

    def _comparison(self) -> Term:
        """There is at most one, since `1 < steps < 5` does not mean what it seems to."""
        first = self._next
        if first.kind == "tag":
            self._at += 1
            self._tags.append(TagTest.parse(first.text))
            self._rewritten[first] = "(run_id IN (SELECT value FROM json_each(?)))"
            return self._term(Kind.TRUTH, first)
        left = self._value()
        if sign := self._take(*_EQUALITIES, *_ORDERINGS):
            right = self._value()
            if "null" in (left.source.lower(), right.source.lower()):
                raise BadInput("nothing compares with NULL.", "Write IS NULL or IS NOT NULL.")
            self._compare(left, right, for_equality=sign in _EQUALITIES)
        elif self._take("is"):
            self._take("not")
            if self._take("distinct"):
                self._expect("from")
            self._compare(left, self._value(), for_equality=True)
        elif not self._take("isnull", "notnull") and not self._negatable_test(left):
            return left
        return self._term(Kind.TRUTH, first)

    def _negatable_test(self, left: Term) -> bool:
        is_negated = self._take("not")
        if self._take("between"):
            self._compare(left, self._value(), for_equality=False)
            self._expect("and")
            self._compare(left, self._value(), for_equality=False)
        elif self._take("in"):
            for each in self._list():
                self._compare(left, each, for_equality=True)
        elif self._take("like", "glob"):
            self._value()
            if self._take("escape"):
                self._value()
        elif is_negated:
            self._expect("null")
        else:
            return False
        return True

    def _compare(self, left: Term, right: Term, *, for_equality: bool) -> None:
        terms.check_comparable(left, right, for_equality=for_equality)
        for term, given in ((left, right), (right, left)):
            if terms.is_a_time(term) and given.literal:
                self._rewritten[given.literal] = terms.time_as_stored(given.literal, term.kind)

    def _value(self) -> Term:
        first, term = self._next, self._joined()
        while self._take(*_ARITHMETIC):
            terms.check_number(term)
            terms.check_number(self._joined())
            term = self._term(Kind.NUMBER, first)
        return term

    def _joined(self) -> Term:
        first, term = self._next, self._operand()
        while sign := self._take("||", "->", "->>", "collate"):
            if sign == "collate":
                self._name()
                term = self._term(Kind.TEXT, first)
            else:
                self._operand()
                term = self._term(Kind.TEXT if sign == "||" else Kind.ANY, first)
        return term

    def _operand(self) -> Term:
        first = self._next
        if self._take("-", "+", "~"):
            terms.check_number(self._operand())
            return self._term(Kind.NUMBER, first)
        if first.kind in _LITERALS:
            self._at += 1
            return Term(_LITERALS[first.kind], first.text, first)
        if constant := self._take(*_CONSTANTS):
            return self._term(_CONSTANTS[constant], first)
        if self._take("case"):
            self._pass_over("case", "end")
            return self._term(Kind.ANY, first)
        if self._take("exists", "cast"):
            self._expect("(")
            self._pass_over("(", ")")
            return self._term(Kind.ANY, first)
        if first.text == "(":
            inside = self._list()
            return inside[0] if len(inside) == 1 else self._term(Kind.ANY, first)
        return self._term(self._column_or_call(), first)

    def _column_or_call(self) -> Kind:
        name = self._name()
        if self._next.text == "(":
            return terms.kind_of_call(name.lower(), self._list())
        if name.lower() == "runs" and self._take("."):
            name = self._name()
        self._columns.add(name.lower())
        return terms.kind_of_column(name)

    def _list(self) -> list[Term]:
        """The expressions in a pair of parentheses. There are none if it holds a query."""
        self._expect("(")
        if self._take(*_QUERIES):
            self._pass_over("(", ")")
            return []
        if self._take(")"):
            return []
        found = [self._expression()]
        while self._take(","):
            found.append(self._expression())
        self._expect(")")
        return found

    def _pass_over(self, opening: str, closing: str) -> None:
        self._reads_more = True
        depth = 1
        while depth:
            if self._next.kind in ("end", "tag", "stray"):
                raise self._unexpected()
            word = self._next.text.lower()
            depth += (word == opening) - (word == closing)
            self._at += 1

    def _name(self) -> str:
        token = self._next
        if token.kind not in ("word", "name") or token.text.lower() in (*_QUERIES, "where"):
            raise self._unexpected()
        self._at += 1
        return unquoted(token.text) if token.kind == "name" else token.text

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _take(self, *words: str) -> str | None:
        if (word := self._next.text.lower()) not in words:
            return None
        self._at += 1
        return word

    def _expect(self, word: str) -> None:
        if not self._take(word):
            raise self._unexpected()

    def _term(self, kind: Kind, first: Token) -> Term:
        return Term(kind, self._text[first.start : self._next.start].strip())

    def _unexpected(self) -> BadInput:
        if self._next.kind == "end":
            return BadInput("it ends too soon.")
        return BadInput(
            f"`{self._next.text}` is not expected at character {self._next.start + 1}.",
            "Join tests with `and` or `or`, and put a value that has spaces in single quotes.",
        )
