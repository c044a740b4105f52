"""What a piece of SQL would write. A statement that is not known to be harmless is a write."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from agentdb.runtime.hooks.effects.sql_functions import only_reads


class Write(NamedTuple):
    # An attached database is not yet written to, but later statements may mean it.
    to: Literal["table", "file", "attached"]
    name: str


_NAME = r"""(?:\w[\w$]*|"(?:[^"]|"")*"|`[^`]*`)"""
_ESCAPING = r"'(?:[^'\\]+|\\.|'')*+'"
_REST = rf"{_NAME}(?:\.{_NAME})*|\S"
_STANDARD = rf"--[^\n]*|/\*.*?\*/|([eE]{_ESCAPING}|'(?:[^']+|'')*+'|(\$(?!\d)\w*\$).*?\2|{_REST})"
# MySQL executes what is in a comment that starts with an exclamation mark.
_MYSQL = rf"""(?:--\s|#)[^\n]*|/\*!\d*|/\*.*?\*/|({_ESCAPING}|"(?:[^"\\]+|\\.)*+"|{_REST})"""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SESSION = _words(
    "ABORT ANALYZE BEGIN CHECKPOINT CLOSE COMMIT DEALLOCATE DESC DESCRIBE DETACH DISCARD END FETCH "
    "INSTALL LISTEN LOCK MOVE PRAGMA RELEASE RESET ROLLBACK SAVEPOINT SET SHOW START UNLISTEN "
    "UNLOCK USE"
)
_QUERIES = _words("DECLARE EXPLAIN FROM PIVOT PREPARE SELECT SUMMARIZE TABLE UNPIVOT VALUES WITH")
_CHANGES = _words("CREATE DELETE EXECUTE INSERT INTO MERGE UPDATE")
_CHANGING_FUNCTIONS = _words("DBLINK_EXEC LO_CREATE LO_IMPORT LO_UNLINK NEXTVAL PG_NOTIFY SETVAL")
# What may stand between a statement's verb and the name of what it changes.
_FILLERS = _words(
    "CONCURRENTLY DATABASE EXISTS FROM FUNCTION IF IGNORE INDEX INTO MATERIALIZED ONLY OR "
    "PROCEDURE REPLACE SCHEMA SEQUENCE TABLE TRIGGER TYPE UNIQUE UNLOGGED VIEW"
)


def writes(sql: str, *, mysql: bool = False, on_server: bool = False) -> Iterator[Write]:
    """On a server, a query may also write by calling one of the application's functions."""
    pattern = _MYSQL if mysql else _STANDARD  # compiled at first use, as most programs have none
    tokens = filter(None, (found[1] for found in re.finditer(pattern, sql, re.S)))
    for is_end, statement in groupby(tokens, ";".__eq__):
        parts = [] if is_end else list(statement)
        write = parts and (_write(parts) or (on_server and _unknown_call(parts)))
        if write:
            yield write


def _unknown_call(tokens: list[str]) -> Write | None:
    words = [token.upper() for token in tokens]
    if next((word for word in words if word != "("), None) not in _QUERIES:
        return None
    for at, word in enumerate(words[:-1]):
        if words[at + 1] != "(" or not re.fullmatch(rf"{_NAME}(\.{_NAME})*", word):
            continue
        # Not a type, nor an alias or a common table with the names of its columns.
        after = words[words.index(")", at) + 1 :][:2] if ")" in words[at:] else []
        is_declared = words[at - 1] in ("AS", ")", ":") or after == ["AS", "("]
        if not (is_declared or only_reads(word)):
            return Write("table", tokens[at])
    return None


def _write(tokens: list[str]) -> Write | None:
    words = [token.upper() for token in tokens]
    verb = next((word for word in words if word != "("), "SELECT")
    if verb in _SESSION or (verb == "LOAD" and len(words) == 2):
        return None
    if verb == "EXPLAIN" and not {"ANALYZE", "ANALYSE"}.intersection(words):
        return None
    if verb in _QUERIES:
        return _write_within(tokens, words)
    if verb == "COPY":
        return _copy(tokens, words)
    if verb in ("ATTACH", "EXPORT"):
        path = next((token for token in tokens if token[0] == "'"), verb)
        return Write("attached" if verb == "ATTACH" else "file", path.strip("'"))
    if verb == "CREATE":
        # Doing either a second time changes nothing that lasts.
        head = " ".join(words[:7])
        if re.match(r"CREATE (OR REPLACE )?TEMP(ORARY)? |CREATE (\w+ ){1,3}IF NOT EXISTS", head):
            return None
    return _table(tokens, 0)


def _table(tokens: list[str], verb: int) -> Write:
    name = next((token for token in tokens[verb + 1 :] if token.upper() not in _FILLERS), "")
    named = name[-1:] not in ("'", "$") and re.match(_NAME, name)
    return Write("table", re.sub('["`]', "", name) if named else tokens[verb].upper())


def _write_within(tokens: list[str], words: list[str]) -> Write | None:
    for at, word in enumerate(words):
        called = words[at + 1 : at + 2] == ["("]
        if called and word.rpartition(".")[2] in _CHANGING_FUNCTIONS:
            return Write("table", tokens[at])
        # Not `SELECT ... FOR UPDATE`, a column's alias, or MySQL's string function.
        locks = word == "UPDATE" and words[at - 1] in ("FOR", "KEY")
        alias = words[at - 1] == "AS" and words[0] != "PREPARE"
        if word in _CHANGES and not (called or locks or alias):
            return _table(tokens, at)
    return None


def _copy(tokens: list[str], words: list[str]) -> Write | None:
    depth = 0
    for at, word in enumerate(words[:-1]):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word == "TO":
            if words[at + 1] == "STDOUT":
                return _write_within(tokens, words)
            return Write("file", tokens[at + 1].strip("'\""))
        if depth == 0 and word == "FROM":
            break
    return _table(tokens, 0)
