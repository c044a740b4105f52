"""Spans that have been acknowledged, and are waiting for the rest of their trace.

An exporter sends children before their parents, and a step cannot be renumbered or moved once it
is an event. So they wait in a private file beside the store, from which they can be erased.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final

from agentdb.core.errors import StoreError
from agentdb.formats.spans.span import Span, SpanEvent
from agentdb.store.connection import translated
from agentdb.store.durability import sync_folders
from agentdb.system.files import beside

MAX_BYTES: Final = 1 << 30
_PAGE: Final = 4096
_SCHEMA = f"""
    PRAGMA page_size = {_PAGE};
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    PRAGMA max_page_count = {MAX_BYTES // _PAGE};
    CREATE TABLE IF NOT EXISTS traces (
        trace TEXT PRIMARY KEY, first REAL, last REAL, has_gaps INTEGER);
    CREATE TABLE IF NOT EXISTS spans (
        number INTEGER PRIMARY KEY AUTOINCREMENT, trace TEXT, id TEXT, parent TEXT, rest TEXT,
        UNIQUE (trace, id));
"""


def inbox_path(store: Path) -> Path:
    return beside(store, "inbox")


def spans_waiting(store: Path) -> int:
    if not inbox_path(store).exists():
        return 0
    with closing(Inbox(store)) as inbox:
        return len(inbox)


class Inbox:
    """For one thread at a time. Several processes may share the file."""

    def __init__(self, store: Path) -> None:
        self.path = inbox_path(store)
        with self._errors():
            if not self.path.exists():
                self.path.touch(0o600)
                sync_folders(self.path)
            self._db = sqlite3.connect(self.path, timeout=2, check_same_thread=False)
            self._db.executescript(_SCHEMA)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        with translated(self.path):
            try:
                yield
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                    hint = "Move it away to go on without the spans that were waiting in it."
                    raise StoreError(f"{self.path} is damaged.", hint) from None
                raise

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        with self._errors():
            return int(self._db.execute("SELECT count(*) FROM spans").fetchone()[0])

    def add(self, spans: Sequence[Span]) -> None:
        """All or none, and on the disk when this returns. A repeat replaces its original."""
        now = time.time()
        with self._errors(), self._db:
            self._db.executemany(
                "INSERT OR REPLACE INTO spans VALUES (NULL, ?, ?, ?, ?)",
                [(span.trace_id, span.id, span.parent_id, _rest(span)) for span in spans],
            )
            self._db.executemany(
                "INSERT INTO traces VALUES (?, ?, ?, 0) "
                "ON CONFLICT (trace) DO UPDATE SET last = excluded.last, has_gaps = 0",
                [(trace, now, now) for trace in dict.fromkeys(span.trace_id for span in spans)],
            )

    def due(self, settled: float, abandoned: float, oldest: float) -> list[tuple[str, bool]]:
        """Traces that have been quiet since `settled`, and whether each can wait no longer.

        That is so if it has been quiet since `abandoned`, or began to arrive before `oldest`.
        """
        sql = """
            SELECT trace, last <= :abandoned OR first <= :oldest AS overdue FROM traces
            WHERE overdue OR (last <= :settled AND NOT has_gaps) ORDER BY rowid"""
        times = {"settled": settled, "abandoned": abandoned, "oldest": oldest}
        with self._errors():
            return self._db.execute(sql, times).fetchall()

    def missing_parents(self, trace: str) -> set[str]:
        sql = """
            SELECT parent FROM spans WHERE trace = :trace AND parent IS NOT NULL
            EXCEPT SELECT id FROM spans WHERE trace = :trace"""
        with self._errors():
            return {parent for (parent,) in self._db.execute(sql, {"trace": trace})}

    def spans(self, trace: str) -> dict[int, Span]:
        """By their numbers, which `update` takes."""
        sql = "SELECT number, id, parent, rest FROM spans WHERE trace = ? ORDER BY number"
        with self._errors():
            rows = self._db.execute(sql, [trace]).fetchall()
        return {number: _span(trace, *row) for number, *row in rows}

    def update(self, stored: dict[str, int], with_gaps: Sequence[str]) -> None:
        """Erase each `stored` trace up to that span, and leave the others until more comes."""
        with self._errors():
            with self._db:
                run = self._db.executemany
                run("DELETE FROM spans WHERE trace = ? AND number <= ?", stored.items())
                run(
                    "DELETE FROM traces WHERE trace = ? "
                    "AND NOT EXISTS (SELECT 1 FROM spans WHERE trace = traces.trace)",
                    zip(stored),
                )
                run("UPDATE traces SET has_gaps = 1 WHERE trace = ?", zip(with_gaps))
            if stored:  # the WAL still has their text
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def rewrite(self, change: Callable[[Any], Any]) -> None:
        """Replace what each span says, which `change` gets and returns as JSON data."""
        with self._errors():
            changed = []
            for number, rest in self._db.execute("SELECT number, rest FROM spans"):
                old = json.loads(rest)
                new = change(old)
                if new != old:
                    changed.append((json.dumps(new, separators=(",", ":")), number))
            if changed:
                with self._db:
                    self._db.executemany("UPDATE spans SET rest = ? WHERE number = ?", changed)
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def traces(self) -> dict[str, float]:
        """Each trace, with when its latest span arrived."""
        with self._errors():
            return dict(self._db.execute("SELECT trace, last FROM traces"))

    def erase(self, traces: Sequence[str]) -> None:
        self.update({trace: max(self.spans(trace), default=0) for trace in traces}, ())


def _rest(span: Span) -> str:
    head = [span.name, span.start, span.end, span.error, span.attributes]
    return json.dumps([*head, span.events, span.resource], separators=(",", ":"))


def _span(trace: str, span_id: str, parent: str | None, rest: str) -> Span:
    name, start, end, error, attributes, events, resource = json.loads(rest)
    events = [SpanEvent(*event) for event in events]
    return Span(trace, span_id, parent, name, start, end, error, attributes, events, resource)
