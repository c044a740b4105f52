import gzip
import json
import random
import shutil
import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentdb.core.errors import BadInput
from agentdb.core.events import REDACTED, Event
from agentdb.server import access
from agentdb.server.access import read_token
from agentdb.server.app import MAX_REQUESTS
from agentdb.store.store import Store
from agentdb.store.verify import verify
from support.project import AGENTDB
from support.traces import agent_trace, contents, export, in_parts, otlp_span, totals

TOKEN = "only-for-this-test-1234"
PROTOBUF = {"Content-Type": "application/x-protobuf"}
TOOL = {"gen_ai.tool.name": "weather", "gen_ai.tool.call.result": "rain"}


class Server:
    def __init__(self, process):
        self.process = process
        self.url = self.wait_for("Listening on").split()[-1]
        self.port = urlsplit(self.url).port

    def wait_for(self, text):
        return next(line for line in self.process.stderr if text in line)

    def ask(self, body, headers=(), method="POST", path="/v1/traces"):
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            sent = {"Content-Type": "application/json", **dict(headers)}
            connection.request(method, path, body, sent)
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def send(self, spans):
        status, _, body = self.ask(export(spans))
        assert (status, body) == (200, b"{}")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        log = self.process.stderr.read()
        assert self.process.wait() == (-how if how == signal.SIGKILL else 0), log
        assert "Traceback" not in log
        return log


