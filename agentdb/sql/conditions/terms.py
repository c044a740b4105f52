"""What kind of value each part of a condition has, and which kinds may meet.

SQLite compares anything with anything: every number is less than every text. So a slip would be
true of every run, where it should be an error.
"""

import difflib
from datetime import UTC, datetime
from enum import Enum
from typing import Final, NamedTuple

from agentdb.core.errors import BadInput
from agentdb.sql import catalogue
from agentdb.sql.conditions.tags import NUMBER
from agentdb.sql.conditions.tokens import Token, unquoted


class Kind(Enum):
    TRUTH = "true or false"
    NUMBER = "a number"
    TEXT = "text"
    STATUS = "a status"
    STEP_STATUS = "a step's status"
    TIME = "a time"
    SECOND = "a time in whole seconds"
    DAY = "a date"
    ANY = "anything"  # a value from JSON, for one


class Term(NamedTuple):
    kind: Kind
    source: str
    literal: Token | None = None  # if it is nothing but one text, date or number
    ends: tuple[Token, Token] | None = None  # its first and last tokens, if it is anything else


_OF_TYPES: Final = {
    catalogue.TEXT: Kind.TEXT,
    catalogue.INTEGER: Kind.NUMBER,
    catalogue.REAL: Kind.NUMBER,
    catalogue.FLAG: Kind.TRUTH,
    catalogue.TIME: Kind.TIME,
}
_STATUS_OF: Final = {
    "runs": Kind.STATUS,
    **dict.fromkeys(("steps", "model_calls", "tool_calls"), Kind.STEP_STATUS),
}
_FUNCTIONS: Final = {
    **dict.fromkeys(("abs", "round", "length", "julianday", "unixepoch"), Kind.NUMBER),
    **dict.fromkeys(("lower", "upper", "substr", "trim", "replace", "strftime"), Kind.TEXT),
    **dict.fromkeys(("count", "sum", "total", "avg", "json_array_length"), Kind.NUMBER),
    **dict.fromkeys(("group_concat", "printf", "format", "typeof", "json_type"), Kind.TEXT),
    "date": Kind.DAY,
    "datetime": Kind.SECOND,
}
_CHOOSING_AN_ARGUMENT: Final = ("coalesce", "ifnull", "nullif", "min", "max")
_STATUSES: Final = {
    Kind.STATUS: ("running", "suspended", "ok", "error", "crashed", "incomplete"),
    Kind.STEP_STATUS: ("running", "ok", "error", "cancelled"),
}
# By a part of the type's name. SQLite takes any other, such as DATE, for a number.
_CASTS: Final = {
    **dict.fromkeys(("int", "real", "floa", "doub", "num", "dec"), Kind.NUMBER),
    **dict.fromkeys(("char", "text", "clob", "blob"), Kind.TEXT),
    "bool": Kind.TRUTH,
}
_NUMERIC: Final = {Kind.NUMBER, Kind.TRUTH}
# How many characters of 2026-03-31 14:00:00.000 each has.
_TIMES: Final = {Kind.TIME: 23, Kind.SECOND: 19, Kind.DAY: 10}


def columns_of(view: str) -> dict[str, Term]:
    kinds = {column.name: _OF_TYPES.get(column.type) for column in catalogue.VIEWS[view].columns}
    if view in _STATUS_OF:
        kinds["status"] = _STATUS_OF[view]
    return {name: Term(kind or Kind.ANY, name) for name, kind in kinds.items()}


def kind_of_column(name: str) -> Kind:
    """`name` is in lower case, and should be that of a column of `runs`."""
    columns = columns_of("runs")
    if name in columns:
        return columns[name].kind
    close = difflib.get_close_matches(name, columns, 1)
    guess = f"Did you mean `{close[0]}`? " if close else ""
    raise BadInput(f"`runs` has no column `{name}`.", f"{guess}Text goes in single quotes.")


def kind_of_call(function: str, arguments: list[Term]) -> Kind:
    if function == "iif" and arguments:
        check_truth(arguments[0])
        return kind_of_either(arguments[1:])
    if function in _CHOOSING_AN_ARGUMENT:
        return kind_of_either(arguments)
    return _FUNCTIONS.get(function, Kind.ANY)


