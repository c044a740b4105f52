"""Responses as they came over the wire, kept so that a replay can serve the same bytes.

The readable result of a step is stored anyway, and is most of its response. So the response is
compressed with that result as the dictionary, and can be unpacked only with the very same text.
Whoever rewrites a result must pack its response again.
"""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any, Self

# Part of the format: changing it would make stored responses unreadable.
_COMMON = (
    b'["date","GMT"],["server","cloudflare"],["x-request-id","req_"],["content-length",'
    b'["transfer-encoding","chunked"],["connection","keep-alive"],["x-ratelimit-remaining-tokens",'
    b'["content-type","text/event-stream"],["content-type","application/json"]'
    b'event: content_block_delta\ndata: {"type":"text_delta","stop_reason":"input_tokens":'
    b'"output_tokens":{"id": "chatcmpl-", "object": "chat.completion.chunk", "created": '
    b'"model": "gpt-", "choices": [{"index": 0, "delta": "message": {"role": "assistant", '
    b'"content": null, "tool_calls": [{"id": "call_", "type": "function", "function": {"name": '
    b'"arguments": "refusal": "annotations": "logprobs": "finish_reason": "stop"}], "usage": '
    b'{"prompt_tokens": "completion_tokens": "total_tokens": "prompt_tokens_details": '
    b'{"cached_tokens": "audio_tokens": "reasoning_tokens": "service_tier": "system_fingerprint": '
)


@dataclass(slots=True)
class Wire:
    """An HTTP response."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes  # without any content encoding
    sizes: list[int]  # of the chunks in which the body arrived

    def to_json(self) -> dict[str, Any]:
        try:
            body = {"text": self.body.decode()}
        except UnicodeDecodeError:
            body = {"base64": base64.b64encode(self.body).decode()}
        headers = [list(header) for header in self.headers]
        return {"status": self.status, "headers": headers, "sizes": self.sizes, **body}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        body = record["text"].encode() if "text" in record else base64.b64decode(record["base64"])
        headers = [(str(name), str(value)) for name, value in record["headers"]]
        return cls(int(record["status"]), headers, body, [*map(int, record["sizes"])])

    def chunks(self) -> list[bytes]:
        """As many chunks as arrived, even if decoding or redaction has changed the length."""
        chunks, offset, total = [], 0, sum(self.sizes)
        if total == 0:
            return [self.body] if self.body else []
        for size in self.sizes:
            start = len(self.body) * offset // total
            end = len(self.body) * (offset + size) // total
            chunks.append(self.body[start:end])
            offset += size
        return chunks


def _dictionary(value: str | None) -> bytes:
    # The step's readable result is most of its response, so the response need not repeat it.
    return _COMMON + (value or "")[:16_000].encode()


def pack(wire: Wire, value: str | None) -> bytes:
    head = json.dumps([wire.status, wire.headers, wire.sizes], separators=(",", ":"))
    compressor = zlib.compressobj(zdict=_dictionary(value))
    return compressor.compress(head.encode() + b"\n" + wire.body) + compressor.flush()


def unpack(packed: bytes, value: str | None) -> Wire:
    head, _, body = zlib.decompressobj(zdict=_dictionary(value)).decompress(packed).partition(b"\n")
    status, headers, sizes = json.loads(head)
    return Wire(status, [(name, text) for name, text in headers], body, sizes)
