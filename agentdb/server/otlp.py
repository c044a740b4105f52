"""The bodies of OTLP/HTTP's requests and replies."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from agentdb.core.text import storable
from agentdb.formats.otlp_protobuf import decode_protobuf
from agentdb.formats.spans.encodings import spans_in
from agentdb.formats.spans.span import Span, hex_id
from agentdb.formats.text import Damage
from agentdb.server.access import Refusal

PROTOBUF: Final = "application/x-protobuf"
JSON: Final = "application/json"

# Fields of other names must be ignored, and the span reader knows many from other formats.
_FIELDS = (
    *("traceId", "spanId", "parentSpanId", "name", "startTimeUnixNano", "endTimeUnixNano"),
    *("attributes", "events", "status"),
)
# In hex, or in base64 as they come out of protobuf.
_IDS = {
    "traceId": (16, re.compile(r"[0-9a-fA-F]{32}|[A-Za-z0-9+/]{22}==")),
    "spanId": (8, re.compile(r"[0-9a-fA-F]{16}|[A-Za-z0-9+/]{11}=")),
}


@dataclass
class Export:
    spans: list[Span] = field(default_factory=list)
    rejected: int = 0
    # Why the first of them was rejected, or a warning.
    problem: str = ""

    def reply(self, content_type: str) -> bytes:
        response = ExportTraceServiceResponse()
        if self.problem:
            response.partial_success.rejected_spans = self.rejected
            response.partial_success.error_message = storable(self.problem)
        return _encoded(response, content_type)


def failure(message: str, content_type: str) -> bytes:
    return _encoded(Status(message=storable(message)), content_type)


def _encoded(message: Message, content_type: str) -> bytes:
    if content_type == PROTOBUF:
        return message.SerializeToString()
    return MessageToJson(message, indent=None).encode()


def too_large(limit: int, when: str = "") -> Refusal:
    return Refusal(
        413,
        f"The body is over the limit of {limit:,} bytes{when}. "
        "Send smaller batches, or raise --max-body.",
    )


def unzipped(body: bytes, limit: int) -> bytes:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, "The body is not whole gzip data, as Content-Encoding says.") from None
    if len(plain) > limit:
        raise too_large(limit, " once it is decompressed")
    return plain


def read_export(body: bytes, content_type: str) -> Export:
    try:
        request = decode_protobuf(body, bare=True) if content_type == PROTOBUF else _parsed(body)
        records = list(_records(request))
    except Damage as damage:
        raise Refusal(400, f"Cannot read the body: {damage}.") from None
    export = Export()
    for record, resource in records:
        try:
            export.spans.append(_span(record, resource))
        except Damage as damage:
            export.rejected += 1
            export.problem = export.problem or f"Rejected a span: {damage}."
    if request and "resourceSpans" not in request:
        export.problem = "The request has no resourceSpans, and its other fields were ignored."
    return export


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body or b"{}")
    except RecursionError:
        raise Damage("it is nested too deeply") from None
    except ValueError as error:
        raise Damage(f"it is not valid JSON ({str(error)[:100]})") from None
    if not isinstance(request, dict):
        raise Damage("it is JSON, but not an object")
    return request


def _records(request: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    for group in _objects(request, "resourceSpans"):
        # The second is what exporters from before OTLP 1.0 call it.
        for scope in _objects(group, "scopeSpans") + _objects(group, "instrumentationLibrarySpans"):
            for record in _objects(scope, "spans"):
                yield record, group.get("resource")


def _objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = [] if holder.get(key) is None else holder[key]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise Damage(f"{key} is not a list of objects")
    return items


def _span(record: dict[str, Any], resource: Any) -> Span:
    for key, (size, pattern) in _IDS.items():
        given = record.get(key)
        if not (isinstance(given, str) and pattern.fullmatch(given) and hex_id(given, size)):
            raise Damage(f"its {key} must be {size} bytes, not all zero (in JSON, in hex)")
    if (parent := record.get("parentSpanId")) and not _IDS["spanId"][1].fullmatch(str(parent)):
        raise Damage("its parentSpanId must be empty or 8 bytes (in JSON, in hex)")
    known = {key: record[key] for key in _FIELDS if key in record}
    try:
        return next(spans_in({"name": "", **known, "resource": resource}))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise Damage("its times, attributes, events or resource are malformed") from None
