"""Spans a second through `agentdb serve`, against `agentdb import` of the same requests."""

import os
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle, islice
from urllib.parse import urlsplit

from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from benchmarks.commands import agentdb, take
from benchmarks.harness import Ratio, Scratch, scratch
from benchmarks.prose import passages

TRACES = 500
CALLS = 20  # in each trace, beside its root
BATCH = 512  # the SDKs' default


def spans() -> Iterator[Span]:
    """Alternating model and tool calls, each with a passage of text, and the root last."""
    texts = cycle(islice(passages(500), 2000))
    for trace in range(1, TRACES + 1):
        for n in range(CALLS + 1):
            text = f"{trace} {n} {next(texts)}"
            if n == CALLS:
                fields = {"operation.name": "invoke_agent"}
            elif n % 2:
                fields = {"tool.name": "search", "tool.call.result": text}
            else:
                fields = {"operation.name": "chat", "request.model": "gpt-4o", "prompt": text}
                fields |= {"usage.input_tokens": "900", "usage.output_tokens": "90"}
            span = Span(trace_id=trace.to_bytes(16), span_id=(n + 1).to_bytes(8), name="call")
            span.parent_span_id = b"" if n == CALLS else (CALLS + 1).to_bytes(8)
            span.start_time_unix_nano = (1_750_000_000 + (n + 1) % (CALLS + 1)) * 10**9
            span.end_time_unix_nano = (1_750_000_002 + n) * 10**9
            for key, value in fields.items():
                span.attributes.add(key=f"gen_ai.{key}").value.string_value = value
            yield span


def requests() -> Iterator[bytes]:
    left = spans()
    while batch := list(islice(left, BATCH)):
        request = TracesData()
        request.resource_spans.add().scope_spans.add().spans.extend(batch)
        yield request.SerializeToString()


def measure() -> Iterator[Ratio]:
    bodies, total = list(requests()), TRACES * (CALLS + 1)
    at_first = _cpu_seconds()
    with scratch() as project:
        (file := project.folder / "traces.pb").write_bytes(b"".join(bodies))
        imported = take(agentdb(project.store, "import", str(file), says="new")).seconds
        _check(project)
    import_cpu = _cpu_seconds() - at_first
    with scratch() as project:
        acknowledged, stored = _serve(project, bodies)
        _check(project)
    detail = f"{total / stored:,.0f} spans a second, against {total / imported:,.0f}"
    yield Ratio("until all are runs", stored / imported, detail)
    detail = f"{total / acknowledged:,.0f} spans a second"
    yield Ratio("until all are acknowledged", acknowledged / imported, detail)
    cpu = _cpu_seconds() - at_first - import_cpu
    detail = f"{total / cpu:,.0f} spans a CPU second, against {total / import_cpu:,.0f}"
    yield Ratio("processor time", cpu / import_cpu, detail)


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _serve(project: Scratch, bodies: list[bytes]) -> tuple[float, float]:
    """Seconds from the first request to the last reply, and from start to exit, as for import."""
    started = time.perf_counter()
    command = agentdb(project.store, "serve", "--port", "0", says="").words
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            url = urlsplit(server.stderr.readline().split()[-1])
            began = time.perf_counter()
            with closing(HTTPConnection("127.0.0.1", url.port)) as client:
                for body in bodies:
                    client.request(
                        "POST", url.path, body, {"Content-Type": "application/x-protobuf"}
                    )
                    if (reply := client.getresponse()).read() or reply.status != 200:
                        raise RuntimeError(f"A request was not accepted: {reply.status}.")
            acknowledged = time.perf_counter() - began
        finally:
            server.terminate()  # which stores every whole trace without waiting for it to settle
            server.communicate()
    return acknowledged, time.perf_counter() - started


def _check(project: Scratch) -> None:
    with closing(sqlite3.connect(project.store)) as connection:
        found = connection.execute("SELECT count(*), sum(steps) FROM runs").fetchone()
    if found != (TRACES, TRACES * CALLS):
        raise RuntimeError(f"Expected {TRACES} runs of {CALLS} steps, and found {found}.")
