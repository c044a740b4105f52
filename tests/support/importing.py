"""Importing a trace in the test's own process, and asking the store about it."""

import json

from agentdb.formats.importing import import_traces
from agentdb.store.store import Store
from agentdb.store.verify import verify


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


class Importer:
    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder / "agent.db", create=True)

    def write(self, content, name="trace.jsonl"):
        """`content` is bytes, text, or a list of records to write as JSON lines."""
        text = json_lines(content) if isinstance(content, list) else content
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def take(self, content, name="trace.jsonl", **options):
        """Import it, and check that the store is sound and that a second import adds nothing."""
        path = self.write(content, name)
        summary = import_traces(self.store, [path], **options)
        assert import_traces(self.store, [path], **options).events == 0
        assert verify(self.store).problems == []
        return summary

    def rows(self, sql, *parameters):
        return self.store.rows(sql, parameters)

    def totals(self):
        """Runs, model calls, tool calls, failed tool calls, input tokens and output tokens."""
        return self.rows(
            "SELECT (SELECT count(*) FROM runs), count(*), (SELECT count(*) FROM tool_calls), "
            "(SELECT count(*) FROM tool_calls WHERE status = 'error'), sum(input_tokens), "
            "sum(output_tokens) FROM model_calls"
        )[0]
