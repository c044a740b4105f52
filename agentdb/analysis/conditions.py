"""Choosing runs by a CONDITION: SQL on `runs`, or a test of a tag."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final

from agentdb.analysis.sql import query
from agentdb.core.errors import BadInput
from agentdb.store.store import Store

_EXAMPLES: Final = "For example: \"status = 'error'\", 'cost_usd > 0.5' or tag:reward=0"
_COMPARISONS: Final[dict[str, Callable[[Any, Any], bool]]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TAG = re.compile(r"tag:(.*?)(?:(==|!=|<>|<=|>=|[=<>])(.*))?", re.S)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/""", re.S)


def select_runs(store: Store, condition: str) -> list[str]:
    """The ids of the runs for which the condition holds, oldest first."""
    tag = _TAG.fullmatch(condition.strip())
    chosen = _by_tag(store, *tag.groups()) if tag else _by_sql(store, condition)
    starts = store.rows("SELECT run_id FROM events WHERE kind = 'run.started' ORDER BY position")
    return [run_id for (run_id,) in starts if run_id in chosen]


def likely_slip(store: Store, condition: str) -> str:
    """What may be wrong with a valid condition that chose no run. Empty if nothing is apparent."""
    if tag := _TAG.fullmatch(condition.strip()):
        key = tag[1].strip()
        return "" if _by_tag(store, key, None, None) else f"No run has the tag {key!r}."
    if '"' in condition:
        return "In SQL, double quotes name a column: text goes in single quotes."
    if re.search(r"\bstatus\b", condition) and not re.search("'(?:ok|error|crashed)'", condition):
        return "A finished run's status is 'ok', 'error' or 'crashed'."
    return ""


def _by_tag(store: Store, key: str, sign: str | None, wanted: str | None) -> set[str]:
    """A run without the tag passes no test of it, `!=` included."""
    if not (key := key.strip()):
        raise BadInput("The condition names no tag.", _EXAMPLES)
    tags = query(store, "SELECT run_id, value FROM tags WHERE key = ?", [key], engine="sqlite").rows
    if sign is None or wanted is None:
        return {run_id for run_id, _ in tags}
    return {run_id for run_id, value in tags if _holds(str(value), sign, wanted.strip())}


def _holds(value: str, sign: str, wanted: str) -> bool:
    compare = _COMPARISONS[sign]
    if not _NUMBER.fullmatch(wanted):
        return compare(value, wanted)
    if _NUMBER.fullmatch(value):
        return compare(Decimal(value), Decimal(wanted))  # exact, as a long id may be all digits
    return compare is operator.ne  # a word is neither more nor less than a number


def _by_sql(store: Store, condition: str) -> set[str]:
    _check_one_expression(condition)
    sql = f"SELECT run_id FROM runs WHERE (\n{condition}\n)"
    try:
        return {run_id for (run_id,) in query(store, sql, engine="sqlite").rows}
    except BadInput as error:
        cause = error.message.removeprefix("SQLite cannot run the query: ")
        hint = f"{error.hint}\nA condition is SQL on `runs`, or tag:KEY=VALUE. {_EXAMPLES}"
        raise BadInput(f"Cannot use the condition {condition!r}: {cause}", hint) from None


def _check_one_expression(condition: str) -> None:
    bare = _QUOTED.sub(" ", condition).strip()
    if not bare:
        raise BadInput("The condition is empty, or only a quoted text.", _EXAMPLES)
    depth = 0
    for character in bare:
        depth += (character == "(") - (character == ")")
        if depth < 0:
            break
    # In parentheses a whole query is an expression too, and would be true of every run or none.
    if depth or ";" in bare or re.match(r"(?i)(?:select|with|values|where)\b", bare):
        raise BadInput(
            f"The condition {condition!r} is not one SQL expression.",
            f"Give only what would follow WHERE. {_EXAMPLES}",
        )
