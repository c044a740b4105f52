"""What to say about a query that cannot run, in the same words on every engine."""

import difflib
import re
from typing import Final

from agentdb.core.errors import BadInput
from agentdb.core.text import storable
from agentdb.core.wording import audience, command
from agentdb.sql.catalogue import VIEWS, mentioned

_CAST: Final = "Cast the text, as in CAST(args ->> 'amount' AS DOUBLE) > 100."
_TEXT_AS_NUMBER = re.compile(
    r"Cannot (compare|mix|combine) .*VARCHAR|argument types '(sum|avg|[-+*/])\(.*(VARCHAR|JSON)"
)
_OPENING = re.compile(r"\A(?:[\s;]|--[^\n]*|/\*.*?\*/)*(\w+|\S?)", re.DOTALL)
_NOT_A_QUERY = re.compile(
    "alter|analyze|attach|begin|call|checkpoint|comment|commit|copy|create|delete|detach|drop|end"
    "|export|force|import|insert|install|load|merge|reindex|replace|reset|rollback|savepoint|set"
    "|truncate|update|use|vacuum",
    re.IGNORECASE,
)
_NO_VIEW = re.compile(r'(?:no such table: |Table with name )"?(?:\w+\.)?(\w+)')
_NO_COLUMN = re.compile(r'(?:no such column: |[Cc]olumn (?:named )?")"?(?:\w+\.)?(\w+)')


def not_read_only() -> BadInput:
    to_keep = " To keep a result, add --csv or --json and redirect it."
    return BadInput(
        "SQL is read-only here: it cannot change data or settings, or reach other files.",
        "Use SELECT on the views." + to_keep * (audience().front_end == "shell"),
    )


def not_one_statement() -> BadInput:
    return BadInput("The query holds more than one statement.", "Run them one at a time.")


def text_as_number() -> BadInput:
    return BadInput("The query compares text with a number, and DuckDB would round it.", _CAST)


def check_text(sql: str) -> None:
    if storable(sql) != sql:
        raise BadInput("The query holds a NUL or a byte that is not text.", "Save it as UTF-8.")
    check_opening(sql)


def check_opening(sql: str) -> None:
    """Refuse by the first word, as an engine calls the other's statements syntax errors.

    This is for the message. Each engine enforces reading only by its own means.
    """
    [word] = _OPENING.findall(sql)
    if not word:
        raise BadInput(
            "The query is empty.", f"For example: {command('sql', 'SELECT * FROM runs')}"
        )
    if _NOT_A_QUERY.fullmatch(word):
        raise not_read_only()


def bad_query(engine: str, cause: str, sql: str) -> BadInput:
    # DuckDB's own guesses range over its system tables, and its advice to INSTALL is refused.
    cause = re.sub(r"\n+(Did you mean|Candidate bindings).*", "", cause)
    cause = cause.partition("\nPlease try installing")[0].strip().replace("\n\n", "\n")
    return BadInput(f"{engine} cannot run the query: {cause}", _hint(cause, sql))


def _hint(cause: str, sql: str) -> str:
    schema = f"`{command('sql', '--schema')}` lists the views and their columns."
    if missing := _NO_VIEW.search(cause):
        return _guess(missing[1], list(VIEWS)) + schema
    if missing := _NO_COLUMN.search(cause):
        name = missing[1].lower()
        if homes := [view.name for view in VIEWS.values() if name in view.column_names]:
            return f"`{name}` is a column of {', '.join(homes)}. {schema}"
        columns = [column for view in mentioned(sql) for column in view.column_names]
        return _guess(name, columns) + schema
    if "Malformed JSON" in cause and re.search(r"json_extract\b|->[^>]", sql, re.IGNORECASE):
        return "On DuckDB, json_extract and -> give JSON. For text, write result ->> '$.name'."
    if _TEXT_AS_NUMBER.search(cause):
        return _CAST
    return schema


def _guess(name: str, known: list[str]) -> str:
    name = name.lower()
    close = difflib.get_close_matches(name, known, 1) or [each for each in known if name in each]
    return f"Did you mean `{close[0]}`? " if close else ""
