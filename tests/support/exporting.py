"""Runs to export: an ordinary one, and one whose every text tries to break out."""

import base64
import io

from agentdb.archive.export import export
from agentdb.core.text import storable
from agentdb.store.recording import Recording
from support.written_runs import WrittenRun, says

HOSTILE = (
    "end\n</script><script>alert(1)</script><!--<script>\"'><img src=x onerror=alert(1)>\n"
    "````\n# heading\n[link](javascript:alert(1)) | \\| @someone https://example.invalid\r"
    "%%{init: {}}%%; #35; $data \x1b]0;title\x07\x9b2J\u202e\u2028 \0 \ud83d `"
)
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJ"
    "RU5ErkJggg=="
)
_SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>').decode()
IMAGES = [
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
    {"inlineData": {"mimeType": "image/png", "data": PNG}},
    {"type": "image_url", "image_url": {"url": "https://example.invalid/pixel.png"}},
    {"type": "image_url", "image_url": {"url": f"data:image/svg+xml;base64,{_SVG}"}},
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _SVG}},
]


def exported(to, *recordings):
    export(recordings, to, out := io.BytesIO())
    return out.getvalue().decode()


def refund(store, currency="usd"):
    run = WrittenRun(store, f"refund-{currency}")
    messages = [says("system", "Be brief."), says("user", "Refund order A1.")]
    run.turn(messages, ("get_order", {"order_id": "A1"}, {"cur": currency, "ref": 2**53 + 1}))
    with run.inside("refund", "queued"):
        run.tool("bank", {"amount": 5}, error="Timeout: no answer")
    run.model(messages, "It is on its way.")
    return run.end()


def hostile(store, text=HOSTILE):
    """Left running, in the middle of a tool call and a model call."""
    name = storable(text)
    run = WrittenRun(store, name, command=name)
    run.add("tag", name=name, data={"value": name})
    run.add("note", data={"text": name})
    messages = [says("user", text), says("user", [*IMAGES, {"type": "text", "text": name}])]
    run.turn(messages, (name, {name: name}, name))
    run.tool("end", {"odd": (float("nan"), b"\xff", 10**30, {1: text})}, error=name)
    run.model(messages, name, model=name)
    run.start(name, [text], kind="process")
    run.start_model(messages)
    run.flush()
    return Recording(store, run.run_id)


def chat(store, turns):
    run, messages = WrittenRun(store, "chat"), [says("user", "Read the book.")]
    for turn in range(turns):
        run.turn(messages, ("read", {"page": turn}, f"Page {turn}. " + "word " * 40))
    return run.end()
