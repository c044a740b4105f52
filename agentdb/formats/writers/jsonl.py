"""agentdb's own JSON lines: a run's events as they are stored. `readers/agentdb.py` reads them.

Each run opens with `{"agentdb": VERSION, "run_id": ...}`. An event's line has its fields that are
set, with `value` inline, or `value_of` naming the earlier event of the run that has the same.
"""

import base64
from collections.abc import Iterable
from typing import Any, Final, TextIO

from agentdb.core.events import IMPORTED, Event
from agentdb.core.values import to_json
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from agentdb.store.wire import unpack

VERSION: Final = 1
FIELDS: Final[dict[str, type]] = {
    **dict.fromkeys(("kind", "type", "name", "status", "file"), str),
    **dict.fromkeys(("step", "parent_step", "number", "inherited", "line", "version"), int),
    **dict.fromkeys(("input_tokens", "cached_tokens", "output_tokens"), int),
    **dict.fromkeys(("at", "duration_ms", "cost_usd"), float),
    "data": dict,
}
_BLANK = Event("")


def write(recordings: Iterable[Recording], out: TextIO) -> None:
    for recording in recordings:
        out.write(to_json({"agentdb": VERSION, "run_id": recording.run_id}) + "\n")
        first_with: dict[tuple[str, bool], int] = {}
        events = (event for event in recording.events() if event.kind != IMPORTED)
        for nth, event in enumerate(events, 1):
            out.write(_line(recording.store, event, nth, first_with))


def _line(store: Store, event: Event, nth: int, first_with: dict[tuple[str, bool], int]) -> str:
    given = ((name, getattr(event, name)) for name in FIELDS)
    record = {name: item for name, item in given if item != getattr(_BLANK, name)}
    text = store.text(event) if event.wire else None
    if (
        event.content
        and (first := first_with.setdefault((event.content, "quoted" in event.data), nth)) != nth
    ):
        record["value_of"] = first
    elif event.content or event.value is not None:
        record["value"] = store.value(event)
    if event.wire:
        record["wire"] = _readable(store.packed(event.wire), text)
    # A lone surrogate in a file name or an argument is written as its JSON escape.
    return to_json(record).encode(errors="backslashreplace").decode() + "\n"


def _readable(packed: bytes, value: str | None) -> dict[str, Any]:
    wire = unpack(packed, value)
    try:
        body = {"text": wire.body.decode()}
    except UnicodeDecodeError:
        body = {"base64": base64.b64encode(wire.body).decode()}
    return {"status": wire.status, "headers": wire.headers, "sizes": wire.sizes, **body}
