"""OTLP's binary form, as OTLP JSON."""

from collections.abc import Iterator
from typing import Any

from agentdb.core.errors import how_to_install
from agentdb.formats.text import Damage


def decode_protobuf(data: bytes, *, bare: bool = False) -> dict[str, Any]:
    """One export request or several in a row, bare or as the collector's file exporter frames them.

    Ids come out in base64, as protobuf's own JSON has them.
    """
    try:
        from google.protobuf.json_format import MessageToDict
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
    except ImportError:
        raise Damage(f"it is protobuf, which needs an extra. {how_to_install('otlp')}") from None
    traces = TracesData()  # the same on the wire as a request, without the gRPC service
    try:
        for message in [data] if bare or data[:1] == b"\n" else _frames(data):
            traces.MergeFromString(message)
    except DecodeError:
        raise Damage("it is not valid OTLP protobuf") from None
    return MessageToDict(traces)


def _frames(data: bytes) -> Iterator[bytes]:
    """Each follows its length, in four bytes."""
    at = 0
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[at:start])
        if at > len(data):
            raise Damage("it ends in the middle of a protobuf message")
        yield data[start:at]
