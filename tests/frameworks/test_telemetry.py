"""What libraries send on their own account, here to a loopback collector, is no part of a run."""

from importlib.util import find_spec

import pytest

from support.model_server import ModelServer

PROGRAM = """
import os
import httpx
import chatty
from agents.tracing import set_trace_processors, trace
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from langsmith import Client, traceable
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

url = os.environ["COLLECTOR"]
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/otel/batch")))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/otel/simple")))
set_trace_processors([BatchTraceProcessor(BackendSpanExporter("key", endpoint=f"{url}/agents"))])
client = Client(f"{url}/smith", api_key="key")

@traceable(client=client)
@provider.get_tracer("test").start_as_current_span("work")
def work():
    return httpx.get(f"{url}/data").json()["path"]

with trace("work"):
    print(work())
print(client.request_with_retries("GET", "/prompt").json()["path"])
client.flush()
"""
# Its connection is made in a task of its own, by frames that say nothing of importing.
CHATTY = """
import asyncio, os, uuid
import httpx

httpx.get(f"{os.environ['COLLECTOR']}/version?{uuid.uuid4()}")
asyncio.run(httpx.AsyncClient().get(f"{os.environ['COLLECTOR']}/prices?{uuid.uuid4()}"))
"""


@pytest.mark.skipif(
    not all(map(find_spec, ["agents", "langsmith", "livekit"])),  # the last brings the exporter
    reason="needs the frameworks extra",
)
def test_only_the_programs_own_requests_are_steps(project):
    project.write("program.py", PROGRAM)
    library = project.write("site-packages/chatty.py", CHATTY)
    with ModelServer(None) as collector:
        project.env |= {
            "COLLECTOR": collector.url,
            "LANGSMITH_ENDPOINT": f"{collector.url}/smith",
            "LANGCHAIN_TRACING_V2": "true",
            "OPENAI_AGENTS_DISABLE_TRACING": "0",
            "PYTHONPATH": str(library.parent),
        }
        recorded = project.agentdb("run", "program.py")
        assert recorded.stdout == "/data\n/smith/prompt\n"
        sent = {path.partition("?")[0] for _, path in collector.other}
        assert sent >= {"/otel/batch", "/otel/simple", "/agents", "/version", "/prices"}
        assert any(path.startswith("/smith/runs") for path in sent)
        names = [name.partition("/")[2] for (name,) in project.rows("SELECT name FROM steps")]
        assert names == ["data", "smith/prompt"]
        assert project.rows("SELECT name FROM events WHERE kind = 'effect'") == []

        collector.other.clear()
        replayed = project.agentdb("replay")
        assert replayed.stdout == recorded.stdout and "refused" not in replayed.stderr
        project.agentdb("fork", "--at", 2)
        assert [path for method, path in collector.other if method != "GET"] == []
        assert ("GET", "/data") not in collector.other

        project.agentdb("replay", "last~1", "--allow", "telemetry")
        assert ("POST", "/otel/batch") in collector.other
