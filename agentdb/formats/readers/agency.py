"""Agency's `.trace`: a snapshot of the program's state at each statement, in shared chunks.

It logs no calls. They are found in the message threads that the snapshots hold.
"""

import pickle
import sqlite3
from contextlib import closing
from typing import Any

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.messages import Message, Reply, Usage
from agentdb.core.text import storable
from agentdb.formats.fields import as_array, as_count, as_number, as_object, as_time
from agentdb.formats.sink import Sink
from agentdb.formats.source import Source
from agentdb.formats.text import Damage
from agentdb.formats.transcript import Transcript, mark
from agentdb.providers import shape

_INTERNAL = "__internal"
_TOKENS = ("inputTokens", "outputTokens", "cachedInputTokens")

Record = dict[str, Any]


def detect(head: list[Any]) -> bool:
    return any(
        record.get("type") == "header" and "agencyVersion" in record
        for record in map(as_object, head)
    )


def read(source: Source, sink: Sink) -> None:
    trace = None
    with closing(_Chunks()) as chunks:
        for document in source:
            record = as_object(document.value) or {"value": document.value}
            # A run that is resumed after an interrupt may write its header again.
            if trace is None or (record.get("type") == "header" and _key(record) != trace.key):
                if trace:
                    trace.run.close()
                trace = _Trace(sink, record, chunks)
            trace.add(record)
    if trace:
        trace.run.close()


def _key(header: Record) -> str:
    return str(header.get("runId") or mark(header))


