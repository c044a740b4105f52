"""Holding spans until their trace is whole, and handing it to the importer's span reader."""

import json
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from agentdb.config import load_config
from agentdb.core.errors import StoreError
from agentdb.core.events import REDACTED
from agentdb.core.redaction import Redactor
from agentdb.core.text import count
from agentdb.formats.appending import Summary
from agentdb.formats.documents import decoded
from agentdb.formats.sink import Sink
from agentdb.formats.spans.outline import Outline
from agentdb.formats.spans.span import Span, SpanEvent
from agentdb.formats.spans.trace import read_trace
from agentdb.server.inbox import Inbox
from agentdb.store.store import Store

LONGEST_WAIT: Final = 3600.0  # for a trace that never falls quiet
_LOCK_SECONDS: Final = 2.0
_BATCH_SECONDS: Final = 0.25  # requests, and the store's other writers, wait during a batch


@dataclass(frozen=True)
class Waits:
    """How long a trace must be quiet: if it has all its spans' parents, and if it has not."""

    settle: float
    patience: float


class Collector:
    """For one thread at a time."""

    def __init__(
        self, store: Store, waits: Waits, say: Callable[[str], None], token: str | None = None
    ) -> None:
        store.check_writable()
        store.wait_at_most(_LOCK_SECONDS)
        store.rows("PRAGMA synchronous = FULL")  # the inbox lets go of whatever is committed
        self._store, self._waits, self._say = store, waits, say
        self._config = load_config()
        self._redactor = Redactor(os.environ, self._config.secrets)
        if token:
            self._redactor.learn(token)
        self._sink = self._new_sink()
        self._started = time.time()
        self.inbox = Inbox(store.path)
        self._files = self._identities()

    def _identities(self) -> list[tuple[int, int] | None]:
        found = (it.stat() if it.exists() else None for it in (self._store.path, self.inbox.path))
        return [each and (each.st_dev, each.st_ino) for each in found]

    def _check_files(self) -> None:
        """SQLite goes on writing to a file that has been deleted."""
        if self._identities() != self._files:
            raise StoreError(
                f"The store at {self._store.path}, or its inbox, has been removed or replaced, "
                "so the server must be started again."
            )

    def _new_sink(self) -> Sink:
        sink = Sink(self._store, self._config, self._redactor, {})
        sink.format = "otel"
        return sink

    def close(self) -> None:
        self.inbox.close()

    def receive(self, spans: Sequence[Span]) -> None:
        self.inbox.add([self._redacted(span) for span in spans])
        self._check_files()

    def _redacted(self, span: Span) -> Span:
        text = self._redactor.text
        return replace(
            span,
            attributes=self._clean(span.attributes),
            events=[SpanEvent(text(e.name), self._clean(e.attributes)) for e in span.events],
            resource=self._clean(span.resource),
            name=text(span.name),
            error=span.error and text(span.error),
        )

    def _clean(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """JSON in a string is searched as JSON, where a field's name can betray a secret."""
        opened = {key: decoded(value) for key, value in attributes.items()}
        cleaned: dict[str, Any] = self._redactor.tree(opened)
        for key, value in attributes.items():
            if opened[key] is not value and key in cleaned:
                same = cleaned[key] == opened[key]
                cleaned[key] = value if same else json.dumps(cleaned[key], ensure_ascii=False)
        return cleaned

    def build_due(self) -> bool:
        """Make one batch of runs, and return whether there is more to do."""
        self._check_files()
        now = time.time()
        # Nobody could send while the server was down, so that time does not count as quiet.
        settled, abandoned = (
            now - wait if now - wait >= self._started else -math.inf
            for wait in (self._waits.settle, self._waits.patience)
        )
        oldest = now - max(LONGEST_WAIT, self._waits.patience)
        return self._build(self.inbox.due(settled, abandoned, oldest))

    def finish(self, *, with_gaps: bool) -> None:
        """Make runs of the traces that look whole now, or of all."""
        self._check_files()
        self._store.wait_at_most()
        now = time.time()
        while self._build(self.inbox.due(now, now if with_gaps else -math.inf, -math.inf)):
            pass

    def _build(self, due: list[tuple[str, bool]]) -> bool:
        if not due:
            return False
        stored, with_gaps, changes = dict[str, int](), list[str](), dict[str, str]()
        with self._store.transaction():
            deadline = time.monotonic() + _BATCH_SECONDS
            for trace, overdue in due:
                key, known = self._destination(trace)
                if not overdue and self.inbox.missing_parents(trace) - known:
                    with_gaps.append(trace)
                else:
                    spans = self.inbox.spans(trace)
                    stored[trace] = max(spans, default=0)
                    # Repeats are normal, as after a kill between this commit and the inbox's.
                    if new := [span for span in spans.values() if span.id not in known]:
                        changes |= self._add(key, new)
                if time.monotonic() > deadline:
                    break
        self.inbox.update(stored, with_gaps)
        if runs := [run for run, change in changes.items() if change != "unchanged"]:
            self._say(
                f"Stored {count(len(runs), 'run')}: {', '.join(runs[:3])}" + ", …" * (len(runs) > 3)
            )
        return len(stored) + len(with_gaps) < len(due)

    def _destination(self, trace: str) -> tuple[str, set[str]]:
        """The key of the run that is to take its new spans, and the ids of those that are stored.

        Nothing is added to a run that has been redacted, so later spans make another.
        """
        key, known = trace, set[str]()
        while True:
            run_id = self._sink.run_id(key)
            known.update(Outline(self._store, run_id, trace).spans)
            if not self._store.events(run_id, REDACTED):
                return key, known
            key += "+"

    def _add(self, key: str, spans: list[Span]) -> dict[str, str]:
        """A span that the reader cannot take has been acknowledged, so it is kept as text."""
        if not self._read(key, spans):
            bad = {span for span in spans if not self._read(key, [span], trial=True)}
            if not self._read(key, [_as_text(span) if span in bad else span for span in spans]):
                bad = set(spans)
                self._write(key, list(map(_as_text, spans)))
            unread = f"{count(len(bad), 'span')} of run {self._sink.run_id(key)}"
            self._say(f"warning: Kept {unread} as text, without understanding them.")
        summary, self._sink.summary = self._sink.summary, Summary()
        for warning in summary.warnings:
            self._say(f"warning: {warning}")
        return summary.runs

    def _read(self, key: str, spans: list[Span], *, trial: bool = False) -> bool:
        """Whether the reader took them. If not, or in a `trial`, nothing is left of them."""
        self._store.rows("SAVEPOINT trace")
        taken = False
        try:
            self._write(key, spans)
            taken = True
        except StoreError:
            raise
        except Exception:  # whatever one trace holds, it must not hold up the others
            pass
        finally:
            if trial or not taken:
                self._sink = self._new_sink()
        if trial or not taken:
            self._store.rows("ROLLBACK TO trace")
        self._store.rows("RELEASE trace")
        return taken

    def _write(self, key: str, spans: list[Span]) -> None:
        read_trace(self._sink, key, spans, tags={"trace_id": spans[0].trace_id}).close()


def _as_text(span: Span) -> Span:
    unread = ascii({"attributes": span.attributes, "events": span.events})
    return replace(span, attributes={"unread": f"as text: {unread}"}, events=[], resource={})
