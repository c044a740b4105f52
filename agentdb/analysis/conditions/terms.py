"""What kind of value each part of a condition has, and which kinds may meet.

SQLite compares anything with anything: every number is less than every text. So a slip would be
true of every run, where it should be an error.
"""

import difflib
from datetime import UTC, datetime
from enum import Enum
from typing import Final, NamedTuple

from agentdb.analysis.conditions.tokens import Token, unquoted
from agentdb.analysis.sql import catalogue
from agentdb.core.errors import BadInput


class Kind(Enum):
    TRUTH = "true or false"
    NUMBER = "a number"
    TEXT = "text"
    STATUS = "a status"
    TIME = "a time"
    SECOND = "a time in whole seconds"
    DAY = "a date"
    ANY = "anything"  # a subquery's result, for one


class Term(NamedTuple):
    kind: Kind
    source: str
    literal: Token | None = None  # if it is nothing but one text, date or number


_OF_TYPES: Final = {
    catalogue.TEXT: Kind.TEXT,
    catalogue.INTEGER: Kind.NUMBER,
    catalogue.REAL: Kind.NUMBER,
    catalogue.FLAG: Kind.TRUTH,
    catalogue.TIME: Kind.TIME,
}
_COLUMNS: Final = {
    **{column.name: _OF_TYPES[column.type] for column in catalogue.VIEWS["runs"].columns},
    "status": Kind.STATUS,
}
_FUNCTIONS: Final = {
    **dict.fromkeys(("abs", "round", "length", "julianday", "unixepoch"), Kind.NUMBER),
    **dict.fromkeys(("lower", "upper", "substr", "trim", "replace", "strftime"), Kind.TEXT),
    "date": Kind.DAY,
    "datetime": Kind.SECOND,
}
_CHOOSING_AN_ARGUMENT: Final = ("coalesce", "ifnull", "nullif", "min", "max")
_STATUSES: Final = ("running", "suspended", "ok", "error", "crashed")
_NUMERIC: Final = {Kind.NUMBER, Kind.TRUTH}
# How many characters of 2026-03-31 14:00:00.000 each has.
_TIMES: Final = {Kind.TIME: 23, Kind.SECOND: 19, Kind.DAY: 10}


def kind_of_column(name: str) -> Kind:
    if kind := _COLUMNS.get(name.lower()):
        return kind
    close = difflib.get_close_matches(name.lower(), _COLUMNS, 1)
    guess = f"Did you mean `{close[0]}`? " if close else ""
    raise BadInput(f"`runs` has no column `{name}`.", f"{guess}Text goes in single quotes.")


def kind_of_call(function: str, arguments: list[Term]) -> Kind:
    if function in _CHOOSING_AN_ARGUMENT and arguments:
        return Kind.TEXT if arguments[0].kind is Kind.STATUS else arguments[0].kind
    return _FUNCTIONS.get(function, Kind.ANY)


def check_truth(term: Term) -> None:
    if term.kind not in (Kind.TRUTH, Kind.ANY) and term.source not in ("0", "1"):
        raise BadInput(f"`{term.source}` is {term.kind.value}, not a test.")


def check_number(term: Term) -> None:
    if term.kind not in (*_NUMERIC, Kind.ANY):
        raise BadInput(f"`{term.source}` is {term.kind.value}, not a number.")


def check_comparable(one: Term, other: Term, *, for_equality: bool) -> None:
    kinds = {one.kind, other.kind}
    if Kind.ANY in kinds:
        return
    if kinds & _NUMERIC and kinds - _NUMERIC:
        raise BadInput(
            f"`{one.source}` is {one.kind.value}, and `{other.source}` is {other.kind.value}.",
            "Numbers have no quotes, text has single ones, and a date is written 2026-03-31.",
        )
    for term, given in ((one, other), (other, one)):
        if term.kind is Kind.STATUS and given.source.strip('"').lower() == "error":
            raise BadInput(f"{given.source} is the column.", "The status is written 'error'.")
        if not given.literal:
            continue
        text = _text_of(given.literal)
        if term.kind is Kind.STATUS and for_equality and text not in _STATUSES:
            raise BadInput(f"{text!r} is no status.", f"They are {', '.join(_STATUSES)}.")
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