def kind_of_either(choices: list[Term]) -> Kind:
    """The kind of a value that is one of these, as in a CASE. They may not mix numbers and text."""
    values = [each for each in choices if each.source.lower() != "null"]
    known = [each for each in values if each.kind is not Kind.ANY]
    for other in known[1:]:
        _check_same_family(known[0], other)
    if not known or len(known) < len(values):
        return Kind.ANY
    if all(each.kind is Kind.TRUTH or each.source in ("0", "1") for each in known):
        return Kind.TRUTH
    return Kind.TEXT if known[0].kind in _STATUSES else known[0].kind


def kind_of_cast(value: Term, type_name: str) -> Kind:
    kind = next((kind for part, kind in _CASTS.items() if part in type_name.lower()), None)
    if kind is None or (is_a_time(value) and kind is not Kind.TEXT):
        raise BadInput(
            f"`{value.source}` cannot be cast to {type_name}.",
            "Cast to INTEGER, REAL or TEXT. For a time, write date(...) or unixepoch(...).",
        )
    return kind


def check_truth(term: Term) -> None:
    if term.kind not in (Kind.TRUTH, Kind.ANY) and term.source not in ("0", "1"):
        raise BadInput(f"`{term.source}` is {term.kind.value}, not a test.")


def check_number(term: Term) -> None:
    if term.kind not in (*_NUMERIC, Kind.ANY):
        raise BadInput(f"`{term.source}` is {term.kind.value}, not a number.")


def _check_same_family(one: Term, other: Term) -> None:
    kinds = {one.kind, other.kind}
    if kinds & _NUMERIC and kinds - _NUMERIC:
        raise BadInput(
            f"`{one.source}` is {one.kind.value}, and `{other.source}` is {other.kind.value}.",
            "Numbers have no quotes, text has single ones, and a date is written 2026-03-31. "
            "To take text as a number, write CAST(value AS REAL).",
        )


def check_comparable(one: Term, other: Term, *, for_equality: bool) -> None:
    if one.source.lower() == other.source.lower() and one.source.isidentifier():
        raise BadInput(f"`{one.source}` is compared with itself.", "The run's own is `runs.NAME`.")
    if Kind.ANY not in (one.kind, other.kind):
        _check_same_family(one, other)
    for term, given in ((one, other), (other, one)):
        if term.kind in _STATUSES and given.source.strip('"').lower() == "error":
            raise BadInput(f"{given.source} is the column.", "The status is written 'error'.")
        if not given.literal:
            continue
        text = _text_of(given.literal)
        if term.kind is Kind.ANY and given.kind is Kind.TEXT and NUMBER.fullmatch(text):
            raise BadInput(
                f"`{term.source}` may be a number, and `{given.source}` is text.",
                f"Leave out the quotes, or write CAST({term.source} AS TEXT).",
            )
        statuses = _STATUSES.get(term.kind)
        if statuses and for_equality and text not in statuses:
            raise BadInput(f"{text!r} is no status.", f"They are {', '.join(statuses)}.")
        if term.kind in (Kind.TIME, Kind.SECOND) and for_equality and _is_a_day(text):
            raise BadInput(
                f"`{term.source}` is a time, which never equals a whole day.",
                f"Write date({term.source}), or compare with < or >=.",
            )


def is_a_time(term: Term) -> bool:
    return term.kind in _TIMES


def time_as_stored(literal: Token, beside: Kind = Kind.DAY) -> str:
    """SQL for a time, in UTC. Times compare as text, so it is no shorter than the one `beside`."""
    text = _text_of(literal)
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{text!r} is not a date.", "Write 2026-03-31, or '2026-03-31 14:00' in UTC."
        ) from None
    whole = moment.isoformat(" ", "milliseconds")
    exact = (size for size in _TIMES.values() if not whole[size:].strip("0 :."))
    return f"'{whole[: max(min(exact), _TIMES[beside])]}'"


def _text_of(literal: Token) -> str:
    return unquoted(literal.text) if literal.kind == "text" else literal.text


def _is_a_day(text: str) -> bool:
    return len(text) <= _TIMES[Kind.DAY]