class _Chunks:
    """Any later snapshot may point at any chunk, so they wait in a private temporary file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE chunks (hash TEXT PRIMARY KEY, data BLOB)")

    def add(self, address: Any, data: Any) -> None:
        row = ascii(address), pickle.dumps(data)
        self._db.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?)", row)

    def get(self, address: Any) -> Record:
        if not isinstance(address, str):
            return as_object(address)
        query = "SELECT data FROM chunks WHERE hash = ?"
        if (row := self._db.execute(query, [ascii(address)]).fetchone()) is None:
            raise Damage(f"a snapshot needs the chunk {address[:40]!a}, which is missing")
        return as_object(pickle.loads(row[0]))

    def close(self) -> None:
        self._db.close()


class _Trace:
    def __init__(self, sink: Sink, header: Record, chunks: _Chunks) -> None:
        self.key = _key(header)
        started = as_time(header.get("timestamp"))
        self.run = sink.run(self.key, name=header.get("program"), at=started)
        self._chunks = chunks
        self._static: Record = {}
        # Where each frame was last seen, outermost first. A snapshot locates only the innermost.
        self._places: list[str] = []
        # Each message seen so far, by a key that covers all before it in its thread.
        self._seen: set[str] = set()
        self._by_last_message: dict[str, Transcript] = {}
        # The tokens and the cost that have been put on model calls.
        self._counted = [0.0] * (len(_TOKENS) + 1)

    def add(self, record: Record) -> None:
        run, kind = self.run, record.get("type")
        if kind == "chunk":
            self._chunks.add(record["hash"], record.get("data"))
        elif kind == "manifest":
            self._snapshot(record)
        elif kind == "source":
            file, text = _name(record["path"]), run.dump(record["content"])
            run.add(Event(kinds.SOURCE, file=file, value=text))
        elif kind == "static-state":
            self._static |= as_object(record.get("values"))
        elif kind == "header":
            run.tag({"agency_version": record.get("agencyVersion")})
        elif kind == "footer":
            run.outcome("ok", at=as_time(record.get("timestamp")))
        else:
            run.keep(kind or "record", record)

    def _snapshot(self, manifest: Record) -> None:
        stack = as_object(manifest.get("stack"))
        frames = [self._chunks.get(each) for each in as_array(stack.get("stack"))]
        store = as_object(as_object(manifest.get("globals")).get("store"))
        modules = {name: self._chunks.get(each) for name, each in store.items()}
        self._calls(frames, as_object(modules.get(_INTERNAL, {}).get("__tokenStats")))
        self._checkpoint(manifest, frames, modules)

    def _checkpoint(
        self, manifest: Record, frames: list[Record], modules: dict[str, Record]
    ) -> None:
        module, scope = _name(manifest.get("moduleId")), _name(manifest.get("scopeName"))
        depth = max(len(frames) - 1, 0)
        # Agency numbers statements, not lines.
        self._places = [*(self._places + ["?:0 ?"] * depth)[:depth], f"{module}:0 {scope}"]
        frame = frames[-1] if frames else {}
        visible = self._static | modules.get(module, {})
        visible |= as_object(frame.get("args")) | as_object(frame.get("locals"))
        variables = {name: value for name, value in visible.items() if not name.startswith("__")}
        label = manifest.get("label") or f"{scope} #{manifest.get('stepPath')}"
        event = Event(kinds.CHECKPOINT, step=self.run.latest, type="label", name=str(label))
        event.file, event.value = module, self.run.dump(variables)
        event.data = {"stack": self._places[::-1]}
        self.run.add(event)

    def _calls(self, frames: list[Record], stats: Record) -> None:
        fresh: list[tuple[Transcript, str, Record]] = []
        for frame in frames:
            for thread in as_object(as_object(frame.get("threads")).get("threads")).values():
                messages = as_array(thread) or as_array(as_object(thread).get("messages"))
                fresh += self._unseen([as_object(message) for message in messages])
        replies = [saved for _, _, saved in fresh if saved.get("role") == "assistant"]
        for transcript, key, saved in fresh:
            if saved.get("role") != "assistant":
                transcript.say(_message(saved))
                continue
            # What the running totals have gained goes to the last reply that this snapshot adds.
            usage, cost = self._spent(saved, stats if saved is replies[-1] else {})
            message = _message(saved)
            reply = Reply(message, shape.finish_of("stop", {}, message), usage, saved.get("model"))
            transcript.reply(key, reply, cost_usd=cost)

    def _unseen(self, messages: list[Record]) -> list[tuple[Transcript, str, Record]]:
        """Threads are copied between frames and into subthreads, so they are known by content."""
        keys = [""]
        for saved in messages:
            keys.append(mark(keys[-1], _message(saved)))
        known = sum(key in self._seen for key in keys[1:])
        if known == len(messages):
            return []
        if (transcript := self._by_last_message.pop(keys[known], None)) is None:
            transcript = Transcript(self.run, keys[known + 1])
            for saved in messages[:known]:
                transcript.thread.say(_message(saved))
        self._by_last_message[keys[-1]] = transcript
        self._seen.update(keys[1:])
        return [(transcript, keys[n + 1], messages[n]) for n in range(known, len(messages))]

    def _spent(self, saved: Record, stats: Record) -> tuple[Usage, float | None]:
        if saved.get("usage"):
            spent = _amounts(saved)
        else:
            gains = zip(_amounts(stats), self._counted, strict=True)
            spent = [max(total - counted, 0) for total, counted in gains]
        self._counted = [sum(pair) for pair in zip(self._counted, spent, strict=True)]
        sent, received, cached, cost = spent
        usage = Usage(as_count(sent), as_count(received), as_count(cached))
        return usage if sent or received else Usage(), round(cost, 10) or None


def _amounts(holder: Record) -> list[float]:
    usage, cost = as_object(holder.get("usage")), as_object(holder.get("cost"))
    return [as_number(n) or 0 for n in (*map(usage.get, _TOKENS), cost.get("totalCost"))]


def _name(value: Any) -> str:
    return storable(str(value or "?"))


def _message(saved: Record) -> Message:
    parts = shape.plain_parts(saved.get("content"))
    if saved.get("role") == "tool":
        call_id = saved.get("tool_call_id") or saved.get("toolCallId")
        return shape.tool_message(
            shape.content_of(parts), {}, call_id=call_id, name=saved.get("name")
        )
    parts += [
        shape.call_part(
            call.get("id"), call.get("name"), shape.read_args(call.get("arguments")), {}
        )
        for call in map(as_object, as_array(saved.get("toolCalls")))
    ]
    return shape.message_of(saved.get("role"), parts)
