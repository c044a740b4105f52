"""Reading a query inside a condition, so that its expressions are checked like any other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from agentdb.core.errors import BadInput
from agentdb.sql.catalogue import VIEWS
from agentdb.sql.conditions import terms
from agentdb.sql.conditions.cursor import QUERY_OPENINGS, Cursor
from agentdb.sql.conditions.terms import Kind, Term

# A table's columns, by name in lower case. None if they are not known, as for json_each().
Columns = dict[str, Term] | None

_COMPOUNDS: Final = ("union", "intersect", "except")
_CLAUSES: Final = ("from", "where", "group", "having", "window", "order", "limit", *_COMPOUNDS)
_JOINS: Final = (",", "natural", "left", "right", "full", "outer", "inner", "cross", "join")


@dataclass
class _Select:
    """The names that one SELECT can use."""

    tables: dict[str, Columns] = field(default_factory=dict)
    aliases: dict[str, Term] = field(default_factory=dict)


class Subqueries:
    def __init__(self, cursor: Cursor, expression: Callable[[], Term]) -> None:
        """`expression` reads one at the cursor."""
        self._cursor = cursor
        self._expression = expression
        self._defined: dict[str, Columns] = {}  # by WITH
        self._open: list[_Select] = []

    @property
    def is_inside(self) -> bool:
        return bool(self._open)

    def column(self, table: str | None, name: str) -> Term | None:
        """What a name means in the queries that are being read. None if it is of `runs` itself."""
        for select in reversed(self._open):
            tables = [columns for key, columns in select.tables.items() if table in (None, key)]
            for columns in tables:
                if columns and name in columns:
                    return columns[name]
            if table is None and name in select.aliases:
                return select.aliases[name]
            if None in tables:
                return Term(Kind.ANY, name)
        if self._open and (table not in (None, "runs") or name not in terms.columns_of("runs")):
            return Term(Kind.ANY, name)  # SQLite will say that there is no such column
        return None

    def read(self) -> list[tuple[str, Term]]:
        """Read a query up to its closing parenthesis. Returns the name and term of each column."""
        cursor = self._cursor
        if cursor.take("with"):
            self._definitions()
        columns = self._select()
        while cursor.take(*_COMPOUNDS):
            cursor.take("all")
            for (_, one), (_, other) in zip(columns, self._select(), strict=False):
                terms.kind_of_either([one, other])
        cursor.expect(")")
        return columns

    def _definitions(self) -> None:
        cursor = self._cursor
        cursor.take("recursive")
        while True:
            name = cursor.name().lower()
            self._defined[name] = None
            renames = cursor.sees("(")
            cursor.skip_to("as")
            cursor.skip_to("(")
            cursor.expect("(")
            columns = self.read()
            self._defined[name] = None if renames else _known(columns)
            if not cursor.take(","):
                return

    def _select(self) -> list[tuple[str, Term]]:
        cursor = self._cursor
        self._open.append(select := _Select())
        if cursor.take("values"):
            columns = [("*", self._expressions()[0])]
        else:
            cursor.expect("select")
            cursor.take("distinct", "all")
            # The tables come later in the text, but the columns cannot be read without them.
            start = cursor.at
            cursor.skip_to(*_CLAUSES)
            if cursor.take("from"):
                self._tables(select)
            rest, cursor.at = cursor.at, start
            columns = self._results(select)
            cursor.at = rest
            self._clauses()
        self._open.pop()
        return columns

    def _results(self, select: _Select) -> list[tuple[str, Term]]:
        cursor = self._cursor
        found: list[tuple[str, Term]] = []
        while True:
            ahead = [token.text for token in cursor.tokens[cursor.at : cursor.at + 3]]
            if ahead[0] == "*" or ahead[1:] == [".", "*"]:
                cursor.skip_to(",", *_CLAUSES)
                for columns in select.tables.values():
                    found += (columns or {"*": Term(Kind.ANY, "*")}).items()
            else:
                term = self._expression()._replace(literal=None)
                name = cursor.previous.text.lower()
                if term.source.lower() == name:
                    _check_is_own(name, select)
                if alias := self._alias():
                    name, select.aliases[alias] = alias, term
                found.append((name, term))
            if not cursor.take(","):
                return found

    def _tables(self, select: _Select) -> None:
        cursor = self._cursor
        while True:
            name, columns = self._table()
            select.tables[self._alias() or name] = columns
            if cursor.take("on"):
                terms.check_truth(self._expression())
            elif cursor.take("using"):
                cursor.skip_to(*_JOINS, *_CLAUSES)
            if not cursor.sees(*_JOINS):
                return
            while cursor.take(*_JOINS):
                pass

    def _table(self) -> tuple[str, Columns]:
        cursor = self._cursor
        if cursor.take("("):
            if not cursor.sees(*QUERY_OPENINGS):
                raise cursor.unexpected()
            return f"({cursor.at})", _known(self.read())
        name = cursor.name().lower()
        if cursor.take("("):
            self._expressions()
            cursor.expect(")")
            return name, None
        if name in self._defined or name not in VIEWS:
            return name, self._defined.get(name)
        return name, terms.columns_of(name)

    def _alias(self) -> str | None:
        cursor = self._cursor
        is_bare = cursor.next.kind in ("word", "name")
        if cursor.take("as") or (is_bare and not cursor.sees(*_CLAUSES, *_JOINS, "on", "using")):
            return cursor.name().lower()
        return None

    def _clauses(self) -> None:
        """Those after the tables. The others only arrange rows, so they hold no test to check."""
        cursor = self._cursor
        while not cursor.sees(")", *_COMPOUNDS):
            if cursor.take("where", "having"):
                terms.check_truth(self._expression())
            elif cursor.take("group", "window", "order", "limit"):
                cursor.skip_to(*_CLAUSES)
            else:
                raise cursor.unexpected()

    def _expressions(self) -> list[Term]:
        found = [self._expression()]
        while self._cursor.take(","):
            found.append(self._expression())
        return found


def _check_is_own(name: str, select: _Select) -> None:
    """In `name IN (SELECT name FROM tags)` both are the run's name, so it holds for every run."""
    tables = select.tables.values()
    is_missing = tables and all(columns and name not in columns for columns in tables)
    if is_missing and name in terms.columns_of("runs"):
        raise BadInput(f"there is no column `{name}` in {', '.join(select.tables)}.")


def _known(columns: list[tuple[str, Term]]) -> Columns:
    by_name = dict(reversed(columns))  # of two with one name, the first is meant
    return None if "*" in by_name else by_name
