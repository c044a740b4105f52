"""Time and memory of importing JSON lines, at 20 MB and at 200 MB."""

import json
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.commands import agentdb, take
from benchmarks.harness import Ratio, scratch
from benchmarks.prose import passages

SIZES_MB = (20, 200)
MEMORY_MB = 300

Records = Iterator[dict[str, Any]]


def _texts() -> Iterator[str]:
    # Numbered, so that nothing is stored once for being repeated.
    return (f"{n} {text}" for n, text in enumerate(cycle(islice(passages(1500), 2000))))


def conversations() -> Records:
    """Many short runs."""
    texts = _texts()
    for task in count():
        messages: list[dict[str, Any]] = [{"role": "user", "content": next(texts)}]
        for index in range(5):
            function = {"name": "search", "arguments": json.dumps({"page": index})}
            call = {"id": f"c{index}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{index}", "content": next(texts)})
        yield {"task_id": task, "messages": messages}


def session() -> Records:
    """One long run, as Claude Code writes it."""
    for n, text in enumerate(_texts()):
        use = {"type": "tool_use", "id": f"t{n}", "name": "Read", "input": {"page": n}}
        usage = {"input_tokens": 1000, "output_tokens": 100}
        reply = {"id": f"m{n}", "model": "claude-haiku-4-5", "content": [use], "usage": usage}
        result = {"content": [{"type": "tool_result", "tool_use_id": f"t{n}", "content": text}]}
        for role, message in (("assistant", reply), ("user", result)):
            row = {"type": role, "sessionId": "long", "uuid": f"{role}{n}"}
            yield {**row, "message": {"role": role, **message}}


def spans() -> Records:
    """OTLP requests, with a hundred traces under way at a time."""
    for n, text in enumerate(_texts()):
        fields = {"operation.name": "execute_tool", "tool.name": "search", "tool.call.result": text}
        span = {
            "traceId": f"{1 + n // 1000 * 100 + n % 100:032x}",
            "spanId": f"{n + 1:016x}",
            "name": "execute_tool search",
            "startTimeUnixNano": str(1_750_000_000 * 10**9 + n * 10**6),
            "attributes": [
                {"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in fields.items()
            ],
        }
        yield {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def measure() -> Iterator[Ratio]:
    for records in (conversations, session, spans):
        (small, _), (large, memory) = (import_once(records, size) for size in SIZES_MB)
        detail = f"{small:.1f} s at {SIZES_MB[0]} MB, {large:.1f} s at {SIZES_MB[1]} MB"
        per_byte = large / small * SIZES_MB[0] / SIZES_MB[1]
        yield Ratio(f"{records.__name__}: time for each byte", per_byte, detail, at_most=1.25)
        yield Ratio(
            f"{records.__name__}: memory of {MEMORY_MB} MB",
            memory / MEMORY_MB,
            f"{memory:.0f} MB",
            at_most=1,
        )


def import_once(records: Callable[[], Records], size_mb: int) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    with scratch() as project:
        _write(trace := project.folder / "trace.jsonl", records(), size_mb * 10**6)
        taken = take(agentdb(project.store, "import", str(trace), says=""))
        if project.stored_bytes() < size_mb * 10**6 / 2:
            raise RuntimeError(f"The import of {records.__name__} stored too little.")
        return taken.seconds, taken.megabytes


def _write(path: Path, records: Records, size: int) -> None:
    with path.open("w") as file:
        while size > 0:
            size -= file.write(json.dumps(next(records)) + "\n")