@pytest.fixture
def serve(project):
    with ExitStack() as stack:

        def start(*flags, **options):
            process = project.start(AGENTDB, "serve", "--port", 0, *flags, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return Server(process)

        yield start
    if project.db.exists():
        with Store(project.db) as store:
            assert verify(store).problems == []


def until(condition):
    while not condition():
        time.sleep(0.05)


def inbox_bytes(project):
    return b"".join(file.read_bytes() for file in project.db.parent.glob("*-inbox*"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_may_have_a_bom(tmp_path, encoding):
    (file := tmp_path / "token.txt").write_text(f"{TOKEN}\r\n", encoding)
    assert read_token(str(file)) == TOKEN


def test_the_sdk_exports_to_it_with_a_token(project, serve, importer):
    project.write("token.txt", TOKEN + "\n")
    server = serve("--token-file", "token.txt", "--settle", "0s")
    for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
        status, headers, _ = server.ask({}, {"Authorization": wrong})
        assert (status, headers["WWW-Authenticate"]) == (401, "Bearer")
    allowed = {"Authorization": f"Bearer {TOKEN}"}
    assert server.ask({}, allowed | {"Host": "traces.example"})[0] == 200

    provider, memory = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    exporter = OTLPSpanExporter(server.url, headers=allowed, compression=Compression.Gzip)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.add_span_processor(SimpleSpanProcessor(memory))
    start = provider.get_tracer("test").start_as_current_span
    chat = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7, "gen_ai.prompt": "Hi"}
    login = TOOL | {"gen_ai.tool.call.arguments": '{"password": "hunter2-hunter2"}'}
    with start("plan", attributes={"gen_ai.operation.name": "invoke_agent"}):
        with start("weather", attributes=login), start("chat", attributes=chat):
            pass
        assert b"rain" in inbox_bytes(project) and b"hunter2" not in inbox_bytes(project)
        assert project.rows("SELECT * FROM events") == []
    provider.shutdown()
    server.wait_for("Stored 1 run")
    assert b"rain" not in inbox_bytes(project)
    assert {file.stat().st_mode & 0o77 for file in project.db.parent.glob("*-inbox*")} == {0}
    server.stop(signal.SIGINT)

    importer.take(encode_spans(memory.get_finished_spans()).SerializeToString())
    assert contents(project.rows) == contents(importer.rows)
    assert project.rows("SELECT kind, parent_step FROM steps") == [("tool", None), ("model", 1)]


def test_any_order_across_restarts_gives_the_run_that_import_gives(project, serve, importer):
    chance = random.Random(1)
    spans = [span for trace in range(1, 13) for span in agent_trace(trace, chance)]
    importer.take([export(spans)])
    parts = list(in_parts(spans, chance))
    server = serve("--settle", "5m")
    for part in parts[::2]:
        server.send(part)
    server.stop(signal.SIGKILL)
    server = serve("--settle", "5m")
    for part in parts[1::2]:
        server.send(part)
    server.stop()
    assert contents(project.rows) == contents(importer.rows)

    # Repeats of stored spans add nothing, and without any wait the totals are still right.
    events = project.rows("SELECT count(*), run_id FROM events GROUP BY run_id")
    later = [span for trace in range(13, 17) for span in agent_trace(trace, chance)]
    importer.take([export(later)])
    server = serve("--settle", "0s", "--patience", "0s")
    for part in [*parts[::3], *in_parts(later, chance)]:
        server.send(part)
        time.sleep(0.02)
    server.stop()
    assert set(events) < set(project.rows("SELECT count(*), run_id FROM events GROUP BY run_id"))
    assert [row[:6] for row in totals(project.rows)] == [row[:6] for row in totals(importer.rows)]


def test_every_acknowledged_span_is_there_once_after_a_kill(project, serve):
    server, acknowledged = serve("--settle", "0s"), []

    def client(first):
        for number in range(first, first + 10_000):
            # Every other trace never gets its root.
            root = otlp_span(number, 1, 99 * (number % 2), {})
            tools = [otlp_span(number, n, 1, {"gen_ai.tool.name": f"{number}.{n}"}) for n in (2, 3)]
            try:
                server.send([*tools, root])
            except (OSError, HTTPException):
                return
            acknowledged.extend([f"{number}.2", f"{number}.3"])

    with ThreadPoolExecutor() as pool:
        clients = pool.map(client, (10_000, 20_000, 30_000))
        server.wait_for("Stored")
        until(lambda: len(acknowledged) > 100)
        server.stop(signal.SIGKILL)
        list(clients)
    server = serve("--settle", "0s")
    server.send([otlp_span(1, 1, None, TOOL)])
    assert "spans of unfinished traces" in server.stop()
    assert "`serve` holds" in project.agentdb("prune", "--older-than", "5000w").stderr
    project.agentdb("serve", "--flush")
    names = [name for (name,) in project.rows("SELECT name FROM tool_calls")]
    assert len(names) == len(set(names)) and set(acknowledged) <= set(names)
    assert project.rows("SELECT DISTINCT status, steps FROM runs ORDER BY 2") == [
        ("ok", 1),
        ("ok", 2),
    ]


def test_bad_requests(project, serve):
    server = serve("--max-body", 1, "--settle", "0s")
    good = json.dumps(export([otlp_span(9, 1, None, TOOL)])).encode()
    zipped, large = {"Content-Encoding": "gzip"}, good + b" " * 2**20
    for expected, says, *request in [
        (400, "not valid JSON", good[:-1]),
        (400, "not valid JSON", b'{"a": "\xff"}'),
        (400, "not an object", b"[]"),
        (400, "nested too deeply", b"[" * 200_000),
        (400, "scopeSpans is not a list", {"resourceSpans": [{"scopeSpans": 3}]}),
        (400, "gzip", good, zipped),
        (400, "gzip", gzip.compress(good)[:-4], zipped),
        (403, "web pages", good, {"Origin": "null"}),
        (403, "Host", good, {"Host": f"rebound.example:{server.port}"}),
        (403, "Host", good, {"Host": "127.0.0.1.example"}),
        (404, "/v1/traces", good, {}, "POST", "/v1/metrics"),
        (405, "POST", None, {}, "GET"),
        (405, "POST", None, {}, "OPTIONS"),
        (413, "1,048,576 bytes.", large),
        (413, "1,048,576 bytes.", iter([large])),  # in chunks, with no length
        (413, "decompressed", gzip.compress(large), zipped),
        (415, "Content-Type", good, {"Content-Type": "text/plain; application/json"}),
        (415, "Content-Encoding", good, {"Content-Encoding": "br"}),
    ]:
        status, headers, body = server.ask(*request)
        assert (status, headers["Content-Type"]) == (expected, "application/json")
        assert says in json.loads(body)["message"]
        assert not any(name.startswith("Access-Control") for name in headers)
    status, headers, body = server.ask(b"\n\xff", PROTOBUF)
    assert (status, headers["Content-Type"]) == (400, PROTOBUF["Content-Type"])
    assert "protobuf" in Status.FromString(body).message
    assert server.ask(b"", PROTOBUF | {"Host": "localhost"})[::2] == (200, b"")
    assert b"no resourceSpans" in server.ask({"resource_spans": []})[2]
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")  # an exporter that is set to gRPC
        assert b" 400 " in raw.recv(100)

    deep = TOOL | {"gen_ai.tool.call.result": "[" * 300 + '"needle"' + "]" * 300}
    spans = [
        otlp_span(1, 1, None, TOOL, name="nul \0 and \ud800", someNewField=1),
        otlp_span(1, 2, 1, deep),
        otlp_span(0, 3, None, TOOL),
        otlp_span(1, 4, None, TOOL, spanId="4"),
        otlp_span(1, 5, None, TOOL) | {"attributes": [7]},
    ]
    status, _, body = server.ask(export(spans))
    partial = json.loads(body)["partialSuccess"]
    assert (status, partial["rejectedSpans"]) == (200, "3") and "traceId" in partial["errorMessage"]
    assert "Kept 1 span" in server.stop()
    assert project.rows("SELECT steps FROM runs") == [(1,)]
    assert project.rows("SELECT count(*) FROM content WHERE body LIKE '%needle%'") == [(1,)]


def test_overload_and_a_locked_store(project, serve):
    server = serve("--settle", "0s")
    head = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with ExitStack() as slow:
        for _ in range(MAX_REQUESTS):
            client = slow.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(head + b"Content-Length: 9\r\nExpect: 100-continue\r\n\r\n")
            assert b" 100 " in client.recv(100)
        status, headers, _ = server.ask({})
        assert (status, headers["Retry-After"]) == (429, "1")
    until(lambda: server.ask({})[0] == 200)

    with closing(sqlite3.connect(project.db)) as other:
        other.execute("BEGIN IMMEDIATE")
        server.send([otlp_span(1, 1, None, TOOL)])
        server.wait_for("locked")
        status, headers, _ = server.ask(export([otlp_span(2, 1, None, TOOL)]))
        assert (status, headers["Retry-After"]) == (503, "1")
    server.wait_for("can be written again")
    server.send([otlp_span(3, 1, None, TOOL)])
    taken = project.agentdb("serve", "--port", server.port, code=2)
    assert "Cannot listen on 127.0.0.1" in taken.stderr
    server.stop()
    traces = project.rows("SELECT value FROM tags WHERE key = 'trace_id' ORDER BY 1")
    assert [int(trace) for (trace,) in traces] == [1, 3]


def test_a_store_that_is_replaced_is_not_written_to_unseen(project, serve):
    server = serve()
    shutil.rmtree(project.db.parent)
    Store(project.db, create=True).close()
    assert server.ask(export([otlp_span(1, 1, None, TOOL)]))[0] == 503
    server.wait_for("removed or replaced")


def test_a_late_span_of_a_redacted_run_makes_another(project, serve):
    server = serve("--settle", "0s")
    server.send([first := otlp_span(1, 1, None, TOOL)])
    server.wait_for("Stored 1 run")
    with Store(project.db) as store:
        store.append(project.run_id(), [Event(REDACTED)])
    server.send([first, otlp_span(1, 2, 1, TOOL)])
    server.wait_for("Stored 1 run")
    # Under the name that older exporters use.
    old = json.dumps(export([otlp_span(1, 3, 1, TOOL)]))
    assert server.ask(old.replace("scopeSpans", "instrumentationLibrarySpans"))[0] == 200
    server.stop()
    sql = "SELECT steps, value + 0 FROM runs JOIN tags USING (run_id) WHERE key = 'trace_id'"
    assert sorted(project.rows(sql)) == [(1, 1), (2, 1)]


def test_another_address_needs_a_token(monkeypatch):
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"):
        with pytest.raises(BadInput, match="needs a token"):
            access.check_address(host, None)
    for host in ("127.0.0.1", "::1", "localhost"):
        access.check_address(host, None)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    with pytest.raises(BadInput, match="needs a token"):
        access.listen("0.0.0.0", 0, None)
    for short in ("", "secret"):
        monkeypatch.setenv(access.TOKEN_VARIABLE, short)
        with pytest.raises(BadInput, match="16 to 1,000"):
            access.read_token(None)
