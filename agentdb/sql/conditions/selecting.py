"""Choosing runs by a CONDITION: tests of tags and of the columns of `runs`, joined as in SQL.

`prune` removes what a condition chooses, so whatever is doubtful is refused.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from agentdb.core.errors import BadInput
from agentdb.core.text import shorten
from agentdb.core.wording import command
from agentdb.sql.conditions.grammar import Condition, Reader
from agentdb.sql.engines import query
from agentdb.store.scanning import run_names
from agentdb.store.store import Store

_FORM: Final = (
    "A condition is SQL on `runs`, in which tag:KEY=VALUE is a test too. "
    "For example: \"status = 'error' and cost_usd > 0.5\" or tag:reward=0"
)


def parse(condition: str) -> Condition:
    with _explained(condition):
        try:
            return Reader(condition).read()
        except RecursionError:
            raise BadInput("it is nested too deeply.") from None


def all_of(conditions: Sequence[str]) -> str:
    """One condition that holds where each of these does."""
    for each in conditions:
        parse(each)  # alone, so that none can close another's parenthesis
    # A comment runs to the end of its line.
    return " and ".join(f"({each}\n)" if "--" in each else f"({each})" for each in conditions)


def select_runs(store: Store, condition: str) -> list[str]:
    """The ids of the runs for which the condition holds, oldest first."""
    parsed = parse(condition)
    with _explained(condition):
        values = {test.key: _values_of(store, test.key) for test in parsed.tags}
        passing = [json.dumps(test.passed_by(values[test.key])) for test in parsed.tags]
        sql = f"SELECT run_id FROM runs WHERE {parsed.sql}"
        chosen = {run_id for (run_id,) in query(store, sql, passing, engine="sqlite").rows}
        # Misspelt, `not tag:keep` would choose every run.
        if chosen and (unknown := [key for key in values if not values[key]]):
            raise BadInput(
                f"no run has the tag {unknown[0]!r}.", f"`{command('ls')}` shows the tags."
            )
    return [run_id for run_id in run_names(store) if run_id in chosen]


def likely_slip(store: Store, condition: str) -> str:
    """What may be wrong with a valid condition that chose no run. Empty if nothing is apparent."""
    unknown = [test.key for test in parse(condition).tags if not _values_of(store, test.key)]
    return f"No run has the tag {unknown[0]!r}." if unknown else ""


def _values_of(store: Store, key: str) -> dict[str, str]:
    tags = query(store, "SELECT run_id, value FROM tags WHERE key = ?", [key], engine="sqlite")
    return {run_id: str(value) for run_id, value in tags.rows}


@contextmanager
def _explained(condition: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        cause = error.message.removeprefix("SQLite cannot run the query: ")
        raise BadInput(
            f"Cannot use the condition {shorten(condition, 200)!r}: {cause}",
            f"{error.hint}\n{_FORM}" if error.hint else _FORM,
        ) from None
