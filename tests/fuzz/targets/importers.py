"""A trace is imported whole, into a store that every view can read, or not at all."""

import gzip
import json
import shutil
from contextlib import contextmanager
from unittest import mock

from formats import (
    test_agency,
    test_atif,
    test_chat,
    test_claude_code,
    test_codex,
    test_langfuse,
    test_livekit,
    test_otel,
    test_own_format,
    test_redbg,
    test_ulexite,
)
from fuzz.mutation import splice

from agentdb.core.errors import AgentdbError, BadInput
from agentdb.formats import registry
from agentdb.formats.importing import import_traces
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from agentdb.store.verify import verify
from support.importing import Importer, json_lines


def fixtures():
    yield test_agency.TRACE
    yield [test_atif.trajectory(test_atif.PROMPT, test_atif.calling("a"), test_atif.step("Done"))]
    yield [{"task_id": 7, "reward": 1.0, "traj": test_chat.BOOKING}]
    yield test_chat.ITEMS
    yield from (test_claude_code.SESSION, test_claude_code.INLINE)
    yield from (test_codex.FORK, test_codex.COMPACTED)
    yield from test_langfuse.SHAPES.values()
    yield from (test_livekit.SESSION, test_redbg.SESSION)
    yield test_ulexite.SUSPENDED + test_ulexite.RESUMED
    for given in test_otel.VOCABULARIES.values():
        attributes, events = (given, []) if isinstance(given, dict) else ({}, given)
        events = [{"name": name, "attributes": attributes} for name, attributes in events]
        yield [
            test_otel.span(1, None, test_otel.AGENT),
            test_otel.span(2, 1, test_otel.chat(9, 3) | attributes, events=events),
            test_otel.span(3, 1, test_otel.tool()),
        ]


def take(store, path):
    try:
        summary = import_traces(store, [path])
    except BadInput:
        assert store.rows("SELECT 1 FROM events UNION ALL SELECT 1 FROM content") == []
        return
    assert [text for text in summary.warnings if "reader of the format" in text] == []
    assert verify(store).problems == []
    for (view,) in store.rows("SELECT name FROM sqlite_master WHERE type = 'view'"):
        store.rows(f"SELECT * FROM {view}")
    for run_id in summary.runs:
        recording = Recording(store, run_id)
        assert recording.run.steps == len(recording.steps)
    assert import_traces(store, [path]).events == 0


@contextmanager
def prepared(folder):
    traces = [each for each in fixtures() if isinstance(each, list)]
    Store(empty := folder / "empty.db", create=True).close()

    def check(form, records, damage):
        text = json_lines(records) if isinstance(records, list) else json.dumps(records)
        data = gzip.compress(text.encode(), mtime=0) if form == "gzip" else text.encode()
        (path := folder / "case.jsonl").write_bytes(splice(data, damage))
        with Store(shutil.copy(empty, folder / "case.db")) as store:
            store.rows("PRAGMA synchronous = OFF")
            try:
                take(store, path)
            except AgentdbError as error:
                raise AssertionError(f"the import spoilt the store: {error}") from error

    # Looking for other packages' readers would take most of the time.
    with mock.patch.object(registry, "_loaders", registry._loaders().copy):
        importer = Importer(folder)
        with importer.store as store:
            for nth, records in enumerate(list(traces)):
                runs = import_traces(store, [importer.write(records)]).runs
                if nth % 5 == 0:
                    exported = test_own_format.exported(store, next(iter(runs)))
                    traces.append([json.loads(line) for line in exported.splitlines()])
        seeds = [["plain", records, [0, 0, ""]] for records in traces]
        yield [*seeds, ["gzip", traces[2], [20, 0, ""]]], check
