"""Whatever a server streams, each dialect assembles it, reads it and can write it back."""

import json
from contextlib import contextmanager

from fuzz.mutation import splice
from providers.samples import STREAMS

from agentdb.core.messages import text_of, tool_requests
from agentdb.core.redaction import Redactor
from agentdb.providers.registry import dialect_named
from agentdb.providers.sse import read_events

_CALL = {"function": {"name": "refund", "arguments": {"order": 7}}}
OLLAMA = [
    {"model": "m", "message": {"role": "assistant", "thinking": "Hm.", "content": ""}},
    {"model": "m", "message": {"content": "One möment.", "tool_calls": [_CALL]}, "done": False},
    {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 3},
]
ERROR = {"type": "error", "error": {"message": "Overloaded", "code": 529}}
_dump = Redactor().dump


def check(name, events, damage):
    dialect = dialect_named(name)
    frame = "data: {}\n\n" if dialect.stream_type == "text/event-stream" else "{}\n"
    events = events if isinstance(events, list) else [events]
    stream = splice("".join(frame.format(json.dumps(each)) for each in events).encode(), damage)
    assert 0 <= (dialect.first_token_end(stream) or 0) <= len(stream)
    body = dialect.assemble(stream)
    reply = dialect.read_reply(body)
    dialect.read_reply(dialect.assemble(dialect.write_stream(body)))
    assert all(isinstance(text, str | None) for text in (reply.model, reply.error))
    if reply.message:
        _dump(reply.message).encode()
        assert isinstance(text_of(reply.message["content"]), str)
        assert all(isinstance(each.name, str) for each in tool_requests(reply.message["content"]))
        dialect.write_stream(dialect.write_reply(reply.message, "m"))


@contextmanager
def prepared(folder):
    streams = {d.name: [event for event, _ in read_events(data)] for d, data in STREAMS.items()}
    streams["ollama.chat"] = OLLAMA
    seeds = [[name, events, [0, 0, ""]] for name, events in streams.items()]
    seeds += [[name, [*events[:3], ERROR], [0, 0, ""]] for name, events in streams.items()]
    yield seeds, check
