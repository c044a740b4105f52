"""Reading a query with DuckDB's parser, before anything is loaded or run."""

import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Final

import duckdb

from agentdb.sql import faults
from agentdb.sql.catalogue import VIEWS, View, mentioned
from agentdb.sql.transfer import literal

_WRITING: Final = {b"copy", b"delete", b"insert", b"merge", b"truncate", b"update"}
_DESCRIBING = re.compile(r"\s*pragma\s+(table_info|show_tables|version)\b", re.IGNORECASE)
_EXPLAIN = re.compile(r"\bexplain\s*(analy[sz]e\b|\([^()]*\)(?=\s*\w))?", re.IGNORECASE)
_TOKEN = re.compile(rb"\w+|.", re.DOTALL)


def _tokens(sql: str) -> list[bytes]:
    """How each token begins: a whole bare word, or else one character."""
    text = sql.encode().lower()
    found = (at for at, kind in duckdb.tokenize(sql) if kind != duckdb.token_type.comment)
    return [token[0] for at in found if (token := _TOKEN.match(text, at))]


def check(connection: duckdb.DuckDBPyConnection, sql: str) -> set[str]:
    """Refuse all but one statement that only reads. Returns the names of its parameters."""
    tokens = _tokens(sql)
    while tokens and tokens[-1] == b";":
        tokens.pop()
    if b";" in tokens:
        raise faults.not_one_statement()
    # DuckDB calls `WITH x AS (COPY ...) SELECT` a SELECT.
    if any(before in (b"(", b")") and word in _WRITING for before, word in pairwise(tokens)):
        raise faults.not_read_only()
    if tokens[:1] == [b"pragma"]:
        if not _DESCRIBING.match(sql):
            raise faults.not_read_only()
        return set()
    # EXPLAIN ANALYZE runs its statement, so that is the one to judge.
    inner = _EXPLAIN.sub("", sql, count=1) if tokens[:1] == [b"explain"] else sql
    statement = connection.extract_statements(inner)[-1]
    if statement.type != duckdb.StatementType.SELECT:
        faults.check_opening(inner)
        # A PIVOT is several statements to DuckDB: it first makes a type of its column names.
        if statement.type != duckdb.StatementType.MULTI:
            raise faults.not_read_only()
    return set(statement.named_parameters)


def views_read(connection: duckdb.DuckDBPyConnection, sql: str) -> list[View]:
    """The views in a query's FROM clauses. `steps` and `content` are names of columns too."""
    names = set[str]()

    def note(node: dict[str, object]) -> dict[str, object]:
        names.add(str(node.get("table_name")).lower())
        return node

    [(tree,)] = connection.execute(f"SELECT json_serialize_sql({literal(sql)})").fetchall()
    with suppress(RecursionError):
        if not json.loads(tree, object_hook=note)["error"]:
            return [view for view in VIEWS.values() if view.name in names]
    return mentioned(sql)  # EXPLAIN, PIVOT and PRAGMA have no tree to show
